"""Run a command under bubblewrap, with a mount at the worktree's own path.

`plan` decides what the command sees and changes nothing; `launch` carries a plan out.
"""

from .bubblewrap import check
from .job import JobOptions, Outcome
from .launch import launch, launch_unconfined
from .plan import Options, Plan, Site, plan
from .supervisor import closes_abstract_sockets

__all__ = [
    "JobOptions",
    "Options",
    "Outcome",
    "Plan",
    "Site",
    "check",
    "closes_abstract_sockets",
    "launch",
    "launch_unconfined",
    "plan",
]
