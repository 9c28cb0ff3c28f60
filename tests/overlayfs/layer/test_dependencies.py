"""What a mount shows of the worktree's ignored files."""

import errno
import os
import random
import sys

import pytest

from overtrace import api
from overtrace.store.content.files import CHUNK
from support.project import contents, shell, write
from support.recorded import checkpoints, newest
from support.sandboxed import inside


@pytest.fixture
def project(project):
    project.write({".gitignore": "node_modules\n.venv\n*.cfg\n.env\n", "node_modules/m/index.js": "js"})
    return project


def test_dependencies_show_and_secrets_do_not(project):
    project.write({".env": "KEY=topsecret", "node_modules/m/.env": "KEY=topsecret", "local.cfg": "topsecret"})
    done = project.cli("mount", "work")
    assert ".env, local.cfg" in done.stderr and 'allow = ["local.cfg"]' in done.stderr
    mount = project.mount()
    assert shell("cat node_modules/m/index.js; grep -rl topsecret . || true", mount) == "js"
    assert shell("grep -rl topsecret . || true", project.repo.store.folder) == ""


def test_mount_never_suggests_allowing_a_secret(project):
    project.write({".env": "KEY=topsecret", "id_rsa": "topsecret"})
    assert "allow" not in project.cli("mount", "work").stderr


def test_an_allowed_file_is_readable_and_is_no_change(project):
    project.write({"local.cfg": "mine", ".overtrace.toml": 'allow = ["local.cfg"]\n'})
    mount = project.mount()
    assert (mount / "local.cfg").read_text() == "mine"
    assert len(checkpoints(project)) == 1
    shell("echo > .gitignore; echo more >> local.cfg", mount)
    assert "local.cfg" not in newest(project)


def test_a_trace_cannot_widen_what_it_sees(project):
    project.write({"dir/local.cfg": "topsecret"})
    write(project.mount(), {".overtrace.toml": 'allow = ["*"]', ".gitfsallow": "*", ".gitignore": ""})
    api.unmount(project.repo, "work")
    assert not (project.mount() / "dir/local.cfg").exists()


def test_changes_to_dependencies_stay_in_the_trace(project):
    large = random.Random(1).randbytes(40 * CHUNK + 7)
    project.write({"node_modules/large": large, "node_modules/gone/x": "x"})
    before = contents(project.root)
    shell("cd node_modules; echo more >> large; rm -r gone; mv m/index.js m/main.js", project.mount())
    assert contents(project.root) == before
    api.unmount(project.repo, "work")
    shell("rm -r node_modules", project.root)
    assert {path: held for path, (_, held) in contents(project.mount() / "node_modules").items()} == {
        "large": large + b"more\n",
        "m": None,
        "m/main.js": b"js",
    }


def test_removing_a_large_dependency_copies_nothing(project):
    project.write({f"node_modules/large/{n % 40}/{n}.js": f"{n}\n" * 100 for n in range(2000)})
    mount, store = project.mount(), project.repo.store
    count = "SELECT (SELECT count(*) FROM objects) + (SELECT count(*) FROM blocks)"
    before = store.db.value(count)
    shell("rm -r node_modules", mount)
    api.unmount(project.repo, "work")
    assert store.db.value(count) == before and store.db.value("SELECT count(*) FROM layer_links") == 1
    assert len(list(project.root.glob("node_modules/large/*/*.js"))) == 2000


def test_a_dependency_moved_to_a_captured_path_is_recorded(project):
    shell("mv node_modules/m vendored", project.mount())
    assert newest(project)["vendored/index.js"] == b"js"


@pytest.mark.parametrize("replace", ["cp new node_modules/big", "mv new node_modules/big"])
def test_a_replaced_dependency_is_never_a_mix(project, replace):
    size = 8 << 20
    project.write({"node_modules/big": b"o" * size})
    path = project.mount() / "node_modules/big"
    project.write({"new": b"n" * size})
    with open(path, "rb", buffering=0) as file:
        assert file.read(10) == b"o" * 10
        shell(replace, project.root)
        try:
            assert file.readall() == b"o" * (size - 10)
        except OSError as error:  # without reflinks, a write in place reaches the hard link
            assert replace.startswith("cp") and error.errno in (errno.ESTALE, errno.EIO)
            assert api.status(project.repo, "work")["lost_packages"] == ["node_modules/big"]


def test_a_pull_shows_what_was_absent(project):
    mount = project.mount()
    assert os.listdir(mount / "node_modules") == ["m"] and not (mount / "node_modules/new").exists()
    project.write({"node_modules/new/x": "x", "node_modules/m/index.js": None})
    api.pull(project.repo, "work")
    assert shell("find node_modules -type f; cat node_modules/new/x", mount) == "node_modules/new/x\nx"


def test_a_virtual_environment_uses_the_mount_and_leaves_the_real_one_alone(project):
    shell(f"{sys.executable} -m venv .venv", project.root)
    packages = next(project.root.glob(".venv/lib/*/site-packages"))
    project.write({"src/mine.py": "VALUE = 'real'"})
    write(
        packages,
        {
            "__editable__.mine.pth": f"{project.root}/src\n",
            "extra.py": "",
            "extra-1.dist-info/METADATA": "Name: extra\nVersion: 1\n",
            "extra-1.dist-info/RECORD": (
                "extra.py,,\nextra-1.dist-info/METADATA,,\nextra-1.dist-info/RECORD,,\n"
            ),
        },
    )
    before = contents(project.root)
    mount = project.mount()
    write(mount, {"src/mine.py": "VALUE = 'edited'"})
    script = ". .venv/bin/activate; python -c 'import mine; print(mine.VALUE)'; pip uninstall -qy extra"
    assert shell(script, mount) == "edited\n"
    assert not list(mount.glob(".venv/lib/*/site-packages/extra*"))
    assert contents(project.root) == before


