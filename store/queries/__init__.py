"""Read-only questions about a store: what a revision names, and what `list`, `stores` and the viewer show.

Start at `revisions`.
"""
