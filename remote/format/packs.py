"""Packs: immutable files of objects, with an index at the front. docs/remote-format.md has the layout."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

import zstandard

from overtrace.remote.errors import Invalid
from overtrace.store.content.objects import MAX_DEPTH, object_id

# The list of chunks of the largest file.
MAX_OBJECT = 32 << 20
MAX_COUNT = 1 << 16
# A writer closes a pack at these sizes, so the limits leave room for one more object.
_FULL, _FULL_UNPACKED = 4 << 20, 32 << 20
MAX_PACK, MAX_UNPACKED = 40 << 20, _FULL_UNPACKED + MAX_OBJECT

_MAGIC = b"OTP1"
_HEADER = struct.Struct("<4sI")
_ROW = struct.Struct("<32sIII")
_FORMAT = zstandard.FORMAT_ZSTD1_MAGICLESS


class Slot(NamedTuple):
    """One object's place in a pack."""

    id: bytes
    size: int
    start: int
    length: int
    # The earlier object of the same pack that this one is a delta against.
    base: bytes | None


def index_size(count: int) -> int:
    return _HEADER.size + count * _ROW.size


def read_index(data: bytes) -> list[Slot]:
    """The index at the start of `data`, checked against every limit."""
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise Invalid("a pack does not start like one")
    count = _HEADER.unpack_from(data)[1]
    start = index_size(count)
    if count > MAX_COUNT:
        raise Invalid(f"a pack has more than {MAX_COUNT:,} objects")
    if len(data) < start:
        raise Invalid("a pack is cut off")
    slots: list[Slot] = []
    depths: list[int] = []
    unpacked = 0
    for id, size, length, base in _ROW.iter_unpack(data[_HEADER.size : start]):
        if base > len(slots):
            raise Invalid("a delta in a pack comes before its base")
        if size > MAX_OBJECT or not length:
            raise Invalid(f"object {id.hex()[:12]} has no bytes, or more than {MAX_OBJECT >> 20} MiB")
        depths.append(depths[base - 1] + 1 if base else 0)
        slots.append(Slot(id, size, start, length, slots[base - 1].id if base else None))
        start += length
        unpacked += size
    if start > MAX_PACK or unpacked > MAX_UNPACKED:
        raise Invalid(f"a pack is larger than {MAX_PACK >> 20} MiB, or {MAX_UNPACKED >> 20} MiB unpacked")
    if max(depths, default=0) > MAX_DEPTH:
        raise Invalid(f"a pack has a chain of more than {MAX_DEPTH} deltas")
    if len({slot.id for slot in slots}) < count:
        raise Invalid("a pack holds an object twice")
    return slots


def unpack(slot: Slot, frame: bytes, base: bytes | None) -> bytes:
    """The object's bytes, checked against its size and its hash."""
    name = f"object {slot.id.hex()[:12]}"
    if len(frame) != slot.length:
        raise Invalid(f"the pack that holds {name} is cut off")
    kind = zstandard.DICT_TYPE_RAWCONTENT
    dictionary = zstandard.ZstdCompressionDict(base, dict_type=kind) if base else None
    try:
        reader = zstandard.ZstdDecompressor(dict_data=dictionary, format=_FORMAT).stream_reader(frame)
        data = reader.read(slot.size + 1)
    except zstandard.ZstdError:
        raise Invalid(f"{name} cannot be unpacked") from None
    if len(data) > slot.size:
        raise Invalid(f"{name} unpacks past its stated size")
    if len(data) < slot.size or object_id(data) != slot.id:
        raise Invalid(f"{name} does not match its hash")
    return data


def read_pack(pack: bytes) -> Iterator[tuple[Slot, bytes, bytes]]:
    """Each object of a whole pack, checked, with its frame and its bytes."""
    slots = read_index(pack)
    size = index_size(len(slots)) + sum(slot.length for slot in slots)
    if len(pack) != size:
        raise Invalid("a pack is cut off" if len(pack) < size else "a pack has bytes after its last object")
    last_use = {slot.base: slot for slot in slots}
    bases: dict[bytes | None, bytes] = {}
    for slot in slots:
        frame = pack[slot.start : slot.start + slot.length]
        data = unpack(slot, frame, bases.get(slot.base))
        if slot.id in last_use:
            bases[slot.id] = data
        if last_use[slot.base] is slot:
            bases.pop(slot.base, None)
        yield slot, frame, data


class PackWriter:
    def __init__(self) -> None:
        self._places: dict[bytes, tuple[int, int]] = {}
        self._rows: list[bytes] = []
        self._frames: list[bytes] = []
        self._packed = self._unpacked = 0
        parameters = zstandard.ZstdCompressionParameters(format=_FORMAT, compression_level=1)
        self._compressor = zstandard.ZstdCompressor(compression_params=parameters)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def is_full(self) -> bool:
        return self._packed >= _FULL or self._unpacked >= _FULL_UNPACKED or len(self) >= MAX_COUNT

    def can_build_on(self, base: bytes | None) -> bool:
        """A pack stands alone, so a delta goes in only after its base."""
        return base is None or self._places.get(base, (0, MAX_DEPTH))[1] < MAX_DEPTH

    def add_frame(self, id: bytes, size: int, frame: bytes, base: bytes | None = None) -> None:
        position, depth = self._places[base] if base else (0, -1)
        self._rows.append(_ROW.pack(id, size, len(frame), position))
        self._places[id] = len(self._rows), depth + 1
        self._frames.append(frame)
        self._packed += len(frame)
        self._unpacked += size

    def add(self, id: bytes, data: bytes) -> None:
        self.add_frame(id, len(data), self._compressor.compress(data))

    def finish(self) -> bytes:
        return b"".join([_HEADER.pack(_MAGIC, len(self)), *self._rows, *self._frames])
