"""The operating system's side: background processes, local sockets, logs, settings files and durable writes.

Start at `process` and `ipc`. Every hook loads this package, so keep this file free of imports.
"""
