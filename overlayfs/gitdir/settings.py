"""Which of the user's git settings a trace gets: the ones that describe the project, less any credential."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.secrets.patterns import find_credential, is_secret_variable

LIST_SETTINGS = ("config", "--list", "--includes", "--show-scope", "-z")

# A list of what passes, since third-party tools keep tokens in sections of their own.
_SHARED = re.compile(
    r"(?:add|advice|alias|am|apply|author|blame|branch|checkout|clean|color|column|commit|committer|core"
    r"|delta|diff|fetch|filter|format|grep|hook|hooks|i18n|index|init|interactive|lfs|log|mailmap|merge|pager|pretty"
    r"|protocol|pull|push|rebase|remote|rerere|stash|status|submodule|tag|url|user)\..*"
    r"|extensions\.(?:objectformat|partialclone)"
)
# These name keys, programs or places that a trace does not have.
_LEFT_OUT = re.compile(
    r"core\.(?:askpass|bare|fsmonitor|hookspath|logallrefupdates|repositoryformatversion|sharedrepository"
    r"|splitindex|sshcommand|worktree)|commit\.template|init\.(?:templatedir|defaultrefformat)|lfs\.storage"
    r"|.*\.(?:gpgsign|forcesignannotated|signingkey)"
)
# These often come from an `includeIf` that matches the real git folder only.
_PERSONAL = ("user.", "author.", "committer.", "core.excludesfile", "core.attributesfile")
_FIXED = (
    ("core.bare", "false"),
    ("core.logallrefupdates", "true"),
    # A mount's inode numbers and change times are its own. With these, the copied index stays valid.
    ("core.checkstat", "minimal"),
    ("core.trustctime", "false"),
)
# The mount says what has changed through a file whose name starts this way: see `fuse/fsmonitor`.
CHANGES_FILE = ".overtrace-changes:"
# Where a monitor vouches for a file, `git diff COMMIT` in git 2.39 reads memory that it never set, and at
# times reports the file as deleted. So the monitor answers only these commands.
_ASKS_SAFELY = "grep -qzxE 'status|add|commit|checkout|switch|ls-files' /proc/$PPID/cmdline"
_MONITORED = (
    (
        "core.fsmonitor",
        f'changes() {{ {_ASKS_SAFELY} && exec cat "{CHANGES_FILE}$2"; }} 2>/dev/null; changes',
    ),
    ("core.fsmonitorhookversion", "2"),
    ("core.untrackedcache", "true"),
    # Newer git takes FUSE for a network filesystem, and would warn and ignore the monitor.
    ("fsmonitor.allowremote", "true"),
)
GUARD_FILE = "guard.config"
_COMMAND = re.compile(
    r"filter\..+\.(?:clean|smudge|process)|diff\.(?:external|.+\.(?:textconv|command))|merge\..+\.driver"
    r"|hook\..+\.command"
)
# These find code in their working folder.
_RUNNERS = re.compile(
    r"(?:(?:ba|da|z)?sh|python|pypy|node|deno|bunx?|npx|npm|pnpm|pnpx|yarn|ruby|bundle|perl|php|java|make|just"
    r"|uvx?|poetry|pipenv|pixi|mise|direnv|cargo|go|Rscript|julia|prettier|eslint|source|eval|\.)[\d.]*"
)


class Setting(NamedTuple):
    scope: str
    key: str
    value: str


def parse_settings(listing: bytes) -> list[Setting]:
    fields = os.fsdecode(listing).split("\0")[:-1]
    pairs = (entry.partition("\n") for entry in fields[1::2])
    return [
        Setting(scope, key, value if separator else "true")
        for scope, (key, separator, value) in zip(fields[::2], pairs, strict=True)
    ]


def last_value(settings: Iterable[Setting], key: str) -> str:
    return {setting.key: setting.value for setting in settings}.get(key, "")


def hooks_path(settings: list[Setting], root: Path, common_dir: Path) -> str:
    """`core.hooksPath`, relative if it is among the project's files, so that it names the trace's own."""
    chosen = os.path.expanduser(last_value(settings, "core.hookspath"))
    path = Path(os.path.normpath(root / chosen))
    if not chosen or path.is_relative_to(common_dir) or not path.is_relative_to(root):
        return chosen and str(path)
    return str(path.relative_to(root))


def commands(settings: Iterable[Setting]) -> Iterator[tuple[str, str]]:
    """The filters, drivers and hooks that git starts by itself."""
    return iter({s.key: s.value for s in settings if _COMMAND.fullmatch(s.key)}.items())


def guard_config(settings: list[Setting], root: Path, notices: Path) -> bytes:
    """Settings with which git runs none of the trace's files. `root` is the real checkout."""
    chosen = [("core.hookspath", str(notices))]
    for key, command in commands(settings):
        if key.startswith("hook."):
            chosen.append((key.removesuffix("command") + "enabled", "false"))
        elif not _may_run_project_files(command):
            continue
        elif key.startswith("filter."):
            # A filter gets its data through a pipe, so the user's own copy of it serves.
            folder = shlex.quote(str(root)).replace("%", "%%")
            chosen.append((key, f"cd {folder} && unset GIT_WORK_TREE && {command}"))
        elif key.startswith("merge."):
            chosen.append((key, "git merge-file %A %O %B"))
        else:
            chosen.append((key, "cat" if key.endswith("textconv") else 'f() { diff -u "$2" "$5"; :; }; f'))
    return render(chosen)


