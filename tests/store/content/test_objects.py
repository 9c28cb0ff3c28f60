import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from overtrace.store.content.files import CHUNK, identify
from overtrace.store.content.objects import MAX_DEPTH
from overtrace.store.content.trees import EMPTY, FILE
from overtrace.store.diff.trees import changes
from overtrace.store.errors import Damaged, OvertraceError
from overtrace.store.store import Store


def stored_bytes(store):
    store.objects.flush()
    return store.db.value("SELECT sum(length(data)) FROM objects")


def test_a_one_line_edit_costs_tens_of_bytes_and_chains_are_bounded(store):
    rng = random.Random(1)
    lines = [rng.randbytes(20).hex().encode() + b"\n" for _ in range(600)]
    versions = [store.files.put(b"".join(lines), FILE)]
    whole = stored_bytes(store)
    for step in range(MAX_DEPTH + 20):
        lines[rng.randrange(600)] = b"edit %d\n" % step
        versions.append(store.files.put(b"".join(lines), FILE, versions[-1]))
    assert stored_bytes(store) < 2 * whole + 60 * len(versions)
    assert store.db.value("SELECT max(depth) FROM objects") == MAX_DEPTH
    with Store(store.folder) as fresh:
        assert [identify(fresh.files.chunks(entry)) for entry in versions[::-7]] == [
            entry.id for entry in versions[::-7]
        ]


@pytest.mark.parametrize("size", [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 3 * CHUNK])
def test_files_round_trip_at_chunk_edges(store, size):
    data = random.Random(size).randbytes(size)
    entry = store.files.put(data, FILE)
    store.objects.flush()
    with Store(store.folder) as fresh:
        assert fresh.files.read(entry) == data
        assert identify(fresh.files.chunks(entry)) == entry.id


def test_an_append_stores_only_what_changed(store):
    data = random.Random(2).randbytes(20 * CHUNK + 1000)
    first = store.files.put(data, FILE)
    before = stored_bytes(store)
    store.files.put(data + b"one more line\n", FILE, first)
    assert stored_bytes(store) - before < 200


def test_a_flipped_bit_gives_an_error_and_never_wrong_bytes(store):
    id = store.objects.put(b"the quick brown fox " * 5)
    store.objects.flush()
    packed = store.db.value("SELECT data FROM objects")
    for bit in range(len(packed) * 8):
        flipped = (int.from_bytes(packed) ^ (1 << bit)).to_bytes(len(packed))
        store.db.run("UPDATE objects SET data = ?", flipped)
        try:
            assert store.objects.load(id) == b"the quick brown fox " * 5
        except Damaged as error:
            assert "check" in error.hint


def test_a_newer_format_is_refused(store):
    store.db.run("PRAGMA user_version = 999")
    with pytest.raises(OvertraceError, match="has format 999"):
        Store(store.folder)


paths = st.lists(st.sampled_from([b"a", b"a.b", b"b", b"\xff\n"]), min_size=1, max_size=3).map(b"/".join)


@given(st.lists(st.tuples(paths, st.none() | st.binary(max_size=3))), st.integers(0, 8))
def test_the_changes_between_two_trees_turn_one_into_the_other(store, steps, middle):
    trees = [EMPTY]
    for path, content in steps:
        entry = None if content is None else store.files.put(content, FILE)
        trees.append(store.trees.edit(trees[-1], {path: entry}))
        assert store.trees.find(trees[-1], path) == entry
    old, new = trees[min(middle, len(steps))], trees[-1]
    assert store.trees.edit(old, {c.path: c.new for c in changes(store.trees, old, new)}) == new
