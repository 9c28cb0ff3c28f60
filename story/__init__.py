"""Why code landed: cited stories, and agents' memory. Both outlive the traces they came from.

Start at `types`. A story passes through `evidence`, `write` (or `llm`) and `land`, and is kept in `db`.
"""
