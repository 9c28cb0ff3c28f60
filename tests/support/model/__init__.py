"""A model of two clones and their traces, kept in dictionaries, plain folders and real git.

Start at `history`, which plays seeded steps and runs `checks` after each. `state` is what should be true,
`oracle` works it out with git, and `leaks` searches stored bytes. The `*_steps` modules hold the steps.
"""
