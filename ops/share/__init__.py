"""The `remote`, `sync`, `serve`, `token` and `ui` commands.

Start at `sync`.
"""
