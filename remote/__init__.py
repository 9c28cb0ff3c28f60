"""Sharing traces between machines, and showing them in a browser.

`format` is what a remote holds, `backends` where, and `sync` how it gets there.
`server` and `viewer` speak HTTP.
"""
