"""A trace's private git folders: what `.git` in a mount points to.

Each checkout in a trace has two. Git outside the sandbox uses one, and the sandbox shows the other at the
same path. `exchange` carries commits, refs and the index between them, and nothing that git would run.
`reconcile` is where to start: it keeps the folders and the trace's newest checkpoint in step.
"""
