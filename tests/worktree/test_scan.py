import os
import shutil

import pytest

from overtrace import api
from overtrace.worktree.policy.rules import Kind, Rules
from overtrace.worktree.scan import scan
from support.project import shell


def scanned(project, **options):
    found = scan(project.repo.store, Rules(project.repo.worktree), **options)
    store = project.repo.store
    files = {os.fsdecode(p): store.files.read(e) for p, e in store.trees.walk(found.tree) if not e.is_folder}
    return found, files


def test_the_first_rule_that_fits_wins(project):
    project.write({"tracked.pem": "", "build/tracked.txt": ""})
    project.commit()
    key = "-----BEGIN " + "PRIVATE KEY-----"
    expected = {
        "tracked.pem": Kind.CAPTURED,
        "build/tracked.txt": Kind.CAPTURED,
        "untracked.txt": Kind.CAPTURED,
        "build/out.bin": Kind.VISIBLE,
        "node_modules/x/index.js": Kind.VISIBLE,
        "node_modules/x/cacert.pem": Kind.VISIBLE,
        "tools/pyvenv.cfg": Kind.VISIBLE,
        "local.cfg": Kind.VISIBLE,
        "private/shown.txt": Kind.VISIBLE,
        "private/other.txt": Kind.HIDDEN,
        "node_modules/x/.env": Kind.HIDDEN,
        "node_modules/x/server.key": Kind.HIDDEN,
        ".env": Kind.HIDDEN,
        "dir/id_rsa": Kind.HIDDEN,
        "notes.log": Kind.HIDDEN,
    }
    project.write({path: key if path.endswith(".key") else "" for path in expected})
    project.write(
        {
            ".gitignore": "build\nnode_modules\ntools\n*.log\n*.cfg\nprivate/\n",
            ".overtrace.toml": 'allow = ["local.cfg"]',
            ".worktreeinclude": "\ufeff\r\nprivate/shown.txt\r\n",
        }
    )
    rules = Rules(project.repo.worktree)
    assert {path: rules.classify(path.encode(), False) for path in expected} == expected
    found, files = scanned(project)
    assert {path for path in expected if path in files} == {
        p for p, k in expected.items() if k is Kind.CAPTURED
    }
    assert sorted(found.hidden) == [b".env", b"dir/id_rsa", b"notes.log"]
    assert sorted(found.visible) == [b"build/out.bin", b"local.cfg", b"node_modules", b"private", b"tools"]


def test_a_same_size_edit_with_the_same_mtime_is_seen(project):
    for step in range(50):
        project.write({"b.txt": f"{step:02}"})
        os.utime(project.root / "b.txt", ns=(0, 0))
        assert scanned(project)[1]["b.txt"] == b"%02d" % step


def test_a_partial_scan_agrees_with_a_whole_one(project):
    scanned(project)
    shell("rm -r dir/sub; echo x > dir/sub; mkdir -p new/deep; echo y > new/deep/y", project.root)
    assert scanned(project, changed=[b"dir/sub", b"new"])[0].tree == scanned(project)[0].tree


def test_a_nested_repository_follows_its_own_ignore_files(project):
    shell(
        "echo '*.txt' > .gitignore; git init -q inner; cd inner; echo '*.log' >.gitignore; touch x.{txt,log}",
        project.root,
    )
    found, files = scanned(project)
    assert found.nested == [b"inner"]
    assert sorted(path for path in files if path.startswith("inner")) == ["inner/.gitignore", "inner/x.txt"]


@pytest.mark.parametrize(("how", "is_same"), [(shutil.move, True), (shutil.copytree, False)])
def test_a_moved_repository_keeps_its_store_and_a_copy_gets_its_own(project, tmp_path, how, is_same):
    with api.Repo(project.root) as before:
        how(project.root, tmp_path / "elsewhere")
    with api.Repo(tmp_path / "elsewhere" / "dir") as after:
        assert (after.store.folder == before.store.folder) == is_same


def test_linked_worktrees_share_a_store_and_have_their_own_history(project, tmp_path):
    project.git("worktree", "add", "-q", str(tmp_path / "side"))
    with api.Repo(tmp_path / "side") as side:
        assert side.store.folder == project.repo.store.folder
        assert api.checkpoint(side)["trace"] == "worktree.side"
    assert project.json("checkpoint")["trace"] == "worktree"


def test_a_folders_name_neither_shows_private_files_nor_captures_keys(project):
    expected = {
        "build/release.sh": Kind.CAPTURED,
        "build/signing.cfg": Kind.HIDDEN,
        "build/secrets.json": Kind.HIDDEN,
        "build/main.o": Kind.VISIBLE,
        "dist/app.js": Kind.VISIBLE,
        "vendor/bundle/gem.rb": Kind.VISIBLE,
        ".ssh/deploy": Kind.HIDDEN,
        "ops/.kube/config": Kind.HIDDEN,
    }
    project.write(dict.fromkeys(expected, ""))
    project.write({".gitignore": "*.cfg\nsecrets.json\n*.o\ndist/*\nvendor/bundle\n"})
    rules = Rules(project.repo.worktree)
    assert {path: rules.classify(path.encode(), False) for path in expected} == expected


def test_a_damaged_tree_does_not_stop_the_next_scan(project):
    project.expects_damage = True
    old = project.repo.store.trees.find(scanned(project)[0].tree, b"dir/sub").id
    project.repo.store.db.run("UPDATE objects SET data = zeroblob(length(data)) WHERE id = ?", old)
    project.write({"dir/sub/new.txt": "new"})
    with api.Repo(project.root) as repo:
        assert repo.store.trees.find(scan(repo.store, Rules(repo.worktree)).tree, b"dir/sub/new.txt")
