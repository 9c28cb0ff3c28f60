"""Start a command in a trace: the part that `run`, `test` and `bisect` share."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol, Unpack

from overtrace.agents.catalog import choose_agent, profiles
from overtrace.ops.core.repo import Repo
from overtrace.overlayfs import sandbox
from overtrace.overlayfs.gitdir.exchange import sandbox_folders
from overtrace.overlayfs.gitdir.hooks import needed_paths
from overtrace.overlayfs.gitdir.settings import user_settings
from overtrace.overlayfs.mount import client, links, table
from overtrace.overlayfs.network import client as network
from overtrace.overlayfs.network.policy import Policy, Report
from overtrace.overlayfs.sandbox import late_masks
from overtrace.store.errors import NotFound, Usage
from overtrace.store.traces import Trace
from overtrace.system import caller
from overtrace.worktree.dependencies import pnpm

from .confined import Confined
from .confinement import Confinement, network_limits
from .mount import MountData, SpareWanted, mounted
from .network_policy import network_policy
from .sandbox_rpc import Caller, serving


class Launch(Protocol):
    def __call__(self, **options: Unpack[sandbox.JobOptions]) -> sandbox.Outcome: ...


class Job(NamedTuple):
    """A command that is ready to start in a mounted trace."""

    trace: Trace
    mount: MountData
    launch: Launch
    # Its working folder, and any other absolute path of its own, as seen from outside.
    folder: Path
    outside: Callable[[Path], Path] = lambda path: path
    # The secret variables that it does not get.
    dropped: Sequence[str] = ()


class Jobs:
    """Checks the machine and the choices when it is made, so that a refusal leaves no trace behind."""

    def __init__(self, repo: Repo, command: Sequence[str], choices: Confinement) -> None:
        self.repo = repo
        self.command = command
        self._began = caller.remote.began if caller.remote else time.monotonic()
        self.options: sandbox.Options | None = None
        # None for the host's network.
        self.policy: Policy | None = None
        # Called from another thread, with all so far, when a job's network has a new preview or problem.
        self.on_network: Callable[[Report], None] = lambda _: None
        # The end of what the jobs' terminal shows, where that can be known.
        self.screen: Callable[[], bytes] = bytes
        if choices.get("sandbox", True):
            self.options = _options(repo, choices)
            self.options.check(repo.worktree.root, self._masked())
            settings, root = repo.user_settings.table("sandbox"), repo.worktree.root
            name = choose_agent(self.options.agent, command, self.options.profiles)
            agent = self.options.profiles[name] if name else None
            self.policy = network_policy(choices, agent, settings, command, root, _home(repo), repo.environ)
            sandbox.check(repo.home / "sandbox-checked")
            if self.policy:
                network.check(self.policy)
        elif limits := network_limits(choices):
            raise Usage(f"{limits[0]} needs the sandbox", "leave out --no-sandbox")

    @contextmanager
    def ready(self, name: str | None, from_ref: str | None = None) -> Iterator[Job]:
        """Mount the trace, or a new one, for as long as the job is in use."""
        with ExitStack() as stack:
            spare: network.Spare | None = None

            def start_network() -> None:
                """So that it gets ready beside the mount."""
                nonlocal spare
                spare = self._spare_network(name, stack)

            with_network = self.policy is not None and self.policy.egress == "open"
            wanted = SpareWanted(self._began, with_network) if self.options else None
            mount = stack.enter_context(mounted(self.repo, name, from_ref, wanted, start_network))
            trace, top = self.repo.trace(mount["trace"]), Path(mount["path"])
            root = self.repo.worktree_of(trace).root
            here = os.fsdecode(self.repo.path("."))
            if not (top / here).is_dir():
                raise NotFound(
                    f"{trace.name} has no folder {here}: it is hidden, or not in the trace",
                    f"run this in {root}",
                )
            if self.options is None:
                client.tell_daemon(self.repo.store, trace, "use_here")
                environ = _environment_at(top, root, self.repo) | {"OVERTRACE_TRACE": trace.name}
                if sources := mount["python_path"]:
                    environ["PYTHONPATH"] = os.pathsep.join(
                        filter(None, [environ.get("PYTHONPATH"), sources])
                    )
                launch = partial(sandbox.launch_unconfined, self.command, top / here, environ)
                yield Job(trace, mount, launch, top / here)
                return
            asker = Caller(trace.n, root, top, self.repo.child_environ)
            with serving(self.repo.store.trace_folder(trace) / "gateway", asker) as socket:
                site = self._site(trace, top, socket)
                environ = dict(self.repo.environ)
                plan = sandbox.plan(site, self.command, root / here, self.options, _home(self.repo), environ)
                plan.environ = pnpm.sandbox_variables(root) | plan.environ
                if self.policy:
                    plan.environ = network.environment(self.policy, plan.environ)
                masking = partial(late_masks.masking, plan, self.repo.worktree.common_dir, self._masked)
                confined = Confined(
                    plan, masking, self.policy, spare, environ, mount["hidden"], self.on_network, self.screen
                )
                yield Job(trace, mount, confined, top / here, plan.outside, plan.dropped)

    def _spare_network(self, name: str | None, stack: ExitStack) -> network.Spare | None:
        trace = self.repo.find_trace(name) if name else None
        if not self.policy or (trace and network.is_running(self.repo.store.trace_folder(trace))):
            return None
        return stack.enter_context(closing(network.Spare(self.policy, self.repo.environ)))

    def _site(self, trace: Trace, mount: Path, socket: Path) -> sandbox.Site:
        worktree, folder = self.repo.worktree_of(trace), self.repo.store.trace_folder(trace)
        config, files = user_settings(worktree)
        return sandbox.Site(
            *(trace.name, worktree.root, mount, folder, self._masked(), socket),
            # With -E and -P, no file of the project can stand in for a module.
            program=(sys.executable, "-E", "-P", "-m", "overtrace.cli"),
            worktrees=worktree.all_roots(),
            git=sandbox_folders(folder),
            git_files=files,
            git_needs=needed_paths(folder),
            git_config=config,
            sessions=self.repo.store.folder / "sessions",
            system_files=network.files(self.policy) if self.policy else {},
        )

    def _masked(self) -> list[Path]:
        worktree = self.repo.worktree
        return [
            self.repo.home,
            *worktree.all_roots(),
            *filter(None, [worktree.common_dir]),
            *(mount.path for mount in table.mounts()),
            links.folder(self.repo.environ),
        ]


def _home(repo: Repo) -> Path:
    return Path(repo.environ.get("HOME") or Path.home()).absolute()


def _options(repo: Repo, choices: Confinement) -> sandbox.Options:
    """Only the user's own settings add to the choices: a repository that one has cloned must not."""
    settings = repo.user_settings.table("sandbox")

    def paths(key: str, given: Sequence[str]) -> list[Path]:
        listed = [_home(repo) / path.removeprefix("~/") for path in settings.strings(key)]
        # One settings file serves many machines and projects, so it may name what is not here.
        usable = [path for path in listed if path.exists() and not path.is_relative_to(repo.worktree.root)]
        return [Path(os.path.normpath(repo.cwd / path)) for path in [*usable, *map(Path, given)]]

    return sandbox.Options(
        agent=choices.get("agent"),
        readable=paths("readable", choices.get("readable", ())),
        writable=paths("writable", choices.get("writable", ())),
        env=[*settings.strings("env"), *choices.get("env", ())],
        profiles=profiles(repo.user_settings),
    )


def _environment_at(mount: Path, root: Path, repo: Repo) -> dict[str, str]:
    """An environment that was activated in the worktree would otherwise run and change the real files."""
    environ = dict(repo.environ)
    for name in environ.keys() & {"PATH", "PYTHONPATH", "VIRTUAL_ENV"}:
        environ[name] = ":".join(
            str(mount / Path(entry).relative_to(root)) if Path(entry).is_relative_to(root) else entry
            for entry in environ[name].split(":")
        )
    return environ
