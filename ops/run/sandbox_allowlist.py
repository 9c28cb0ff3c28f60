"""What a sandbox may ask of the outside.

These operations run outside with `Repo.confined_to` set, on arguments that the sandbox chose. So one belongs
here only if its listed arguments cannot make it read or write a path, run a program or reach another trace.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import NamedTuple

from overtrace import api
from overtrace.ops.core.repo import Repo
from overtrace.store.errors import Refused

OUTSIDE = "run it outside the sandbox"


class Served(NamedTuple):
    # The arguments that the sandbox may choose, between spaces. Every other keeps its default.
    free: str = ""
    # Flags that must be on.
    required: str = ""


SERVED = {
    "annotate": Served("revision annotations"),
    "answer_hook": Served("agent payload"),
    "checkpoint": Served("trace message annotations"),
    "delete_file": Served("trace path recursive annotations"),
    "diff": Served("revision other paths binary"),
    "edit_file": Served("trace path old new everywhere annotations"),
    "hook": Served("event"),
    "list_files": Served("revision paths"),
    "list_folder": Served("revision path recursive skip limit"),
    "list_traces": Served("all"),
    "log": Served("trace annotations limit paths all skip"),
    "memory_delete": Served("id type ref"),
    "memory_glob": Served("pattern all files ref"),
    "memory_history": Served("id type ref"),
    "memory_init": Served("ref"),
    "memory_list": Served("all ref"),
    "memory_purge": Served("id type ref"),
    "memory_read": Served("id type all ref"),
    "memory_search": Served("query all ref"),
    "memory_write": Served("content id type tags confidence source events metadata message ref"),
    "read_file": Served("revision path offset length"),
    "read_lines": Served("revision path first limit"),
    "restore": Served("revision paths", required="in_place"),
    "search": Served("revision text path glob ignore_case skip limit"),
    "show": Served("revision"),
    "status": Served("trace paths"),
    "story_blame": Served("path first last brief"),
    "story_draft": Served("trace"),
    "story_history": Served("id brief"),
    "story_list": Served("limit brief"),
    "story_note": Served("text paths rejected supersedes trace"),
    "story_path": Served("path limit brief"),
    "story_search": Served("query limit brief"),
    "story_show": Served("id brief"),
    "trace_kind": Served("trace"),
    "trace_names": Served(),
    "write_file": Served("trace path content annotations"),
}


def call_confined(repo: Repo, operation: str, arguments: Mapping[str, object]) -> object:
    assert repo.confined_to is not None
    title = operation.replace("_", " ")
    if operation not in SERVED:
        raise Refused(f"a sandbox may not use `{title}`", OUTSIDE)
    function = getattr(api, operation)
    free, required = (names.split() for names in SERVED[operation])
    for name in required:
        if arguments.get(name) is not True:
            raise Refused(f"a sandbox may use `{title}` only with {_flag(name)}", f"add it, or {OUTSIDE}")
    chosen = {name: value for name, value in arguments.items() if name in free or name in required}
    parameters = inspect.signature(function).parameters
    for name, value in arguments.items():
        # The command line sends every argument, also those that the user left out.
        is_unused = name in parameters and (value or None) == (parameters[name].default or None)
        if name not in chosen and not is_unused:
            raise Refused(f"a sandbox may not use `{title}` with {_flag(name)}", OUTSIDE)
    return function(repo, **chosen)


def _flag(argument: str) -> str:
    return "--" + argument.replace("_", "-")
