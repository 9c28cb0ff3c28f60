"""A trace's private git folders: what `.git` in a mount points to.

Each checkout in a trace has two. Git outside the sandbox uses one, and the sandbox shows the other at the
same path. `exchange` carries commits, refs and the index between them, and nothing that git would run.
`reconcile` is where to start: it keeps the folders and the trace's newest checkpoint in step.
"""

from .checkout import Checkout, pointers
from .exchange import exchange, sandbox_folders
from .follow import refresh
from .hooks import needed_paths
from .settings import user_settings
from .start import fork, prepare
from .trim import trim
from .work import Summary, bundle, has_added, summary

__all__ = [
    "Checkout",
    "Summary",
    "bundle",
    "exchange",
    "fork",
    "has_added",
    "needed_paths",
    "pointers",
    "prepare",
    "refresh",
    "sandbox_folders",
    "summary",
    "trim",
    "user_settings",
]
