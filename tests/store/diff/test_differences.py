"""Comparing encoded trees gives what comparing decoded ones does."""

from hypothesis import given
from hypothesis import strategies as st

from overtrace.store.content.trees import FILE, FOLDER, Entry, Packed, encode

_ids = st.sampled_from([bytes(32), bytes(31) + b"\x01", bytes(31) + b"\x80", b"\xff" * 32])
_entries = st.builds(Entry, st.sampled_from([FILE, FILE + 1, FOLDER]), st.integers(0, 1), _ids)
_trees = st.dictionaries(st.sampled_from([b"a", b"b", b"c", b"dd", b"e", b"f"]), _entries)


@given(_trees, _trees)
def test_differences_in_one_byte_of_an_entry(old, edits):
    new = old | edits
    expected = [(name, old.get(name), new[name]) for name in sorted(new) if old.get(name) != new[name]]
    assert list(Packed(encode(old)).differences(Packed(encode(new)))) == expected


_names = st.integers(0, 99).map(b"%d".__mod__)


@given(st.integers(0, 100), _entries, st.dictionaries(_names, st.none() | _entries))
def test_a_packed_tree_is_read_edited_and_compared_like_a_decoded_one(count, entry, edits):
    old = {b"%d" % number: entry for number in range(count)}
    new = {name: found for name, found in (old | edits).items() if found}
    packed = Packed(encode(old))
    assert [packed.get(name) for name in edits] == [old.get(name) for name in edits]
    assert packed.edited(edits) == encode(new)
    expected = [(name, old.get(name), edits[name]) for name in sorted(edits) if old.get(name) != edits[name]]
    assert list(packed.differences(Packed(encode(new)))) == expected
