"""The names, inodes and bytes that a mount shows.

Start at `namespace`. `nodes` defines what is held in memory, and `tables` loads it from `store/layers`.
"""
