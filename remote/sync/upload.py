"""Turn objects into packs on the remote."""

from __future__ import annotations

from collections.abc import Callable

from overtrace.remote.format.packs import MAX_OBJECT, PackWriter
from overtrace.remote.format.records import Pack
from overtrace.store.errors import Refused

from .mirror import Mirror


class Uploader:
    def __init__(self, mirror: Mirror, on_pack: Callable[[Pack], None]) -> None:
        self.remote = mirror.remote
        self.epoch = mirror.epoch
        self.on_pack = on_pack
        self._writer = PackWriter()

    def add(self, id: bytes, size: int, frame: bytes, base: bytes | None, read: Callable[[], bytes]) -> None:
        """Copy a frame as it is where the pack allows that, or else compress what `read` gives."""
        if size > MAX_OBJECT:
            raise Refused("a folder has too many entries to sync", "remove it with `overtrace redact`")
        if self._writer.can_build_on(base):
            self._writer.add_frame(id, size, frame, base)
        else:
            self._writer.add(id, read())
        if self._writer.is_full:
            self.flush()

    def flush(self) -> None:
        if count := len(self._writer):
            data = self._writer.finish()
            self._writer = PackWriter()
            pack = Pack.of(data, count, self.epoch)
            self.remote.write_pack(pack.name, data)
            self.on_pack(pack)
