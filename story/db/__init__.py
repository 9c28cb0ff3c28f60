"""The database of stories and memory.

Start at `database` and `schema.sql`. `queries` gives stories as plain data.
"""
