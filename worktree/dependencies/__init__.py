"""Keep the worktree's ignored but visible files as they were when a trace began.

Packages are kept in a pool that all traces share. Build output is not kept: it shows until it changes.
Start at `baseline`, which says what a trace may see, and `view`, which lists and reads it.
"""
