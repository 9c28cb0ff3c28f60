"""Which paths are captured, which are only visible, and which are hidden.

Start at `rules`.
"""
