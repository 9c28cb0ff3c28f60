"""The `story` and `memory` commands.

`write` changes stories, `query` reads them, and `queue` hands work to the story sidecar.
"""
