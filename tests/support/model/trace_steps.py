"""What programs do inside one trace, through its mount or its sandbox."""

import os
import shlex
from contextlib import suppress
from dataclasses import replace

from overtrace import api
from overtrace.store.errors import Refused
from support.project import shell, write

from . import checks, oracle
from .state import BROKEN, OUTPUT, PACKAGES, NotNow, Trace, Upstream, pick, sources

_MOST_TRACES = 4
_LOOK = "find . -name .git -prune -o -type f -printf '\\0%P\\n' -exec cat {} ';'"
_TESTS = f"! grep -rq --include='*.py' {BROKEN} ."


def start(clone, random):
    if len(clone.kept()) >= _MOST_TRACES:
        raise NotNow
    trace = Trace(
        clone.world.name("t"), clone.files, clone.files, clone.ignored(PACKAGES), clone.ignored(OUTPUT)
    )
    trace.git = oracle.git_state(clone.root)._replace(stashes="")
    trace.upstream = Upstream(*[oracle.users_commit(clone.root)] * 2)
    clone.traces[trace.name] = trace
    if random.random() < 0.5:
        clone.mounted(trace)
        return trace.name
    # After an earlier run, this takes the spare trace, which was made before the steps since.
    seen = clone.project.cli("run", trace.name, "--", "sh", "-c", _LOOK).stdout
    shown = dict(each.split("\n", 1) for each in seen.split("\0")[1:])
    checks.compare_view(clone, trace, shown)
    return trace.name, "run"


def fork(clone, random):
    if len(clone.kept()) >= _MOST_TRACES:
        raise NotNow
    source = opened(clone, random)
    id, then = pick(random, list(source.past.items())[-4:])
    trace = replace(source, name=clone.world.name("t"), mount=None, past={}, operations=[], written=set())
    trace.files, trace.base, trace.git, trace.own = then.files, then.base, then.git, dict(source.own)
    trace.seen, trace.is_received, trace.upstream = set(source.seen), False, then.upstream
    trace.base_here = trace.base_there = None
    if then.pulls != source.pulls:
        trace.packages = None
    api.fork(clone.repo, id, trace.name)
    clone.traces[trace.name] = trace
    return source.name, id[:10], trace.name


def opened(clone, random):
    """Some trace, mounted, with all that the model left open about it now known."""
    trace = pick(random, clone.kept())
    if not trace.mount:
        checks.look_at_mount(clone, trace)
    return trace


def unmount(clone, random):
    trace = pick(random, [each for each in clone.kept() if each.mount])
    clone.unmount(trace)
    return trace.name


def _perform(clone, trace, script, random):
    """In the mount, or in a sandbox that may have to mount the trace itself."""
    if random.random() < 0.7:
        shell(oracle.DATES + script, clone.mounted(trace))
        return "mount"
    if random.random() < 0.5 and clone.states()[trace.name] == "open":
        clone.unmount(trace)
    clone.project.cli("run", trace.name, "--", "bash", "-ec", oracle.DATES + script)
    return "run"


def _writing(files):
    return "; ".join(
        f"rm {path}"
        if text is None
        else f"mkdir -p ./{os.path.dirname(path)}; printf %s {shlex.quote(text)} > {path}"
        for path, text in files.items()
    )


def edit(clone, random):
    trace, world = opened(clone, random), clone.world
    change = {}
    for _ in range(random.randint(1, 3)):
        path = pick(random, sources(trace.files))
        text = change.get(path) or trace.files[path]
        change |= random.choice(
            [
                *[{path: world.edited(text, random)}] * 6,
                {world.name(random.choice(["new", "pkg/new"])) + ".py": world.new_file()},
                {path: None, world.name("renamed") + ".py": text} if path not in change else {},
                {path: None} if len(trace.files) > 4 else {},
            ]
        )
    how = _perform(clone, trace, _writing(change) or "true", random)
    files = {path: text for path, text in (trace.files | change).items() if text is not None}
    trace.written |= set(oracle.lines(files)) - set(oracle.lines(trace.files))
    trace.files = files
    return trace.name, how, {path: text and text.split()[::32] for path, text in change.items()}


