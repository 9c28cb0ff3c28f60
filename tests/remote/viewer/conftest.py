import pytest
from playwright.sync_api import sync_playwright

from support.browsers import launch
from support.viewer import viewing


@pytest.fixture
def ui(project):
    with viewing(project) as viewer:
        yield viewer


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    with sync_playwright() as playwright:
        launched = launch(playwright, request.param)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """A script error, a breach of the content policy, a dialog or a request to another host is a failure."""
    noise = []
    local = ("http://127.0.0.1:", "https://127.0.0.1:")
    # The certificate of `serve` is made by the test.
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: noise.append(error))
        page.on("dialog", lambda dialog: (noise.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: line.text.startswith("Failed to load") or noise.append(line.text))
        page.on("request", lambda asked: asked.url.startswith(local) or noise.append(asked.url))
        yield page
    assert noise == []
