"""What the resident process loads, so that its forks need not."""

from __future__ import annotations

import pkgutil
from importlib import import_module

from overtrace.system import resident

# With all their modules.
_PACKAGES = (
    *("ops.core", "ops.git", "ops.review", "ops.run", "ops.supervise", "overlayfs.gitdir", "store.merge"),
    *("worktree.dependencies", "worktree.policy", "worktree.secrets", "worktree.write"),
)
_MODULES = (
    *("cli.__main__", "cli.main", "cli.commands.runs.run", "cli.commands.accept", "cli.commands.listing"),
    *("cli.commands.branch", "cli.commands.forks", "ops.history.fork"),
    *(
        "daemons.detached",
        "daemons.story_jobs",
        "overlayfs.mount.users",
        "store.layer_files",
        "system.job_control",
    ),
)
_LIBRARIES = ("ahocorasick_rs", "difflib", "encodings.ascii", "encodings.utf_8_sig", "logging.handlers")


def load() -> None:
    names = [*resident.MODULES, *_LIBRARIES, *(f"overtrace.{name}" for name in _MODULES)]
    for name in _PACKAGES:
        package = import_module(f"overtrace.{name}")
        names += [each.name for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")]
    for name in names:
        import_module(name)
    _compile_patterns()


def _compile_patterns() -> None:
    """Those that every run uses, and that are compiled when they are first needed."""
    from overtrace.worktree.secrets import patterns, values
    from overtrace.worktree.secrets.scrubber import Scrubber

    Scrubber().shorten("sh -c 'TOKEN=example true'", 100)
    patterns.is_secret_path(b"folder/file")
    patterns.find_credential(b"text")
    for name in (b".env", b"setup.cfg", b"settings.json", b".npmrc"):
        list(values.read_values(name, b"[table]\nname = https://example.invalid/value\n"))
