import random
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overtrace.store.content.trees import SYMLINK
from overtrace.store.diff.files import file_changes
from overtrace.store.diff.lines import split_lines
from overtrace.store.diff.selection import Selection
from overtrace.store.merge.lines import Labels, merge_lines
from overtrace.store.merge.trees import merge_trees
from support.editing import numbered, tree_of, trees

RUNS = 0o100755
TEXT, MINE, YOURS, BOTH = numbered(), numbered(l2="a"), numbered(l30="b"), numbered(l2="a", l30="b")


def crlf(text):
    return text.replace("\n", "\r\n")


def merged(store, *sides):
    return merge_trees(store, *(tree_of(store, side) for side in sides), Labels())


CLEAN = {
    "edit, edit": ({"f": TEXT}, {"f": MINE}, {"f": YOURS}, {"f": BOTH}),
    "same edit": ({"f": TEXT}, {"f": MINE}, {"f": BOTH}, {"f": BOTH}),
    "rename, edit": ({"f": TEXT}, {"d/g": TEXT}, {"f": YOURS}, {"d/g": YOURS}),
    "rename with edit, edit": ({"f": TEXT}, {"g": MINE}, {"f": YOURS}, {"g": BOTH}),
    "same rename": ({"f": TEXT}, {"g": MINE}, {"g": YOURS}, {"g": BOTH}),
    "folder rename, edit": ({"d/f": TEXT}, {"e/f": TEXT}, {"d/f": YOURS}, {"e/f": YOURS}),
    "rename into a folder of its name": ({"f": TEXT}, {"f/f": TEXT}, {"f": YOURS}, {"f/f": YOURS}),
    "rename, mode": ({"f": TEXT}, {"g": TEXT}, {"f": (RUNS, TEXT)}, {"g": (RUNS, TEXT)}),
    "mode, edit": ({"f": TEXT}, {"f": (RUNS, TEXT)}, {"f": YOURS}, {"f": (RUNS, YOURS)}),
    "mode, binary edit": ({"f": "\0"}, {"f": (RUNS, "\0")}, {"f": "\0x"}, {"f": (RUNS, "\0x")}),
    "delete, delete": ({"f": TEXT}, {}, {}, {}),
    "same add": ({}, {"f": TEXT, "g": ""}, {"f": TEXT}, {"f": TEXT, "g": ""}),
    "adds in one new folder": ({}, {"d/f": "1"}, {"d/g": "2"}, {"d/f": "1", "d/g": "2"}),
    "folder deleted, add in it": ({"d/f": "1"}, {}, {"d/f": "1", "d/g": "2"}, {"d/g": "2"}),
    "folder deleted, delete in it": ({"d/e/f": "1", "d/e/g": "2"}, {}, {"d/e/f": "1"}, {}),
    "folder to file, delete in it": ({"d/f": "1", "d/g": "2"}, {"d": "x"}, {"d/f": "1"}, {"d": "x"}),
    "CRLF": ({"f": crlf(TEXT)}, {"f": crlf(MINE)}, {"f": crlf(YOURS)}, {"f": crlf(BOTH)}),
    "to CRLF, edit": ({"f": TEXT}, {"f": crlf(MINE)}, {"f": YOURS}, {"f": crlf(BOTH)}),
    "to LF, edit": ({"f": crlf(TEXT)}, {"f": MINE}, {"f": crlf(YOURS)}, {"f": BOTH}),
    "no last newline": ({"f": TEXT[:-1]}, {"f": MINE[:-1]}, {"f": YOURS[:-1]}, {"f": BOTH[:-1]}),
    "last newline dropped, edit": ({"f": TEXT}, {"f": TEXT[:-1]}, {"f": YOURS}, {"f": YOURS[:-1]}),
}


@pytest.mark.parametrize("case", CLEAN)
def test_a_clean_merge_is_the_same_from_either_side(store, case):
    base, ours, theirs, expected = CLEAN[case]
    assert (
        merged(store, base, ours, theirs)
        == merged(store, base, theirs, ours)
        == (tree_of(store, expected), [])
    )


