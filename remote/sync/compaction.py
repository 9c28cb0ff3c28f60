"""Replace the remote's log by one snapshot, and its packs by fewer that hold nothing pruned or redacted."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from overtrace.remote.errors import Invalid, Stale
from overtrace.remote.format import facts
from overtrace.remote.format.packs import read_pack
from overtrace.remote.format.records import Facts, Pack, Record, decode
from overtrace.store.content import trees
from overtrace.store.content.files import CHUNK
from overtrace.store.content.objects import ID_SIZE, Objects
from overtrace.store.errors import Damaged
from overtrace.store.store import Store
from overtrace.system.log import ignoring

from .mirror import Mirror
from .upload import Uploader

# What must leave the remote: old values of facts, or also the objects that no fact leads to any more.
FACTS, OBJECTS = 1, 2
# A new clone reads every record since the last snapshot, and the index of every pack.
MOST_RECORDS = 200
_SMALL_PACK = 1 << 20
_ATTEMPTS = 10


def request(mirror: Mirror, need: int) -> None:
    """Note it before the change that calls for it, so that a kill in between forgets nothing."""
    if need > mirror.note("compaction", 0):
        with mirror.db.transaction(durable=True):
            mirror.set_note("compaction", need)


def compact_if_due(store: Store, mirror: Mirror, has_sent: bool) -> None:
    redacted = max(store.redactions().values(), default=0)
    if redacted != mirror.note("redacted", 0) and mirror.position.number:
        request(mirror, OBJECTS)  # an interrupted upload may hold the content, though no checkpoint does
    need = mirror.note("compaction", 0)
    if need:
        compact(store, mirror, need)
        mirror.db.rebuild()
        mirror.set_note("compaction", None)
    elif has_sent and mirror.position.number - mirror.epoch > MOST_RECORDS:
        with suppress(Stale):  # another machine is at it
            compact(store, mirror, FACTS)
    if redacted != mirror.note("redacted", 0):
        mirror.set_note("redacted", redacted)


def compact(store: Store, mirror: Mirror, need: int) -> None:
    """Safe beside any other sync: a writer that has not read the snapshot cannot append after it."""
    mirror.remote.check_writable()
    reach = _Reach(mirror, store.objects)
    epoch = mirror.epoch
    repacked: list[Pack] = []
    replaced: set[str] = set()
    dropped: set[bytes] = set()
    for attempt in range(_ATTEMPTS):
        with mirror.db.transaction():
            after, everything, packs = mirror.position, mirror.all_facts(), mirror.packs()
        live = reach.of(everything) if need == OBJECTS else None
        if mirror.epoch != epoch or (live and not dropped.isdisjoint(live)):
            raise Stale
        if attempt == 0:
            contents = mirror.ids_by_pack()
            dropped = {id for ids in contents.values() for id in ids if live is not None and id not in live}
            chosen, staying = _sort_packs(packs, contents, dropped)
            repacked, replaced = _repack(mirror, chosen, dropped | staying), {pack.name for pack in chosen}
        kept = [pack for pack in packs if pack.name not in replaced]
        try:
            number = mirror.remote.append(after, Record(kept + repacked, everything).encode(is_snapshot=True))
        except Stale:
            mirror.refresh()
            continue
        if number in mirror.refresh():
            with suppress(Stale):  # another snapshot has come, with its own
                mirror.remote.append(mirror.position, Record([], {}).encode())  # it marks the format
                mirror.refresh()
            mirror.remote.sweep()
            return
    raise Stale


def _sort_packs(
    packs: list[Pack], contents: dict[str, list[bytes]], dropped: set[bytes]
) -> tuple[list[Pack], set[bytes]]:
    """The packs to rewrite, and the objects of those that stay."""
    chosen = []
    staying: set[bytes] = set()
    has_small_ones = sum(pack.size < _SMALL_PACK for pack in packs) > 1
    for pack in packs:
        ids = contents.get(pack.name, [])
        # Machines that sync for the first time at the same moment each send the whole base.
        is_mostly_twice = 2 * len(staying.intersection(ids)) > len(ids)
        if is_mostly_twice or (has_small_ones and pack.size < _SMALL_PACK) or not dropped.isdisjoint(ids):
            chosen.append(pack)
        else:
            staying.update(ids)
    return chosen, staying


def _repack(mirror: Mirror, packs: list[Pack], left_out: Collection[bytes]) -> list[Pack]:
    made: list[Pack] = []
    uploader = Uploader(mirror, made.append)
    done = set()
    for pack in packs:
        (data,) = mirror.remote.read_pack(pack.name, [(0, pack.size)])
        for slot, frame, content in read_pack(data):
            if slot.id not in left_out and slot.id not in done:
                done.add(slot.id)
                uploader.add(slot.id, slot.size, frame, slot.base, content.__bytes__)
    uploader.flush()
    return made


class _Reach:
    """The objects that facts lead to. Asking again costs only what is new."""

    def __init__(self, mirror: Mirror, local: Objects) -> None:
        self._read = partial(mirror.read, local=local)
        self._live: set[bytes] = set()
        # Apart from `_live`, since a file can have the very bytes of a tree.
        self._trees: set[bytes] = set()
        self._lists: set[bytes] = set()

    def of(self, everything: dict[str, Facts]) -> set[bytes]:
        level = set()
        for scope, values in everything.items():
            for key, value in values.items() if scope.startswith(facts.TRACE) else ():
                if value and (facts.split_key(key) or ("", ""))[1] in (facts.TREE, facts.GIT):
                    with suppress(Invalid):  # nobody can receive such a trace
                        level.add(decode(value, bytes, "a tree's id"))
        lists = set()
        while level := level - self._trees:
            self._trees |= level
            entries: set[trees.Entry] = set()
            for _, data, _ in self._read(level):
                with ignoring(Damaged):
                    entries.update(trees.decode(data).values())
            self._live.update(level, (entry.id for entry in entries))
            lists |= {entry.id for entry in entries if entry.size > CHUNK}
            level = {entry.id for entry in entries if entry.is_folder}
        for _, listed, _ in self._read(lists - self._lists):
            self._live.update(listed[at : at + ID_SIZE] for at in range(0, len(listed), ID_SIZE))
        self._lists |= lists
        return self._live
