"""Objects, trees, traces and checkpoints in one SQLite database. It knows nothing of FUSE or git.

Start at `store.Store`, then `schema.sql`. Every error that a user can meet is in `errors`.
"""
