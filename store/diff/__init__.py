"""What differs between two trees: paths, files, renames, lines, hunks and patches.

Start at `trees` for paths, and at `files` for the change as a person reads it.
"""
