"""One repository's traces and checkpoints, in SQLite. It knows nothing of FUSE, and runs no git.

Start at `store.Store` and `schema.sql`. Each module here owns some of its tables. `content` holds files and
trees, `diff` and `merge` compare them, and every error that a user can meet is in `errors`.
"""
