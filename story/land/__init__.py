"""Tying stories to the commits that hold their code, and finding them again from a line.

Start at `assign`, and at `blame` for the way back.
"""
