"""Records: the numbered entries of a remote's log. Each announces packs, and sets or removes facts."""

from __future__ import annotations

import os
from typing import Annotated, TypeVar

import msgspec
import zstandard
from msgspec import Meta

from overtrace.remote.errors import Invalid
from overtrace.store.content.objects import object_id

from .packs import MAX_COUNT, MAX_PACK, index_size

MAX_RECORD, MAX_RECORD_UNPACKED = 32 << 20, 128 << 20
# Room for the largest story.
MAX_VALUE = 17 << 20
PACK_NAME = r"[0-9]{12}-[0-9a-f]{24}"

_CHANGES, _FORMAT_1_CHANGES = b"OTL2+", b"OTL1+"
# The same in both formats. A reader of format 1 must stop there, or it takes the swept records for lost. The
# record that follows every snapshot then tells it to upgrade.
_SNAPSHOT = b"OTL1="
_T = TypeVar("_T")

Id = Annotated[bytes, Meta(min_length=32, max_length=32)]
_Key = Annotated[str, Meta(max_length=1000)]
_Value = Annotated[bytes, Meta(max_length=MAX_VALUE)]
# A scope's facts by key. None removes a fact.
Facts = dict[str, bytes | None]


class Pack(msgspec.Struct, array_like=True, frozen=True):
    name: Annotated[str, Meta(pattern=rf"\A{PACK_NAME}\Z")]
    count: Annotated[int, Meta(ge=0, le=MAX_COUNT)]
    size: Annotated[int, Meta(ge=0, le=MAX_PACK)]
    index_hash: Id

    @classmethod
    def of(cls, data: bytes, count: int, epoch: int) -> Pack:
        """`epoch` is the number of the newest snapshot that the writer has read."""
        return cls(
            f"{epoch:012}-{os.urandom(12).hex()}", count, len(data), object_id(data[: index_size(count)])
        )


class Record(msgspec.Struct, array_like=True):
    packs: list[Pack]
    # By scope, which is one trace, story or memory. Two records conflict when they share a scope.
    facts: dict[_Key, dict[_Key, _Value | None]]

    def encode(self, is_snapshot: bool = False) -> bytes:
        """A snapshot holds everything, and replaces all the records before it."""
        body = msgspec.msgpack.encode(self)
        packed = zstandard.ZstdCompressor(level=3, write_checksum=True).compress(body)
        if len(body) > MAX_RECORD_UNPACKED or len(packed) > MAX_RECORD - len(_CHANGES):
            raise Invalid(
                f"the history takes more than {MAX_RECORD_UNPACKED >> 20} MiB to describe",
                "prune it with `overtrace gc`",
            )
        return (_SNAPSHOT if is_snapshot else _CHANGES) + packed

    @classmethod
    def decode(cls, data: bytes) -> Record:
        if not data.startswith((_CHANGES, _FORMAT_1_CHANGES, _SNAPSHOT)):
            raise Invalid("a record of the remote is damaged or in a newer format", "upgrade overtrace")
        frame = data[len(_CHANGES) :]
        try:
            if not 0 <= zstandard.frame_content_size(frame) <= MAX_RECORD_UNPACKED:
                raise Invalid(f"a record unpacks to more than {MAX_RECORD_UNPACKED >> 20} MiB")
            body = zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
        except zstandard.ZstdError:
            raise Invalid("a record of the remote is cut off or damaged") from None
        return decode(body, cls, "a record")


def is_snapshot(data: bytes) -> bool:
    return data.startswith(_SNAPSHOT)


def decode(data: bytes, kind: type[_T], what: str) -> _T:
    """MessagePack from another machine, checked against a type."""
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Invalid(f"{what} is malformed: {error}") from None
