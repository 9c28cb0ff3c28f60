"""Where a remote's bytes live: a folder, S3, or `overtrace serve`.

Start at `buckets`.
"""
