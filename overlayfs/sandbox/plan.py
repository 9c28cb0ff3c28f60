"""Decide what a sandboxed command sees. This module looks at the machine and changes nothing."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from overtrace.agents.catalog import (
    AGENTS,
    SELF_UPDATING_FOLDERS,
    SETTINGS_FOLDERS,
    SHARED_SETTINGS,
    Agent,
    choose_agent,
)
from overtrace.overlayfs.gitdir.checkout import Checkout, short_name
from overtrace.store.errors import NotFound, Refused, Usage
from overtrace.system.log import ignoring
from overtrace.worktree.dependencies.siblings import hidden_in, installed_from, siblings
from overtrace.worktree.policy.rules import read_start

from . import tool_paths
from .copies import Copy, Sync, with_settings
from .environment import filter_environment
from .logins import without_logins
from .programs import Programs, show_link_targets
from .system_files import stand_ins
from .view import ROOT, Kind, Place, View, resolved

SOCKET_FOLDER = Path("/run/overtrace/socket")
PROGRAM_FOLDER = Path("/run/overtrace/bin")

# Settings are small. A larger file in an agent's folder is a log or a database.
_LARGEST_SETTING = 1 << 20
_INTERPRETER = resolved(Path(sys.base_prefix))
_DATABASE = re.compile(r"\.(?:sqlite|db\b)")
# A login shell, as Codex starts for each command, sets PATH anew in /etc/profile.
_PROFILE = b'[ -z "${OVERTRACE_PATH-}" ] || export PATH="$OVERTRACE_PATH"\n'


@dataclass(frozen=True)
class Options:
    """The user's choices."""

    agent: str | None = None
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    env: Sequence[str] = ()
    profiles: Mapping[str, Agent] = field(default_factory=lambda: AGENTS)

    def check(self, root: Path, masked: Sequence[Path]) -> None:
        """Refuse what `plan` would, before there is a trace to plan for."""
        choose_agent(self.agent, (), self.profiles)
        if any(not variable or "=" in variable for variable in self.env):
            raise Usage(
                "--env takes a variable's name, without a value", "set it first: NAME=value overtrace run ..."
            )
        for flag, paths in (("--readable", self.readable), ("--writable", self.writable)):
            for path in paths:
                _check_chosen(f"{flag} {path}", resolved(path), root, View(masked))


@dataclass(frozen=True)
class Site:
    """The trace to run in. Paths are absolute, with symlinks resolved."""

    trace: str
    # The worktree, and the folder that takes its place.
    root: Path
    mount: Path
    # The trace's own state folder.
    folder: Path
    # The store, the real git folder, other worktrees and other mounts.
    masked: Sequence[Path] = ()
    socket: Path | None = None
    # The command that `overtrace` stands for inside.
    program: Sequence[str] = ()
    # From `gitdir.sandbox_folders`.
    git: Sequence[tuple[Path, Path, Path]] = ()
    # Files that the user's git settings name.
    git_files: Sequence[Path] = ()
    # The programs and folders that its hooks and filters need.
    git_needs: Sequence[Path] = ()
    git_config: bytes = b""
    # Where the repository's sandboxes keep their agents' sessions. By default they stay with the trace.
    sessions: Path | None = None
    # The text that stands in for some of the system's files, such as /etc/resolv.conf.
    system_files: Mapping[Path, str] = field(default_factory=dict)
    # The top of each of the repository's worktrees.
    worktrees: Sequence[Path] = ()


class Shared(NamedTuple):
    """Part of an agent's sessions, which the sandbox sees in place of the user's `original`."""

    original: Path
    is_folder: bool


@dataclass
class Plan:
    site: Site
    command: Sequence[str]
    cwd: Path
    agent: str | None
    environ: dict[str, str]
    # The names of the secrets that `environ` lacks.
    dropped: list[str]
    view: View
    copies: list[Copy] = field(default_factory=list)
    # By their paths under `sessions`. They are created if missing.
    shared: dict[Path, Shared] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.site.folder / "sandbox"

    @property
    def sessions(self) -> Path:
        return (self.site.sessions or self.folder / "sessions") / (self.agent or "")

    @property
    def places(self) -> list[Place]:
        return self.view.places()

    @property
    def caches(self) -> list[Place]:
        return [place for place in self.places if place.kind in (Kind.CACHE, Kind.TOOLCHAIN)]

    def stand_in(self, text: str) -> Path:
        """Named by its content, so that it never changes under another run."""
        return self.folder / "system" / short_name(os.fsencode(text))

    def outside(self, path: Path) -> Path:
        """Where we find a file that the command has written at this path."""
        holder = self.view.holder(path)
        return holder.source / path.relative_to(holder.path) if holder else path


