import os
import sys

import pytest

from overtrace import api
from support.project import contents, wait_for_sidecar

HOOKS = {
    "shell": "#!/bin/sh\ntouch ../ran\nexit 0\n",
    "python": f"#!{sys.executable}\nopen('../ran', 'w').close()\n",
}


@pytest.mark.parametrize("kind", ["none", "shell", "python", "symlink", "disabled"])
def test_existing_hooks_keep_running_and_come_back(shop, sidecar, tmp_path, kind):
    folder = shop.root / ".git/hooks"
    if kind == "shell":
        folder = tmp_path / "my hooks"
        folder.mkdir()
        shop.git("config", "core.hooksPath", "../my hooks")
    if kind != "none":
        script = tmp_path / "script" if kind == "symlink" else folder / "post-commit"
        script.write_text(HOOKS.get(kind, HOOKS["shell"]))
        script.chmod(0o644 if kind == "disabled" else 0o755)
    if kind == "symlink":
        (folder / "post-commit").symlink_to(os.path.relpath(script, folder))
    before = contents(folder)
    assert len(shop.json("install", "git-hook")["paths"]) == 2
    assert api.install_git_hook(shop.repo)["paths"] == []
    shop.write({"cart.py": "items = {}\n"})
    commit = shop.commit("Use a mapping")
    wait_for_sidecar(shop.repo.store)
    assert api.story_show(shop.repo, commit)["story"]["summary"] == "Use a mapping"
    assert (tmp_path / "ran").exists() == (kind not in ("none", "disabled"))
    api.uninstall_git_hook(shop.repo)
    assert contents(folder) == before
