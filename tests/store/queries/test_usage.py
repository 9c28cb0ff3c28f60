import random

from overtrace import api
from overtrace.store.queries.usage import history_sizes
from support.history import record


def test_a_traces_size_counts_deleted_files_until_they_are_redacted(project):
    noise = random.Random(0).randbytes(1_000_000)
    record(project, "small", {"b.txt": "edited"})
    traces = [project.repo.trace("small").n, record(project, "large", {"noise": noise}).trace]

    def sizes():
        return [round(size / 1e6) for size in map(history_sizes(project.repo.store, traces).get, traces)]

    assert sizes() == [0, 1]
    record(project, "large", {"noise": noise + b"more"})
    record(project, "large", {"noise": None, "other": noise[::-1]})
    assert sizes() == sizes() == [0, 2]
    api.redact(project.repo, ["noise"])
    assert sizes() == [0, 1]


def test_list_counts_a_large_file_that_was_written_in_a_mount_and_deleted(project):
    file = project.mount() / "noise"
    file.write_bytes(random.Random(0).randbytes(12_000_000))
    api.checkpoint(project.repo, "work")
    file.unlink()
    (listed,) = api.list_traces(project.repo)["traces"]
    assert listed["size"] >= listed["history_size"] >= 12_000_000
