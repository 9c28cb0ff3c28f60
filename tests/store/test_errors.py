import pytest

from overtrace.store.errors import OvertraceError, Refused, error_from_json
from overtrace.worktree.git.command import GitFailed


@pytest.mark.parametrize(
    ("sent", "received"), [(OvertraceError, OvertraceError), (GitFailed, OvertraceError), (Refused, Refused)]
)
def test_an_error_that_crosses_a_socket_gets_the_class_of_its_code(sent, received):
    error = sent("cause", "step", paths=["a"])
    rebuilt = error_from_json(error.to_json())
    assert (type(rebuilt), rebuilt.to_json()) == (received, error.to_json())
