"""Looking after stores and the machine: `gc`, `redact`, `check` and `doctor`.

Each module has its command's name.
"""
