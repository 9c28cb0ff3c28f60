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
    "answer_hook": "hooks",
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
    "install_git_hook": "stories",
    "list_files": "contents",
    "list_folder": "searching",
    "list_remotes": "remotes",
    "list_tokens": "serving",
    "list_traces": "listing",
    "log": "history",
    "memory_delete": "memories",
    "memory_export": "memories",
    "memory_glob": "memories",
    "memory_history": "memories",
    "memory_import": "memories",
    "memory_init": "memories",
    "memory_list": "memories",
    "memory_purge": "memories",
    "memory_read": "memories",
    "memory_search": "memories",
    "memory_write": "memories",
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
    "story_blame": "story_queries",
    "story_committed": "sidecar",
    "story_draft": "stories",
    "story_egress": "story_queries",
    "story_export": "stories",
    "story_history": "story_queries",
    "story_land": "stories",
    "story_link": "stories",
    "story_links": "story_queries",
    "story_list": "story_queries",
    "story_markdown": "stories",
    "story_note": "stories",
    "story_path": "story_queries",
    "story_search": "story_queries",
    "story_show": "story_queries",
    "story_trust": "stories",
    "story_validate": "stories",
    "stream_patch": "exports",
    "sync": "syncing",
    "test": "test_runs",
    "trace_kind": "names",
    "trace_names": "names",
    "ui": "viewing",
    "undo": "undoing",
    "uninstall_git_hook": "stories",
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
    from .hooks import answer_hook as answer_hook
    from .hooks import hook as hook
    from .listing import list_traces as list_traces
    from .machine import doctor as doctor
    from .memories import memory_delete as memory_delete
    from .memories import memory_export as memory_export
    from .memories import memory_glob as memory_glob
    from .memories import memory_history as memory_history
    from .memories import memory_import as memory_import
    from .memories import memory_init as memory_init
    from .memories import memory_list as memory_list
    from .memories import memory_purge as memory_purge
    from .memories import memory_read as memory_read
    from .memories import memory_search as memory_search
    from .memories import memory_write as memory_write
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
    from .sidecar import story_committed as story_committed
    from .stories import install_git_hook as install_git_hook
    from .stories import story_draft as story_draft
    from .stories import story_export as story_export
    from .stories import story_land as story_land
    from .stories import story_link as story_link
    from .stories import story_markdown as story_markdown
    from .stories import story_note as story_note
    from .stories import story_trust as story_trust
    from .stories import story_validate as story_validate
    from .stories import uninstall_git_hook as uninstall_git_hook
    from .story_queries import story_blame as story_blame
    from .story_queries import story_egress as story_egress
    from .story_queries import story_history as story_history
    from .story_queries import story_links as story_links
    from .story_queries import story_list as story_list
    from .story_queries import story_path as story_path
    from .story_queries import story_search as story_search
    from .story_queries import story_show as story_show
    from .syncing import sync as sync
    from .test_runs import test as test
    from .undoing import undo as undo
    from .units import finish as finish
    from .units import start as start
    from .viewing import ui as ui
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
