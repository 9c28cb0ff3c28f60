"""Content-addressed data: compressed objects, and the files and trees that are made of them.

Start at `objects`, then `files` and `trees`.
"""
