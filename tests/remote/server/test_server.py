"""A real server process, and a real S3 service."""

import http.client
import http.server
import json
import os
import random
import re
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from overtrace import api
from overtrace.remote.backends.http import Client
from overtrace.remote.backends.s3 import S3Bucket
from overtrace.remote.errors import ReadOnly, Stale, Unreachable
from overtrace.remote.format.log import Position
from overtrace.remote.format.records import Pack, Record
from overtrace.remote.server import auth
from overtrace.store.errors import Refused, Usage
from support.history import close, read, record
from support.project import contents, wait_for
from support.remotes import history, names, serving, sync
from support.s3 import S3_KEYS

NOISE = random.Random(1).randbytes(700_000)
PACK = "0" * 12 + "-" + "a" * 24


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    return tmp_path_factory.mktemp("storage")


@pytest.fixture(scope="module")
def server(storage, tmp_path_factory):
    with serving(storage, tmp_path_factory.mktemp("server") / "log") as running:
        yield running


@pytest.fixture
def name():
    return os.urandom(4).hex()


@pytest.fixture
def token(storage, name):
    return api.create_token(str(storage), [name])["token"]


@pytest.fixture
def join(clone, server, name, token, tmp_path):
    def make(token=token, url=f"{server.url}/{name}", **options):
        file = tmp_path / os.urandom(4).hex()
        file.write_text(f"\ufeff{token}\r\n")
        return clone(url, token_file=str(file), **options)

    return make


def request(server, method, path, token=None, body=None, **headers):
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        connection.request(
            method, path, body, headers | ({"authorization": f"Bearer {token}"} if token else {})
        )
        response = connection.getresponse()
        response.body = response.read()
        return response


def share_and_prune(alice, bob):
    record(alice, "fix", {"large": NOISE, "b.txt": "new\n"})
    record(alice, "old", {"b.txt": "old\n"})
    sync(alice), sync(bob)
    record(alice, "fix", {"b.txt": "alice\n"})
    record(bob, "fix", {"b.txt": "bob\n"})
    close(alice, "old")
    api.gc(alice.repo, traces=["old"])
    sync(alice)
    assert read(bob, "fix", "large") == NOISE
    (fork,) = sync(bob)["forks"]
    sync(alice)
    assert history(alice, "fix") == history(bob, fork["other"])
    assert names(alice) == names(bob) == ["fix", fork["other"]]
    assert read(alice, fork["other"], "b.txt") == b"bob\n"


def test_sync_through_the_server(join):
    share_and_prune(join(), join())


def test_sync_through_s3(clone, s3_url):
    share_and_prune(clone(s3_url), clone(s3_url))


def test_a_service_that_overwrites_is_refused():
    written = set()

    class Careless(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            written.add(self.path)
            self.send_response(200)
            self.send_header("etag", '"1"')
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Careless) as service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        bucket = S3Bucket(f"s3://traces?endpoint=http://127.0.0.1:{service.server_port}", S3_KEYS)
        with pytest.raises(Refused, match="ignores If-None-Match"):
            bucket.create("record", b"work")
        service.shutdown()
    assert written == {"/traces/probe"}


def test_s3_needs_the_right_credentials(clone, s3_url, monkeypatch):
    alice = clone(s3_url)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(Refused, match="refuses these credentials"):
        sync(alice)


def test_clients_sync_at_once_through_two_servers_on_one_bucket(clone, s3_url, tmp_path, monkeypatch):
    monkeypatch.setenv("OVERTRACE_TOKEN", api.create_token(s3_url)["token"])
    with serving(s3_url, tmp_path / "one.log") as one, serving(s3_url, tmp_path / "two.log") as two:
        clients = [clone((one, two)[number % 2].url) for number in range(6)]
        for number, each in enumerate(clients):
            record(each, f"work{number}", {"b.txt": f"{number}"})
        with ThreadPoolExecutor(len(clients)) as pool:
            list(pool.map(sync, clients))
        sync(clients[0])
        assert [read(clients[0], f"work{number}", "b.txt") for number in range(6)] == [
            b"%d" % n for n in range(6)
        ]


