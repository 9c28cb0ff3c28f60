import pytest

from overtrace import api
from support.project import wait_for


class Runs:
    def __init__(self, project):
        self.project = project

    def detach(self, trace, script, *options, **more):
        return self.project.json("run", trace, "--detach", *options, "--", "bash", "-c", script, **more)

    def newest(self, trace):
        return [run for run in api.ps(all=True)["runs"] if run["trace"] == trace][-1]

    def until(self, trace, state):
        wait_for(lambda: self.newest(trace)["state"] == state, 90)
        return self.newest(trace)

    def text(self, trace):
        return api.output(self.project.repo, trace)["text"]

    def until_printed(self, trace, text):
        try:
            wait_for(lambda: text in self.text(trace), 90)
        except AssertionError:
            pytest.fail(f"{text!r} never came after:\n{self.text(trace)}")
        return self.text(trace)


@pytest.fixture
def runs(project):
    """Whatever still runs when the test ends is stopped."""
    yield Runs(project)
    for run in api.ps()["runs"]:
        with api.Repo(run["repository"]) as repo:
            api.stop(repo, run["trace"])
