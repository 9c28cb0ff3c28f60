"""What real git makes of files. Nothing here uses overtrace."""

import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from support.durability import read_cold
from support.project import shell, write

# With fixed dates, the same commands make the same commits in two places.
DATES = "export GIT_AUTHOR_DATE='2024-01-01 00:00 +0000' GIT_COMMITTER_DATE='2024-01-01 00:00 +0000'; "
_STATE = """
export GIT_OPTIONAL_LOCKS=0
git symbolic-ref -q HEAD || true; git rev-parse HEAD; echo =
git for-each-ref --format='%(refname) %(objectname)' 'refs/heads/own*' refs/tags; echo =
git stash list --format=%H; echo =
git ls-files -s
"""


class GitState(NamedTuple):
    head: str
    refs: str
    stashes: str
    index: str


def git_state(folder):
    return GitState(*shell(_STATE, folder).split("=\n"))


def users_commit(folder):
    """The newest commit under HEAD that no trace has made."""
    return shell("git log -1 --format=%H --invert-grep --grep=^own", folder).strip()


def is_ancestor(folder, commit, of):
    return shell(f"git merge-base {commit} {of}", folder, check=False).strip() == commit


def read_files(root):
    """Each file's text, read past the kernel's cache."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in files if name != ".git"):
            found[str(path.relative_to(root))] = read_cold(path).decode()
    return found


def lines(files):
    return Counter(line for text in files.values() for line in text.splitlines())


def differing(old, new):
    return sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))


def graft(files, source, paths):
    """`files`, with these paths as `source` has them."""
    kept = {path: text for path, text in files.items() if path not in paths}
    return kept | {path: text for path, text in source.items() if path in paths}


class Git:
    def __init__(self, folder):
        # `plain` holds the last rehearsal.
        self.folder, self.plain = folder, folder / "plain"
        folder.mkdir()
        shell("git init -q --bare merges; git -C merges config merge.directoryRenames false", folder)

    def merge(self, base, ours, theirs):
        """The three-way merge, or None if it conflicts."""
        if base in (ours, theirs) or ours == theirs:
            return dict(theirs if base == ours else ours)
        stream = "".join(
            f"reset refs/heads/{name}\ncommit refs/heads/{name}\ncommitter T <t@example.invalid> 0 +0000\n"
            + ("data 0\n" if files is base else "data 0\nfrom refs/heads/base\ndeleteall\n")
            + "".join(f"M 644 inline {path}\ndata {len(text)}\n{text}\n" for path, text in files.items())
            for name, files in (("base", base), ("ours", ours), ("theirs", theirs))
        )
        self._git("fast-import", "--quiet", "--force", input=stream, check=True)
        merged = self._git("merge-tree", "--write-tree", "ours", "theirs")
        assert merged.returncode in (0, 1), merged.stderr
        return None if merged.returncode else self.committed("merges", merged.stdout.strip())

    def without(self, files, old, new):
        """The files less the change from `old` to `new`. One that has changed again goes back whole."""
        if (merged := self.merge(new, files, old)) is not None:
            return merged
        for path in differing(old, new):
            sides = [graft({}, each, [path]) for each in (new, files, old)]
            merged = self.merge(*sides)
            files = graft(files, old if merged is None else merged, [path])
        return files

    def committed(self, folder, commit):
        shell(f"rm -rf out; mkdir out; git -C {folder} archive {commit} | tar -xC out", self.folder)
        return read_files(self.folder / "out")

    def rehearse(self, script, mount, files):
        """The files and git state after a script, in a plain copy of the mount. None if it fails there."""
        plain = self.plain
        shutil.rmtree(plain, ignore_errors=True)
        write(plain, files)
        private = shell("git rev-parse --absolute-git-dir", mount).strip()
        shutil.copytree(private, plain / ".git", ignore=shutil.ignore_patterns("config", "hooks", "*.lock"))
        shell("git init -q; git update-index -q --no-fsmonitor --no-untracked-cache --refresh || true", plain)
        if subprocess.run(["bash", "-ec", DATES + script], cwd=plain, capture_output=True).returncode:
            return None
        return read_files(plain), git_state(plain)

    def _git(self, *arguments, check=False, **options):
        command, folder = ["git", *arguments], self.folder / "merges"
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=check, **options)
