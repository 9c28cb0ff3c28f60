"""What carries a namespace's traffic. Start at `relay`, which joins two TCP connections.

The way out is `uplink` with `tcp`, or with --allow-host the proxy in `allowlist`. `dns` answers names.
"""