def plan(
    site: Site, command: Sequence[str], cwd: Path, options: Options, home: Path, environ: Mapping[str, str]
) -> Plan:
    """`cwd` is a path in the worktree."""
    options.check(site.root, [*site.masked, site.folder])
    name = choose_agent(options.agent, command, options.profiles)
    agent = options.profiles[name] if name else None
    kept, dropped = filter_environment(environ, agent.variables if agent else (), options.env)
    view = View([*site.masked, site.root, site.folder])
    site = replace(site, system_files={**stand_ins(), **site.system_files})
    result = Plan(site, command, cwd, name, kept, dropped, view)

    _add_system(result, home, environ)
    _add_tools(result, home, environ)
    _add_settings(result, home, environ)
    if agent:
        _add_agent(result, agent, home, environ)
    for path in sorted(view.secrets):
        view.mask(path)
    _cover_logins(result, environ, [*options.readable, *options.writable])
    for paths, kind in ((options.readable, Kind.READ), (options.writable, Kind.WRITE)):
        for path in paths:
            for at in (view.find(path), resolved(path)):
                view.add(at, kind, resolved(path))
    for path in sorted(view.forbidden):
        view.mask(path)
    _add_trace(result, home)
    view.lock_nested_toolchains()
    # A new worktree is made beside another, as a rule. Anywhere else it shows until `late_masks` has seen it.
    for folder in sorted({resolved(each).parent for each in site.worktrees}):
        view.freeze(folder)
    return result


def _make_private(plan: Plan, path: Path, name: str = "") -> None:
    at = plan.view.find(path)
    if len(at.parts) > 1:
        plan.view.add(at, Kind.PRIVATE, plan.folder / (name or f"folders/{short_name(bytes(at))}"))


def _add_system(plan: Plan, home: Path, environ: Mapping[str, str]) -> None:
    view = plan.view
    # One by one rather than `/`, so that the sandbox holds no reference to mounts in the hidden ones.
    is_home = resolved(home) == ROOT  # as for a container's user who has no account
    if is_home:
        view.add(ROOT, Kind.PRIVATE, plan.folder / "home")
    for path in ROOT.iterdir():
        if not path.is_symlink() and not (is_home and path.name.startswith(".")):
            view.add(path, Kind.READ, path)
    for path in map(Path, (*tool_paths.HIDDEN, "/dev", "/proc")):
        if path.is_dir():
            view.add(resolved(path), Kind.EMPTY, path)
    for path in (Path("/var/tmp"), Path(environ.get("TMPDIR") or "/tmp").absolute()):
        if path.is_dir() and view.reaches(path):
            _make_private(plan, path)
    _make_private(plan, Path("/tmp"), "tmp")
    _make_private(plan, home, "home")
    for path in (resolved(home), *(Path(environ.get(name, "")) for name in tool_paths.HOME_PARTS.values())):
        if path.is_absolute() and path.is_dir() and not view.is_forbidden(resolved(path)):
            for spelling in (path, resolved(path)):
                if view.reaches(spelling):
                    _make_private(plan, spelling)
    if environ.get("XDG_RUNTIME_DIR", "").startswith("/run/"):
        view.add(Path(environ["XDG_RUNTIME_DIR"]), Kind.EMPTY, Path(environ["XDG_RUNTIME_DIR"]))
    # A read-only socket still takes connections.
    for path in _listening_sockets():
        view.mask(resolved(path))
    for name in ("/etc/resolv.conf", "/run/current-system", "/run/opengl-driver"):
        view.show(Path(name))


def _listening_sockets() -> set[Path]:
    rows = (line.split(maxsplit=7) for line in Path("/proc/net/unix").read_bytes().splitlines())
    named = {Path(os.fsdecode(row[7])) for row in rows if len(row) == 8 and row[7].startswith(b"/")}
    return {path for path in named if not path.is_relative_to("/run")}


