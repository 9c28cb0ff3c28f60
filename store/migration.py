"""Convert the rows of a format 1 store. Its tables already match schema.sql, and a transaction is open."""

from __future__ import annotations

from .database import Database


def migrate(db: Database) -> None:
    """Format 2 only adds tables, which start empty."""
