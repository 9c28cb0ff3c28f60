import random
from functools import cache
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overtrace.store.diff import lines as line_diff
from overtrace.store.diff.hunks import apply_hunks, hunks
from overtrace.store.diff.lines import diff_lines, split_lines

texts = st.lists(st.sampled_from([b"a\n", b"b\n", b"c\n", b"\n", b"}\n"]), max_size=25)


def numbered(count):
    return [b"%d\n" % number for number in range(count)]


def checked_cost(old, new):
    """How many lines the diff removes and adds, once it is shown to turn `old` into `new`."""
    edits = diff_lines(old, new)
    built = list(old)
    for edit in reversed(edits):
        built[edit.old_start : edit.old_end] = new[edit.new_start : edit.new_end]
    assert built == new
    assert all(first.old_end < second.old_start for first, second in pairwise(edits))
    return sum(e.old_end - e.old_start + e.new_end - e.new_start for e in edits)


@settings(max_examples=400)
@given(texts, texts)
def test_a_diff_is_a_shortest_edit(old, new):
    @cache
    def distance(x, y):
        if x == len(old) or y == len(new):
            return len(old) - x + len(new) - y
        if old[x] == new[y]:
            return distance(x + 1, y + 1)
        return 1 + min(distance(x + 1, y), distance(x, y + 1))

    assert checked_cost(old, new) == distance(0, 0)


@pytest.mark.parametrize(("distance", "budget"), [(1, 10_000), (2, 10_000), (3, 20)])
def test_a_search_that_gives_up_still_gives_a_correct_edit(monkeypatch, distance, budget):
    monkeypatch.setattr(line_diff, "_MAX_DISTANCE", distance)
    monkeypatch.setattr(line_diff, "_BUDGET", budget)
    monkeypatch.setattr(line_diff, "_BUDGET_PER_LINE", 0)
    chance = random.Random(distance)
    for _ in range(500):
        lines = numbered(chance.choice([2, 5, 40]))
        old, new = (chance.choices(lines, k=chance.randrange(40)) for _ in range(2))
        assert checked_cost(old, new) <= len(old) + len(new)


def test_many_moved_lines_in_a_long_file_stay_a_small_diff():
    old = numbered(50_000)
    new = list(old)
    for at in range(0, len(new), 50):
        new[at], new[at + 20] = new[at + 20], new[at]
    assert checked_cost(old, new) == 4000


def test_an_insertion_among_equal_lines_goes_last():
    assert diff_lines([b"a\n", b"b\n", b"z\n"], [b"a\n", b"b\n", b"a\n", b"b\n", b"z\n"]) == [(2, 2, 2, 4)]


def test_only_a_line_feed_ends_a_line():
    assert split_lines(b"a\r\nb\rc\x0c\nd") == [b"a\r\n", b"b\rc\x0c\n", b"d"]


@given(texts, texts)
def test_all_hunks_give_the_new_text(old, new):
    assert apply_hunks(old, hunks(b"file", old, new)) == b"".join(new)


def test_a_hunk_keeps_its_id_when_another_is_taken():
    old = numbered(40)
    new = [old[0], b"x\n", b"y\n", *old[2:37], b"z\n", *old[38:]]
    first, second = hunks(b"file", old, new)
    (left,) = hunks(b"file", split_lines(apply_hunks(old, [first])), new)
    assert left.id == second.id != first.id


def test_the_id_of_a_taken_hunk_does_not_pass_to_its_twin():
    block = numbered(10)
    changed = [*block[:5], b"x\n", *block[6:]]
    first, second = hunks(b"file", block * 2, changed * 2)
    (left,) = hunks(b"file", changed + block, changed * 2)
    assert first.id not in (second.id, left.id)
