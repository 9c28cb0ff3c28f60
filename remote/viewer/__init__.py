"""A read-only web view of a store: pages rendered here, and one script that keeps them live."""
