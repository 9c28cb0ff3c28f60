"""The commands that look after the machine and its stores. `gc` also has `check`, `hold` and `redact`."""
