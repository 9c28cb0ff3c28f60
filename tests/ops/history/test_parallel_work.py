"""The whole cycle of parallel attempts: fan out, merge the winners, bisect, accept and undo."""

from concurrent.futures import ThreadPoolExecutor

from overtrace import api
from support.project import contents


def test_attempts_are_merged_bisected_accepted_and_undone(project):
    before = contents(project.root, skip=())
    scripts = {
        "top": "sed -i s/^2$/top/ a.txt",
        "bottom": "sed -i s/^39$/bottom/ a.txt; mv dir moved",
        "loser": "sed -i s/^2$/loser/ a.txt",
    }
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: project.cli("run", name, "--", "sh", "-c", scripts[name]), scripts))
    assert set(api.list_traces(project.repo)["traces"][0]["overlaps"]) < set(scripts)

    api.fork(project.repo, "top", "all")
    api.merge(project.repo, ["bottom"], into="all")
    assert project.json("merge", "loser", "--into", "all", status=3)["paths"] == ["a.txt"]
    project.cli("run", "all", "--", "sh", "-c", "echo 1 > new; echo broken > b.txt; sleep 0.1; echo 2 > new")
    broke = project.json("bisect", "all", "--", "grep", "-qx", "b", "b.txt")["id"]
    assert broke == api.log(project.repo, "all", paths=["b.txt"])["checkpoints"][-1]["id"]

    api.discard(project.repo, "all", paths=["b.txt"])
    api.accept(project.repo, "all")
    lines = (project.root / "a.txt").read_text().split()
    assert (lines[1], lines[38], (project.root / "moved/one.txt").exists()) == ("top", "bottom", True)
    api.undo(project.repo)
    assert contents(project.root, skip=()) == before
