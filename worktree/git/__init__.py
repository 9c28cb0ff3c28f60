"""Asking git about the user's repository.

Start at `repository`, which finds the checkout and reads it. `command` runs every git process.
"""