def _may_run_project_files(command: str) -> bool:
    words = re.findall(r"""[^\s"';|&()=]+""", command)
    return any(
        ("/" in word and not word.startswith(("/", "~"))) or _RUNNERS.fullmatch(word.rpartition("/")[2])
        for word in words
    ) or any(mark in command for mark in "$`")


def repository_config(settings: list[Setting], hooks: str, *, sandboxed: bool, is_root: bool) -> bytes:
    """`hooks` is the value for `core.hooksPath`, if any."""
    chosen = _shareable(
        s for s in settings if s.scope in ("local", "worktree") or s.key.startswith(_PERSONAL)
    )
    # A trace begins with the user's uncommitted edits, which would stop every rebase.
    chosen += [] if last_value(settings, "rebase.autostash") else [("rebase.autostash", "true")]
    version = "1" if any(key.startswith("extensions.") for key, _ in chosen) else "0"
    chosen += [("core.repositoryformatversion", version), *_FIXED]
    chosen += _MONITORED if is_root else [("core.untrackedcache", "false")]
    chosen += [("core.hookspath", hooks)] if hooks else []
    # Its password is the key to files that the trace shows decrypted anyway.
    chosen += [(s.key, s.value) for s in settings if s.key.startswith(("transcrypt.", "git-agecrypt."))]
    # Last, so that it also overrides what `git config` later adds to a section above.
    chosen += [] if sandboxed else [("include.path", GUARD_FILE)]
    return render(chosen)


def user_settings(worktree: Worktree) -> tuple[bytes, list[Path]]:
    """The user's own settings, for the sandbox's home folder, and the files that they name."""
    # A plain folder has no settings, but a repository made in it needs the user's name.
    reader = worktree._replace(git_dir=worktree.git_dir or Path(os.devnull))
    settings = parse_settings(reader.git(*LIST_SETTINGS))
    named = (
        os.path.expanduser(last_value(settings, f"core.{kind}file")) for kind in ("excludes", "attributes")
    )
    config = render(_shareable(setting for setting in settings if setting.scope == "global"))
    return config, [Path(file) for file in named if os.path.isabs(file)]


def without_login(text: str) -> str:
    """Drop `user:password@` from each URL. An SSH user name alone is no secret; any other may be a token."""
    text = re.sub(r"(?i)(ssh://[^/@:\s]*):[^/\s]*@", r"\1@", text)
    return re.sub(r"(?i)(?<!ssh)://[^/\s]*@", "://", text)


def _shareable(settings: Iterable[Setting]) -> list[tuple[str, str]]:
    chosen = []
    for _, key, value in settings:
        name = key.rpartition(".")[2]
        if not _SHARED.fullmatch(key) or _LEFT_OUT.fullmatch(key) or is_secret_variable(name):
            continue
        key, value = without_login(key), without_login(value)
        if name.endswith("url"):
            value = value.partition("?")[0]
        if not find_credential(os.fsencode(f"{key} {value}")):
            chosen.append((key, value))
    return chosen


def render(settings: Iterable[tuple[str, str]]) -> bytes:
    lines, previous = [], ""
    for key, value in settings:
        group, _, name = key.rpartition(".")
        if group != previous:
            section, dot, subsection = group.partition(".")
            lines.append(f"[{section} {_quoted(subsection)}]\n" if dot else f"[{section}]\n")
        lines.append(f"\t{name} = {_quoted(value)}\n")
        previous = group
    return os.fsencode("".join(lines))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
