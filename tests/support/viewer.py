"""A real `overtrace ui` on loopback, and a plain HTTP client for it."""

import html
import re
import subprocess
from contextlib import contextmanager
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from .project import OVERTRACE

_MARKUP = r'(?s)<(style|script)>.*?</\1>|<code class="twin".*?</code>|<[^>]*>'


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def text(self):
        """What the page says, without its markup."""
        return html.unescape(" ".join(re.sub(_MARKUP, "", self.body.decode()).split()))

    def attributes(self, pattern):
        return [html.unescape(value) for value in re.findall(pattern, self.body.decode())]

    def buttons(self, label):
        """The value of each button that acts and has this label."""
        return self.attributes(rf'name="do" value="([^"]*)"[^>]*>{label}<')


def request(url, method="GET", body=None, **headers):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc)
    try:
        connection.request(method, f"{parts.path}?{parts.query}", body, headers=headers)
        answer = connection.getresponse()
        return Answer(answer.status, dict(answer.headers), answer.read())
    finally:
        connection.close()


class Viewer:
    def __init__(self, address, process):
        self.address, self.process = address, process
        self.origin, _, self.token = address.partition("/?token=")
        self.pages = self.origin + request(address).headers["location"]

    def get(self, page, status=200):
        answer = request(self.pages + page, authorization=f"Bearer {self.token}")
        assert answer.status == status, answer.text
        return answer

    def post(self, page, action, status=200, **typed):
        """Press a button. `action` is its value."""
        body = urlencode({"do": action, **typed})
        answer = request(
            self.pages + page, "POST", body, authorization=f"Bearer {self.token}", origin=self.origin
        )
        assert answer.status == status, answer.text
        return answer


@contextmanager
def viewing(project, *options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([OVERTRACE, "ui", *options], cwd=project.root, **pipes) as process:
        try:
            yield Viewer(process.stdout.readline().strip(), process)
        finally:
            process.terminate()
            errors = process.stderr.read()
            assert "Traceback" not in errors, errors
