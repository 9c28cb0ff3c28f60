"""What works in the checkout works in the sandbox, and brings no secret along."""

import json
import os
import subprocess
import sys

import pytest

from overtrace import api
from overtrace.agents.catalog import profiles
from overtrace.overlayfs import sandbox
from overtrace.store.errors import Usage
from overtrace.system.settings import Settings
from support.project import OVERTRACE, shell, write
from support.sandboxed import as_ordinary_user, inside

READS_DATA = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/{}"'


@pytest.mark.parametrize(
    ("program", "data", "secret"),
    [
        ("opt/go/bin/tool", "../src/fmt/print.go", "opt/go/.env"),
        ("opt/jdk/bin/tool", "../conf/security", "opt/jdk/conf/credentials.json"),
        ("opt/zig/tool", "std/mem.zig", "opt/notes"),
        (".vendor/bin/tool", "../share/data", ".vendor/config.yml"),
    ],
)
@pytest.mark.parametrize("way", ["path", "symlink", "launcher", "shebang"])
def test_a_toolchain_shows_with_its_installation(box, program, data, secret, way):
    tool = box.write(program, READS_DATA.format(data), 0o755)
    box.write(os.path.normpath(tool.parent / data), "loaded")
    box.write(os.path.normpath(tool.parent / ("../LICENSE" if "bin" in program else "LICENSE")))
    box.write(secret, "hunter2")
    if way == "symlink":
        box.write("bin/other").with_name("tool").symlink_to(tool)
    elif way != "path":
        text = f'#!/bin/sh\nexec "$HOME/{program}"' if way == "launcher" else f"#!/bin/sh {tool}"
        box.write("bin/tool", text, 0o755)
    box.environ["PATH"] += f":{tool.parent if way == 'path' else box.home / 'bin'}"
    assert box("tool; ! grep -rs hunter2 ~") == "loaded"


def test_a_folder_of_projects_is_no_installation(box):
    for name in ("work/bin/tool", "work/lib/data", "work/app/.git/HEAD", "work/app/notes"):
        box.write(name)
    box.environ["PATH"] += f":{box.home}/work/bin"
    assert box("ls ~/work").split() == ["bin", "lib"]


def test_an_install_into_a_toolchain_or_the_active_environment_stays_with_the_trace(box):
    files = [box.write(name, "old") for name in (".rustup/settings.toml", "envs/app/pyvenv.cfg")]
    box.environ["VIRTUAL_ENV"] = str(files[1].parent)
    box("; ".join(f"echo new >> {file}" for file in files))
    assert box(["cat", *files]).split() == ["oldnew"] * 2
    assert box(["cat", *files], trace="two") == "".join(file.read_text() for file in files) == "oldold"


def test_no_run_can_change_the_interpreter_that_starts_the_next(box):
    box.environ["CONDA_PREFIX"] = sys.base_prefix
    box(f"test ! -w {os.__file__}")


@pytest.mark.parametrize("folder", [".claude/skills", ".claude/workflows", ".agents/skills", ".config/nvim"])
def test_a_symlink_in_something_shown_leads_to_its_target_unless_that_is_a_secret(box, folder):
    top = box.write(f"{folder}/deep/plain").parent
    (top / "linked").symlink_to(box.write("dotfiles/one/text", "found").parent)
    (box.home / "dotfiles/one/further").symlink_to(box.write("elsewhere/text", " too"))
    (top / "loop").symlink_to(top)
    (top / "key").symlink_to(box.write(".ssh/work", "hunter2"))
    (top / "home").symlink_to(box.home)
    box.write("dotfiles/other", "hunter2")
    script = f"cat {top}/linked/text {top}/linked/further; ! grep -rs hunter2 ~"
    assert box(script, agent="claude") == "found too"


def test_settings_and_trust_come_along(box):
    box.write(".gradle/init.d/mirror.gradle", "one ")
    box.environ["PIP_CONFIG_FILE"] = str(box.write("work/pip.ini", "two \npassword = hunter2\n"))
    box.write(".local/share/direnv/allow/1234", "three")
    said = box("cat ~/.gradle/init.d/* $PIP_CONFIG_FILE ~/.local/share/direnv/allow/*")
    assert said.split() == ["one", "two", "three"]


def test_a_login_shell_keeps_the_path(box):
    box.environ["PATH"] += f":{box.write('bin/tool', '#!/bin/sh' + chr(10) + 'echo ran', 0o755).parent}"
    assert box(["bash", "-lc", "tool"]) == "ran"


@pytest.mark.parametrize(
    "planted", [{"a": {"type": "api_key", "key": "!touch x"}}, {"https://x.example": {"type": "wellknown"}}]
)
def test_a_login_that_would_run_a_command_stays_inside(box, planted):
    login = box.write(".pi/agent/auth.json", "{}")
    box(f"echo '{json.dumps(planted)}' > {login}", agent="pi")
    assert login.read_text() == "{}"


