"""What stays resident between runs must change no result."""

import errno
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from overtrace import api
from overtrace.ops.run import residents
from overtrace.overlayfs.mount import table
from overtrace.overlayfs.mount.idle import Idle
from overtrace.system import ipc, resident
from support.project import OVERTRACE, contents, wait_for
from support.sandboxed import as_ordinary_user

# Each path with its kind, mode, size and time, each file's content, and git's view.
LOOK = r"""find . -path ./.git -prune -o -type d -printf '%p %m\n' -o -printf '%p %y %m %s %T@ %l\n' | sort
find . -path ./.git -prune -o -type f -print | sort | xargs -d '\n' cat
git status --short --branch; git for-each-ref; git config user.name; ls $(git rev-parse --git-path hooks)"""


@pytest.fixture(autouse=True)
def is_resident(home, monkeypatch):
    monkeypatch.delenv("OVERTRACE_RESIDENT")


@pytest.fixture
def project(project):
    project.write({".gitignore": "node_modules/\nbuild/\n", "node_modules/p/lib/x.js": "x\n", "notes": "n\n"})
    project.write({"package.json": "{}", "build/out.js": "out\n"})
    return project


def spare(project):
    residents.stop(project.repo.home)  # or a keeper that an earlier run has ordered could replace this one
    project.cli("run", "--", "true")
    return project.wait_for_spare()


def look(project, name, **variables):
    return project.cli("run", name, "--", "sh", "-c", LOOK, env=os.environ | variables).stdout


def warm_up(project, n):
    """Have the kernel cache all that could go stale."""
    [mount] = table.of_trace(project.repo.store.folder.name, n)
    contents(mount.path)
    for name in ("new", "x", "sub/x", "sub/sub", "two.txt"):
        os.path.lexists(mount.path / "dir" / name)


def is_gone(project, n):
    home, store = project.repo.home, project.repo.store.folder.name
    return not table.of_trace(store, n) and not ipc.is_listening(residents.spare_socket(home))


def test_a_new_trace_takes_the_spare_and_cannot_be_told_from_another(project):
    n = spare(project)
    assert table.of_trace(project.repo.store.folder.name, n)
    assert not any(each["path"] for each in project.json("list", "--all")["traces"])
    assert "spare" not in project.cli("list", "--all").stdout
    warm = project.json(
        "run", "warm", "--", "sh", "-c", "echo new > new.txt; git commit -qam edit; exit 3", status=3
    )
    assert project.repo.trace("warm").n == n
    assert not any(each["path"] for each in project.json("list")["traces"])
    assert not list(project.repo.home.glob("mounts/*/*"))
    cold = project.json(
        *("run", "cold", "--", "sh", "-c", "echo new > new.txt; git commit -qam edit; exit 3"),
        status=3,
        env=os.environ | {"OVERTRACE_RESIDENT": "0"},
    )
    assert warm | {"trace": "cold", "run": cold["run"], "similar": cold["similar"]} == cold
    project.cli("accept", "warm")
    assert (project.root / "new.txt").read_text() == "new\n"


def _through_a_link(project):
    os.link(project.root / "b.txt", link := project.root.parent / f"link{random.random()}")
    link.write_text("linked\n")


CHANGES = {
    "edit": lambda p: p.write({"dir/sub/two.txt": "TWO\n"}),
    "add": lambda p: p.write({"dir/new/three.txt": "3\n"}),
    "remove": lambda p: shutil.rmtree(p.root / "dir/sub"),
    "chmod": lambda p: (p.root / "a.txt").chmod(0o755),
    "hard link": _through_a_link,
    "ignore": lambda p: p.write({".gitignore": "node_modules/\nbuild/\nnotes\n"}),
    "exclude": lambda p: p.write({".git/info/exclude": "notes\n"}),
    "global ignore": lambda p: p.write({f"{os.environ['HOME']}/.config/git/ignore": "notes\n"}),
    "package": lambda p: p.write({"node_modules/p/lib/x.js": "y\n"}),
    "output": lambda p: p.write({"build/more.js": "more\n"}),
    "hook": lambda p: p.write({".git/hooks/pre-commit": "exit 1\n"}),
    "commit": lambda p: p.commit(),
    "branch": lambda p: p.git("branch", "a/b"),
    "setting": lambda p: p.git("config", "--global", "user.name", "Other"),
}
# A spare catches up with the others.
FATAL = ("ignore", "exclude", "global ignore", "package", "output", "setting")


