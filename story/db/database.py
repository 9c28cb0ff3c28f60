"""The database of stories and memory. It outlives the traces, so it is not the store's."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any, Self

from overtrace.store.sqlite.database import Database

from .upgrade import upgraded

FORMAT = 2
FILE = "stories.db"

# Added to the version of a record that no provisional copy may replace, whatever the clocks say.
_FINAL = 1 << 48
# Usually no process has the database open, and then each command reads the whole log.
_LONGEST_LOG = 512 << 10

Body = dict[str, Any]


class StoryDatabase:
    """Records, as JSON. `folder` is the store's, or any folder for a copy. Each thread opens its own."""

    def __init__(self, folder: Path) -> None:
        self.db = Database(folder / FILE, Path(__file__).with_name("schema.sql"), FORMAT)

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / FILE).exists()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.trim_log(_LONGEST_LOG)
        self.db.close()

    def get(self, kind: str, key: str) -> Body | None:
        return next(iter(self.where(kind, "key = ?", key)), None)

    def owned_by(self, kind: str, owner: str) -> list[Body]:
        return self.where(kind, "owner = ?", owner)

    def starting_with(self, kind: str, prefix: str) -> list[Body]:
        return self.where(kind, "key >= ? AND key < ?", prefix, prefix + "\U0010ffff")

    def where(self, kind: str, condition: str = "1", *values: object) -> list[Body]:
        rows = self.db.rows(f"SELECT body FROM records WHERE kind = ? AND {condition}", kind, *values)
        bodies = [json.loads(body) for (body,) in rows]
        return list(map(upgraded, bodies)) if kind == "story" else bodies

    def stored(self, kind: str, key: str) -> tuple[int, str]:
        """A record's version and body, which order its copies. A missing one comes before all others."""
        row = self.db.row("SELECT version, body FROM records WHERE kind = ? AND key = ?", kind, key)
        return (row[0], row[1]) if row else (-1, "")

    def put(
        self, kind: str, key: str, owner: str, body: str, final: bool = False, version: int | None = None
    ) -> None:
        """Store a change made here, or with `version` one that was made elsewhere."""
        with self.db.transaction():
            old_version, old_body = self.stored(kind, key)
            if version is None:
                if body == old_body:
                    return
                version = max(final * _FINAL + time.time_ns() // 10**6, old_version + 1)
            self.db.run(
                "INSERT OR REPLACE INTO records VALUES (NULL, ?, ?, ?, ?, ?)", kind, key, owner, version, body
            )
            if kind == "story":
                self._index(json.loads(body), json.loads(old_body or "{}"))

    def _index(self, story: Body, old: Body) -> None:
        n = self.db.value(
            """INSERT INTO stories VALUES (NULL, ?1, ?2, ?3)
            ON CONFLICT (id) DO UPDATE SET state = ?2, time = ?3 RETURNING n""",
            *(story["id"], story["state"], story["time"]),
        )
        for name in ("path", "mark"):
            before, after = set(old.get(f"{name}s", ())), set(story[f"{name}s"])
            table = f"story_{name}s"
            self.db.run_many(
                f"DELETE FROM {table} WHERE {name} = ? AND story = ?", ((each, n) for each in before - after)
            )
            self.db.run_many(f"INSERT INTO {table} VALUES (?, ?)", ((each, n) for each in after - before))
        summary = [claim["text"] for claim in story["claims"] if claim["section"] in ("summary", "goal")]
        claims = [claim["text"] for claim in story["claims"]]
        evidence = [story["trace"] or "", *story["paths"], *(event["text"] for event in story["events"])]
        self.db.run(
            "INSERT OR REPLACE INTO story_text (rowid, summary, claims, evidence) VALUES (?, ?, ?, ?)",
            *(n, *map("\n".join, (summary, claims, evidence))),
        )
