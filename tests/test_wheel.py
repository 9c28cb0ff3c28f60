"""The product works from a wheel, outside the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import project as projects
from support import viewer
from support.project import shell

ROOT = Path(__file__).parents[1]
PIP = f"{sys.executable} -m pip --quiet --disable-pip-version-check"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Made before `home` hides the user's pip settings. Only declared dependencies get installed."""
    folder = tmp_path_factory.mktemp("wheel")
    unwanted = shutil.ignore_patterns(".git", ".venv", "build", "*.egg-info", "__pycache__", ".*_cache")
    shutil.copytree(ROOT, folder / "source", ignore=unwanted)
    shell(
        f"""{PIP} wheel --no-deps --wheel-dir dist ./source
        rm -r source
        {sys.executable} -m venv --without-pip environment
        {PIP} --python environment/bin/python install --no-compile -c {ROOT}/constraints.txt dist/*.whl""",
        folder,
    )
    return folder / "environment" / "bin"


@pytest.mark.timeout(900)
def test_the_main_job_the_viewer_and_install(installed, project, home, monkeypatch):
    for module in (projects, viewer):
        monkeypatch.setattr(module, "OVERTRACE", str(installed / "overtrace"))
    monkeypatch.setenv("PATH", f"{installed}:/usr/bin:/bin")
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    project.cli("run", "fix", "--", "sh", "-c", "echo fixed > b.txt; overtrace story note 'Because it broke'")
    with viewer.viewing(project) as ui:
        assert "fix" in ui.get("").text
    project.cli("accept", "fix")
    assert (project.root / "b.txt").read_text() == "fixed\n"
    project.cli("remote", "add", "team", home / "remote", "--manual")
    assert project.json("sync")["remotes"][0]["sent"]
    project.cli("install", "claude")
    assert json.loads((home / ".claude/settings.json").read_text())["hooks"]
    assert (home / ".claude/skills/overtrace/SKILL.md").exists()
    subprocess.run(["git", "overtrace", "check"], cwd=project.root, check=True, capture_output=True)


@pytest.mark.timeout(900)
def test_every_data_file_is_installed(installed):
    (package,) = installed.parent.glob("lib/*/site-packages/overtrace")
    files = (file for folder in package.iterdir() for file in (ROOT / folder.name).rglob("*"))
    data = [
        file.relative_to(ROOT)
        for file in files
        if file.is_file() and file.suffix not in (".py", ".pyc") and file.name != "README.md"
    ]
    assert Path("ops/supervise/tmux.conf") in data
    assert [file for file in data if not (package / file).exists()] == []
