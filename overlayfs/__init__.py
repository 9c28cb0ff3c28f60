"""The mounted view of a trace.

A request arrives in `fuse`, changes the `layer`, and becomes a checkpoint in `record`. `mount` is the daemon
around them, `gitdir` the trace's private git, and `sandbox` what `run` puts around a mount.
"""
