"""overtrace from Python: open a `Repo`, and pass it to one function for each operation.

Results are plain data, the same as the `data` of `--json`. Failures are `OvertraceError`.
"""

from __future__ import annotations

import sys
from importlib import import_module

TYPE_CHECKING = False

# The module of each name. It loads on first use, so that a command pays only for its own.
_MODULES = {
    "Repo": "core.repo",
    "accept": "review.accept",
    "add_remote": "share.remotes",
    "annotate": "history.checkpoints",
    "answer_hook": "watch.hooks",
    "apply": "history.merge",
    "bisect": "run.bisect",
    "check": "upkeep.check",
    "checkpoint": "history.checkpoints",
    "create_token": "share.server",
    "delete_file": "files.edit",
    "diff": "review.status",
    "discard": "review.accept",
    "doctor": "upkeep.doctor",
    "edit_file": "files.edit",
    "export_agent_trace": "review.agent_trace",
    "export_bundle": "review.export",
    "export_patch": "review.export",
    "finish": "history.units",
    "follow": "history.pull",
    "fork": "history.fork",
    "gc": "upkeep.gc",
    "hold": "upkeep.gc",
    "hook": "watch.hooks",
    "install_git_hook": "stories.write",
    "list_files": "files.read",
    "list_folder": "files.search",
    "list_remotes": "share.remotes",
    "list_tokens": "share.server",
    "list_traces": "history.traces",
    "log": "history.log",
    "memory_delete": "stories.memory",
    "memory_export": "stories.memory",
    "memory_glob": "stories.memory",
    "memory_history": "stories.memory",
    "memory_import": "stories.memory",
    "memory_init": "stories.memory",
    "memory_list": "stories.memory",
    "memory_purge": "stories.memory",
    "memory_read": "stories.memory",
    "memory_search": "stories.memory",
    "memory_write": "stories.memory",
    "merge": "history.merge",
    "mount": "run.mount",
    "pull": "history.pull",
    "read_file": "files.read",
    "read_lines": "files.search",
    "redact": "upkeep.redact",
    "release": "upkeep.gc",
    "remove_remote": "share.remotes",
    "restore": "history.restore",
    "revoke_token": "share.server",
    "run": "run.run",
    "search": "files.search",
    "serve": "share.server",
    "show": "files.read",
    "start": "history.units",
    "status": "review.status",
    "stop_watching": "watch.control",
    "story_blame": "stories.query",
    "story_committed": "stories.queue",
    "story_draft": "stories.write",
    "story_egress": "stories.query",
    "story_export": "stories.write",
    "story_history": "stories.query",
    "story_land": "stories.write",
    "story_link": "stories.write",
    "story_links": "stories.query",
    "story_list": "stories.query",
    "story_markdown": "stories.write",
    "story_note": "stories.write",
    "story_path": "stories.query",
    "story_search": "stories.query",
    "story_show": "stories.query",
    "story_trust": "stories.write",
    "story_validate": "stories.write",
    "stream_patch": "review.export",
    "sync": "share.sync",
    "test": "run.tests",
    "trace_kind": "history.trace_names",
    "trace_names": "history.trace_names",
    "ui": "share.viewer",
    "undo": "history.undo",
    "uninstall_git_hook": "stories.write",
    "unmount": "run.mount",
    "watch": "watch.control",
    "write_file": "files.edit",
}

