import re
from pathlib import Path

from overtrace import api

DOCS = Path(__file__).parents[2] / "docs"


def test_the_code_on_the_page_runs(project, monkeypatch):
    monkeypatch.chdir(project.root)
    names = {}
    for code in re.findall(r"(?s)```python\n(.*?)```", (DOCS / "python.md").read_text()):
        exec(code, names)
    assert (project.root / "NOTES.md").read_text() == "# Plans\n"


def test_the_page_names_only_functions_that_exist():
    section = (DOCS / "python.md").read_text().partition("## Functions")[2].partition("\n## ")[0]
    named = {
        name for row in section.splitlines() if row.startswith("|") for name in re.findall(r"`(\w+)[`(]", row)
    }
    assert named and named <= set(dir(api))
