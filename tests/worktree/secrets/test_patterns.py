import base64
import random
import string

import pytest

from overtrace.worktree.secrets.patterns import (
    find_credential,
    is_secret_in_dependency,
    is_secret_name,
    is_secret_variable,
    scrub,
)


def random_text(length, alphabet=string.ascii_letters + string.digits, seed=1):
    return "".join(random.Random(seed).choices(alphabet, k=length))


KEY = "-----BEGIN RSA PRIVATE" + f" KEY-----\n{random_text(64)}\n-----END RSA PRIVATE KEY-----"
GITHUB = "ghp_" + random_text(36)
AWS = "AKIA" + random_text(16, string.ascii_uppercase)


@pytest.mark.parametrize(
    "name",
    [
        ".env",
        ".ENV",
        ".env.local",
        ".env.production",
        ".env-prod",
        "prod.env",
        ".envrc",
        "server.pem",
        "Server.KEY",
        "id_rsa",
        "id_ed25519_work",
        ".netrc",
        "credentials",
        "credentials.json",
        "client_secret_12.json",
        "secrets.yaml",
        ".env~",
        "#.env#",
        ".env.bak",
        ".env.swp",
        ".id_rsa.swp",
        "server.pem.orig",
        "id_rsa.~1~",
        "store.p12",
        "terraform.tfstate.backup",
    ],
)
def test_secret_names(name):
    assert is_secret_name(name.encode())


@pytest.mark.parametrize(
    "name",
    [
        ".env.example",
        ".env.local.sample",
        "example.env",
        "id_rsa.pub",
        "secrets.py",
        "credentials.go",
        "env",
        "environment.yml",
        "keys.txt",
        "monkey",
        ".env.d.ts",
        "secretary.json",
        "README.md",
        "key.rs",
        "test_secrets.py",
    ],
)
def test_ordinary_names(name):
    assert not is_secret_name(name.encode())


def test_dependencies_keep_certificates_and_hide_keys():
    def unread():
        raise AssertionError("the name was enough")

    assert is_secret_in_dependency(b".env", unread)
    assert not is_secret_in_dependency(b"index.js", unread)
    assert not is_secret_in_dependency(b"credentials.json", unread)
    assert not is_secret_in_dependency(b"cacert.pem", lambda: b"-----BEGIN CERTIFICATE-----")
    assert is_secret_in_dependency(b"server.pem", KEY.encode)


def test_variables():
    secret = "GITHUB_TOKEN AWS_SECRET_ACCESS_KEY PGPASSWORD OPENAI_API_KEY DATABASE_URL MYSQL_PWD STRIPE_KEY"
    plain = "PATH PWD OLDPWD HOME GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM KEYMAP MAX_THINKING_TOKENS"
    assert [name for name in secret.split() if not is_secret_variable(name)] == []
    assert [name for name in plain.split() if is_secret_variable(name)] == []


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("use {} here", GITHUB),
        ("id {}", AWS),
        ("key:\n{}\ndone", KEY),
        ("psql postgres://app:{}@db/main", "p@ss"),
        ("deploy --password {} --fast", "hunter"),
        ("deploy --api-key={}", "swordfish"),
        ("DB_PASSWORD={} make", "swordfish"),
        ('{{"apiKey": "{}"}}', "two words"),
        ("password: {}", "hunter2"),
        ("the password is {} for now", "hunter2"),
        ("curl -H 'Authorization: Bearer {}' x", "abcdefgh"),
        ("curl -u me:{} x", "swordfish"),
        ("mysql -u root -p{} db", "swordfish"),
        ("https://x.test/?a=1&token={}&b=2", "abc123def"),
        ("sign with {}", base64.b64encode(random.Random(2).randbytes(30)).decode()),
        ("sign with {}", random_text(32, "0123456789abcdef")),
    ],
)
def test_scrub_removes(template, secret):
    cleaned = scrub(template.format(secret))
    assert secret not in cleaned
    assert "[redacted]" in cleaned
    assert scrub(cleaned) == cleaned


@pytest.mark.parametrize(
    "text",
    [
        "fixed in 9fe30bd1c2a34b5d6e7f8091a2b3c4d5e6f70819",
        "src/main/java/com/acme/AbstractSingletonProxyFactoryBean.java",
        "/tmp/pytest-of-root/pytest-12/test_utf8_to_base64_0/repo",
        "550e8400-e29b-41d4-a716-446655440000",
        "token = read_token(path)",
        "def login(password: str, token=None):",
        "if token == other_token: max_tokens=4096",
        "export API_KEY=$API_KEY",
        "docker run -u 1000:1000 -p 80:80 web",
        "the idempotency key: one per payment",
        "tests=pass with http://localhost:8080/a@b",
    ],
)
def test_scrub_keeps(text):
    assert scrub(text) == text


def test_scrub_removes_nearly_every_random_string():
    tokens = [random_text(40, seed=seed) for seed in range(500)]
    assert sum(token in scrub(f"see {token} now") for token in tokens) <= 2


@pytest.mark.parametrize("unit", ["a", "token=", "://a:", "eyJ-", "-u ", "mysql ", "sk-", "A1b", 'secret="'])
def test_scrub_finishes_on_long_repetitive_text(unit):
    assert scrub(unit * (200_000 // len(unit)) + "\n" + GITHUB).endswith("\n[redacted]")


def test_find_credential():
    assert find_credential(f"x = '{GITHUB}'".encode()) == "GitHub token"
    assert find_credential(b"\xff\0" + KEY.encode()) == "private key"
    assert find_credential(f"postgres://app:{random_text(20)}@db/x".encode()) == "password in a URL"
    for harmless in (
        "AKIA" + "IOSFODNN7EXAMPLE",
        "ghp_" + "x" * 36,
        "if line == '-----BEGIN PRIVATE KEY-----':",
        "postgres://user:password@db/x",
    ):
        assert find_credential(harmless.encode()) is None
