"""Between a trace and the real repository's git: starting from a ref, following it, and coming home.

Start with `branch`, the one operation that writes the real repository.
"""
