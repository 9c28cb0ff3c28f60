"""The mounted view of a trace: its layer, the FUSE daemon and the sandbox."""
