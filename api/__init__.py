"""overtrace from Python: open a `Repo`, and pass it to one function for each operation.

Results are plain data, the same as the `data` of `--json`. Failures are `OvertraceError`.
"""

from __future__ import annotations

import sys
from importlib import import_module

TYPE_CHECKING = False

# The module of each name. It loads on first use, so that a command pays only for its own.
_MODULES = {
    "Repo": "repo",
    "accept": "accepting",
    "add_remote": "remotes",
    "annotate": "checkpoints",
    "apply": "merging",
    "bisect": "bisection",
    "check": "checking",
    "checkpoint": "checkpoints",
    "create_token": "serving",
    "delete_file": "editing",
    "diff": "review",
    "discard": "accepting",
    "doctor": "machine",
    "edit_file": "editing",
    "export_agent_trace": "attribution",
    "export_bundle": "exports",
    "export_patch": "exports",
    "finish": "units",
    "follow": "pulling",
    "fork": "forks",
    "gc": "retention",
    "hold": "retention",
    "hook": "hooks",
    "list_files": "contents",
    "list_folder": "searching",
    "list_remotes": "remotes",
    "list_tokens": "serving",
    "list_traces": "listing",
    "log": "history",
    "merge": "merging",
    "mount": "mounts",
    "pull": "pulling",
    "read_file": "contents",
    "read_lines": "searching",
    "redact": "redacting",
    "release": "retention",
    "remove_remote": "remotes",
    "restore": "restoring",
    "revoke_token": "serving",
    "run": "runs",
    "search": "searching",
    "serve": "serving",
    "show": "contents",
    "start": "units",
    "status": "review",
    "stop_watching": "watching",
    "stream_patch": "exports",
    "sync": "syncing",
    "test": "test_runs",
    "trace_kind": "names",
    "trace_names": "names",
    "undo": "undoing",
    "unmount": "mounts",
    "watch": "watching",
    "write_file": "editing",
}

if TYPE_CHECKING:
    from .accepting import accept as accept
    from .accepting import discard as discard
    from .attribution import export_agent_trace as export_agent_trace
    from .bisection import bisect as bisect
    from .checking import check as check
    from .checkpoints import annotate as annotate
    from .checkpoints import checkpoint as checkpoint
    from .contents import list_files as list_files
    from .contents import read_file as read_file
    from .contents import show as show
    from .editing import delete_file as delete_file
    from .editing import edit_file as edit_file
    from .editing import write_file as write_file
    from .exports import export_bundle as export_bundle
    from .exports import export_patch as export_patch
    from .exports import stream_patch as stream_patch
    from .forks import fork as fork
    from .history import log as log
    from .hooks import hook as hook
    from .listing import list_traces as list_traces
    from .machine import doctor as doctor
    from .merging import apply as apply
    from .merging import merge as merge
    from .mounts import mount as mount
    from .mounts import unmount as unmount
    from .names import trace_kind as trace_kind
    from .names import trace_names as trace_names
    from .pulling import follow as follow
    from .pulling import pull as pull
    from .redacting import redact as redact
    from .remotes import add_remote as add_remote
    from .remotes import list_remotes as list_remotes
    from .remotes import remove_remote as remove_remote
    from .repo import Repo as Repo
    from .restoring import restore as restore
    from .retention import gc as gc
    from .retention import hold as hold
    from .retention import release as release
    from .review import diff as diff
    from .review import status as status
    from .runs import run as run
    from .searching import list_folder as list_folder
    from .searching import read_lines as read_lines
    from .searching import search as search
    from .serving import create_token as create_token
    from .serving import list_tokens as list_tokens
    from .serving import revoke_token as revoke_token
    from .serving import serve as serve
    from .syncing import sync as sync
    from .test_runs import test as test
    from .undoing import undo as undo
    from .units import finish as finish
    from .units import start as start
    from .watching import stop_watching as stop_watching
    from .watching import watch as watch
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"overtrace.api has no {name}")
        found = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        setattr(sys.modules[__name__], name, found)
        return found

    def __dir__() -> list[str]:
        return sorted(_MODULES)
