"""Every value of a hidden file is known, however the file spells it and however it is repeated."""

import base64
import html
import json
import random
import shlex
import string
from urllib.parse import quote, quote_plus

import pytest

from overtrace.worktree.secrets.scrubber import CurrentScrubber, Scrubber

ODD = "Zq7$Lm2&Xv9(Rt4)Kp8W"


def knowing(path, content):
    scrubber = Scrubber()
    scrubber.learn_content(path.encode(), content if isinstance(content, bytes) else content.encode())
    return scrubber


@pytest.mark.parametrize(
    ("path", "content", "secret"),
    [
        (".env", f"DB_PASSWORD={ODD}\n", ODD),
        (".env", "ADMIN_PASSWORD=Summer!Rain#Falls\n", "Summer!Rain#Falls"),
        (".env", "SMTP_PASSWORD=correct-horse-battery-staple # mail\n", "correct-horse-battery-staple"),
        (".env", "WHATEVER=q8w7e6r5t4y3", "q8w7e6r5t4y3"),
        (".env", "\ufeffexport A_TOKEN = 'two words'\r\nB=1\r\n", "two words"),
        (".env", 'PASS="say \\"hi\\" \\\\ now"\n', 'say "hi" \\ now'),
        (".env", 'KEY="first line here\nsecond line here"\nNEXT=1', "second line here"),
        (".env", 'KEY="first line here\\nsecond line here"', "second line here"),
        (".env", "PASS='it'\\''s here'\n", "it's here"),
        (".env", 'PASS="never closed\nOTHER_PASS=swordfish\n', "swordfish"),
        (".env", "# OLD_TOKEN=swordfish\n", "swordfish"),
        (".env", "PASSWORD=пароль-секрет\n", "пароль-секрет"),
        (".env", "PASSWORD=swordfish\r\n".encode("utf-16"), "swordfish"),
        (".env", "PIN=a7f3\n", "a7f3"),
        (".env", "DATABASE_URL=postgres://app:p%40ss%2Fword@db/app\n", "p@ss/word"),
        (".env", "DATABASE_URL=postgres://app:p@ss/word@db/app\n", "p@ss/word"),
        (".env", "CACHE=redis://:swordfish@cache:6379/0\n", "swordfish"),
        (".env", "API_URL=https://x.test/v1?api_key=swordfish&page=2\n", "swordfish"),
        (".env", "DB=Server=db;User Id=sa;Password=sw0rd!fish;\n", "sw0rd!fish"),
        (".env", 'CONFIG={"user": "me", "password": "sword fish"}\n', "sword fish"),
        ("secrets.json", '{"a": [{"token": "tab\\there \\u00e9"}]}', "tab\there é"),
        ("secrets.json", '{"token": "swordfish", // a comment\n', "swordfish"),
        ("credentials.json", '{"auths": {"r": {"auth": "bWU6c3dvcmRmaXNo"}}}', "swordfish"),
        ("secrets.yaml", "db:\n  password: >-\n    folded over\n    two lines\n", "folded over two lines"),
        ("secrets.yml", "tokens:\n- 'it''s one'\n- {a: b}\n", "it's one"),
        ("secrets.toml", "[db]\npassword = '''\nsword\"fish'''\n", 'sword"fish'),
        ("local.ini", "[db]\nPassword: sword;fish ; ours\n", "sword;fish"),
        (".aws/credentials", "[default]\naws_secret_access_key = abc/def+ghi\n", "abc/def+ghi"),
        (".netrc", 'machine a\n  login b\n  password "sword fish"\n', "sword fish"),
        (".npmrc", "//packages.example/:_authToken=sword=fish\n", "sword=fish"),
        (".pgpass", "db:5432:*:me:sword\\:fish\n", "sword:fish"),
        (".git-credentials", "https://me:sword%21fish@git.test\n", "sword!fish"),
        (".vault-token", "sword fish\n", "sword fish"),
        ("id.pem", "-----BEGIN X-----\nTUlJRXZRSUJBREFO\nQkFRRUZBQVND\n-----END X-----\n", "QkFRRUZBQVND"),
        ("settings.xml", "<server><password>sword&amp;fish</password></server>", "sword&fish"),
        ("wp-config.php", "define('DB_PASSWORD', 'sword fish');", "sword fish"),
        ("prod.tfvars", 'db_password = "sword${fish"\n', "sword${fish"),
    ],
)
def test_a_value_is_scrubbed_and_stops_a_sync(path, content, secret):
    scrubber = knowing(path, content)
    assert scrubber.without_known(f"use ({secret}) now") == "use ([redacted]) now"
    assert scrubber.holds_secret(f'connect("{secret}")'.encode())


