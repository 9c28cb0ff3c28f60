-- The runs of every repository on this machine. Times are nanoseconds since 1970. Nothing here syncs.

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    store TEXT NOT NULL,    -- the name of the store's folder
    trace INTEGER NOT NULL, -- traces.n in that store
    name TEXT NOT NULL,     -- the trace's
    repository BLOB NOT NULL,
    kind TEXT NOT NULL,     -- 'run' or 'test'
    command TEXT NOT NULL,  -- scrubbed and capped
    detached INTEGER NOT NULL,
    owner TEXT NOT NULL,    -- the overtrace process that will record the end, as BOOT:PID:START
    started INTEGER NOT NULL,
    batch TEXT,             -- shared by the attempts of one `run --attempts`
    state TEXT NOT NULL,    -- 'working', 'waiting' or 'ended'
    event TEXT,             -- the kind of the agent's last hook event, while that says what it is doing
    stopped INTEGER NOT NULL,
    ended INTEGER,
    exit_status INTEGER,    -- NULL in an ended run whose owner was killed
    tests TEXT,             -- 'pass' or 'fail', if it ran tests
    tree BLOB               -- the trace's files after those tests, which may have written some
);
CREATE INDEX runs_by_trace ON runs (store, trace, started);
CREATE INDEX live_runs ON runs (started) WHERE ended IS NULL;
