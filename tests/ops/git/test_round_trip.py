"""From a remote ref to a squash merge, through a second clone, with a submodule, LFS and husky."""

from overtrace import api
from support.project import Project, contents, shell

SET_UP = """
git config --global protocol.file.allow always; git lfs install --skip-repo
git init -q lib; echo lib > lib/lib.txt; git -C lib add .; git -C lib commit -qm lib
cd repo; git lfs track '*.bin'; echo first > old.bin; git submodule add -q "$PWD/../lib" lib
mkdir .husky; echo true > .husky/pre-commit
git add -A; git commit -qm assets; cd ..; git clone -q --bare repo origin.git
git -C repo push -q "$PWD/origin.git" main; git -C repo lfs push --all "file://$PWD/origin.git" main
for name in one two; do
    git clone -q --recurse-submodules "file://$PWD/origin.git" $name
    mkdir $name/.husky/_; echo '*' > $name/.husky/_/.gitignore; git -C $name config core.hooksPath .husky/_
done
"""
THREE_COMMITS = """
echo 'def parse(): return 1' > parser.py; echo large > new.bin; git add -A; git commit -qm 'Add the parser'
echo 'more lib' >> lib/lib.txt; git -C lib commit -qam 'Extend lib'; git commit -qam 'Use the new lib'
echo mistake > mistake.txt; git add -A; git commit -qm Mistake
"""


def test_round_trip(project, tmp_path):
    shell(SET_UP, tmp_path)
    one, two = Project(tmp_path / "one"), Project(tmp_path / "two")
    try:
        go_round(one, two, tmp_path)
    finally:
        one.finish()
        two.finish()


def go_round(one, two, tmp_path):
    one.write({"a.txt": "dirty\n", "old.bin": "dirty\n", "lib/lib.txt": "dirty\n"})
    before = [contents(each.root / ".git") for each in (one, two)]
    one.cli(
        "run", "fix", "--from", "origin/main", "--", "sh", "-ec", f"grep -q first old.bin\n{THREE_COMMITS}"
    )
    made = {each["message"]: each for each in api.log(one.repo, "fix")["checkpoints"] if each["commit"]}
    assert list(made) == ["Mistake", "Use the new lib", "lib: Extend lib", "Add the parser"]
    api.restore(one.repo, made["Use the new lib"]["id"], in_place=True)
    assert api.export_bundle(one.repo, str(tmp_path / "fix.bundle"), "fix")["left"] == [
        "the commits in lib",
        "the LFS objects of new.bin",
    ]

    for each in (one, two):
        api.add_remote(each.repo, "team", str(tmp_path / "remote"), background=False)
        api.sync(each.repo)
    script = "git status --porcelain -b; echo second >> parser.py; git commit -qam 'From the second clone'"
    assert two.cli("run", "fix", "--", "sh", "-ec", script).stdout == "## fix\n"
    api.story_note(two.repo, "A parser, since the old format was ambiguous", trace="fix")
    assert [contents(each.root / ".git") for each in (one, two)] == before

    data = api.branch(two.repo, "fix")
    assert (data["commits"], data["submodules"], data["lfs_objects"]) == (3, ["lib"], 1)
    assert two.git("rev-parse", "fix~1").strip() == made["Use the new lib"]["commit"]
    shell("git merge -q --squash fix; git commit -qm Parser; git submodule -q update; git fsck", two.root)
    assert shell("cat new.bin lib/lib.txt", two.root) == "large\nlib\nmore lib\n"
    merged = contents(two.root / ".git")
    assert api.list_traces(two.repo)["traces"] == []
    assert api.status(two.repo, "fix")["state"] == "landed"
    api.story_land(two.repo)
    assert "the old format was ambiguous" in two.cli("story", "blame", "parser.py").stdout
    assert contents(two.root / ".git") == merged
