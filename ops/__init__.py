"""What each command does, as one function for each operation. `overtrace.api` publishes them.

Start at `core.repo`, which every operation takes. The other folders are named after groups of commands.
"""
