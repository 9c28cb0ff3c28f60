"""Real projects as a developer has them: in git, with a `.venv` and a front end's `node_modules`."""

import json
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple

from .harness import CACHE, commit_all, sh


class Project(NamedTuple):
    name: str
    version: str
    # Installed into `.venv`, beside pandas and pytest.
    packages: str
    short_test_run: str
    # The folder that holds the importable package.
    source: str = "."


PROJECTS = [
    Project(
        "django",
        "5.2",
        "asgiref sqlparse",
        "tests/utils_tests/test_duration.py tests/utils_tests/test_termcolors.py",
    ),
    Project("sphinx", "8.2.3", "sphinx==8.2.3 defusedxml", "tests/test_util/test_util_matching.py"),
    Project("flask", "3.1.2", "flask==3.1.2", "tests/test_templating.py tests/test_views.py", "src"),
]

_FRONT_END = {
    "package.json": json.dumps(
        {
            "private": True,
            "type": "module",
            "dependencies": {"react": "19", "react-dom": "19", "lodash-es": "4", "date-fns": "4", "d3": "7"},
            "devDependencies": {"vite": "7", "typescript": "5", "eslint": "9"},
        }
    ),
    "index.html": '<div id="root"></div><script type="module" src="main.js"></script>\n',
    "main.js": """\
import { createElement } from "react";
import { createRoot } from "react-dom/client";
import { kebabCase } from "lodash-es";
import { format } from "date-fns";
import { extent } from "d3";

createRoot(root).render(createElement("p", null, kebabCase(format(new Date(), "PP")), extent([1, 2])));
""",
}


def install(project: Project, scratch: Path) -> Path:
    """A new checkout under `scratch`. An environment cannot be copied, since it names its own path."""
    source, folder = _source(project), scratch / project.name
    sh(f"cp -a '{source}' '{folder}'", scratch)
    pip = ".venv/bin/pip -q --disable-pip-version-check"
    sh(f"{sys.executable} -m venv .venv; {pip} install pandas 'pytest<9' {project.packages}", folder)
    sh(f"{pip} uninstall -y {project.name}", folder)
    (next(folder.glob(".venv/lib/*/site-packages")) / "project.pth").write_text(
        f"{folder / project.source}\n"
    )
    sh("npm ci --prefer-offline --no-audit --no-fund", folder / "web")
    # A mount changes inode numbers, which git would otherwise take for edits.
    sh("git config core.checkStat minimal; git config core.trustctime false; sleep 1; git status", folder)
    return folder


def _source(project: Project) -> Path:
    folder = CACHE / "projects" / f"{project.name}-{project.version}"
    if (folder / ".git").exists():
        return folder
    download = folder.with_name(f"{folder.name}.download")
    download.mkdir(parents=True, exist_ok=True)
    wanted = f"--no-deps --no-binary {project.name} {project.name}=={project.version}"
    sh(f"{CACHE.parents[1]}/.venv/bin/pip download -q {wanted}", download)
    with tarfile.open(next(download.glob("*.tar.gz"))) as archive:
        archive.extractall(download, filter="data")
    next(download.glob("*/")).rename(folder)
    (folder / "web").mkdir()
    for name, text in _FRONT_END.items():
        (folder / "web" / name).write_text(text)
    sh("npm install --package-lock-only --no-audit --no-fund", folder / "web")
    (folder / ".gitignore").write_text(
        ".venv/\nnode_modules/\n__pycache__/\n.pytest_cache/\n/build/\ndist/\n"
    )
    commit_all(folder)
    return folder
