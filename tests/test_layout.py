"""Rules about the source itself."""

import ast
import graphlib
import re
import sys
import tomllib
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = "store system worktree agents overlayfs story remote ops daemons api cli".split()  # noqa: SIM905
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
# Each schema, and the package that may query it.
DATABASES = {
    "store/schema.sql": "store",
    "story/db/schema.sql": "story/db",
    "remote/sync/mirror.sql": "remote/sync",
}


@cache
def modules():
    files = (file.relative_to(ROOT) for folder in FOLDERS for file in (ROOT / folder).rglob("*.py"))
    return {file: ast.parse((ROOT / file).read_bytes()) for file in files}


def dotted(file):
    return ".".join(("overtrace", *file.with_suffix("").parts)).removesuffix(".__init__")


def imports(file):
    """Every name that a module imports, late or for types alone too."""
    for node in ast.walk(modules()[file]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = ["overtrace", *file.parts[: -node.level]] if node.level else []
            yield from (".".join(filter(None, [*package, node.module, alias.name])) for alias in node.names)


def test_a_folder_imports_only_from_those_before_it():
    wrong = [
        f"{file} imports {name}"
        for file in modules()
        for name in imports(file)
        if name.startswith("overtrace.") and FOLDERS.index(name.split(".")[1]) > FOLDERS.index(file.parts[0])
    ]
    assert wrong == []


def test_imports_form_no_cycle():
    known = set(map(dotted, modules()))
    graph = {
        dotted(file): {name if name in known else name.rpartition(".")[0] for name in imports(file)}
        - {dotted(file)}
        for file in modules()
    }
    assert known <= set(graphlib.TopologicalSorter(graph).static_order())


def test_each_package_is_small_described_and_installed():
    packages = {file.parent for file in modules()}
    assert [each for each in packages if sum(file.parent == each for file in modules()) > 22] == []
    assert [each for each in packages if not ast.get_docstring(modules()[each / "__init__.py"])] == []
    assert set(map(dotted, packages)) <= set(PROJECT["tool"]["setuptools"]["packages"])


def test_every_imported_package_is_declared():
    declared = {
        re.match(r"[\w-]+", line)[0].lower().replace("_", "-") for line in PROJECT["project"]["dependencies"]
    }
    imported = {name.partition(".")[0] for file in modules() for name in imports(file)}
    providers = packages_distributions()
    needed = {
        providers[name][0].lower().replace("_", "-")
        for name in imported - sys.stdlib_module_names - {"overtrace"}
    }
    assert needed == declared


def test_each_database_owns_its_sql():
    owners = {}
    for schema, owner in DATABASES.items():
        for table in re.findall(r"CREATE (?:VIRTUAL )?TABLE (\w+)", (ROOT / schema).read_text()):
            owners.setdefault(table, []).append(owner)
    wrong = {
        f"{file} queries {table}"
        for file, tree in modules().items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for table in re.findall(r"\b(?:FROM|INTO|UPDATE|JOIN) (\w+)", node.value)
        if table in owners and not any(map(file.is_relative_to, owners[table]))
    }
    assert sorted(wrong) == []
    outside = (file for file in modules() if file.parts[0] != "store")
    assert [
        file for file in outside if re.search(r"(traces|checkpoints)\.where\(", (ROOT / file).read_text())
    ] == []


def test_no_pattern_has_a_possessive_group():
    """Python before 3.11.5, as in Debian 12, matches `(...)*+` wrongly. `(?>(...)*)` means the same."""
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{[\d,]+\})\+")
    assert [file for file in modules() if possessive.search((ROOT / file).read_text())] == []
