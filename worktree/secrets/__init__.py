"""Recognising secrets, and keeping them out of stored text.

Start at `scrubber`. `patterns` knows secrets by their form, and `private_files`
finds the files that hold them.
"""
