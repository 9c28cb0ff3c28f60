"""The daemon that serves one mounted trace, and how commands reach it.

Start at `daemon`. `client` sends it the `requests`.
"""
