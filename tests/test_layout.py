"""Rules about the source itself."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = [
    "store",
    "system",
    "worktree",
    "agents",
    "overlayfs",
    "story",
    "remote",
    "ops",
    "daemons",
    "api",
    "cli",
]


def modules(folder):
    return [(file, ast.parse(file.read_bytes())) for file in (ROOT / folder).rglob("*.py")]


def imported(node):
    if isinstance(node, ast.ImportFrom) and not node.level:
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def test_a_folder_imports_only_from_those_before_it():
    wrong = [
        f"{file.relative_to(ROOT)} imports {name}"
        for index, folder in enumerate(FOLDERS)
        for file, tree in modules(folder)
        for node in ast.walk(tree)
        for name in imported(node)
        if name.startswith("overtrace.") and name.split(".")[1] not in FOLDERS[: index + 1]
    ]
    assert wrong == []


def test_no_pattern_has_a_possessive_group():
    """Python before 3.11.5, as in Debian 12, matches `(...)*+` wrongly. `(?>(...)*)` means the same."""
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{[\d,]+\})\+")
    files = [file for folder in FOLDERS for file, _ in modules(folder)]
    assert [file.name for file in files if possessive.search(file.read_text())] == []
