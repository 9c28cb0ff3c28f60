-- docs/store-format.md explains these tables. Times are nanoseconds since 1970. Paths are bytes.

CREATE TABLE objects (
    n INTEGER PRIMARY KEY,
    id BLOB NOT NULL,       -- BLAKE3 of the unpacked bytes
    base INTEGER,           -- the object that `data` is a delta against
    depth INTEGER NOT NULL, -- deltas between this object and a whole one
    size INTEGER NOT NULL,  -- unpacked
    data BLOB NOT NULL
);
-- A prefix finds an object as well as the whole id does, in a fifth of the space.
CREATE INDEX objects_by_id ON objects (substr(id, 1, 5));

CREATE TABLE worktrees (
    key TEXT PRIMARY KEY,   -- '' for the main one, else git's name for the linked worktree
    root BLOB NOT NULL
);

CREATE TABLE traces (
    n INTEGER PRIMARY KEY AUTOINCREMENT,
    uid TEXT NOT NULL UNIQUE,                 -- random; the same on every machine
    name TEXT NOT NULL UNIQUE COLLATE NOCASE, -- names become folder names, which may ignore case
    kind TEXT NOT NULL,     -- 'overlay', 'worktree' for the history of a real folder, or 'unit' for a part of that
    state TEXT NOT NULL,    -- 'open', 'accepted' or 'discarded'
    worktree TEXT NOT NULL,
    created INTEGER NOT NULL,
    closed INTEGER,
    base INTEGER,           -- checkpoints.n
    head INTEGER
);

CREATE TABLE checkpoints (
    n INTEGER PRIMARY KEY AUTOINCREMENT,
    id BLOB NOT NULL,
    trace INTEGER NOT NULL,
    step INTEGER,           -- the place on the trace's line, from 0; NULL for a base that is off the line
    parent INTEGER,
    base INTEGER,           -- the trace's base at the time; NULL in a base itself
    tree BLOB NOT NULL,
    time INTEGER NOT NULL,
    cause TEXT NOT NULL,
    pid INTEGER,
    command INTEGER,
    message TEXT NOT NULL,
    paths BLOB,             -- changed paths, joined by NUL; NULL when there are too many to be worth keeping
    attached BLOB           -- a tree of side data, such as git's index
);
CREATE INDEX checkpoints_by_id ON checkpoints (substr(id, 1, 4));
CREATE UNIQUE INDEX checkpoints_by_step ON checkpoints (trace, step);

CREATE TABLE commands (
    n INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    line TEXT NOT NULL,     -- scrubbed and capped
    UNIQUE (name, line)
);

CREATE TABLE annotations (
    checkpoint INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (checkpoint, key)
) WITHOUT ROWID;
CREATE INDEX annotations_by_value ON annotations (key, value, checkpoint);

CREATE TABLE holds (
    trace INTEGER NOT NULL,
    holder TEXT NOT NULL,
    PRIMARY KEY (trace, holder)
) WITHOUT ROWID;

-- What went for good, so that sync can remove it from a remote and never brings it back.
CREATE TABLE pruned (
    uid TEXT PRIMARY KEY,   -- the trace's
    time INTEGER NOT NULL,
    step INTEGER            -- the checkpoints before this step went; NULL for the whole trace
) WITHOUT ROWID;

-- The paths that were removed from every checkpoint. A scan leaves them out too.
CREATE TABLE redactions (
    path BLOB PRIMARY KEY,
    time INTEGER NOT NULL
) WITHOUT ROWID;

-- File content that a received tree names, and that is fetched from a remote when it is first read.
CREATE TABLE promised (
    n INTEGER PRIMARY KEY,  -- neighbours in a folder are neighbours here, and are fetched together
    id BLOB NOT NULL UNIQUE,
    size INTEGER NOT NULL,
    source BLOB             -- COMMIT:PATH at which git may have the same bytes
);

-- The checkpoints that sync brought. All others are this machine's own work.
CREATE TABLE received (
    checkpoint INTEGER PRIMARY KEY
);

-- Received traces that nobody has worked on here. Only their content may be promised.
CREATE TABLE copies (
    trace INTEGER PRIMARY KEY
);

-- Checkpoints that changed after they were cut, in order, so that sync need not compare them all.
CREATE TABLE amended (
    n INTEGER PRIMARY KEY AUTOINCREMENT,
    checkpoint INTEGER NOT NULL UNIQUE
);
CREATE TRIGGER note_rewrite AFTER UPDATE ON checkpoints
BEGIN
    DELETE FROM amended WHERE checkpoint = NEW.n;
    INSERT INTO amended VALUES (NULL, NEW.n);
END;
CREATE TRIGGER note_annotation AFTER INSERT ON annotations
BEGIN
    DELETE FROM amended WHERE checkpoint = NEW.checkpoint;
    INSERT INTO amended VALUES (NULL, NEW.checkpoint);
END;
CREATE TRIGGER note_removed_annotation AFTER DELETE ON annotations
BEGIN
    DELETE FROM amended WHERE checkpoint = OLD.checkpoint;
    INSERT INTO amended SELECT NULL, n FROM checkpoints WHERE n = OLD.checkpoint;