if TYPE_CHECKING:
    from overtrace.ops.core.repo import Repo as Repo
    from overtrace.ops.files.edit import delete_file as delete_file
    from overtrace.ops.files.edit import edit_file as edit_file
    from overtrace.ops.files.edit import write_file as write_file
    from overtrace.ops.files.read import list_files as list_files
    from overtrace.ops.files.read import read_file as read_file
    from overtrace.ops.files.read import show as show
    from overtrace.ops.files.search import list_folder as list_folder
    from overtrace.ops.files.search import read_lines as read_lines
    from overtrace.ops.files.search import search as search
    from overtrace.ops.history.checkpoints import annotate as annotate
    from overtrace.ops.history.checkpoints import checkpoint as checkpoint
    from overtrace.ops.history.fork import fork as fork
    from overtrace.ops.history.log import log as log
    from overtrace.ops.history.merge import apply as apply
    from overtrace.ops.history.merge import merge as merge
    from overtrace.ops.history.pull import follow as follow
    from overtrace.ops.history.pull import pull as pull
    from overtrace.ops.history.restore import restore as restore
    from overtrace.ops.history.trace_names import trace_kind as trace_kind
    from overtrace.ops.history.trace_names import trace_names as trace_names
    from overtrace.ops.history.traces import list_traces as list_traces
    from overtrace.ops.history.undo import undo as undo
    from overtrace.ops.history.units import finish as finish
    from overtrace.ops.history.units import start as start
    from overtrace.ops.review.accept import accept as accept
    from overtrace.ops.review.accept import discard as discard
    from overtrace.ops.review.agent_trace import export_agent_trace as export_agent_trace
    from overtrace.ops.review.export import export_bundle as export_bundle
    from overtrace.ops.review.export import export_patch as export_patch
    from overtrace.ops.review.export import stream_patch as stream_patch
    from overtrace.ops.review.status import diff as diff
    from overtrace.ops.review.status import status as status
    from overtrace.ops.run.bisect import bisect as bisect
    from overtrace.ops.run.mount import mount as mount
    from overtrace.ops.run.mount import unmount as unmount
    from overtrace.ops.run.run import run as run
    from overtrace.ops.run.tests import test as test
    from overtrace.ops.share.remotes import add_remote as add_remote
    from overtrace.ops.share.remotes import list_remotes as list_remotes
    from overtrace.ops.share.remotes import remove_remote as remove_remote
    from overtrace.ops.share.server import create_token as create_token
    from overtrace.ops.share.server import list_tokens as list_tokens
    from overtrace.ops.share.server import revoke_token as revoke_token
    from overtrace.ops.share.server import serve as serve
    from overtrace.ops.share.sync import sync as sync
    from overtrace.ops.share.viewer import ui as ui
    from overtrace.ops.stories.memory import memory_delete as memory_delete
    from overtrace.ops.stories.memory import memory_export as memory_export
    from overtrace.ops.stories.memory import memory_glob as memory_glob
    from overtrace.ops.stories.memory import memory_history as memory_history
    from overtrace.ops.stories.memory import memory_import as memory_import
    from overtrace.ops.stories.memory import memory_init as memory_init
    from overtrace.ops.stories.memory import memory_list as memory_list
    from overtrace.ops.stories.memory import memory_purge as memory_purge
    from overtrace.ops.stories.memory import memory_read as memory_read
    from overtrace.ops.stories.memory import memory_search as memory_search
    from overtrace.ops.stories.memory import memory_write as memory_write
    from overtrace.ops.stories.query import story_blame as story_blame
    from overtrace.ops.stories.query import story_egress as story_egress
    from overtrace.ops.stories.query import story_history as story_history
    from overtrace.ops.stories.query import story_links as story_links
    from overtrace.ops.stories.query import story_list as story_list
    from overtrace.ops.stories.query import story_path as story_path
    from overtrace.ops.stories.query import story_search as story_search
    from overtrace.ops.stories.query import story_show as story_show
    from overtrace.ops.stories.queue import story_committed as story_committed
    from overtrace.ops.stories.write import install_git_hook as install_git_hook
    from overtrace.ops.stories.write import story_draft as story_draft
    from overtrace.ops.stories.write import story_export as story_export
    from overtrace.ops.stories.write import story_land as story_land
    from overtrace.ops.stories.write import story_link as story_link
    from overtrace.ops.stories.write import story_markdown as story_markdown
    from overtrace.ops.stories.write import story_note as story_note
    from overtrace.ops.stories.write import story_trust as story_trust
    from overtrace.ops.stories.write import story_validate as story_validate
    from overtrace.ops.stories.write import uninstall_git_hook as uninstall_git_hook
    from overtrace.ops.upkeep.check import check as check
    from overtrace.ops.upkeep.doctor import doctor as doctor
    from overtrace.ops.upkeep.gc import gc as gc
    from overtrace.ops.upkeep.gc import hold as hold
    from overtrace.ops.upkeep.gc import release as release
    from overtrace.ops.upkeep.redact import redact as redact
    from overtrace.ops.watch.control import stop_watching as stop_watching
    from overtrace.ops.watch.control import watch as watch
    from overtrace.ops.watch.hooks import answer_hook as answer_hook
    from overtrace.ops.watch.hooks import hook as hook
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"overtrace.api has no {name}")
        found = getattr(import_module(f"overtrace.ops.{_MODULES[name]}"), name)
        setattr(sys.modules[__name__], name, found)
        return found

    def __dir__() -> list[str]:
        return sorted(_MODULES)
