import fcntl
import socket
import sys
import tempfile
from pathlib import Path
from shutil import which

import pytest

from overtrace.overlayfs import sandbox
from overtrace.store.errors import NotFound, Refused, Usage

PYTHON = str(Path(sys.executable).resolve())


def test_the_mount_takes_the_worktrees_place(box):
    (box.root / "real").touch()
    assert box("pwd; ls; touch new; echo $OVERTRACE_TRACE").split() == [str(box.root), "one"]
    assert [path.name for path in box.mount.iterdir()] == ["new"]
    assert [path.name for path in box.root.iterdir()] == ["real"]


def test_the_system_is_read_only_even_for_root(box, system_folder):
    (system_folder / "file").write_text("system")
    options = {"readable": [system_folder]}
    assert box(f"cat {system_folder}/file", **options) == "system"
    assert b"Read-only file system" in box.attempt(f"echo x > {system_folder}/file", **options).output
    assert box.attempt(f"mount -o remount,rw,bind {system_folder}", **options).status
    assert box("test ! -w /usr && test ! -w / && ls /run").split() == ["overtrace"]
    assert box("cat /etc/resolv.conf") == Path("/etc/resolv.conf").read_text().strip()


def test_home_and_tmp_are_private_and_last_with_the_trace(box, tmp_path):
    for name in (".ssh/id_rsa", ".aws/credentials", ".bashrc", ".cargo/credentials.toml", ".vim/undo/x"):
        box.write(name, "hunter2")
    box.write(".vimrc", "set number")
    assert box(f"! grep -r hunter2 ~; echo mine > ~/.bashrc; echo mine > {tmp_path}/outside") == ""
    assert box(f"cat ~/.bashrc {tmp_path}/outside ~/.vimrc").splitlines() == ["mine", "mine", "set number"]
    box(f"test ! -e ~/.bashrc; test ! -e {tmp_path}/outside", trace="two")
    assert (box.home / ".bashrc").read_text() == "hunter2"
    assert not (tmp_path / "outside").exists()


def test_folders_that_stand_in_for_the_home_folder_are_private_too(box, system_folder):
    (system_folder / "token").write_text("hunter2")
    box.environ["XDG_CONFIG_HOME"] = str(system_folder)
    script = 'cd "$XDG_CONFIG_HOME" || exit 0; ls; touch new'  # in the real home folder, it is not even there
    assert "token" not in box(script)
    assert not (system_folder / "new").exists()


def test_programs_on_the_path_run_with_what_they_load(box):
    box.write("tools/real/lib/data", "loaded")
    box.write("tools/real/.env", "hunter2")
    script = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../lib/data"'
    box.write(".local/bin/.env", "hunter2")
    box.write(".local/share/keyrings/login", "hunter2")
    (box.home / ".local/bin/tool").symlink_to(box.write("tools/real/bin/tool", script, 0o755))
    box.environ["PATH"] += f":{box.home}/.local/bin:{box.home}:{box.home.parent}"
    assert box("tool; test ! -w ~/.local/bin; ! grep -rs hunter2 ~") == "loaded"


def test_a_program_named_by_its_path_runs_wherever_it_is(box):
    box.write("scripts/private", "hunter2")
    assert box([box.write("scripts/go.sh", "#!/bin/sh\nls ~/scripts", 0o755)]) == "go.sh"


def test_settings_behind_symlinks_show(box):
    (box.home / ".vimrc").symlink_to(box.write("dotfiles/vimrc", "linked"))
    box.write("dotfiles/secret", "hunter2")
    assert box("cat ~/.vimrc; ! grep -r hunter2 ~") == "linked"


def test_readable_and_writable_add_folders_but_never_a_masked_one(box):
    box.write("data/file", "data")
    box.write("code/other/.env", "hunter2")
    box.masked.append(box.home / "code/other")
    options = {"readable": [box.home / "data"], "writable": [box.home / "code"]}
    script = "cat ~/data/file; test ! -w ~/data; touch ~/code/new; ls -A ~/code/other"
    assert box(script, **options) == "data"
    assert (box.home / "code/new").exists()
    (box.store / "secret").touch()
    assert box(f"ls {box.store}; ls {box.root}", readable=[box.home.parent]) == ""


@pytest.mark.parametrize(
    ("path", "error"), [("store", Refused), ("root", Refused), ("/", Refused), ("missing", NotFound)]
)
def test_a_folder_that_cannot_be_added_is_refused(box, path, error):
    with pytest.raises(error, match="--writable"):
        box.plan("true", writable=[box.home.parent / path])


def test_a_masked_folder_in_the_system_is_empty(box, system_folder):
    (system_folder / ".env").write_text("hunter2")
    box.masked.append(system_folder)
    assert box(f"ls -A {system_folder} 2>/dev/null || true") == ""


