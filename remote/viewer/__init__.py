"""The web view of a store: pages rendered here, and scripts that keep them live. Start with `app.py`.

It only reads. `overtrace ui` hands in `controls.Controls`, through which its buttons act.
"""
