"""A trace's private network: its own loopback and ports, a way out, and previews on the host.

Start at `client`, which a run uses to join the network, and `server`, the process that holds it.
`policy` says what a run may reach, and a `zone` is the namespace of the runs that share a policy.
A zone is made with `kernel/`, and `traffic/` has its proxy, name server and relays.
"""
