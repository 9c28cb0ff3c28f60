"""Mounting a trace and running commands in it: `mount`, `run`, `test` and `bisect`.

Start at `run`, then `job`. `sandbox_rpc` answers the commands that are typed inside a sandbox.
"""
