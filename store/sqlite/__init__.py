"""SQLite itself: opening a database, transactions, locks, and bringing its schema up to date.

Start at `database`. Every database of overtrace is opened through it.
"""