def test_a_symlink_left_by_one_run_does_not_misdirect_the_next(box, tmp_path):
    (tmp_path / "target").mkdir()
    box(f"ln -s {tmp_path}/target ~/.cargo; ln -s {tmp_path}/target/file ~/.npmrc")
    box.write(".cargo/bin/cargo")
    box.write(".cargo/config.toml", "[net]\n")
    box.write(".npmrc", "fund=false\n")
    assert box("ls ~/.cargo/bin; cat ~/.cargo/config.toml ~/.npmrc").split() == [
        "cargo",
        "[net]",
        "fund=false",
    ]
    assert not list((tmp_path / "target").iterdir())


@pytest.mark.parametrize("old_bubblewrap", [False, True])
@pytest.mark.parametrize("variable", [None, "PIP_CACHE_DIR"])
def test_a_cache_starts_full_and_its_writes_stay_with_the_trace(box, variable, old_bubblewrap, monkeypatch):
    if old_bubblewrap:
        refusal = f'#!/bin/sh\ngrep -qa -e --overlay /proc/self/fd/$2 && exit 1\nexec {which("bwrap")} "$@"'
        monkeypatch.setenv("PATH", f"{box.write('old/bwrap', refusal, 0o755).parent}:/usr/bin:/bin")
    cache = box.write("mo,v:ed/old" if variable else ".cache/pip/old", "user").parent
    box.environ.update({variable: str(cache)} if variable else {})
    assert box(f"cd {cache}; cat old; echo trace > old; touch new") == "user"
    assert box(f"cd {cache}; cat old; ls").split() == ["trace", "new", "old"]
    assert box(f"cd {cache}; cat old; echo; ls", trace="two").split() == ["user", "old"]
    assert {path.name: path.read_text() for path in cache.iterdir()} == {"old": "user"}


def test_a_run_returns_its_status_only_once_all_that_it_started_has_ended(box):
    box.write(".cache/pip/old")
    script = "setsid flock held sh -c 'touch began; sleep 600' & until test -e began; do :; done"
    outcome = box.attempt(f"{script}; ls /proc/self/fd; exit 7")
    # The last is the listing's own, so the command has none of the supervisor's files.
    assert (outcome.status, outcome.output.split()) == (7, [b"0", b"1", b"2", b"3"])
    with open(box.mount / "held") as held:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_package_settings_come_without_logins(box):
    box.write(
        ".npmrc", "registry=https://m.example/\r\n//m.example/:_authToken=hunter2\r\n_auth = hunter2\r\n"
    )
    box.write(".config/pip/pip.conf", "[global]\nindex-url = https://ada:hunter2@m.example/simple\n")
    box.write(".cargo/config.toml", '[registry]\ntoken = "hunter2"\n')
    assert box("cat ~/.npmrc ~/.config/pip/pip.conf ~/.cargo/config.toml").split() == [
        *(
            "registry=https://m.example/",
            "[global]",
            "index-url",
            "=",
            "https://m.example/simple",
            "[registry]",
        )
    ]


def test_secret_variables_are_dropped_except_the_agents_own_and_those_named(box):
    secrets = ["ANTHROPIC_API_KEY", "AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN"]
    box.environ.update(dict.fromkeys(secrets, "hunter2"), QUEUE="amqp://a:hunter2@host/", EDITOR="vim")
    box.environ.update(GIT_DIR="/real/.git", SSH_AUTH_SOCK="/tmp/agent")
    assert box.plan("true").dropped == [*secrets, "QUEUE"]
    assert box("! grep -s hunter2 /proc/*/environ; echo $EDITOR $GIT_DIR $SSH_AUTH_SOCK") == "vim"
    passed = box("env | grep hunter2 | sort", agent="claude", env=["GITHUB_TOKEN"])
    assert passed.split() == ["ANTHROPIC_API_KEY=hunter2", "GITHUB_TOKEN=hunter2"]
    with pytest.raises(Usage):
        box.plan("true", env=["NAME=value"])


def connects(box, family, address, **options):
    code = f"import socket; print(socket.socket({int(family)}).connect_ex({address!r}))"
    return box([PYTHON, "-c", code], **options) == "0"


def test_a_services_socket_is_out_of_reach_wherever_it_is(box, system_folder):
    with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        for address in (f"{system_folder}/s", f"{temporary}/s"):
            with socket.create_server(address, family=socket.AF_UNIX):
                assert not connects(box, socket.AF_UNIX, address)
        with socket.create_server(f"{temporary}/named", family=socket.AF_UNIX):
            assert connects(box, socket.AF_UNIX, f"{temporary}/named", writable=[Path(temporary, "named")])


def test_an_abstract_socket_is_out_of_reach_where_the_kernel_can_do_that(box, tmp_path):
    with socket.create_server(f"\0{tmp_path}"[:100], family=socket.AF_UNIX) as server:
        assert connects(box, socket.AF_UNIX, server.getsockname()) != sandbox.closes_abstract_sockets()


@pytest.mark.parametrize(
    ("command", "status"),
    [("exit 7", 7), ("kill -KILL $$", 137), (["no-such-program"], 127), (["/etc"], 126)],
)
def test_the_exit_status_is_the_commands(box, command, status):
    assert box.attempt(command).status == status


def test_what_a_command_leaves_running_ends_with_it(box):
    assert box("sleep 1000 & yes | head -1") == "y"
