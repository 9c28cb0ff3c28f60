"""Sharing: packs, the log of a remote repository, sync, the server and the viewer."""
