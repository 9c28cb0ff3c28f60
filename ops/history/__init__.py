"""Moving through history: `list`, `log`, `checkpoint`, `fork`, `restore`, `undo`, `merge` and `pull`.

Each module has its command's name.
"""