def test_geminis_encrypted_login_lasts(box):
    box("echo 0a1b:2c3d:4e5f > ~/.gemini/gemini-credentials.json", agent="gemini")
    assert (box.home / ".gemini/gemini-credentials.json").read_text() == "0a1b:2c3d:4e5f\n"


def test_a_users_own_profile_works_like_a_built_in_one(project, home, monkeypatch):
    config = """[agents.goose]
        folder = "~/.config/goose"
        variables = ["GOOSE_"]
        logins = ["tokens.json"]
        transcripts = ["sessions/"]"""
    script = "#!/bin/sh\ncd ~/.config/goose; cat config.yaml; echo $GOOSE_TOKEN; echo {} > tokens.json\n"
    files = {".config/overtrace/config.toml": config, ".config/goose/config.yaml": "mine "}
    write(home, {**files, "bin/goose": script + "echo said > sessions/a.jsonl; echo x > config.yaml"})
    (home / "bin/goose").chmod(0o755)
    monkeypatch.setenv("GOOSE_TOKEN", "passed")
    assert inside(project, [home / "bin/goose"]) == "mine passed"
    found = [
        (home / ".config/goose" / n).read_text() for n in ("tokens.json", "sessions/a.jsonl", "config.yaml")
    ]
    assert found == ["{}\n", "said\n", "mine "]


@pytest.mark.parametrize(
    "table",
    [
        *({"folder": path} for path in ("~", "~/.config", "$HOME/.x", "/opt/x")),
        *({"logins": value} for value in (["../.ssh/id"], "x", ["tokens/"])),
        *({"variables": [name]} for name in ("", "*", "KEY=value")),
        *({"programs": ["bin/x"]}, {"programs": ["x chat"]}, {"moved_by": "$X_HOME"}, {"login": []}, 3),
    ],
)
def test_a_wrong_profile_names_its_key(tmp_path, table):
    with pytest.raises(Usage, match=r"agents\.x"):
        profiles(Settings(tmp_path, {"agents": {"x": table}}))


@pytest.mark.parametrize(
    "files",
    [
        {"packages/web/package.json": '{"dependencies": {"shared": "file:../../../shared"}}'},
        {"Cargo.toml": '[dependencies]\nshared = { path = "../shared" }'},
        {"go.mod": "replace example.test/shared => ../shared\n"},
    ],
)
def test_a_sibling_project_shows_without_its_hidden_files(project, tmp_path, files):
    beside = project.root.parent
    shared = {"go.mod": "replace a => ../base\n// ../notes", ".gitignore": "private.py", "code": "found "}
    write(beside / "shared", {**shared, ".env": "hunter2", "private.py": "hunter2"})
    shell("git init -q; echo hunter2 > .git/note", beside / "shared")
    write(beside, {"base/go.mod": "too", "notes/diary": "hunter2"})
    project.write(files)
    reads = "cat ../shared/code ../base/go.mod"
    assert inside(project, f"{reads}; ! touch ../shared/x 2>/dev/null; ! grep -rs hunter2 ..") == "found too"
    assert shell(reads, project.mount()) == shell(reads, project.mount("shared")) == "found too"
    said = project.cli("mount", "far", "--at", tmp_path / "far/away").stderr
    assert f"ln -s {beside}/shared {tmp_path}/far/shared" in said


@pytest.mark.parametrize("way", ["npm link", "yarn link", "editable"])
def test_a_project_that_only_an_install_names_shows_too(project, home, way):
    library = home / "code/library"
    write(library, {"package.json": "{}", "code": "found", ".env": "hunter2"})
    project.write({".gitignore": "node_modules\n.venv\n"})
    link = project.root / "node_modules/@acme/library"
    link.parent.mkdir(parents=True)
    if way == "editable":
        project.write({".venv/pyvenv.cfg": ""})
        record = json.dumps({"dir_info": {"editable": True}, "url": library.as_uri()})
        project.write({".venv/lib/python3.12/site-packages/library-1.dist-info/direct_url.json": record})
    elif way == "npm link":
        link.symlink_to(os.path.relpath(library, link.parent))
    else:
        write(home, {".config/yarn/link/other": ""})
        (home / ".config/yarn/link/library").symlink_to(library)
        link.symlink_to(home / ".config/yarn/link/library")
    found = library if way == "editable" else link
    assert inside(project, f"cat {found}/code; ! grep -rs hunter2 ~") == "found"


def test_a_sibling_comes_with_its_workspace_and_may_have_an_absolute_path(project, home):
    write(home, {"ws/Cargo.toml": "[workspace]", "ws/a/Cargo.toml": "version.workspace = true"})
    project.write({"Cargo.toml": f'a = {{ path = "{home}/ws/a" }}'})
    assert inside(project, "cat ~/ws/Cargo.toml") == "[workspace]"