def _add_tools(plan: Plan, home: Path, environ: Mapping[str, str]) -> None:
    view, site = plan.view, plan.site
    toolchains = tool_paths.locate(tool_paths.TOOLCHAINS, home, environ)
    for path in (*toolchains, *tool_paths.named_by(tool_paths.ENVIRONMENT_VARIABLES, environ)):
        if os.path.exists(path):
            view.show(path, Kind.TOOLCHAIN if _can_overlay(path) else Kind.READ)
    for path in tool_paths.locate(tool_paths.SETTINGS, home, environ):
        _show_settings(view, path)
    for path in (*site.git_files, *tool_paths.named_by(tool_paths.FILE_VARIABLES, environ)):
        view.show(path)
    programs, search = Programs(view, home), environ.get("PATH", os.defpath)
    programs.show_path(Path(entry) for entry in search.split(":") if entry.startswith("/"))
    programs.show_prefixes(environ)
    programs.show_overtrace()
    first = plan.command[0]
    if program := shutil.which(os.path.join(plan.cwd, first) if "/" in first else first, path=search):
        programs.show(plan.cwd / program)
    # The project's own environment may lead to an interpreter anywhere.
    for name in (".venv", "venv"):
        programs.show(site.root / name / "bin/python")
    for path in site.git_needs:
        _show_settings(view, path) if path.is_dir() else programs.show(path)
    for path in tool_paths.locate(tool_paths.CACHES, home, environ):
        _add_cache(view, path)
    prefixes = [path.parent for path in tool_paths.named_by(["PATH"], environ)]
    prefixes += (
        path
        for top in tool_paths.locate(tool_paths.TOOL_ENVIRONMENTS, home, environ)
        for path in top.glob("*")
    )
    installed = list(installed_from(site.root, prefixes))
    for path in siblings(site.root, installed):
        is_missing = not view.is_forbidden(resolved(path)) and not view.reaches(path)
        if is_missing and (hidden := hidden_in(path)) is not None:
            view.show(path)
            view.secrets.update(hidden)
            # `yarn link` leads there by way of a second symlink.
            for alias in (each for each in installed if resolved(each) == resolved(path)):
                view.show(alias)


def _add_settings(plan: Plan, home: Path, environ: Mapping[str, str]) -> None:
    files = [name for name in tool_paths.TOOL_SETTINGS if not name.endswith("/")]
    paths = [
        *tool_paths.locate(files, home, environ),
        *tool_paths.named_by(tool_paths.SETTINGS_VARIABLES, environ),
    ]
    for folder in tool_paths.locate(
        [name for name in tool_paths.TOOL_SETTINGS if name.endswith("/")], home, environ
    ):
        with ignoring(OSError):  # most are missing
            paths += [path for path in sorted(folder.iterdir()) if _is_setting(path)]
    plan.copies += [Copy(path, Sync.SCRUBBED) for path in paths if not plan.view.is_forbidden(path)]
    plan.copies.append(Copy(home / ".gitconfig", Sync.IN, content=plan.site.git_config))
    plan.copies += [Copy(home / name, Sync.IN, content=_PROFILE) for name in (".profile", ".zprofile")]


def _cover_logins(plan: Plan, environ: Mapping[str, str], chosen: Sequence[Path]) -> None:
    """A settings file may also lie in something that shows: an installation, or a folder of dotfiles."""
    view = plan.view
    files = {copy.path for copy in plan.copies if copy.sync is Sync.SCRUBBED}
    # A manager such as nvm shows whole, and PATH says which of its installations is in use.
    folders = {p.source for p in view.places() if p.kind in (Kind.READ, Kind.TOOLCHAIN) and p.path.parts[2:]}
    bins = (path.parent for path in tool_paths.named_by(["PATH"], environ))
    folders.update(path for path in bins if not folders.isdisjoint(path.parents))
    names = (f"{folder}/{name}" for folder in folders for name in tool_paths.INSTALLATION_SETTINGS)
    files.update(Path(name) for name in names if os.path.isfile(name))
    texts = dict(plan.site.system_files)
    for file in sorted(filter(os.path.isfile, files)):
        source = resolved(file)
        if (showings := view.showings(source)) and not any(
            source.is_relative_to(resolved(x)) for x in chosen
        ):
            content = read_start(bytes(source), _LARGEST_SETTING)
            if (cleaned := without_logins(content, file)) != content:
                texts.update(dict.fromkeys(showings, os.fsdecode(cleaned)))
    plan.site = replace(plan.site, system_files=texts)


