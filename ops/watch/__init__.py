"""Recording the real checkout, and agents' hooks.

`control` starts and stops the watcher, `loop` is the watcher, and `hooks` turns events into checkpoints.
"""
