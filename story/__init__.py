"""Why code landed: evidence, cited stories and memory, kept apart from the traces they came from."""
