"""Seeing a trace's change and landing it: `status`, `diff`, `accept`, `discard` and `export`.

Start at `accept`.
"""
