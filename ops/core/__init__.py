"""What operations share: the open repository, revisions, and moving a trace or a worktree to a new state.

Start at `repo`, then `transitions`.
"""