LINK, OTHER_LINK = (SYMLINK, "x"), (SYMLINK, "y")
CONFLICTS = {
    "both sides changed the same lines": (
        *({"f": "1\r\n2"}, {"f": "1\r\na"}, {"f": "1\r\nb"}),
        {"f": "1\r\n<<<<<<< ours\r\na\r\n=======\r\nb\r\n>>>>>>> theirs\r\n"},
    ),
    "both sides added it": (
        *({}, {"f": "1\na\n"}, {"f": "1\nb\n"}),
        {"f": "1\n<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n"},
    ),
    "added on both sides, with different modes": ({}, {"f": "1"}, {"f": (RUNS, "1")}, {"f": "1"}),
    "changed in theirs, deleted in ours": (
        {"d/f": TEXT, "d/g": ""},
        {},
        {"d/f": MINE, "d/g": ""},
        {"d/f": MINE},
    ),
    "changed in ours, deleted in theirs": ({"f": TEXT}, {"f": MINE}, {}, {"f": MINE}),
    "renamed in theirs, deleted in ours": ({"f": TEXT}, {}, {"g": TEXT}, {"g": TEXT}),
    "renamed to g in ours and to h in theirs": (
        {"f": TEXT},
        {"g": TEXT},
        {"h": TEXT},
        {"g": TEXT, "h": TEXT},
    ),
    "a folder in ours, a file in theirs": ({}, {"f/g": "1"}, {"f": "2"}, {"f/g": "1", "f~theirs": "2"}),
    "a binary file that both sides changed": (
        *({"f": "\0", "f~theirs": ""}, {"f": "\0a", "f~theirs": ""}, {"f": "\0b", "f~theirs": ""}),
        {"f": "\0a", "f~theirs": "", "f~theirs-2": "\0b"},
    ),
    "a symlink that both sides added": (
        {},
        {"f": LINK},
        {"f": OTHER_LINK},
        {"f": LINK, "f~theirs": OTHER_LINK},
    ),
    "a symlink on one side, a file on the other": (
        *({"f": TEXT}, {"f": MINE}, {"f": LINK}),
        {"f": MINE, "f~theirs": LINK},
    ),
}


@pytest.mark.parametrize("reason", CONFLICTS)
def test_a_conflict_is_named_and_keeps_both_sides(store, reason):
    *sides, expected = CONFLICTS[reason]
    tree, conflicts = merged(store, *sides)
    assert ([clash.reason for clash in conflicts], tree) == ([reason], tree_of(store, expected))


@settings(max_examples=300)
@given(trees, trees, trees)
def test_merge_laws(store, base, ours, theirs):
    base, ours, theirs = (tree_of(store, side) for side in (base, ours, theirs))
    one, other = (merge_trees(store, base, *sides, Labels()) for sides in ((ours, theirs), (theirs, ours)))
    assert bool(one.conflicts) == bool(other.conflicts)
    assert one.conflicts or one.tree == other.tree

    # A line that either side wrote is in the result.
    def lines(tree):
        files = (entry for _, entry in store.trees.walk(tree) if not entry.is_folder)
        return {line for entry in files for line in store.files.read(entry).splitlines()}

    assert (lines(ours) | lines(theirs)) - lines(base) <= lines(one.tree)


@given(trees, trees, st.data())
def test_taking_some_paths_and_then_the_rest_takes_everything(store, old, new, data):
    old, new = tree_of(store, old), tree_of(store, new)
    paths = [change.path for change in file_changes(store, old, new) if data.draw(st.booleans())]
    selection = Selection(store, old, new, paths, [])
    taken, dropped = selection.taken(), selection.dropped()
    for path in paths:
        assert store.trees.find(taken, path) == store.trees.find(new, path)
        assert store.trees.find(dropped, path) == store.trees.find(old, path)


def test_text_merges_agree_with_git(tmp_path):
    chance = random.Random(1)

    def edited(lines):
        lines = list(lines)
        for _ in range(chance.randrange(1, 4)):
            at = chance.randrange(len(lines))
            lines[at : at + chance.randrange(3)] = chance.choices(words, k=chance.randrange(3))
        return lines

    words = [b"\n", b"}\n", *split_lines(numbered().encode())]
    verdicts = set()
    for _ in range(150):
        base = chance.choices(words, [8, 8, *[1] * 40], k=30)
        sides = {"ours": edited(base), "base": base, "theirs": edited(base)}
        for name, lines in sides.items():
            (tmp_path / name).write_bytes(b"".join(lines))
        git = subprocess.run(["git", "merge-file", "-p", *sides], cwd=tmp_path, capture_output=True)
        text, is_clean = merge_lines(base, sides["ours"], sides["theirs"], Labels())
        assert is_clean == (git.returncode == 0)
        assert not is_clean or text == git.stdout
        verdicts.add(is_clean)
    assert verdicts == {True, False}


def test_renames_pair_files_by_their_names_and_their_likeness(store):
    old = {
        "a/x/__init__.py": "",
        "a/y/__init__.py": "",
        "a/1": "same",
        "a/2": "same",
        "old": TEXT,
        "empty": "",
    }
    new = {
        "b/x/__init__.py": "",
        "b/y/__init__.py": "",
        "b/2": "same",
        "b/1": "same",
        "new": BOTH,
        "other": "",
    }
    found = file_changes(
        store, tree_of(store, old | {"gone": "1\n2\n"}), tree_of(store, new | {"come": "3\n"})
    )
    assert {
        change.old_path.decode(): change.path.decode() for change in found if change.kind == "renamed"
    } == {
        **{path: "b" + path[1:] for path in old if "/" in path},
        "old": "new",
    }
