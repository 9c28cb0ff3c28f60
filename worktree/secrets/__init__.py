"""Recognising secrets, and keeping them out of stored text.

Start at `scrubber`, which all stored text passes through. It knows secrets
by their form (`patterns`, `passwords`) and by their value: `private_files` finds the hidden files, `values`
parses them, and `known` searches for what they hold. `archives` unpacks a file for the check before a sync.
"""
