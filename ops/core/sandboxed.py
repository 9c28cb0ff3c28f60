"""Which operations a sandbox may call, and with which arguments. An operation is closed unless it says so.

A sandbox's call runs outside, with `Repo.confined_to` set, on arguments that the sandbox chose. So open an
operation only if the listed arguments cannot make it read or write a path, run a program or reach another
trace.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple, TypeVar

from overtrace.store.errors import Refused

_Function = TypeVar("_Function", bound=Callable[..., object])
_OUTSIDE = "run it outside the sandbox"


class Permission(NamedTuple):
    function: Callable[..., object]
    arguments: list[str]
    required: list[str]


# By module and name. An operation is entered when its module is imported.
PERMISSIONS: dict[tuple[str, str], Permission] = {}


def sandboxed(arguments: str = "", required: str = "") -> Callable[[_Function], _Function]:
    """Let a sandbox choose these `arguments`, if it sets the `required` flags. Spaces separate the names."""

    def permit(function: _Function) -> _Function:
        permission = Permission(function, arguments.split(), required.split())
        PERMISSIONS[function.__module__, function.__name__] = permission
        return function

    return permit


def permitted(
    module: str, name: str, arguments: Mapping[str, object]
) -> tuple[Callable[..., object], dict[str, object]]:
    """The operation that a sandbox asks for, and the arguments to pass. Raises `Refused`."""
    import inspect

    if module.startswith("overtrace.ops."):
        with suppress(ModuleNotFoundError):  # refused below
            import_module(module)
    title = name.replace("_", " ")
    if (module, name) not in PERMISSIONS:
        raise Refused(f"a sandbox may not use `{title}`", _OUTSIDE)
    function, free, required = PERMISSIONS[module, name]
    for flag in required:
        if arguments.get(flag) is not True:
            raise Refused(f"a sandbox may use `{title}` only with {_option(flag)}", f"add it, or {_OUTSIDE}")
    chosen = {key: value for key, value in arguments.items() if key in free or key in required}
    parameters = inspect.signature(function).parameters
    for key, value in arguments.items():
        # The command line sends every argument, also those that the user left out.
        is_default = key in parameters and (value or None) == (parameters[key].default or None)
        if key not in chosen and not is_default:
            raise Refused(f"a sandbox may not use `{title}` with {_option(key)}", _OUTSIDE)
    return function, chosen


def _option(argument: str) -> str:
    return "--" + argument.replace("_", "-")
