"""Carry stories and memory. Their own records say which of two copies wins."""

from __future__ import annotations

from msgspec.msgpack import encode

from overtrace.remote.errors import Invalid
from overtrace.remote.format.facts import RECORD
from overtrace.remote.format.records import Facts, decode
from overtrace.store.content.objects import object_id
from overtrace.store.errors import Damaged
from overtrace.store.store import Store
from overtrace.story.db.database import StoryDatabase

from .mirror import Mirror
from .report import Finding, Report
from .secret_check import SecretCheck

_KEY = ""
# Records that are merged in one transaction.
_BATCH = 100


def receive(store: Store, mirror: Mirror, report: Report) -> None:
    scopes = mirror.unmerged(RECORD)
    if not scopes:
        return
    with StoryDatabase(store.folder) as database:
        waiting = [scopes[at : at + _BATCH] for at in range(0, len(scopes), _BATCH)]
        while waiting:
            batch = waiting.pop()
            try:
                report["received"]["records"] += _merge(database, mirror, batch)
            except (Invalid, Damaged) as error:
                if len(batch) > 1:  # find the one at fault
                    waiting += [[scope] for scope in batch]
                else:
                    report["failed"].append({"trace": "stories and memory", "message": error.message})


def _merge(database: StoryDatabase, mirror: Mirror, scopes: list[str]) -> int:
    from overtrace.story.db.exchange import Record, import_records

    values = {scope: mirror.fact(scope, _KEY).theirs for scope in scopes}
    news = import_records(database, [Record(*_read(value)) for value in values.values() if value])
    with mirror.db.transaction():
        for scope, value in values.items():
            mirror.agree(scope, {_KEY: value})
    return news


def _read(value: bytes) -> tuple[str, int, bytes]:
    return decode(value, tuple[str, int, bytes], "a story or a memory")


class Outgoing:
    """The records that are newer here than on the remote."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror = mirror
        self.facts: dict[str, Facts] = {}
        self.findings: list[Finding] = []
        # Whether one of them is there to make an older text go away.
        self.takes_back = False
        self._position = self._sent = mirror.note("stories", 0)

    def collect(self, store: Store, secrets: SecretCheck) -> None:
        if not StoryDatabase.exists(store.folder):
            return
        from overtrace.story.db.exchange import export_records, position

        with StoryDatabase(store.folder) as database:
            self._position = position(database)
            for key, version, body in export_records(database, self._sent):
                self._add(secrets, key, version, body)

    def note_sent(self) -> None:
        if not self.findings and self._position != self._sent:
            self.mirror.set_note("stories", self._position)

    def _add(self, secrets: SecretCheck, key: str, version: int, body: bytes) -> None:
        scope = RECORD + object_id(key.encode()).hex()[:32]
        theirs, agreed = self.mirror.fact(scope, _KEY)
        if theirs and theirs == agreed and _read(theirs)[1:] >= (version, body):
            return
        if found := secrets.check_text(body):
            self.findings.append(
                Finding(id=found.id, trace=key, checkpoint=None, path=None, place="text", kind=found.kind)
            )
            return
        self.facts[scope] = {_KEY: encode((key, version, body))}
        self.takes_back |= key.startswith("redaction/")