@pytest.mark.parametrize("changes", [list(CHANGES)[:6], list(CHANGES)[6:]])
def test_a_spare_shows_nothing_stale(project, changes):
    for number, change in enumerate(changes):
        project.write({"notes": "n\n", ".git/info/exclude": "", ".gitignore": "node_modules/\nbuild/\n"})
        project.git("rm", "-q", "--cached", "--ignore-unmatch", "notes")
        n = spare(project)
        warm_up(project, n)
        CHANGES[change](project)
        cold = f"cold{number}"
        assert look(project, f"warm{number}") == look(project, cold, OVERTRACE_RESIDENT="0"), change
        assert (project.repo.trace(f"warm{number}").n == n) == (change not in FATAL), change


def scramble(root, chance):
    for _ in range(chance.randint(1, 8)):
        path = root.joinpath("dir", *chance.choices(["sub", "x", "two.txt"], k=chance.randint(1, 3)))
        for each in (*reversed(path.parents), path):
            if each.is_symlink() or each.is_file():
                each.unlink()
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = "y" * chance.randint(1, 3)
        chance.choice([path.write_text, path.symlink_to, lambda _: path.mkdir(), len])(text)  # noqa: B023


def test_a_spare_that_has_caught_up_records_and_remounts_as_any_trace(project):
    chance = random.Random(1)
    for number in range(3):
        n = spare(project)
        warm_up(project, n)
        scramble(project.root, chance)
        said = []
        for name, switch in ((f"warm{number}", "1"), (f"cold{number}", "0")):
            script = f"{LOOK}; echo more >> a.txt; rm -r dir; git commit -qam edit"
            done = project.cli(
                "run", name, "--", "sh", "-c", script, env=os.environ | {"OVERTRACE_RESIDENT": switch}
            )
            trace = project.repo.trace(name)
            trees = [project.repo.store.checkpoints.get(each).tree for each in (trace.base, trace.head)]
            listed = project.cli("run", name, "--", "sh", "-c", "ls -R; git log --format=%s").stdout
            said.append((done.stdout, trees, listed))
        assert project.repo.trace(f"warm{number}").n == n
        assert said[0] == said[1]


def test_the_command_inherits_from_its_own_caller(project):
    spare(project)
    script = "echo $MARK; umask; ulimit -n; grep SigIgn /proc/self/status; cat; ls /proc/self/fd"

    def differ():
        os.umask(0o027)
        resource.setrlimit(resource.RLIMIT_NOFILE, (333, 333))

    for prepare in (lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN), differ):
        said = [
            project.cli(
                *("run", "--", "sh", "-c", script),
                env=os.environ | {"MARK": "mine", "OVERTRACE_RESIDENT": switch},
                preexec_fn=prepare,
                input="typed\n",
            ).stdout
            for switch in "10"
        ]
        assert said[0] == said[1]
    assert said[0].startswith("mine\n0027\n333\n") and "typed" in said[0]


def test_a_running_former_spare_is_at_its_usual_path_and_ends_with_a_killed_run(project):
    n = spare(project)
    command = [OVERTRACE, "run", "live", "--", "sh", "-c", "echo w > w.txt; echo up; sleep 100"]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"up\n"
        path = Path(project.json("list")["traces"][-1]["path"])
        assert (path.name, path.parents[1]) == ("live", project.repo.home / "mounts")
        assert [each["path"] for each in project.json("status", cwd=path)["changes"]] == ["w.txt"]
        run.kill()
        assert run.stdout.read() == b""
    wait_for(lambda: is_gone(project, n) and not os.path.lexists(path))
    assert project.cli("run", "live", "--", "cat", "w.txt").stdout == "w\n"


