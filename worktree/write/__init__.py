"""Changing the real checkout, all or nothing.

`plan` works out the steps, and `journal` carries them out and recovers after a kill.
"""
