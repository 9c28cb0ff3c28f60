"""Debian's Chromium and Firefox, driven by Playwright. Firefox goes through WebDriver BiDi."""

import re
import shutil

from playwright.sync_api import Error, expect

# Neither may call home.
_CHROMIUM = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""
_FIREFOX = {"network.dns.disabled": True}

expect.set_options(timeout=30_000)


def launch(playwright, name):
    program = shutil.which({"firefox": "firefox-esr"}.get(name, name)) or shutil.which(name)
    assert program, f"{name} is missing; `scripts/setup test` installs it"
    if name == "firefox":
        return playwright.firefox.launch(
            channel="moz-firefox", executable_path=program, firefox_user_prefs=_FIREFOX
        )
    return playwright.chromium.launch(executable_path=program, args=_CHROMIUM.split())


def visit(page, address):
    """Go to a page that may redirect by script. Over BiDi, Playwright also reports that after a form."""
    try:
        page.goto(address, wait_until="commit")
    except Error as error:
        if "interrupted by another navigation" not in error.message:
            raise


def enter(page, ui, path=""):
    page.goto(f"{ui.origin}/{path}{'&' if '?' in path else '?'}token={ui.token}")
    # Each sign-in has a path of its own.
    ui.pages = re.match(r".*/~\w+/", page.url)[0]


def arrive(page, heading):
    """Wait for the page that a link leads to, and for its script. Over BiDi a click waits for neither."""
    expect(page.locator("h1")).to_have_text(heading)
    expect(page.locator("#live")).to_have_text("live")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
