"""The kernel's interfaces for a network without privileges: namespaces, netlink and BPF.

Start at `namespace`.
"""
