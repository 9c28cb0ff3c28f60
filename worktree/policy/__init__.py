"""Which paths are captured, which are only visible, and which are hidden.

Start at `classifier`, which scans, mounts and the file API share. `rules` applies it to a real folder.
"""
