"""Gathering what a story may cite: checkpoints, commits, notes and agents' transcripts.

Start at `draft`.
"""
