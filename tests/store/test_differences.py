"""Comparing encoded trees gives what comparing decoded ones does."""

from hypothesis import given
from hypothesis import strategies as st

from overtrace.store.trees import FILE, FOLDER, Entry, encode, few_differences

_ids = st.sampled_from([bytes(32), bytes(31) + b"\x01", bytes(31) + b"\x80", b"\xff" * 32])
_entries = st.builds(Entry, st.sampled_from([FILE, FILE + 1, FOLDER]), st.integers(0, 1), _ids)
_trees = st.dictionaries(st.sampled_from([b"a", b"b", b"c", b"dd", b"e", b"f"]), _entries)


@given(_trees, _trees)
def test_few_differences(old, edits):
    new = old | edits
    expected = [(name, old.get(name), new[name]) for name in sorted(new) if old.get(name) != new[name]]
    is_few = old and old.keys() == new.keys() and len(expected) <= 4
    assert few_differences(encode(old), encode(new)) == (expected if is_few else None)