def idle_mount(project):
    folder = project.repo.store.trace_folder(project.repo.trace("w"))
    return wait_for(
        lambda: (found := Idle.find(project.repo.home)) and Path(found.socket).parent == folder and found
    )


def test_a_second_run_resumes_the_mount_and_sees_what_happened_meanwhile(project):
    spare(project)
    project.cli("run", "w", "--", "sh", "-c", "echo 1 > new.txt; echo 1 > build/own.js")
    first = idle_mount(project)
    assert project.json("status", "w")["uncaptured"] == ["build/"]
    assert not any(each["path"] for each in project.json("list")["traces"])
    project.cli("run", "w", "--", "sh", "-c", "echo 2 >> new.txt; git add new.txt; git commit -qm two")
    assert idle_mount(project).pid == first.pid
    assert project.cli("show", "w:new.txt").stdout == "1\n2\n"
    changes = [
        lambda: project.cli("restore", "w@base", "--in-place"),
        lambda: project.write({".env": "TOKEN=abcdef123456\n", ".overtrace.toml": 'allow = [".env"]\n'}),
        lambda: project.write({".overtrace.toml": "allow = []\n"}),
        lambda: project.write({"build/out.js": "rebuilt\n"}),
    ]
    for change in changes:
        change()
        resumed = look(project, "w")
        assert resumed == look(project, "w", OVERTRACE_RESIDENT="0")
        project.cli("run", "w", "--", "sh", "-c", LOOK)
        idle_mount(project)
    assert project.json("unmount", "w")["path"] is None
    assert not table.of_trace(project.repo.store.folder.name, project.repo.trace("w").n)


@pytest.mark.parametrize("hidden", ["schema.ts", "local/pyvenv.cfg"])
def test_a_spare_hides_nothing_that_has_come_to_show(project, hidden):
    project.write({".gitignore": "local/\nschema.ts\nnode_modules/\n", "local/x": "", "schema.ts": ""})
    warm_up(project, spare(project))
    project.write({hidden: "// Code generated by a tool. DO NOT EDIT.\n"})
    assert "DO NOT EDIT" in project.cli("run", "--", "cat", hidden).stdout


def test_a_spare_notices_build_output_that_is_written_through_another_link(project):
    os.link(project.root / "build/out.js", link := project.root.parent / "link")
    warm_up(project, spare(project))
    link.write_text("new\n")
    assert project.cli("run", "--", "cat", "build/out.js").stdout == "new\n"


def test_a_spare_withholds_a_secret_that_has_appeared_deep_in_a_hidden_folder(project):
    settings = ".claude/settings.local.json"
    project.write({".gitignore": f"local/\n{settings}\n", "local/a/b/x": "", ".claude/kept": ""})
    project.write({settings: '{"model": "qqqq7777rrrr6666"}'})
    warm_up(project, spare(project))
    project.write({"local/a/b/.env": "API_TOKEN=qqqq7777rrrr6666\n"})
    assert project.cli("run", "--", "cat", settings).stdout.strip() == "{}"


def test_what_strays_into_a_hidden_mount_changes_nothing(project):
    n = spare(project)
    [mount] = table.of_trace(project.repo.store.folder.name, n)
    for _ in ("as a spare", "when idle"):
        for change in (os.unlink, os.utime):
            with pytest.raises(OSError) as raised:
                change(mount.path / "b.txt")
            assert raised.value.errno == errno.EROFS
        assert project.cli("run", "w", "--", "sh", "-c", "cat b.txt; date > new").stdout == "b\n"
        assert project.repo.trace("w").n == n
        idle_mount(project)


