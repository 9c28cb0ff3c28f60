"""Accept tells git taking out the user's uncommitted lines from an agent rewriting them."""

import pytest

from overtrace import api
from overtrace.store.errors import OvertraceError
from support.editing import numbered, work
from support.project import shell

MINE = numbered(l2="committed since") + "mine\n"


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("git stash -q; echo agent >> a.txt", 4),
        ("echo agent >> a.txt; git checkout -q a.txt; sed -i 40s/.*/agent/ a.txt", 4),
        ("git checkout -q HEAD~ -- a.txt; echo agent >> a.txt", 4),
        ("git show HEAD:a.txt > a.txt; sed -i 40s/.*/agent/ a.txt", 4),
        ("sed -i s/mine/rewritten/ a.txt", 0),
        ("git stash -q; git stash pop -q; sed -i s/mine/rewritten/ a.txt", 0),
        ("sed -i s/mine/rewritten/ a.txt; git stash -q; git stash pop -q; echo more >> a.txt", 0),
    ],
)
def test_uncommitted_lines(project, script, status):
    project.write({"a.txt": numbered(l2="committed since")})
    project.commit()
    project.write({"a.txt": MINE})
    shell(script, project.mount())
    api.fork(project.repo, "work", "fork")
    project.cli("accept", "fork", "--dry-run", status=status)
    project.cli("accept", "work", status=status)
    assert ((project.root / "a.txt").read_text() == MINE) == bool(status)


def test_accept_writes_nothing_if_git_cannot_say_what_is_committed(project):
    project.write({"b.txt": "mine\n"})
    work(project, "echo b > b.txt")
    tree = project.git("rev-parse", "HEAD^{tree}").strip()
    (project.root / ".git/objects" / tree[:2] / tree[2:]).unlink()
    with pytest.raises(OvertraceError):
        api.accept(project.repo, "work")
    assert (project.root / "b.txt").read_text() == "mine\n"
