"""Real tools inside `run`."""

import hashlib
import io
import json
import os
import sys
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from overtrace import api
from support.model_endpoint import Call, ModelEndpoint
from support.project import contents, shell, write
from support.sandboxed import attempt, inside

# Read before a test replaces the home folder.
RUSTUP_HOME = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))


class Quiet(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "max-age=3600")
        super().end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def registry(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def packages(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().startswith(("pip_", "cargo_", "http_proxy"))]:
        monkeypatch.delenv(name)
    (tmp_path / "packages").mkdir()
    return tmp_path / "packages"


def test_pip_installs_from_the_users_cache(project, home, packages):
    name = "tiny-1.0-py3-none-any.whl"
    with zipfile.ZipFile(packages / name, "w") as wheel:
        wheel.writestr("tiny.py", "print('tiny')")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    with registry(packages) as host:
        options = f"-q --no-index --disable-pip-version-check --trusted-host {host} http://{host}/{name}"
        install = f"PIP_CONFIG_FILE=/dev/null {sys.executable} -m pip install {options} --target"
        shell(f"{install} {packages}/first", project.root)
    before = contents(home)
    assert inside(project, f"{install} lib; {sys.executable} lib/tiny.py", network=False).endswith("tiny")
    assert contents(home) == before


def test_cargo_builds_offline_from_the_users_cache_and_a_second_build_does_nothing(
    project, home, packages, monkeypatch
):
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\n'.format
    with tarfile.open(packages / "tiny.crate", "w:gz") as crate:
        for path, text in {"Cargo.toml": manifest("tiny"), "src/lib.rs": "pub const N: u8 = 42;"}.items():
            entry = tarfile.TarInfo(f"tiny-1.0.0/{path}")
            entry.size = len(text)
            crate.addfile(entry, io.BytesIO(text.encode()))
    digest = hashlib.sha256((packages / "tiny.crate").read_bytes()).hexdigest()
    project.write(
        {
            ".gitignore": "target\n",
            "Cargo.toml": manifest("app") + '[dependencies]\ntiny = { version = "1", registry = "local" }\n',
            "src/main.rs": 'fn main() { println!("{}", tiny::N) }',
        }
    )
    with registry(packages) as host:
        entry = f'{{"name": "tiny", "vers": "1.0.0", "deps": [], "features": {{}}, "cksum": "{digest}"}}'
        index = packages / "index"
        write(index, {"config.json": f'{{"dl": "http://{host}/{{crate}}.crate"}}', "ti/ny/tiny": entry})
        shell("git init -q -b master; git add -A; git commit -qm index", index)
        write(home, {".cargo/config.toml": f'[registries.local]\nindex = "file://{index}"\n'})
        shell("cargo fetch", project.root)
    before = contents(home)
    assert inside(project, "cargo build -q --offline; target/debug/app", network=False) == "42"
    assert "Compiling" not in inside(project, "cargo build --offline")
    assert contents(home) == before and not (project.root / "target").exists()


def test_the_real_claude_code_edits_a_file_and_keeps_its_state_across_two_runs(project, home, monkeypatch):
    file = str(project.root / "b.txt")
    with ModelEndpoint() as model:
        for name, value in model.claude_environment().items():
            monkeypatch.setenv(name, value)
        edit = Call("Edit", {"file_path": file, "old_string": "b", "new_string": "edited"})
        model.script(Call("Read", {"file_path": file}), edit, "Changed it.", "I remember.")
        data = attempt(project, model.claude_command("the first request"))
        assert [(each["path"], each["kind"]) for each in data["changes"]] == [("b.txt", "modified")], (
            model.heard()
        )
        assert inside(project, model.claude_command("and again", "--continue"), "second").endswith(
            "I remember."
        )
        assert "the first request" in model.heard() and "Changed it." in model.heard()
    assert (project.root / "b.txt").read_text() == "b\n"
    [step] = [each for each in api.log(project.repo, "work")["checkpoints"] if each["paths"]]
    assert step["paths"] == ["b.txt"] and "claude" in step["process"]["command"]
    assert list((home / ".claude/projects").rglob("*.jsonl"))


def test_claude_codes_hooks_and_mcp_tools_reach_the_trace_from_inside(project, monkeypatch):
    project.cli("install", "claude")
    with ModelEndpoint() as model:
        for name, value in model.claude_environment().items():
            monkeypatch.setenv(name, value)
        write_it = Call("Write", {"file_path": str(project.root / "new.txt"), "content": "new"})
        model.script(write_it, Call("mcp__overtrace__status", {}), "Done.")
        servers = json.dumps({"mcpServers": {"overtrace": {"command": "overtrace", "args": ["mcp"]}}})
        inside(
            project,
            model.claude_command("add a file", "--allowedTools=mcp__overtrace", "--mcp-config", servers),
        )
        assert "added" in model.heard().rpartition("mcp__overtrace__status")[2]
    labels = api.show(project.repo, "work")["annotations"]
    assert (labels["agent"], labels["tool"], labels["prompt"]) == ("claude", "Write", "add a file")
