"""The entry points of background processes: the `mount` daemon, the `stories` sidecar and `sync`."""
