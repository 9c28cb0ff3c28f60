"""The entry point of each background process. `system.process` starts, locks, logs and stops them."""
