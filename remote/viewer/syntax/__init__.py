"""Syntax colouring. Start at `highlighting`; the lexer runs in a process that can be killed."""
