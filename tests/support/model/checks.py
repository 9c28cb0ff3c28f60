"""The promises, checked against the model. A failure's message starts with the promise that is broken."""

import errno
import os
from collections import Counter

from overtrace import api
from support.project import shell

from . import leaks, oracle
from .state import BROKEN, OUTPUT, PACKAGES, under

LOST, CHANGED, LEAKED, UNTRUE = (
    "work is lost",
    "a trace has changed",
    "a secret has leaked",
    "the record is untrue",
)


def same(found, expected, what):
    if isinstance(found, dict):
        paths = oracle.differing(found, expected)
        sides = [
            {path: _short(files.get(path), other.get(path)) for path in paths}
            for files, other in ((found, expected), (expected, found))
        ]
        assert not paths, f"{what}: found {sides[0]}, expected {sides[1]}"
    else:
        assert found == expected, f"{what}: found {found}, expected {expected}"


def _short(text, other):
    return text and [line for line in text.splitlines() if line not in (other or "").splitlines()][:4]


def after_step(clone, random):
    same(clone.read_worktree(), clone.files, "the worktree is wrong")
    for path, value in clone.hidden.items():
        assert value in (clone.root / path).read_text(), f"{LOST}: the hidden {path}"
    states = clone.states()
    for trace in clone.traces.values():
        same(states[trace.name] == "discarded", trace.state == "discarded", f"{UNTRUE}: {trace.name}'s state")
        # A look fills caches and may hide a fault, so some steps go by without one.
        if trace.mount and (trace.git is None or trace.packages is None or random.random() < 0.6):
            look_at_mount(clone, trace)
        if not trace.mount and states[trace.name] != "open":
            trace.packages = None  # a closed trace gives them up
        _check_record(clone, trace, states[trace.name])


def look_at_mount(clone, trace):
    compare_view(clone, trace, _read_mount(clone.mounted(trace)))
    state = oracle.git_state(trace.mount)
    trace.git = trace.git or state
    same(state._asdict(), trace.git._asdict(), f"{CHANGED}: {trace.name}'s git")


def _read_mount(mount):
    """Build output that the worktree has just changed may vanish between the listing and the read."""
    for _ in range(4):
        try:
            return oracle.read_files(mount)
        except OSError as error:
            if error.errno not in (errno.ESTALE, errno.ENOENT):
                raise
    return oracle.read_files(mount)


def compare_view(clone, trace, shown):
    name = trace.name
    leaked = [path for path, text in shown.items() if any(each in text for each in clone.world.secrets)]
    assert not leaked, f"{LEAKED}: {name} shows {leaked}"
    same({path: shown.pop(path, None) for path in trace.own}, trace.own, f"{CHANGED}: {name}'s ignored files")
    packages, output = under(PACKAGES, shown), under(OUTPUT, shown)
    same(oracle.graft(shown, {}, packages | output), trace.files, f"{CHANGED}: {name}'s mount")
    if trace.packages is None:
        fitting = (each for each in clone.package_sets if oracle.graft(each, {}, trace.own) == packages)
        trace.packages = next(fitting, clone.package_sets[-1])
        trace.output = trace.output | clone.ignored(OUTPUT)  # it has opened afresh
        trace.output |= output
    same(packages, oracle.graft(trace.packages, {}, trace.own), f"{CHANGED}: {name}'s packages")
    same(output, oracle.graft({}, trace.output, output), f"{CHANGED}: {name}'s build output")


def _check_record(clone, trace, state):
    name, status = trace.name, api.status(clone.repo, trace.name)
    head = api.show(clone.repo, name)
    same(clone.stored(head["id"]), trace.files, f"{CHANGED}: {name}'s newest checkpoint")
    same(clone.stored(head["base"]), trace.base, f"{UNTRUE}: {name}'s base")
    pending = oracle.differing(trace.base, trace.files)
    ends = {
        end
        for each in status["changes"]
        if each["type"] == "file"
        for end in (each["path"], each["old_path"])
    }
    same(sorted(ends - {None}), pending, f"{UNTRUE}: {name}'s status")
    assert state != "accepted" or not pending, f"{UNTRUE}: {name} is accepted, but for {pending}"
    trace.past[head["id"]] = trace.snapshot()
    trace.seen |= set(oracle.lines(trace.files) + oracle.lines(trace.base))
    if not trace.is_received and any(each.kind == "accept" for each in trace.operations):
        _check_accepted(clone, trace)


def _check_accepted(clone, trace):
    shown, landed = Counter(), Counter()
    for file in api.diff(clone.repo, trace.name, accepted=True)["files"]:
        for line in (line for hunk in file["hunks"] for line in hunk["lines"]):
            shown[line[1:]] += {"+": 1, "-": -1}.get(line[0], 0)
    ever = set()
    # An undo takes back only what is left of its accept.
    for each in (each for each in trace.operations if each.effect()[0].kind == "accept"):
        landed.update(oracle.lines(each.after.base))
        landed.subtract(oracle.lines(each.before.base))
    for each in trace.live_accepts():
        ever |= set(oracle.lines(each.after.base) - oracle.lines(each.before.base))
    what = f"{UNTRUE}: what {trace.name} has landed"
    if trace.has_other_base:
        same(sorted(set(+shown) - ever), [], what)
        same(sorted(set(+landed) & set(oracle.lines(trace.base)) - set(+shown)), [], f"{what} lacks lines")
    else:
        same((+shown, -shown), (+landed, -landed), what)


def nothing_is_lost(clone):
    clone.forget_texts()
    for trace in clone.traces.values():
        for id, then in trace.past.items():
            same(clone.stored(id), then.files, f"{LOST}: {trace.name} at {id[:10]}")
    if clone.overwritten:
        log = api.log(clone.repo, "worktree")["checkpoints"]
        held = {text for each in log for text in clone.stored(each["id"]).values()}
        assert clone.overwritten <= held, f"{LOST}: the worktree's {clone.overwritten - held}"
    for trace in clone.kept():
        if trace.mount:
            shell("git fsck --no-dangling --connectivity-only", trace.mount)


def labels_are_true(clone):
    for each in api.log(clone.repo, all=True, annotations={"tests": "pass"})["checkpoints"]:
        failing = [path for path, text in clone.stored(each["id"]).items() if BROKEN in text]
        assert not failing, f"{UNTRUE}: tests=pass on {each['id'][:10]} of {each['trace']}, with {failing}"


def nothing_has_leaked(world):
    found = leaks.places_holding(world.secrets, world.remote, os.environ["OVERTRACE_HOME"])
    assert not found, f"{LEAKED}: {found}"
