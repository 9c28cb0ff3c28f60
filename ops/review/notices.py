"""What an accept cannot do for the user, with the command that does."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence

from overtrace.ops.core.repo import Repo
from overtrace.store.traces import Trace
from overtrace.store.wording import count

from .guards import is_policy_file

_MOST_NAMED = 20
_INSTALLERS = {
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
    "pnpm-lock.yaml": "pnpm install",
    "yarn.lock": "yarn install",
    "bun.lock": "bun install",
    "bun.lockb": "bun install",
    "uv.lock": "uv sync",
    "poetry.lock": "poetry install",
    "pdm.lock": "pdm sync",
    "Pipfile.lock": "pipenv sync",
    "requirements.txt": "pip install -r requirements.txt",
    "Cargo.lock": "cargo fetch",
    "go.sum": "go mod download",
    "Gemfile.lock": "bundle install",
    "composer.lock": "composer install",
    "mix.lock": "mix deps.get",
    "Podfile.lock": "pod install",
    "pubspec.lock": "dart pub get",
}


def notices(
    repo: Repo,
    trace: Trace,
    written: Sequence[str],
    ignored: Sequence[str],
    uncaptured: Mapping[str, str],
    submodules: Sequence[str],
    is_last: bool,
) -> list[str]:
    """`ignored` are the written files that `git add` would skip, and `uncaptured` has each path's reason.

    `submodules` were left out, since the worktree has not cloned them.
    What stays behind in git is said once, with the last of the pending work, and not for every hunk.
    """
    about_git = _about_git(repo, trace) if is_last else ()
    found = [*_about_place(repo, trace), *about_git, *_about_files(written)]
    if submodules:
        root = str(repo.worktree_of(trace).root)
        command = shlex.join(["git", "-C", root, "submodule", "update", "--init", "--recursive"])
        found.append(
            f"the worktree has not cloned {', '.join(submodules)}, so those files stay pending in "
            f"{trace.name}. Run `{command}`, and accept again."
        )
    if ignored:
        command = shlex.join(["git", "add", "-f", "--", *ignored[:_MOST_NAMED]])
        more = " ..." if len(ignored) > _MOST_NAMED else ""
        found.append(f"git ignores files that the trace tracked, so add them by name: {command}{more}")
    return found + [
        f"the git worktree {path} stays in the trace, with its work; to take that, commit it there, "
        f"then `overtrace run {trace.name} -- git merge BRANCH` and accept again"
        for path, reason in uncaptured.items()
        if reason == "worktree"
    ]


def _about_place(repo: Repo, trace: Trace) -> Iterator[str]:
    worktree = repo.worktree_of(trace)
    if worktree.key != trace.worktree:
        yield f"The worktree that {trace.name} began in is gone, so its work goes to {worktree.root}."
    elif worktree.root != repo.worktree.root:
        yield f"{trace.name} began in {worktree.root}, so its work goes there."
    store = repo.store
    history = store.traces.find(worktree.trace_name)
    states = [store.traces.base(trace), *([store.traces.head(history)] if history else [])]
    then, now = (store.checkpoints.origin(each).branch for each in (states[0], states[-1]))
    if then and now and then != now:
        yield f"{trace.name} began on {then}, and the worktree is now on {now}."


def _about_git(repo: Repo, trace: Trace) -> Iterator[str]:
    from overtrace.overlayfs.gitdir.work import summary

    folder = repo.store.trace_folder(trace)
    if not folder.exists():
        return
    work = summary(folder)
    if work.damage:
        yield f"git cannot read the repository inside {trace.name}, so its commits are unknown: {work.damage}"
    if work.branch_changed:
        start, end = (name or "a detached HEAD" for name in (work.base_branch, work.branch))
        yield f"{trace.name} went from {start} to {end}. Its files come over as they are; your branch stays."
    if work.commits or work.stashes:
        numbers = (work.commits, "commit", "commits"), (work.stashes, "stash", "stashes")
        held = " and ".join(count(n, one, many) for n, one, many in numbers if n)
        # Beside the worktree, where no trace captures it, and by a path that holds in any folder.
        root = repo.worktree_of(trace).root
        file = shlex.quote(f"{root}-{trace.name}.bundle")
        heads = "HEAD" if "HEAD" in work.refs else ""
        yield (
            f"{trace.name} holds {held}, which accept leaves there. "
            + (f"`overtrace branch {trace.name}` makes a branch of it. " if work.commits else "")
            + "To bring all of it over: "
            f"overtrace export {trace.name} --bundle {file} && "
            f"git -C {shlex.quote(str(root))} fetch {file} 'refs/*:refs/overtrace/{trace.name}/*' {heads}"
        ).rstrip()
    for path in work.nested:
        yield f"{path} has commits or stashes of its own in {trace.name}, which accept leaves there."


def _about_files(written: Sequence[str]) -> Iterator[str]:
    for path in written:
        folder, _, name = path.rpartition("/")
        if name in _INSTALLERS:
            where = f" in {folder}" if folder else ""
            yield f"{path} changed, and packages do not come over. Run `{_INSTALLERS[name]}`{where}."
        if is_policy_file(path):
            yield f"{path} decides which hidden files a trace sees. Read it before you start another."
