"""Where an overlay trace's checkpoint keeps each checkout's git state, in its `attached` tree."""

from __future__ import annotations

from collections.abc import Iterator

from overtrace.store.content.trees import Entry, join

from .store import Store

TOP, CHECKOUT, DESCRIPTION = b"git", b"%git", b"state.json"


def descriptions(store: Store, attached: bytes | None) -> Iterator[tuple[bytes, bytes, Entry]]:
    """For each checkout: its path, its folder's tree, and the file that describes it."""
    top = store.trees.find(attached, TOP) if attached else None
    waiting = [(b"", top)] if top else []
    while waiting:
        path, folder = waiting.pop()
        for name, entry in store.trees.get(folder.id).items() if folder.is_folder else ():
            if name != CHECKOUT:
                waiting.append((join(path, name), entry))
            elif entry.is_folder and (description := store.trees.get(entry.id).get(DESCRIPTION)):
                yield path, entry.id, description