END;
CREATE TRIGGER forget_amendment AFTER DELETE ON checkpoints
BEGIN
    DELETE FROM amended WHERE checkpoint = OLD.n;
END;

-- One row for each captured folder of a worktree, as the last scan saw it.
CREATE TABLE stat_cache (
    worktree TEXT NOT NULL,
    path BLOB NOT NULL,
    stats BLOB NOT NULL,
    tree BLOB NOT NULL,
    times BLOB NOT NULL,
    PRIMARY KEY (worktree, path)
);

-- What git's state was when a worktree's trace was last brought up to date.
CREATE TABLE git_marks (
    trace INTEGER PRIMARY KEY,
    stamp BLOB NOT NULL,    -- changes when HEAD or the index may have
    branch TEXT NOT NULL    -- the last one that was checked out; a detached HEAD leaves it as it is
);

-- The unit that a worktree's new checkpoints are copied to.
CREATE TABLE recordings (
    trace INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    is_automatic INTEGER NOT NULL,
    unit INTEGER            -- NULL until an automatic unit has a change to hold
);

CREATE TABLE unit_copies (
    original INTEGER PRIMARY KEY,
    copy INTEGER NOT NULL UNIQUE
);

-- What hooks remember between the events of an agent's session.
CREATE TABLE sessions (
    trace INTEGER NOT NULL,
    id TEXT NOT NULL,
    prompt TEXT NOT NULL,   -- scrubbed and capped
    seen INTEGER NOT NULL,  -- when its last event was handled
    calls TEXT NOT NULL,    -- JSON: when each tool call that is still running began
    PRIMARY KEY (trace, id)
);

CREATE TRIGGER forget_trace AFTER DELETE ON traces
BEGIN
    DELETE FROM git_marks WHERE trace = OLD.n;
    DELETE FROM recordings WHERE OLD.n IN (trace, unit);
    DELETE FROM sessions WHERE trace = OLD.n;
END;
CREATE TRIGGER forget_copy AFTER DELETE ON checkpoints
BEGIN
    DELETE FROM unit_copies WHERE original = OLD.n OR copy = OLD.n;
END;

-- A write to a worktree that is under way, or whose process was killed. It refers to no stored object.
CREATE TABLE journals (
    worktree TEXT PRIMARY KEY,
    phase TEXT NOT NULL,    -- 'staging', 'swapping' or 'committed'
    steps TEXT NOT NULL     -- JSON
);

-- A layer is what a mount shows, stored as its differences from the tree under its root, inode 1.
CREATE TABLE layers (
    trace INTEGER PRIMARY KEY,
    tree BLOB NOT NULL,     -- the captured files at the last cut
    next_inode INTEGER NOT NULL,
    uncut INTEGER NOT NULL  -- 1 if it holds writes that are in no checkpoint yet; -1 if those are another trace's
);

CREATE TABLE layer_nodes (
    trace INTEGER NOT NULL,
    inode INTEGER NOT NULL,
    mode INTEGER NOT NULL,
    uid INTEGER NOT NULL,   -- -1 is whoever mounts it
    gid INTEGER NOT NULL,
    rdev INTEGER NOT NULL,
    size INTEGER NOT NULL,
    atime INTEGER NOT NULL,
    mtime INTEGER NOT NULL,
    ctime INTEGER NOT NULL,
    object BLOB,            -- the stored file or tree that lies under the node
    object_size INTEGER NOT NULL,
    kept INTEGER NOT NULL,  -- how much of `object` a truncation has left
    times BLOB,             -- for a folder, the times object of `object`, or one time for all in 8 bytes
    source BLOB,            -- for a folder, the worktree path whose dependencies show in it
    cut BLOB,               -- for a folder, its tree at the last cut
    PRIMARY KEY (trace, inode)
) WITHOUT ROWID;

CREATE TABLE layer_links (
    trace INTEGER NOT NULL,
    folder INTEGER NOT NULL,
    name BLOB NOT NULL,
    inode INTEGER,          -- NULL hides the name that lies underneath
    PRIMARY KEY (trace, folder, name)
) WITHOUT ROWID;

-- Written bytes, one row for each chunk of a file. Forks share rows of `blocks`.
CREATE TABLE layer_blocks (
    trace INTEGER NOT NULL,
    inode INTEGER NOT NULL, -- 0 keeps a replaced block for as long as the daemon may read it
    position INTEGER NOT NULL,
    block INTEGER,
    object BLOB,            -- in place of `block`, for a whole chunk of a captured file
    PRIMARY KEY (trace, inode, position)
) WITHOUT ROWID;
CREATE INDEX layer_blocks_by_block ON layer_blocks (block) WHERE block IS NOT NULL;

CREATE TABLE blocks (
    n INTEGER PRIMARY KEY AUTOINCREMENT,
    checksum INTEGER NOT NULL, -- CRC-32
    data BLOB NOT NULL
);
CREATE TRIGGER free_unused_block AFTER DELETE ON layer_blocks
WHEN NOT EXISTS (SELECT 1 FROM layer_blocks WHERE block = OLD.block)
BEGIN
    DELETE FROM blocks WHERE n = OLD.block;
