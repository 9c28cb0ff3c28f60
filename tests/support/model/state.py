"""What should be true of each clone and trace. Files are dictionaries from path to text."""

import base64
import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from overtrace import api
from support.project import shell, write

from . import oracle

PACKAGES, OUTPUT = "node_modules/", "dist/"
# The project's tests fail while a file has this word.
BROKEN = "broken"
SLOTS, _SPACING = 3, 8


class NotNow(Exception):
    """The step has nothing to work on."""


def pick(random, choices):
    if not (choices := list(choices)):
        raise NotNow
    return random.choice(choices)


def under(folder, files):
    return {path: text for path, text in files.items() if path.startswith(folder)}


def sources(files):
    return sorted(path for path in files if path.endswith(".py"))


class Upstream(NamedTuple):
    """Two of the user's commits."""

    # The one that a trace began at or last pulled, and the one whose files its base has.
    first: str
    present: str


class Snapshot(NamedTuple):
    files: dict
    base: dict
    # The base as this clone's worktree has it, and as the other's does.
    bases: tuple[dict, dict]
    git: oracle.GitState | None
    upstream: Upstream | None
    state: str
    pulls: int


@dataclass(eq=False)
class Trace:
    name: str
    files: dict
    base: dict
    # None where only one of the worktree's earlier sets of packages is promised, until it is next seen.
    packages: dict | None
    # The worktree's build output, of which it may show any part.
    output: dict
    # What it has written among those two.
    own: dict = field(default_factory=dict)
    # None until it is next seen.
    git: oracle.GitState | None = None
    upstream: Upstream | None = None
    # "open" stands for all that is not "discarded".
    state: str = "open"
    pulls: int = 0
    mount: Path | None = None
    # Each checkpoint that a step ended on, by id.
    past: dict = field(default_factory=dict)
    operations: list = field(default_factory=list)
    # Every line that it or an ancestor has held, and those that it wrote itself.
    seen: set = field(default_factory=set)
    written: set = field(default_factory=set)
    # Whether its history began elsewhere, so that `operations` is not all of it.
    is_received: bool = False
    # Whether its base has moved by more than accepts and their exact reversal, as by a pull.
    has_other_base: bool = False
    # The base less the other clone's accepts, which wrote nothing here. None if that is the base itself.
    base_here: dict | None = None
    # And the base less this clone's, for the other.
    base_there: dict | None = None

    @property
    def bases(self):
        return self.base_here or self.base, self.base_there or self.base

    def set_base(self, base, here, there):
        self.base = base
        self.base_here, self.base_there = (None if each == base else each for each in (here, there))

    def move_base(self, base, git):
        """By something other than an accept, so that each clone still lacks the work that it lacked."""
        self.set_base(base, *(git.without(base, each, self.base) for each in self.bases))

    def snapshot(self):
        return Snapshot(self.files, self.base, self.bases, self.git, self.upstream, self.state, self.pulls)

    def live_accepts(self):
        return [each for each in self.operations if each.kind == "accept" and not each.is_undone]


@dataclass(eq=False)
class Operation:
    id: str
    kind: str
    before: Snapshot
    after: Snapshot
    # The worktree's files before and after, if it wrote there.
    worktree: tuple[dict, dict] | None = None
    undoes: "Operation | None" = None
    is_undone: bool = False

    def effect(self):
        """The operation that a chain of undos leads back to, and whether this one does it or reverses it."""
        if self.undoes is None:
            return self, True
        original, does = self.undoes.effect()
        return original, not does


