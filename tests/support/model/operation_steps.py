"""Overtrace's own operations. Real git says what each merge must give, and whether it conflicts."""

from contextlib import contextmanager, suppress

from overtrace import api
from overtrace.store.errors import Conflict, Refused
from support.project import shell

from . import checks, oracle
from .state import OUTPUT, PACKAGES, NotNow, Operation, Upstream, pick
from .trace_steps import opened


@contextmanager
def _logged(clone, trace, kind, undoes=None):
    """Note the operation that the body makes, if it makes one."""

    def ids():
        return [each["id"] for each in api.operations(clone.repo, trace.name)["operations"]]

    known, before, worktree = ids(), trace.snapshot(), clone.files
    yield
    if new := [id for id in ids() if id not in known]:
        [id] = new
        wrote = (worktree, clone.files) if kind == "accept" or (undoes and undoes.worktree) else None
        trace.operations.append(Operation(id, kind, before, trace.snapshot(), wrote, undoes))
        clone.overwritten |= set(worktree.values()) - set(clone.files.values())
    else:
        assert (trace.files, clone.files) == (before.files, worktree), f"{checks.UNTRUE}: no {kind} is logged"


def _conflicts(call):
    with suppress(Conflict, Refused):
        call()
        raise AssertionError("a conflict went unnoticed")
    return "conflict"


def _choose(clone, trace, base, random):
    """Options that name all, a path or a hunk. Then the base with that part, and the trace without it."""
    files, changed = trace.files, oracle.differing(base, trace.files)
    how = random.choice(["all", "path", "hunk"]) if changed and base == trace.base else "all"
    if how == "all":
        return {}, files, base
    path = random.choice(changed)
    if how == "hunk" and path in base and path in files and path.endswith(".py"):
        hunk = random.choice(api.diff(clone.repo, trace.name, paths=[path])["files"][0]["hunks"])
        old, new = ("".join(f"{x[1:]}\n" for x in hunk["lines"] if x[0] != sign) for sign in "+-")
        taken, dropped = base[path].replace(old, new), files[path].replace(new, old)
        return {"hunks": [hunk["id"]]}, base | {path: taken}, files | {path: dropped}
    paths = _with_rename(clone, trace, path)
    return {"paths": [path]}, oracle.graft(base, files, paths), oracle.graft(files, base, paths)


def _with_rename(clone, trace, path):
    """The path, and the other end of its rename. A file's second line never changes, so it finds that."""
    base, files = trace.base, trace.files
    line = (base | files)[path].splitlines()[1]
    gone, come = (
        {each for each in one.keys() - other.keys() if one[each].splitlines()[1] == line}
        for one, other in ((base, files), (files, base))
    )
    if not (gone and come) or path not in gone | come:
        return {path}
    # Among copies of one file, any pairs will do, as long as `accept` and `discard` keep to those shown.
    changes = api.status(clone.repo, trace.name)["changes"]
    pairs = [
        {each["old_path"], each["path"]}
        for each in changes
        if each["old_path"] in gone and each["path"] in come
    ]
    checks.same(len(pairs), min(len(gone), len(come)), f"{checks.UNTRUE}: the renames of {sorted(gone)}")
    return next((each for each in pairs if path in each), {path})


def _exposes(clone, files):
    """Whether these files lack an ignore rule that keeps a hidden file out of git."""
    return not set(clone.files[".gitignore"].split()) <= set(files[".gitignore"].split())


def _with_work(clone, random):
    """Mostly a trace that has pending changes."""
    pending = [each for each in clone.kept() if each.files != each.bases[0]]
    return pick(random, pending * 5 + clone.kept())


def accept(clone, random):
    trace = _with_work(clone, random)
    base, base_there = trace.bases
    options, taken, _ = _choose(clone, trace, base, random)
    merged = clone.world.git.merge(base, clone.files, taken)

    def call(**more):
        api.accept(clone.repo, trace.name, **options, **more)

    if merged is None or _exposes(clone, merged):
        return trace.name, options, _conflicts(lambda: call(drop_uncommitted=True))
    with _logged(clone, trace, "accept"):
        try:
            call()
        except Refused:
            assert shell("git status --porcelain", clone.root), "nothing uncommitted was at stake"
            checks.same(clone.read_worktree(), clone.files, "a refused accept has written")
            call(drop_uncommitted=True)
        clone.files = merged
        trace.set_base(taken, taken, base_there)
    return trace.name, options


def discard(clone, random):
    trace = _with_work(clone, random)
    options, _, dropped = _choose(clone, trace, trace.base, random)
    with _logged(clone, trace, "discard"):
        api.discard(clone.repo, trace.name, **options)
        if options:
            trace.files = dropped
        else:
            trace.state, trace.mount = "discarded", None
    return trace.name, options


def pull(clone, random):
    trace = opened(clone, random)
    merged = clone.world.git.merge(trace.bases[0], trace.files, clone.files)
    if merged is None:
        return trace.name, _conflicts(lambda: api.pull(clone.repo, trace.name))
    with _logged(clone, trace, "pull"):
        commit = oracle.users_commit(trace.mount)
        api.pull(clone.repo, trace.name)
        trace.move_base(clone.files, clone.world.git)
        trace.files, trace.base_here = merged, None
        if (pulled := oracle.users_commit(trace.mount)) != commit or not trace.upstream:
            trace.upstream = Upstream(pulled, pulled)
        trace.upstream = trace.upstream._replace(first=trace.upstream.present)
        trace.packages, trace.output = clone.ignored(PACKAGES), trace.output | clone.ignored(OUTPUT)
        trace.pulls, trace.has_other_base = trace.pulls + 1, True
        before, trace.git = trace.git, oracle.git_state(trace.mount)
        for part in ("refs", "stashes"):
            checks.same(getattr(trace.git, part), getattr(before, part), f"{checks.LOST}: a pull's {part}")
    return trace.name


