"""Tell whether files that changed while tests ran may have decided their result."""

from __future__ import annotations

import re
from collections.abc import Iterable

_CODE = re.compile(
    r"\.(?:py[ix]?|[cm]?[jt]sx?|vue|svelte|rs|go|rb|php|java|kts?|scala|cs|fs|swift|[ch](?:c|h|pp|xx)?|mm?"
    r"|exs?|erl|hs|ml|lua|p[lm]|dart|zig|jl|r|clj|(?:ba)?sh|bats|snap)\Z"
)
# What runners and build tools leave behind in a project that does not ignore it.
_GENERATED_FOLDERS = re.compile(
    r"(?:\A|/)(?:__pycache__|\.\w+_cache|\.cache|\.hypothesis|\.nyc_output|\.gradle|\.tox|node_modules|target"
    r"|coverage|htmlcov|test-results|test-reports|playwright-report|[^/]+\.egg-info)/"
)
_REPORTS = re.compile(
    r"(?i)(?:\A|/)(?:build|dist|out|te?mp|logs?|reports?)/"
    r"|(?:\A|/)\.?(?:junit|TEST-|cover|lcov|(?:test[-_]?)?(?:report|result|out(?:put)?\b))[^/]*\Z"
    r"|\.(?:log|out|tmp|prof|profraw|gc(?:da|no)|tsbuildinfo|pyc|class|[oad]|so|lock|sum)\Z"
    r"|(?:\A|/)(?:package-lock\.json|pnpm-lock\.yaml|\.eslintcache)\Z"
)
_WRITES = re.compile(r"""(?:>|\b(?:touch|tee)(?: +-\w+)* | -o | --[\w-]+=) *['"]?([^\s'";&|)]+)""")


def possible_inputs(changed: Iterable[str], touched: Iterable[str], command: str) -> list[str]:
    """The paths that are neither reports, nor caches, nor named by the command as its output.

    Of those that were only `touched` and put back, code alone counts: tests often do that to their data.
    """
    written = {target.rpartition("/")[2] for target in _WRITES.findall(command)}

    def is_output(path: str) -> bool:
        is_report = _REPORTS.search(path) or path.rpartition("/")[2] in written
        return bool(_GENERATED_FOLDERS.search(path) or (is_report and not _CODE.search(path)))

    return sorted(path for path in {*changed, *filter(_CODE.search, touched)} if not is_output(path))
