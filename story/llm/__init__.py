"""Letting a language model write a story.

`writer` makes the prompts, `policy` says what may be sent, and only `egress` sends it, to an
`endpoint` or a `program`.
"""