def test_a_sync_with_nothing_to_do_is_one_request(join, server, name):
    alice = join()
    for number in range(30):
        record(alice, f"fix{number % 3}", {"b.txt": f"{number}"})
        sync(alice)

    def logged():
        marker = os.urandom(4).hex()
        request(server, "GET", f"/{marker}")
        wait_for(lambda: marker in server.log.read_text())
        return [line for line in server.requests() if f"/v1/{name}/" in line]

    before = len(logged())
    sync(alice)
    (line,) = logged()[before:]
    assert f"GET /v1/{name}/log 200" in line


def test_a_read_only_token_cannot_write(join, server, storage, name):
    alice = join()
    record(alice, "fix", {"b.txt": "new\n"})
    sync(alice)
    token = api.create_token(str(storage), [name], read_only=True)["token"]
    before = contents(storage)
    bob = join(token)
    api.checkpoint(bob.repo)
    sync(bob)
    assert read(bob, "fix", "b.txt") == b"new\n"
    record(bob, "fix", {"b.txt": "bob\n"})
    with pytest.raises(Refused, match="read-only for you, so this was not sent: fix"):
        sync(bob)
    with closing(Client(server.url, name, token)) as client:
        for write in (
            lambda: client.write_pack(PACK, b"OTP1\0\0\0\0"),
            lambda: client.append(Position(), Record([], {}).encode()),
            client.sweep,
        ):
            with pytest.raises(ReadOnly):
                write()
    assert contents(storage) == before


def test_tokens_are_hashed_scoped_and_revocable(project, server, storage, name):
    made = project.json("token", "create", "--storage", storage, "--repo", name, "--label", "ci")
    token = made.pop("token")
    assert made in project.json("token", "list", "--storage", storage)["tokens"]
    assert request(server, "GET", f"/v1/{name}/log", token).status == 200
    assert request(server, "GET", "/v1/default/log", token).status == 403
    assert request(server, "GET", f"/?token={token}").status == 303
    project.cli("token", "revoke", made["id"], "--storage", storage)
    assert request(server, "GET", f"/v1/{name}/log", token).status == 401
    assert token[10:] not in f"{contents(storage)}{server.log.read_text()}"
    assert made["id"] in server.log.read_text()


def test_only_health_is_anonymous(server, name, token):
    assert request(server, "GET", "/health").status == 200
    for path in ("/", f"/v1/{name}/log", f"/view/{name}/", "/health/../v1/default/log"):
        assert request(server, "GET", path).status == 401
        assert request(server, "GET", path, token[:-1]).status == 401


def test_a_browser_s_cookie_opens_the_viewer_alone_until_its_token_is_revoked(
    server, storage, name, tmp_path
):
    token = api.create_token(str(storage), [name])["token"]
    answer = request(server, "GET", f"//elsewhere.invalid/?a=1&token={token}")
    pages, _, query = answer.headers["location"].partition("?")
    session = pages.removesuffix("/view/")
    assert re.fullmatch("/~[0-9a-f]{32}", session) and query == "a=1"
    cookie, *attributes = answer.headers["set-cookie"].split("; ")
    assert {"HttpOnly", f"Path={session}/", "SameSite=lax"} <= set(attributes)
    key, _, value = cookie.partition("=")
    for method, path in (("GET", "log"), ("POST", "sweep")):
        assert request(server, method, f"{session}/v1/{name}/{path}", cookie=cookie).status == 401
        for part in (value, *(f"overtrace_{half}" for half in value.split("."))):
            assert request(server, method, f"/v1/{name}/{path}", part).status == 401
    assert request(server, "GET", "/view/", cookie=cookie).status == 401
    assert session[2:] not in server.log.read_text()
    digest = value.partition(".")[0]
    stored = json.loads((storage / "tokens" / digest).read_bytes())["cookie"]
    assert request(server, "GET", pages, cookie=f"{key}={digest}.{stored}").status == 401
    with serving(storage, tmp_path / "second.log") as second:
        assert [request(each, "GET", pages, cookie=cookie).status for each in (server, second)] == [200] * 2
        api.revoke_token(str(storage), token)
        assert [request(each, "GET", pages, cookie=cookie).status for each in (server, second)] == [401] * 2