def restore(clone, random):
    trace = opened(clone, random)
    id, then = pick(random, trace.past.items())
    with _logged(clone, trace, "restore"):
        api.restore(clone.repo, id, in_place=True)
        trace.files, trace.git = then.files, then.git or oracle.git_state(trace.mount)
        trace.upstream = then.upstream
        if trace.has_other_base or trace.is_received:
            # With accepts on the way, the manual leaves open which of the two bases it has.
            is_open = trace.is_received or any(each.kind == "accept" for each in trace.operations)
            if not is_open or clone.stored_base(trace) != trace.base:
                trace.set_base(then.base, *then.bases)
            _go_back(trace)
    return trace.name, id[:10]


def _go_back(trace):
    """Across a pull."""
    trace.packages, trace.pulls = None, trace.pulls + 1


def undo(clone, random):
    choices = [(t, each) for t in clone.traces.values() for each in t.operations[-5:] if not each.is_undone]
    (trace, operation), merge = pick(random, choices), clone.world.git.merge
    before, after = operation.before, operation.after
    is_closing = before.state != after.state
    if trace.state != after.state if is_closing else trace.state == "discarded":
        raise NotNow
    if trace.state != "discarded":
        checks.look_at_mount(clone, trace)
    files = merge(after.files, trace.files, before.files)
    worktree = (
        merge(operation.worktree[1], clone.files, operation.worktree[0])
        if operation.worktree
        else clone.files
    )
    told = trace.name, operation.kind, operation.id
    if files is None or worktree is None:
        return *told, _conflicts(lambda: api.undo(clone.repo, operation=operation.id))
    if _exposes(clone, worktree):
        raise NotNow
    with _logged(clone, trace, "undo", operation):
        api.undo(clone.repo, operation=operation.id)
        base = merge(after.base, trace.base, before.base)
        trace.files, clone.files = files, worktree
        bases = map(clone.world.git.without, trace.bases, before.bases, after.bases)
        trace.set_base(clone.world.git.without(trace.base, before.base, after.base), *bases)
        trace.has_other_base |= base is None
        if is_closing:
            trace.state, trace.mount = before.state, None
        if before.pulls != after.pulls:
            _go_back(trace)
        if before.git and trace.git == after.git:
            trace.git, trace.upstream = before.git, before.upstream
    original, does = trace.operations[-1].effect()
    for each in trace.operations:
        if each.effect()[0] is original:
            each.is_undone = each.effect()[1] != does
    return told


def merge(clone, random):
    """Which checkpoint two traces share is overtrace's to know, so this checks what any answer must give."""
    target = opened(clone, random)
    source = pick(random, [each for each in clone.kept() if each is not target])
    ours, theirs, base = (set(oracle.lines(each)) for each in (target.files, source.files, source.base))
    is_plain = not (source.operations or source.is_received or source.seen & target.seen - base)
    is_plain = is_plain and source.base == target.base and not target.operations
    expected = clone.world.git.merge(source.base, target.files, source.files) if is_plain else None
    with _logged(clone, target, "merge"):
        try:
            api.merge(clone.repo, [source.name], into=target.name)
        except Conflict:
            assert expected is None, "git merges these"
            return source.name, target.name, "conflict"
        target.files = clone.stored(target.name)
    if is_plain:
        checks.same(target.files, expected, "the merge differs from git's")
    merged = set(oracle.lines(target.files))
    checks.same(merged - ours - theirs, set(), "the merge has made up lines")
    checks.same(ours - source.seen - merged, set(), f"{checks.LOST}: the merge dropped the target's lines")
    work = (source.written & theirs) - target.seen - base
    checks.same(work - merged, set(), f"{checks.LOST}: the merge left out the source's lines")
    target.seen |= source.seen
    return source.name, target.name


def prune(clone, random):
    """As if the retention period had passed. Only work that was discarded or has landed may go."""
    for trace in clone.traces.values():
        if random.random() < 0.5:
            clone.unmount(trace)
    result = api.gc(clone.repo, days=0)
    for name in result["pruned"]:
        forget_pruned(clone, clone.traces[name])
    if result["trimmed"]:
        clone.overwritten.clear()
        for trace in clone.traces.values():
            trace.operations = [each for each in trace.operations if not each.worktree or each.is_undone]
            trace.is_received = True
    checks.nothing_is_lost(clone)
    return result["pruned"], result["trimmed"]


def forget_pruned(clone, trace):
    del clone.traces[trace.name]
    if trace.state != "discarded":
        on_main = set(shell("git log -p --format= main | cut -c2-", clone.root).splitlines())
        pending = set(oracle.lines(trace.files)) - set(oracle.lines(trace.base)) - on_main
        assert not pending, f"{checks.LOST}: {trace.name} was pruned with {pending}"
        gains = (
            oracle.lines(each.after.base) - oracle.lines(each.before.base) for each in trace.live_accepts()
        )
        accepted = {line for each in gains for line in each} & set(oracle.lines(trace.files))
        assert not accepted or accepted & on_main, f"{checks.LOST}: {trace.name} was pruned before it landed"
        assert not trace.git or not trace.git.stashes, f"{checks.LOST}: {trace.name} was pruned with a stash"
