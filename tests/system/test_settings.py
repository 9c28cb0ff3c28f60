import os

import pytest

from overtrace import api
from overtrace.store.errors import Usage
from overtrace.system.settings import REPOSITORY_KEYS, Settings
from support.project import write


@pytest.mark.parametrize(
    ("text", "key", "hint"),
    [
        ('alow = ["local.cfg"]', "alow", "use one of: allow,"),
        ("[retention]\nday = 90", "retention.day", "use one of: days"),
        ('[retention]\ndays = 90\nallow = ["local.cfg"]', "retention.allow", "above the first [table]"),
        ("[hooks]\nbackground = false", "hooks", "config.toml"),
    ],
)
def test_a_mistyped_key_of_the_repository_stops_a_mount_and_pruning(project, text, key, hint):
    project.write({".overtrace.toml": text})
    project.commit()
    for operation in (api.mount, api.gc):
        with pytest.raises(Usage) as raised:
            operation(project.repo)
        assert raised.value.message.startswith(f"{key} in ") and hint in raised.value.hint
    assert api.list_traces(project.repo)["traces"] == []


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("[retension]\ndays = 90", "retention"),
        ("[sandbox]\nwriteable = []", "writable"),
        ("allow = []", "toml"),
    ],
)
def test_so_does_one_of_the_users(project, home, text, hint):
    write(home, {".config/overtrace/config.toml": text})
    for words in (["gc"], ["run", "--", "true"]):
        assert hint in project.json(*words, status=2)["hint"]


def test_a_name_is_allowed_whatever_the_locale(project):
    project.write({".gitignore": "*.cfg", "é.cfg": "", ".gitfsallow": "é.cfg"})
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert project.json("mount", "work", env=ascii_only)["hidden"] == []
    assert "base" in project.cli("log", env=ascii_only).stdout


@pytest.mark.parametrize(
    "text",
    [
        "allow = " + "[" * 5000 + "]" * 5000,
        "story = " + "{a = " * 5000 + "1" + "}" * 5000,
        "[retention]\ndays = " + "9" * 5000,
        "[retention]\ndays = 0x" + "f" * 5000,
        "a." * 100_000 + "a = 1",
        'allow = ["a\\u0000"]',
        "#" * (2 << 20),
    ],
    ids=["deep list", "deep table", "long number", "large number", "long key", "NUL", "large file"],
)
def test_extreme_settings_give_one_short_error(tmp_path, text):
    (file := tmp_path / "settings.toml").write_text(text)
    with pytest.raises(Usage) as error:
        settings = Settings.read(file, REPOSITORY_KEYS)
        settings.strings("allow"), settings.table("retention").get("days", 30)
    assert str(file) in error.value.message and len(error.value.message) < 400