END;

-- The state of a real folder that a base, or a checkpoint of that folder, was taken from.
CREATE TABLE origins (
    checkpoint INTEGER PRIMARY KEY,
    git_commit TEXT NOT NULL, -- HEAD; '' before the first commit
    branch TEXT NOT NULL,     -- '' when HEAD was detached
    worktree TEXT NOT NULL,   -- STORE/KEY; '' unless it holds all that the worktree did at `time`
    time INTEGER NOT NULL
);

-- The operation log. An operation has one row for each checkpoint that it wrote, and its kind is their cause.
CREATE TABLE operations (
    checkpoint INTEGER PRIMARY KEY,
    id TEXT NOT NULL,           -- random; the same in all its rows, and on every machine
    sources TEXT NOT NULL,      -- JSON: the ids of the checkpoints that it took from
    undoes TEXT NOT NULL,       -- the id of the operation that it reversed, or ''
    state_before TEXT NOT NULL, -- '' unless it opened or closed the trace
    worktree TEXT NOT NULL,     -- for an accept or its undo, where it wrote, as in `origins`
    branch TEXT NOT NULL,
    conflicts TEXT NOT NULL,    -- JSON: the path and the reason of each conflict that it wrote
    created TEXT NOT NULL,      -- JSON: the uncaptured paths that it created in a worktree
    removed TEXT NOT NULL       -- JSON: those that it removed again
);
CREATE INDEX operations_by_id ON operations (id);

-- Where sync split a trace in two: the last shared checkpoint, and its id in the other trace.
CREATE TABLE splits (
    checkpoint INTEGER PRIMARY KEY,
    other TEXT NOT NULL
);

-- How much disk each trace's checkpoints take, as far as that has been added up. It can be deleted.
CREATE TABLE history_sizes (
    trace INTEGER PRIMARY KEY,
    counted INTEGER NOT NULL, -- the newest checkpoints.n that `bytes` covers
    bytes INTEGER NOT NULL
);
CREATE TRIGGER recount_rewritten_history AFTER UPDATE OF tree ON checkpoints
BEGIN
    DELETE FROM history_sizes WHERE trace = OLD.trace;
END;
CREATE TRIGGER recount_pruned_history AFTER DELETE ON checkpoints
BEGIN
    DELETE FROM history_sizes WHERE trace = OLD.trace;
END;

-- The git state that a trace's private git folders hold.
CREATE TABLE git_folders (
    trace INTEGER PRIMARY KEY,
    attached BLOB,              -- as in `checkpoints`; it keeps no object alive
    marks TEXT NOT NULL,        -- JSON: for each checkout, a hash of its files' times and the size of its reflog
    is_in_use INTEGER NOT NULL  -- 1 while it is mounted, and after its daemon was killed
);

-- Where the bytes are of an object or block whose `data` is empty. With neither, they wait to be erased.
CREATE TABLE extents (
    segment INTEGER NOT NULL, -- the file segments/HEX, in 16 digits
    start INTEGER NOT NULL,
    length INTEGER NOT NULL,
    object INTEGER,
    block INTEGER,
    PRIMARY KEY (segment, start)
) WITHOUT ROWID;
CREATE UNIQUE INDEX extents_by_object ON extents (object) WHERE object IS NOT NULL;
CREATE UNIQUE INDEX extents_by_block ON extents (block) WHERE block IS NOT NULL;
CREATE INDEX unused_extents ON extents (length) WHERE object IS NULL AND block IS NULL;
CREATE TRIGGER free_object_extent AFTER DELETE ON objects
BEGIN
    UPDATE extents SET object = NULL WHERE object = OLD.n;
END;
CREATE TRIGGER free_block_extent AFTER DELETE ON blocks
BEGIN
    UPDATE extents SET block = NULL WHERE block = OLD.n;
END;

-- A reviewer's comments on lines. They stay on this machine.
CREATE TABLE comments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    trace INTEGER NOT NULL,
    checkpoint TEXT NOT NULL,    -- the id of the state in which `line` counts
    path BLOB NOT NULL,
    line INTEGER NOT NULL,       -- from 1
    is_removed INTEGER NOT NULL, -- 1 for a line on the old side of a diff
    text TEXT NOT NULL,          -- scrubbed
    created INTEGER NOT NULL,
    done INTEGER,
    reply TEXT NOT NULL,         -- scrubbed; what was said on marking it done
    told TEXT NOT NULL           -- JSON: the agent sessions that a hook has given it to
);
CREATE INDEX comments_by_trace ON comments (trace);

-- The files that a reviewer has marked as seen. A mark holds for one version of its file.
CREATE TABLE seen_files (
    trace INTEGER NOT NULL,
    path BLOB NOT NULL,
    version TEXT NOT NULL,
    PRIMARY KEY (trace, path)
) WITHOUT ROWID;

CREATE TRIGGER forget_review AFTER DELETE ON traces
BEGIN
    DELETE FROM comments WHERE trace = OLD.n;
    DELETE FROM seen_files WHERE trace = OLD.n;
END;
