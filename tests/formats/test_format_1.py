"""A store that version 0.1 made opens whole. Every later version must pass this test, with the same archive.

The archive holds a small repository and its data folder. Both are unpacked somewhere new, as after a move.
"""

from pathlib import Path

import pytest

from overtrace import api
from support.project import Project, shell
from support.recorded import newest, versions

ARCHIVE = Path(__file__).with_name("format-1.tar.xz")


@pytest.fixture
def shop(home, tmp_path, monkeypatch):
    shell(f"tar --no-same-owner -xf {ARCHIVE}", tmp_path)
    monkeypatch.setenv("OVERTRACE_HOME", str(tmp_path / "data"))
    project = Project(tmp_path / "shop")
    yield project
    project.finish()


def test_its_traces_are_whole(shop):
    traces = {each["name"]: (each["state"], each["holds"]) for each in shop.json("list", "--all")["traces"]}
    assert traces["landed"] == ("accepted", [])
    assert traces["open"] == ("open", ["story", "test"])
    assert traces["dropped"] == ("discarded", [])
    assert "key=order.id" in shop.cli("show", "landed@tests=pass:pay.py").stdout
    lines = b"line\n" * 60_000
    assert versions(shop, "large.txt", "open")[-2:] == [lines, lines + b"more\n"]
    assert newest(shop, "open").items() >= {("link", b"pay.py"), ("\udcff.txt", b"odd")}
    assert "Fill" in [each["message"] for each in api.log(shop.repo, "open")["checkpoints"]]


def test_its_layer_and_git_state_mount_and_run(shop):
    script = "cat run.log; ls -d empty; git log --format=%s; git fsck --no-dangling"
    expected = "kept\nempty\nInside the trace\nStop double charges\nOpen the shop\n"
    assert shell(script, shop.mount("open")) == expected
    assert shop.cli("run", "open", "--", "sh", "-ec", script).stdout == expected
    shop.cli("accept", "open")
    assert (shop.root / "large.txt").stat().st_size == 300_005


def test_its_stories_and_memory_are_whole(shop):
    [story] = shop.json("story", "blame", "pay.py:2")["stories"]
    assert "the gateway dedupes" in story["decisions"][0]["text"]
    shop.cli("story", "validate")
    assert "Run make db-reset first" in shop.cli("memory", "read", "db").stdout
    assert shop.cli("memory", "history", "db", "--type", "procedural").stdout.count("write") >= 2
