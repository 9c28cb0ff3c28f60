import socket
import threading
from contextlib import contextmanager

import pytest

from overtrace.store.errors import OvertraceError, Refused
from overtrace.system import ipc


@contextmanager
def answering(path, answer):
    """Serve one request with `answer(message)`."""

    def serve():
        with listener.accept()[0] as connection:
            connection.sendall(answer(ipc.receive(connection, 1 << 20)))

    with ipc.listen(path) as listener:
        thread = threading.Thread(target=serve)
        thread.start()
        yield
        thread.join()


def test_a_call_works_under_a_path_longer_than_the_kernel_takes(tmp_path):
    path = tmp_path / ("x" * 200) / "s"
    path.parent.mkdir()
    with answering(path, lambda message: ipc.reply(ipc.read_request(message, 1 << 20))):
        assert ipc.call(path, "add", {"name": "\udcff"}) == ["add", {"name": "\udcff"}]


@pytest.mark.parametrize(
    ("reply", "raised"),
    [
        (ipc.error_reply(Refused("no", "later"), ""), Refused),
        (b'{"result": 1}\n', ipc.OtherVersion),
        (b"overtrace 1\n{}\n", ipc.OtherVersion),
        (ipc.HEADER + b'{"resu', ipc.NoReply),
        (b"", ipc.NoReply),
    ],
)
def test_each_kind_of_failure_is_told_apart(tmp_path, reply, raised):
    with answering(tmp_path / "s", lambda _: reply), pytest.raises(raised):
        ipc.call(tmp_path / "s", "anything", {})


def test_a_request_of_another_version_is_refused():
    with pytest.raises(OvertraceError, match="another version"):
        ipc.read_request(b'["cut", {}]\n', 100)


def test_a_socket_that_a_killed_process_left_is_not_listening(tmp_path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(tmp_path / "s"))
    assert not ipc.is_listening(tmp_path / "s")
    with ipc.listen(tmp_path / "s"):
        assert ipc.is_listening(tmp_path / "s")
