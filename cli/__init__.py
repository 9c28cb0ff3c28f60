"""The command line, and the entry points that agents call."""