INSTALL = """mkdir -p .venv/bin; touch .venv/pyvenv.cfg; echo '*' > .venv/.gitignore
printf '#!/bin/sh\\necho %s/.venv\\n' "$PWD" | tee .venv/bin/tool > captured; chmod +x .venv/bin/tool
ln -s "$PWD/dir" .venv/sources; mkdir bin; mv captured bin"""
REPORT = ".venv/bin/tool; readlink .venv/sources"


def pointing_at(place):
    return [f"{place}/.venv", f"{place}/dir"]


@pytest.mark.parametrize("is_mounted", [False, True])
def test_launchers_that_a_trace_installed_follow_it(project, tmp_path, is_mounted):
    mount = project.mount() if is_mounted else None
    inside(project, INSTALL)
    mount = mount or project.mount()
    assert shell(REPORT, mount).split() == pointing_at(mount)
    assert f"{project.root}/.venv" in (mount / "bin/captured").read_text()

    api.fork(project.repo, "work", "fork")
    api.mount(project.repo, "fork", at=str(tmp_path / "elsewhere"))
    assert shell(REPORT, tmp_path / "elsewhere").split() == pointing_at(tmp_path / "elsewhere")
    api.unmount(project.repo, "fork")
    assert inside(project, REPORT, "fork").split() == pointing_at(project.root)
    api.accept(project.repo, "work", paths=[".venv"])
    assert shell(REPORT, project.root).split() == pointing_at(project.root)


def test_a_run_without_the_sandbox_uses_the_mounts_launchers(project):
    shell(INSTALL, project.root)
    *report, mount = inside(project, f"{REPORT}; pwd", sandbox=False).split()
    assert report == pointing_at(mount) and mount != str(project.root)


def test_a_mount_follows_a_repository_that_is_moved(project, tmp_path):
    mount = project.mount()
    moved = project.root.rename(tmp_path / "moved")
    try:
        project.cli("list", cwd=moved)
        assert os.listdir(mount / "node_modules/m") == os.listdir(moved / "node_modules/m")
    finally:
        moved.rename(project.root)


def test_a_broken_settings_file_does_not_break_a_mount(project):
    mount = project.mount()
    project.write({".overtrace.toml": "allow = ["})
    assert shell("echo new > new; ls node_modules", mount) == "m\n"
    api.unmount(project.repo, "work")
    assert api.discard(project.repo, "work", paths=["new"])["paths"] == ["new"]


@pytest.mark.parametrize("place", ["worktree", "trace", "trace, slowly"])
def test_an_environment_that_git_does_not_ignore_is_a_dependency_too(project, place):
    project.write({"tests/venv/pyvenv.cfg": "", ".gitignore": "node_modules\n"})
    project.commit()
    install = INSTALL.replace("echo '*' > .venv/.gitignore", ":")
    if place == "worktree":
        shell(install, project.root)
    else:
        pause = "mkdir .venv; overtrace checkpoint; " if "slowly" in place else ""
        inside(project, pause + install)
    mount = project.mount()
    assert shell(REPORT, mount).split() == pointing_at(mount)
    write(mount, {"tests/venv/fixture": "", "app/pyvenv.cfg": "", "app/main.py": ""})
    # Folders that came before the marker may have been cut while they were empty.
    files = {
        each["path"] for each in api.list_files(project.repo, "work")["files"] if each["kind"] != "folder"
    }
    assert {"tests/venv/fixture", "app/main.py"} <= files
    assert not any(path.startswith(".venv/") for path in files)


@pytest.mark.parametrize(
    "name, text",
    [("mine.pth", "{}/src\n"), ("__editable___mine_finder.py", "MAPPING = {{'mine': '{}/src/mine'}}")],
)
def test_an_editable_install_outside_the_worktree_is_pointed_at_the_mount(
    project, tmp_path, monkeypatch, name, text
):
    project.write({"src/mine/__init__.py": ""})
    write(tmp_path, {f"env/lib/python3.12/site-packages/{name}": text.format(project.root)})
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    done = project.cli("mount", "work")
    sources = f"{done.stdout.strip()}/src"
    assert f"export PYTHONPATH={sources}\n" in done.stderr
    assert project.cli("run", "work", "--no-sandbox", "--", "printenv", "PYTHONPATH").stdout == f"{sources}\n"


@pytest.mark.parametrize("store", ["/home/me/.local/share/pnpm/store", "/chosen"])
def test_pnpm_finds_the_store_that_it_would_use_in_a_mount(project, store):
    project.write({"node_modules/.modules.yaml": f"storeDir: {store}/v10\n"})
    mount = project.mount()
    expected = store if store == "/chosen" else mount / ".pnpm-store"
    assert (mount / "node_modules/.modules.yaml").read_text() == f"storeDir: {expected}/v10\n"
