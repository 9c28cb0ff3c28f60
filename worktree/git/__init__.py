"""Asking git about the user's repository.

Start at `repository`, which finds the checkout and runs git.
"""
