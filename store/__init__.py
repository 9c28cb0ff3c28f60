"""Objects, trees, traces and checkpoints in one SQLite database."""