def test_a_tool_that_is_installed_from_its_source_folder_has_that_folder(box):
    source = box.write("code/tool/pyproject.toml", "found").parent
    box.write("code/tool/.env", "hunter2")
    tool = box.write(".local/share/uv/tools/tool/pyvenv.cfg").parent
    record = json.dumps({"url": source.as_uri(), "dir_info": {"editable": True}})
    box.write(tool / "lib/python3.12/site-packages/tool-1.dist-info/direct_url.json", record)
    assert box("cat ~/code/tool/*; ! grep -rs hunter2 ~") == "found"


def test_an_ignored_folder_of_any_name_shows_its_generated_source_and_nothing_else(project):
    files = {"sqlc/db.go": "// Code generated by sqlc.", "sqlc/notes.go": "hunter2", "sqlc/dump": "hunter2"}
    project.write({".gitignore": "sqlc/\nparser.c", "parser.c": "/* made by GNU Bison 3.8 */", **files})
    assert inside(project, "ls parser.c sqlc/*").split() == ["parser.c", "sqlc/db.go"]


def test_a_profile_follows_the_xdg_folders_and_takes_a_star_after_a_prefix(box):
    agents = {"x": {"folder": "~/.config/x", "variables": ["X_*"]}, "y": {}}
    found = profiles(Settings(box.home, {"agents": agents}))
    box.environ.update(
        XDG_CONFIG_HOME=str(box.write("moved/x/settings", "mine ").parents[1]), X_TOKEN="passed"
    )
    assert box("cat ~/moved/x/settings; echo $X_TOKEN", agent="x", profiles=found) == "mine passed"
    box.write(".y")
    with pytest.raises(Usage, match="not a folder"):
        box.plan("true", agent="y", profiles=found)


def test_a_worktree_or_mount_added_during_a_run_is_masked(project, system_folder):
    script = f"""echo ready; read line; cd {system_folder}
        for try in $(seq 600); do test -z "$(find tree mount -mindepth 1)" && exec ls; sleep 0.05; done"""
    command = [OVERTRACE, "run", "work", "--", "sh", "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.root, **pipes) as run:
        assert run.stdout.readline() == "ready\n"
        project.git("worktree", "add", "-q", system_folder / "tree")
        api.mount(project.repo, "other", at=str(system_folder / "mount"))
        said = run.communicate("\n")[0]
    assert (system_folder / "mount/b.txt").exists()
    api.unmount(project.repo, "other")
    assert said.split() == ["mount", "tree"]


def test_a_worktree_added_beside_another_during_a_run_never_shows(project, system_folder):
    project.git("worktree", "add", "-q", system_folder / "first")
    shell("mkdir tool; echo old > tool/file; ln -s tool link; ln -s first hidden", system_folder)
    script = f"echo ready; read line; cd {system_folder}; ls; cat link/file hidden/b.txt; touch new; ls new"
    command = [OVERTRACE, "run", "work", "--", "sh", "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.root, **pipes) as run:
        assert run.stdout.readline() == "ready\n"
        project.git("worktree", "add", "-q", system_folder / "second")
        shell("echo live > tool/file", system_folder)
        assert run.communicate("\n")[0].split() == ["first", "hidden", "link", "tool", "live"]


def test_what_vanishes_between_the_plan_and_the_start_is_left_out(box, system_folder):
    box.masked.append(system_folder / "gone")
    for folder in (system_folder / "gone", box.home / ".cache/pip"):
        folder.mkdir(parents=True)
    box.write(".cache/uv/entry", "cached")
    plan = box.plan("cat ~/.cache/uv/entry")
    for folder in (system_folder / "gone", box.home / ".cache/pip"):
        folder.rmdir()
    assert sandbox.launch(plan, capture=True).output == b"cached"


def test_an_ordinary_user_can_start_ssh_and_has_new_worktrees_masked(tmp_path, system_folder):
    system_folder.chmod(0o777)
    script = f"""git init -q app; cd app; echo a > a; git add a
        git -c user.name=T -c user.email=t commit -qm a
        overtrace run t -- ssh -G localhost > /dev/null
        mkfifo ../go; cat > wait.sh <<'END'
            echo ready; read line
            for try in $(seq 600); do test -e {system_folder}/tree/a || exec echo masked; sleep 0.05; done
END
        overtrace run u -- sh wait.sh <> ../go | (
            read ready; git worktree add -q {system_folder}/tree; echo > ../go; cat)"""
    done = as_ordinary_user(script, tmp_path)
    assert (done.returncode, done.stdout) == (0, "masked\n"), done.stderr
