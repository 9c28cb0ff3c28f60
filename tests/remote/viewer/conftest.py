import pytest

from support.viewer import viewing


@pytest.fixture
def ui(project):
    with viewing(project) as viewer:
        yield viewer
