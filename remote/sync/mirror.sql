-- What one store knows of one remote. docs/remote-format.md explains facts, scopes and packs.

CREATE TABLE notes (
    key TEXT PRIMARY KEY,
    value BLOB NOT NULL     -- MessagePack
) WITHOUT ROWID;

CREATE TABLE facts (
    scope TEXT NOT NULL,
    key TEXT NOT NULL,
    theirs BLOB,            -- what the remote holds
    agreed BLOB,            -- what it held when the store last merged it: the base of a three-way merge
    PRIMARY KEY (scope, key)
) WITHOUT ROWID;
CREATE INDEX facts_to_merge ON facts (scope) WHERE theirs IS NOT agreed;

CREATE TABLE packs (
    n INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    count INTEGER NOT NULL,
    size INTEGER NOT NULL,
    index_hash BLOB NOT NULL
);

CREATE TABLE objects (
    id BLOB NOT NULL,
    pack INTEGER NOT NULL,
    size INTEGER NOT NULL,
    start INTEGER NOT NULL,
    length INTEGER NOT NULL,
    base BLOB,
    PRIMARY KEY (id, pack)
) WITHOUT ROWID;
