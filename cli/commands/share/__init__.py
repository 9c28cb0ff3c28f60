"""The commands that share traces: `remote`, `sync`, `serve`, `token` and `ui`."""