class World:
    """Two clones of one project, with a remote between them."""

    def __init__(self, folder, new_project):
        self.folder, self.numbers = folder, itertools.count(1)
        folder.mkdir()
        self.git = oracle.Git(folder / "oracle")
        self.remote = folder / "remote"
        # Values that must be stored nowhere, and the pairs of traces that sync keeps alike.
        self.secrets, self.pairs = [], []
        first, second = (new_project(f"{folder.name}/{name}") for name in ("first", "second"))
        first.write({name: self.new_file() for name in ("a.py", "b.py", "src/c.py", "src/d.py")})
        first.write({".gitignore": f"{PACKAGES}\n{OUTPUT}\n.env\n"})
        first.commit()
        first.git("branch", "old")
        shell("echo local.cfg >> .gitignore; git commit -qam 'Ignore settings'", first.root)
        second.git("pull", "-q", str(first.root), "main")
        second.git("branch", "old", "HEAD~")
        self.clones = [Clone(self, each) for each in (first, second)]

    def add_remotes(self):
        for each in self.clones:
            api.add_remote(each.repo, "origin", str(self.remote), background=False)

    def unmount_all(self):
        for clone in self.clones:
            api.stop_watching(clone.repo)
            for trace in clone.traces.values():
                clone.unmount(trace)

    def share_commits(self):
        """Each clone fetches from the other. Only a trace with commits of its own carries the user's."""
        for here, there in (self.clones, self.clones[::-1]):
            here.project.git("fetch", "-q", str(there.root), f"+main:refs/remotes/other/{self.name('main')}")

    def name(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def new_file(self):
        """Mostly lines that never change, so that a rename is beyond doubt and each slot is its own hunk."""
        name = self.name("file")
        return "".join(f"# {name} line {n}\n" for n in range(SLOTS * _SPACING))

    def edited(self, text, random):
        found = text.splitlines(keepends=True)
        found[random.randrange(SLOTS) * _SPACING] = self.name(random.choice([*["good"] * 5, BROKEN])) + "\n"
        return "".join(found)

    def secret(self):
        """Only its place in a hidden file makes it a secret: no pattern would."""
        self.secrets.append(self.name("plum") + "harbour" + self.folder.name)
        return self.secrets[-1]


class Clone:
    def __init__(self, world, project):
        self.world, self.project, self.root = world, project, project.root
        self.traces, self.hidden, self.package_sets = {}, {}, []
        self.files = oracle.read_files(self.root)
        # What operations overwrote in the worktree, until pruning may take it.
        self.overwritten = set()
        self._texts = {}
        self.hide(".env")
        self.hide("local.cfg")
        self.install()
        write(self.root, {f"{OUTPUT}app.js": world.name("built"), f"{OUTPUT}lib.js": world.name("built")})

    @property
    def repo(self):
        return self.project.repo

    def hide(self, path):
        self.hidden[path] = self.world.secret()
        write(self.root, {path: f"DB_PASSWORD={self.hidden[path]}\n"})

    def install(self):
        shell(f"rm -rf {PACKAGES}", self.root)
        names = ("left/index.js", "left/lib/pad.js", f"{self.world.name('package')}/index.js")
        write(self.root, {PACKAGES + name: self.world.name("installed") for name in names})
        self.hide(f"{PACKAGES}left/.env")
        self.package_sets.append(self.ignored(PACKAGES))

    def ignored(self, folder):
        found = under(folder, oracle.read_files(self.root))
        return {path: text for path, text in found.items() if path not in self.hidden}

    def read_worktree(self):
        return {
            path: text
            for path, text in oracle.read_files(self.root).items()
            if path not in self.hidden and not path.startswith((PACKAGES, OUTPUT))
        }

    def kept(self):
        return [each for each in self.traces.values() if each.state != "discarded"]

    def mounted(self, trace):
        trace.mount = trace.mount or self.project.mount(trace.name)
        return trace.mount

    def unmount(self, trace):
        if trace.mount:
            api.unmount(self.repo, trace.name)
            trace.mount = None

    def stored(self, revision):
        """A checkpoint's files, as a user can get them back."""
        listing = api.list_files(self.repo, revision)
        found = {each["path"]: each["id"] for each in listing["files"] if each["kind"] == "file"}
        for path, id in found.items():
            if id not in self._texts:
                page = api.read_file(self.repo, listing["checkpoint"], path)
                self._texts[id] = base64.b64decode(page["base64"]).decode()
        return {path: self._texts[id] for path, id in found.items()}

    def forget_texts(self):
        """So that the next reading shows whether the store still has them."""
        self._texts.clear()

    def stored_base(self, trace):
        return self.stored(api.show(self.repo, trace.name)["base"])

    def states(self):
        return {each["name"]: each["state"] for each in api.list_traces(self.repo, all=True)["traces"]}
