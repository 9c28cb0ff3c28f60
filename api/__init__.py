"""overtrace from Python: open a `Repo`, and pass it to one function for each operation.

Results are plain data, the same as the `data` of `--json`. Failures are `OvertraceError`.
The names are listed in `__init__.pyi`, and defined under `overtrace.ops`.
"""

from importlib import import_module

with open(f"{__file__}i", encoding="utf-8") as _stub:
    _MODULES = {words[3]: words[1] for words in map(str.split, _stub) if words[:1] == ["from"]}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    """A module loads on first use, so that a command pays only for its own."""
    if name not in _MODULES:
        raise AttributeError(f"overtrace.api has no {name}")
    found = globals()[name] = getattr(import_module(_MODULES[name]), name)
    return found


def __dir__() -> list[str]:
    return __all__
