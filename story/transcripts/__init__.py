"""Agents' transcripts, streamed as plain entries. Nothing here is stored.

`files` finds and reads them, `entries` says what comes out, and each agent has a parser of its own.
"""
