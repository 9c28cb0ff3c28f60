"""A trace's private git folders: what `.git` in a mount points to.

Each checkout in a trace has two. Git outside the sandbox uses one, and the sandbox shows the other at the
same path. `exchange` carries commits, refs and the index between them, and nothing that git would run.
"""

from .checkout import pointers
from .exchange import exchange, sandbox_folders
from .settings import user_settings
from .start import fork, prepare, refresh
from .trim import trim
from .work import Summary, bundle, has_added, summary

__all__ = [
    "Summary",
    "bundle",
    "exchange",
    "fork",
    "has_added",
    "pointers",
    "prepare",
    "refresh",
    "sandbox_folders",
    "summary",
    "trim",
    "user_settings",
]
