"""Signing in, in real browsers, and what other servers on the same host cannot do."""

import html
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from overtrace import api
from support.browsers import arrive, enter, press, visit
from support.history import record
from support.remotes import serving, sync
from support.stories import KEY_NOTE, land_payments, results


@contextmanager
def neighbour(content=""):
    """A development server on another port. Yields its address, and the headers that it is sent."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        timeout = 1

        def do_GET(self):
            heard.append(self.headers)
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(f"<!doctype html><h1>{html.escape(self.path)}</h1>{content}".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", heard
        finally:
            server.shutdown()


def test_a_preview_gets_no_cookie_and_cannot_act_even_if_it_knows_the_address(project, ui, page):
    record(project, "work", {"c.txt": "c\n"})
    enter(page, ui, "trace?name=work")
    (action, *_) = ui.get("trace?name=work").buttons("Accept")
    form = f'<form method=post action="{page.url}"><button name=do value="{html.escape(action)}">Go</button>'
    with neighbour(form) as (address, heard):
        page.goto(address)
        page.get_by_role("button").click()
        expect(page.get_by_role("alert")).to_contain_text("only the viewer's own pages")
    assert {each["cookie"] for each in heard} == {None}
    assert not (project.root / "c.txt").exists()


def test_a_link_without_a_token_asks_for_one_and_then_leads_on(project, ui, page):
    record(project, "work", {"c.txt": "one\ntwo\n"})
    page.goto(f"{ui.origin}/files?at=work&path=c.txt#L2")
    page.get_by_label("Token").fill("wrong")
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("That token is wrong")
    page.get_by_label("Token").fill(ui.address)
    press(page, "Enter")
    expect(page.locator(":target")).to_have_text("two")
    visit(page, ui.origin)
    expect(page.get_by_role("link", name="work", exact=True)).to_be_visible()


def test_a_server_on_s3_behind_tls(clone, page, s3_url, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    names = "subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), names, "-out", cert, "-keyout", key], check=True, capture_output=True)
    (tmp_path / "token").write_text(api.create_token(s3_url, ["*"])["token"])
    shop, blog = (api.create_token(s3_url, [name], True)["token"] for name in ("shop", "blog"))
    with serving(s3_url, tmp_path / "log", "--tls-cert", cert, "--tls-key", key) as server:
        visit(page, f"{server.url}/?token={shop}")
        expect(page.get_by_role("alert")).to_contain_text("nothing has been synced to shop yet")
        options = {"token_file": str(tmp_path / "token"), "ca_file": str(cert)}
        sender, writer = (clone(f"{server.url}/{name}", **options) for name in ("shop", "blog"))
        land_payments(sender)
        record(sender, "next", {"leak.txt": "private words\n", "a.py": "x = 1\n"})
        record(writer, "post", {"post.md": "words\n"})
        sync(sender), sync(writer)

        visit(page, f"{server.url}/")
        page.get_by_role("link", name="next", exact=True).click()
        arrive(page, "next")
        expect(page.locator("ins")).to_have_text(["x = 1", "private words"])
        expect(page.locator("[name=do]")).to_have_count(0)
        page.get_by_role("button", name="Copy link").click()
        expect(page.locator("#toast code")).to_have_text(f"{server.url}/view/shop/trace?name=next")
        press(page, "Escape")
        page.evaluate("getSelection().removeAllRanges()")
        api.annotate(sender.repo, record(sender, "next", {"a.py": "x = 2\n"}).id, results(3))
        api.redact(sender.repo, ["leak.txt"])
        sync(sender)
        expect(page.locator(".step").first).to_contain_text("3 passed")
        expect(page.locator("ins")).to_have_text(["x = 2"])
        page.get_by_role("link", name="Browse files").click()
        page.get_by_role("link", name="pay.py").click()
        page.locator(".why").first.click()
        expect(page.locator("main")).to_contain_text(KEY_NOTE)

        # A second repository needs its own token, and the first stays open.
        visit(page, f"{server.url}/view/blog/trace?name=post")
        page.get_by_label("Token").fill(blog)
        press(page, "Enter")
        expect(page.locator("ins")).to_have_text(["words"])
        visit(page, f"{server.url}/~{'0' * 32}/view/shop/trace?name=next")
        expect(page.locator("ins")).to_have_text(["x = 2"])

        api.revoke_token(s3_url, shop)
        expect(page.get_by_role("alert")).to_contain_text("revoked")
        expect(page.locator("ins")).to_have_count(0)


def test_another_server_on_the_host_is_not_given_the_cookie_of_serve(page, tmp_path):
    storage = str(tmp_path / "storage")
    token = api.create_token(storage, ["*"], True)["token"]
    with serving(storage, tmp_path / "log") as server, neighbour() as (address, heard):
        page.goto(f"{server.url}/?token={token}")
        page.get_by_placeholder("its name").fill("absent")
        press(page, "Enter")
        expect(page.get_by_role("alert")).to_contain_text("nothing has been synced to absent")
        for path in ("/", "/view/", "/view/default/"):
            visit(page, address + path)
            expect(page.locator("h1")).to_have_text(path)
    assert {each["cookie"] for each in heard} == {None}
    assert not any("~" in (each["referer"] or "") for each in heard)
