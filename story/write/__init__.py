"""Choosing a story's claims from its evidence, with no model, and validating anyone's claims.

Start at `extract`. `validator` has the last word.
"""