@pytest.mark.slow
def test_clearing_out_the_temporary_folder_does_not_reach_a_running_trace(tmp_path):
    script = """
        export OVERTRACE_RESIDENT=1 XDG_RUNTIME_DIR=~/tmp
        trap 'rm ~/.local/share/overtrace/resident/socket; overtrace check >&2' EXIT
        mkdir tmp repo; mkfifo go up; cd repo; git init -q; echo a > a.txt
        overtrace run -- true
        until test -S ~/.local/share/overtrace/resident/spare.sock; do sleep 0.1; done
        overtrace run work -- sh -c 'echo; read go; cat a.txt' < ../go > ../up &
        exec 3> ../go 4< ../up; read up <&4
        grep -q " $HOME/tmp/" /proc/self/mounts
        rm -rf ~/tmp/* || true
        echo >&3; cat <&4; wait $!
    """
    done = as_ordinary_user(script, tmp_path)
    assert (done.returncode, done.stdout) == (0, "a\n"), done.stderr


def test_no_history_or_completion_names_the_spare(project):
    spare(project)
    for words in (["log", "--all"], ["log", "--", "b.txt"]):
        assert "spare-" not in project.cli(*words).stdout
    assert not any(name.startswith("spare-") for name in api.trace_names(project.repo))


def test_a_sandbox_sees_no_mountpoint_that_is_made_while_it_runs(project, tmp_path, monkeypatch):
    (shared := tmp_path / "shared").mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(shared))
    script = f"echo; read go; ls -A {shared}/overtrace-spares-*"
    command = [OVERTRACE, "run", "--readable", shared, "--", "sh", "-c", script]
    with subprocess.Popen(command, cwd=project.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        spare(project)
        assert list(shared.glob("*/*")) and run.communicate(b"\n")[0] == b""


def test_a_former_spare_can_be_kept_mounted(project):
    mount = project.mount_spare("kept").resolve()
    (mount / "b.txt").write_text("kept\n")
    assert Path(project.json("unmount", "kept")["path"]).name == "kept"
    assert not mount.parent.exists() and not list(project.repo.home.glob("mounts/*/*"))
    assert (project.mount("kept") / "b.txt").read_text() == "kept\n"


def test_work_on_the_whole_store_does_not_meet_the_spare(project):
    spare(project)
    checked = project.json("check")
    assert checked == project.json("check")
    spare(project)
    assert not any("spare" in name for name in project.json("redact", "--", "notes")["traces"])
    n = spare(project)
    project.cli("stores", "--remove", project.repo.store.folder.name, "--force")
    assert is_gone(project, n) and not project.repo.store.folder.exists()
    project.repo.close()
    del project.repo


@pytest.mark.parametrize("doomed", ["repository", "data"])
def test_deleting_a_folder_ends_the_spare(project, doomed):
    n = spare(project)
    wait_for(lambda: list(project.repo.store.folder.glob("packages/manifests/*.kept")))
    folder = project.root if doomed == "repository" else project.repo.home
    project.repo.close()
    shutil.rmtree(folder)
    wait_for(lambda: is_gone(project, n))
    assert not folder.exists()
    shutil.rmtree(project.root, ignore_errors=True)


def test_the_setting_turns_it_off(project, home):
    n = spare(project)
    project.write({f"{home}/.config/overtrace/config.toml": "[runs]\nresident = false\n"})
    project.cli("run", "plain", "--", "true")
    assert project.repo.trace("plain").n != n
    wait_for(lambda: is_gone(project, n))
    assert not (project.repo.home / resident.SOCKET).exists()


def test_changed_code_is_noticed(tmp_path):
    (tmp_path / "demo.py").write_text("")
    script = """import time; time.sleep(0.1)
import demo
from overtrace.system.circumstances import Code
code = Code()
before = code._look()
open(demo.__file__, "w").write("edited = True")
print(code._look() != before, code.is_current())"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "True False\n"
