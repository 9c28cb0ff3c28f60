"""The three-way merge behind accept, merge, pull, apply and undo.

Start at `trees`. `lines` merges one text file, and `merge_base` finds what two traces have in common.
`ancestry`, `accepted` and `conflicts` answer questions from the operation log.
"""