def test_a_file_is_no_storage(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Usage, match="cannot make the folder"):
        api.create_token(str(tmp_path / "file"))


def test_bad_requests_are_refused_and_store_nothing(server, storage, name, token):
    everywhere = api.create_token(str(storage), ["*"])["token"]
    before = contents(storage)
    for method, path, status in [
        ("PUT", f"{name}/packs/{PACK}", 400),
        ("PUT", f"{name}/packs/..", 400),
        ("GET", "../log", 400),
        ("GET", "%2e%2e%2ftokens/log", 404),
        ("POST", f"{name}/log", 400),
        ("GET", f"{name}/log?number=-1", 400),
        ("GET", f"{name}/packs/{PACK}?ranges=x", 400),
        ("GET", f"{name}/packs/{PACK}?ranges=0-999999999", 413),
    ]:
        body = None if method == "GET" else b"rubbish"
        assert request(server, method, f"/v1/{path}", everywhere, body).status == status, path
    # No body follows: the stated length is enough.
    too_long = {"content-length": str(1 << 40)}
    assert request(server, "PUT", f"/v1/{name}/packs/{PACK}", token, **too_long).status == 413
    with closing(Client(server.url, name, token)) as client, pytest.raises(Stale, match="is missing"):
        client.append(Position(), Record([Pack(PACK, 1, 100, bytes(32))], {}).encode())
    assert contents(storage) == before


def test_a_refused_upload_ends_at_once_and_rubbish_does_no_harm(server, name):
    address = ("127.0.0.1", int(server.url.rpartition(":")[2]))
    upload = b"PUT /v1/x/packs/y HTTP/1.1\r\nHost: x\r\nContent-Length: 30000000\r\n\r\n" + bytes(30_000_000)
    for sent in (upload, upload[:100], NOISE, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + NOISE[:99]) * 3:
        with socket.create_connection(address, timeout=20) as connection, suppress(ConnectionError):
            connection.sendall(sent)
    assert request(server, "GET", "/health").status == 200


def test_rates_are_limited(tmp_path):
    token = api.create_token(str(tmp_path / "storage"))["token"]
    with serving(tmp_path / "storage", tmp_path / "log") as server:
        wait_for(lambda: request(server, "GET", "/", "wrong").status == 429)
        assert request(server, "GET", "/v1/default/log", token).status == 200
    limit = auth.RateLimit(1)
    assert [limit.allows("one") for _ in range(8)].count(True) == auth.BURST_SECONDS + 1
    assert limit.allows("another")


def test_a_token_is_never_sent_in_the_clear_to_another_host(project):
    with pytest.raises(Refused, match="plain HTTP"):
        api.add_remote(project.repo, "origin", "http://traces.invalid:8470", background=False)


def test_tls(join, storage, name, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    names = "subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), names, "-out", cert, "-keyout", key], check=True, capture_output=True)
    with serving(storage, tmp_path / "log", "--tls-cert", cert, "--tls-key", key) as server:
        url = f"{server.url}/{name}"
        assert url.startswith("https://")
        with pytest.raises(Unreachable, match="certificate verify failed"):
            sync(join(url=url))
        alice, bob = (join(url=url, ca_file=str(cert)) for _ in range(2))
        record(alice, "fix", {"large": NOISE})
        sync(alice), sync(bob)
        assert read(bob, "fix", "large") == NOISE


def test_serve_explains_what_keeps_it_from_starting(project, server, storage):
    def failure(*options, status):
        return project.json("serve", "--storage", storage, *options, status=status)["message"]

    assert "in use" in failure("--listen", server.url.removeprefix("http://"), status=1)
    assert "not HOST:PORT" in failure("--listen", "nowhere", status=2)
    assert "cannot load the certificate" in failure("--tls-cert", "a.txt", status=2)
