"""The HTTP server behind `overtrace serve`.

Start at `app`. `auth` checks the `tokens`.
"""