def build(clone, random):
    """Install or build in the trace."""
    trace = opened(clone, random)
    path = random.choice([f"{PACKAGES}left/index.js", f"{PACKAGES}right/index.js", f"{OUTPUT}app.js"])
    change = {path: clone.world.name("own")}
    how = _perform(clone, trace, _writing(change), random)
    trace.own |= change
    return trace.name, how, path


def use_git(clone, random):
    trace, name = opened(clone, random), clone.world.name("own")
    path = pick(random, sources(trace.files))
    branches = [line.split()[0].removeprefix("refs/heads/") for line in trace.git.refs.splitlines()]
    script = random.choice(
        [
            f"git add {path}",
            *[f"git add -A; git commit -qm {name}"] * 3,
            f"git commit -qm {name} {path}",
            f"git mv {path} {name}.py",
            f"git stash -q -m {name}",
            f"git stash -qu -m {name}",
            *["git stash pop -q"] * 2,
            f"git branch {name}",
            f"git checkout -qb {name}",
            f"git checkout -q {random.choice(['main', *branches])}",
            f"git checkout -q HEAD -- {path}",
            "git reset -q",
            "git reset -q --hard",
            f"git log -1 --format=%s | grep -q own; git reset -q {random.choice(['--soft', '--hard'])} HEAD~",
        ]
    )
    if not (expected := clone.world.git.rehearse(script, trace.mount, trace.files)):
        raise NotNow
    before = oracle.users_commit(trace.mount)
    trace.upstream = trace.upstream or Upstream(before, before)
    how = _perform(clone, trace, script, random)
    trace.files, trace.git = expected
    if oracle.users_commit(clone.world.git.plain) != before:
        _follow_head(clone.world.git, trace)
    return trace.name, how, script


def _follow_head(git, trace):
    """The base goes with HEAD to the user's other commits, but never back past the start."""
    (first, old), new = trace.upstream, oracle.users_commit(git.plain)
    new = first if oracle.is_ancestor(git.plain, new, first) else new
    if new != old:
        base = git.without(trace.base, git.committed(git.plain, new), git.committed(git.plain, old))
        trace.move_base(base, git)
        trace.upstream, trace.has_other_base = Upstream(first, new), True


def run_tests(clone, random):
    """Some test commands hide their status, and some repair the code first."""
    trace = opened(clone, random)
    broken = {path: text for path, text in trace.files.items() if BROKEN in text}
    mended = {path: text.replace(BROKEN, "mended") for path, text in broken.items()}
    how = random.choice(["plain", "piped", "mending"])
    script = {
        "plain": _TESTS,
        "piped": f"({_TESTS}) | tail",
        "mending": f"{_writing(mended) or ':'}; {_TESTS}",
    }
    with open(os.devnull, "w") as sink:
        result = api.test(clone.repo, ["sh", "-c", script[how]], trace.name, streams=(sink.fileno(),) * 2)
    if how == "plain":
        label = result["annotations"].get("tests")
        checks.same(label, "fail" if broken else "pass", f"{checks.UNTRUE}: {trace.name}'s tests")
    if how == "mending":
        trace.files = trace.files | mended
    checks.labels_are_true(clone)
    return trace.name, how, list(broken)


def repeat_a_secret(clone, random):
    """In each kind of text that is stored."""
    trace, repo = opened(clone, random), clone.repo
    value = random.choice([value for path, value in clone.hidden.items() if not path.startswith(PACKAGES)])
    text, how = f"logged in with {value} at last", random.choice(["message", "note", "command", "comment"])
    if how == "message":
        api.checkpoint(repo, trace.name, text, {"why": text})
    elif how == "note":
        api.story_note(repo, text, trace=trace.name)
        api.story_draft(repo, trace.name, wait=True)
    elif how == "comment":
        with suppress(Refused):
            api.annotate(repo, trace.name, {"login": value})
    else:
        path = pick(random, sources(trace.files))
        change = {path: clone.world.edited(trace.files[path], random)}
        _perform(clone, trace, f"{_writing(change)}; : {text}; sleep 0.1", random)
        trace.files = trace.files | change
    return trace.name, how


def paste_a_secret(clone, random):
    """A file is stored as it is written, so from here on only the remote must stay clean."""
    trace, value = opened(clone, random), clone.hidden[".env"]
    write(trace.mount, {"notes.txt": f"try {value}\n"})
    shell(random.choice([":", "rm notes.txt", "git add notes.txt; git stash -q"]), trace.mount)