def test_ordinary_settings_stop_no_sync():
    settings = {
        "REGION": "us-east-1",
        "NODE_ENV": "production",
        "API_URL": "https://api.shop.test/v1",
        "PORT": "8080",
        "TOKEN_TTL": "864000",
        "DB_PASSWORD": "postgres",
        "APP_NAME": "my-little-shop",
        "PASSWORD_FILE": "/run/secrets/db",
        "ADMIN": "me@shop.test",
        "API_KEY": "${OTHER_KEY}",
        "THEME": "solarized",
    }
    scrubber = knowing(".env", "".join(f"{name}={value}\n" for name, value in settings.items()))
    assert scrubber.secrets_in(" ".join(settings.values()).encode()) == set()


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_secret_is_found_in_wide_text_that_has_no_byte_order_mark(encoding):
    assert knowing(".env", "A=plum-Tiger-swims7").holds_secret("key: plum-Tiger-swims7".encode(encoding))


def test_a_short_secret_counts_only_as_a_word():
    scrubber = knowing(".env", "PIN=a7f3")
    assert scrubber.without_known("a7f3 in commit 9a7f3c") == "[redacted] in commit 9a7f3c"


@pytest.mark.parametrize("seed", range(20))
def test_any_characters_in_any_spelling(seed):
    chance = random.Random(seed)
    secret = "k" + "".join(chance.choices(string.punctuation + " äé" + string.ascii_letters, k=18)) + "9"
    files = {
        ".env": f"export PASSWORD={shlex.quote(secret)}\r\n",
        "secrets.json": json.dumps({"password": secret}),
        "secrets.toml": f"password = {json.dumps(secret)}",
        "secrets.yaml": f"password: {json.dumps(secret)}",
        "a.env": f"URL=amqp://me:{quote(secret, safe='')}@queue/",
    }
    spellings = [secret, quote_plus(secret), json.dumps(secret), shlex.quote(secret), html.escape(secret)]
    spellings += [base64.b64encode(f"{user}:{secret}".encode()).decode() for user in ("a", "ab", "abc")]
    for path, content in files.items():
        scrubber = knowing(path, content)
        assert [each for each in spellings if not scrubber.holds_secret(each.encode())] == [], path


def test_text_is_scrubbed_before_it_is_cut():
    scrubber = knowing(".env", "PASSWORD='correct horse battery staple'")
    for length in range(5, 50):
        assert "correct" not in scrubber.shorten("log in as correct horse battery staple please", length)


def test_a_label_keeps_ids():
    text = "run 0cc175b9c0f1b6a831c399e269772661 with "
    assert knowing(".env", f"A={ODD}").clean_label(text + ODD) == text + "[redacted]"


def test_settings_keep_their_rules_and_lose_their_secrets():
    rules = {"permissions": {"deny": ["Bash(git push:*)", "Read(us-east-1/**)"]}, "apiKeyHelper": "bin/key"}
    scrubber = knowing(".env", f"REGION=us-east-1\nA={ODD}")
    data = json.dumps({**rules, "env": {"API_TOKEN": "abc", "B": ODD, "DEBUG": "1"}}).encode()
    assert json.loads(scrubber.clean_settings(data)) == {**rules, "env": {"DEBUG": "1"}}
    assert scrubber.clean_settings(json.dumps(rules).encode()) == json.dumps(rules).encode()
    assert scrubber.clean_settings(f"# Notes\r\nUse {ODD}\r\n".encode()) == b"# Notes\r\nUse [redacted]\r\n"


def test_a_resident_scrubber_follows_edits_and_forgets_nothing(project):
    project.write({".env": "PASSWORD=marmalade"})
    current = CurrentScrubber(lambda: project.repo.worktree, {}, project.repo.store.folder)
    assert current.get().clean("marmalade swordfish9") == "[redacted] swordfish9"
    project.write({".env": "PASSWORD=swordfish9"})
    assert current.get().clean("marmalade swordfish9") == "[redacted] [redacted]"
