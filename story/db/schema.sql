-- docs/stories.md explains these tables. `records` is the truth, and the rest are indexes of it.

CREATE TABLE records (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, -- new at each change, so that sync can ask what is new
    kind TEXT NOT NULL,        -- story, note, link, binding, call, redaction or memory
    key TEXT NOT NULL,
    owner TEXT NOT NULL,       -- what else it is looked up by
    version INTEGER NOT NULL,  -- of two copies, the greater wins
    body TEXT NOT NULL,        -- JSON
    UNIQUE (kind, key)
);
CREATE INDEX records_by_owner ON records (kind, owner);

CREATE TABLE stories (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    time REAL NOT NULL
);
CREATE INDEX stories_by_state ON stories (state, time);

CREATE TABLE story_paths (
    path TEXT NOT NULL,
    story INTEGER NOT NULL,
    PRIMARY KEY (path, story)
) WITHOUT ROWID;

CREATE TABLE story_marks (
    mark INTEGER NOT NULL,
    story INTEGER NOT NULL,
    PRIMARY KEY (mark, story)
) WITHOUT ROWID;

-- The row number is stories.n.
CREATE VIRTUAL TABLE story_text USING fts5 (summary, claims, evidence, tokenize = 'porter unicode61');

-- Commits that share a line with a landed story and turned out not to hold it. It only saves time.
CREATE TABLE strangers (
    commit_id TEXT NOT NULL,
    story TEXT NOT NULL,
    PRIMARY KEY (commit_id, story)
) WITHOUT ROWID;

-- The stories that the hook has shown to an agent's session, which need not see them again.
CREATE TABLE briefings (
    session TEXT NOT NULL,
    story TEXT NOT NULL,
    time REAL NOT NULL,
    PRIMARY KEY (session, story)
) WITHOUT ROWID;

-- Agents' sessions that have changed files, and whether each has been asked for its reasons.
CREATE TABLE questions (
    session TEXT NOT NULL,
    trace TEXT NOT NULL,       -- its uid
    base TEXT NOT NULL,        -- what the piece of work started from
    began REAL NOT NULL,
    files TEXT NOT NULL,       -- JSON
    state TEXT NOT NULL,       -- due, asked or answered
    active REAL NOT NULL,
    PRIMARY KEY (session, trace)
) WITHOUT ROWID;

-- The newest change to each memory that has not been purged.
CREATE TABLE memories (
    ref TEXT NOT NULL,
    folder TEXT NOT NULL,
    change TEXT NOT NULL,      -- records.key
    id TEXT NOT NULL,
    type TEXT NOT NULL,
    updated TEXT NOT NULL,
    is_deleted INTEGER NOT NULL,
    searchable TEXT NOT NULL,
    UNIQUE (ref, folder)
);
CREATE INDEX memories_by_id ON memories (ref, id);
