"""Typed notes that agents keep across tasks, compatible with git-as-memory.

Start at `store`.
"""