def _is_setting(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= _LARGEST_SETTING and not _DATABASE.search(path.name)


def _show_settings(view: View, path: Path) -> None:
    if os.path.exists(path):
        view.show(path)
        show_link_targets(view, path)


def _can_overlay(path: Path) -> bool:
    # This interpreter starts each command and closes sockets to it, so no earlier run may have changed it.
    if not path.is_dir() or not os.access(path, os.W_OK) or _INTERPRETER.is_relative_to(resolved(path)):
        return False
    # One with a mount below it would fail, and cost the run every other overlay too.
    inner = bytes(resolved(path)).replace(b" ", rb"\040")
    return b" %b/" % inner not in Path("/proc/self/mountinfo").read_bytes()


def _add_cache(view: View, path: Path) -> None:
    if os.path.isdir(path) and not view.is_forbidden(resolved(path)):
        view.add(view.find(path), Kind.CACHE, resolved(path))


def _add_agent(plan: Plan, agent: Agent, home: Path, environ: Mapping[str, str]) -> None:
    view, state = plan.view, agent.state_folder(home, environ)
    if view.is_forbidden(resolved(state)):
        return
    if os.path.lexists(state) and not state.is_dir():
        raise Usage(
            f"{state} is where {plan.agent} should keep its state, but it is not a folder",
            f"set `folder` under [agents.{plan.agent}] in your config.toml",
        )
    _make_private(plan, state)
    for name in SETTINGS_FOLDERS:
        _show_settings(view, state / name)
    for name in (*(f"{each}/" for each in SELF_UPDATING_FOLDERS), *SHARED_SETTINGS, *agent.settings):
        path = agent.path(name, home, environ)
        if name.endswith("/"):
            _add_cache(view, path)
            show_link_targets(view, path)
        else:
            plan.copies.append(Copy(path, Sync.IN))
    for name in agent.transcripts:
        plan.shared[plan.sessions / name] = Shared(resolved(state / name), name.endswith("/"))
        view.add(view.find(state / name), Kind.TRACE, plan.sessions / name)
    for name in agent.kept_private:
        _make_private(plan, state / name)

    special = [Copy(agent.path(name, home, environ), Sync.LOGIN) for name in agent.logins]
    if agent.mixed_file:
        beside = state if environ.get(agent.moved_by) else home
        special.append(Copy(beside / agent.mixed_file, Sync.BY_KEY, keys=agent.harmless_keys))
    if (needed := _own_sandbox_settings(plan.site, agent)) and agent.settings_files:
        file = agent.path(agent.settings_files[0], home, environ)
        special.append(Copy(file, Sync.IN, content=with_settings(file, needed)))
    plan.copies += special
    with suppress(FileNotFoundError):
        for path in sorted(set(state.iterdir()) - {copy.path for copy in special}):
            if _is_setting(path) and path.name not in agent.withheld:
                plan.copies.append(Copy(path, Sync.IN))


def _own_sandbox_settings(site: Site, agent: Agent) -> dict[str, bool | list[str]]:
    needed: dict[str, bool | list[str]] = {}
    if agent.nesting_key and os.geteuid() == 0:
        needed[agent.nesting_key] = True
    elsewhere = [str(outside) for _, outside, _ in site.git if not _is_at_top(site, outside)]
    if agent.writable_key and elsewhere:
        needed[agent.writable_key] = elsewhere
    return needed


def _is_at_top(site: Site, git_folder: Path) -> bool:
    """Whether it shows as `.git`. That is a pointer instead, in a mount that is also in use outside."""
    return git_folder == Checkout.at(site.folder).outside and (site.mount / ".git").is_dir()


def _check_chosen(choice: str, source: Path, root: Path, view: View) -> None:
    if not os.path.exists(source):
        raise NotFound(f"{choice}: no such file or folder", "create it first, or correct the path")
    if source.is_relative_to(root):
        raise Refused(
            f"{choice} is in the worktree, which the sandbox sees through the trace",
            "to show a hidden file, add it to `allow` in .overtrace.toml",
        )
    if view.is_forbidden(source) or len(source.parts) == 1:
        raise Refused(
            f"{choice} would open up the store, the real repository or another trace",
            "name a narrower folder, or use --no-sandbox",
        )


def _add_trace(plan: Plan, home: Path) -> None:
    view, site = plan.view, plan.site
    view.cover(site.root, site.mount)
    # A virtual environment in a trace that `mount` started names the mountpoint.
    view.cover(site.mount, site.mount)
    for inside, outside, pool in site.git:
        view.add(outside, Kind.TRACE, inside)
        view.add(pool, Kind.TRACE_READ, pool)
        if _is_at_top(site, outside):
            for top in (site.root, site.mount):
                view.add(top / ".git", Kind.TRACE, inside)
    for path, text in site.system_files.items():
        if path.exists():
            view.add(view.find(path), Kind.TRACE_READ, plan.stand_in(text))
    view.add(PROGRAM_FOLDER, Kind.TRACE_READ, plan.folder / "bin")
    search = plan.environ.get("PATH", os.defpath)
    plan.environ.update(
        HOME=str(home),
        PWD=str(plan.cwd),
        TMPDIR="/tmp",
        PATH=f"{search}:{PROGRAM_FOLDER}",
        OVERTRACE_PATH=f"{search}:{PROGRAM_FOLDER}",
        OVERTRACE_TRACE=site.trace,
    )
    if site.socket:
        view.add(SOCKET_FOLDER, Kind.TRACE_READ, site.socket.parent)
        plan.environ["OVERTRACE_SOCKET"] = str(SOCKET_FOLDER / site.socket.name)
