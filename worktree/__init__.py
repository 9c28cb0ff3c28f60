"""The user's real checkout: reading git, path policy, secrets, scanning, watching and crash-safe writes.

Start at `scan`, which stores a checkout as a tree. `registry` finds a repository's store.
"""
