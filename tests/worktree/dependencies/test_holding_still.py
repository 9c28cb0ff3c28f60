"""A trace sees packages and build output as they were when it began, until it pulls."""

import errno
import os
import random
import shutil
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from overtrace import api
from overtrace.ops.core import packages
from overtrace.ops.run import mount
from overtrace.store.sqlite.database import Busy
from overtrace.worktree.dependencies import keeping
from overtrace.worktree.dependencies.baseline import BASELINE_FILE, Baseline
from overtrace.worktree.dependencies.pool import Pool
from support.project import contents, shell, wait_for, write

MAKEFILE = "test: build/app\n\t@cat build/app\nbuild/app: app.src\n\t@mkdir -p build; cp app.src build/app\n"
INSTALLED = {
    "node_modules/m/index.js": "one",
    "node_modules/@s/n/index.js": "n",
    "node_modules/.lock.json": "1",
}


@pytest.fixture
def project(project):
    project.write({".gitignore": "node_modules\nbuild\n*.cfg\n", "Makefile": MAKEFILE, "app.src": "base"})
    project.commit()
    project.write(INSTALLED)
    shell("make -s", project.root)
    return project


@pytest.fixture
def only_links(monkeypatch):
    monkeypatch.setattr(keeping, "_COPIED_FILES", 0)
    monkeypatch.setattr("overtrace.worktree.dependencies.pool._reflink", lambda *_: False)


@pytest.fixture
def keeper_is_late(monkeypatch):
    monkeypatch.setattr(packages, "_keep_soon", lambda *_: None)
    monkeypatch.setattr(packages, "_KEEPING_SECONDS", 0)


def installed(folder):
    found = contents(folder / "node_modules")
    return {f"node_modules/{path}": held.decode() for path, (_, held) in found.items() if held is not None}


def reinstall(project):
    shutil.rmtree(project.root / "node_modules")
    project.write({"node_modules/m/index.js": "two", "node_modules/other/index.js": "other"})


def kept(project):
    return sorted(Pool(project.repo.store.folder).folder.glob("files/*"))


def lost(project, trace="work"):
    return api.status(project.repo, trace)["lost_packages"]


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_reinstall_reaches_no_trace_or_fork_until_it_pulls(project, request, is_linked):
    if is_linked:
        request.getfixturevalue("only_links")
    mount = project.mount()
    reinstall(project)
    assert installed(mount) == INSTALLED
    assert installed(project.mount("later")) == installed(project.root)
    api.fork(project.repo, "work", "fork")
    api.unmount(project.repo, "work")
    assert installed(project.mount()) == INSTALLED and lost(project) == []
    api.pull(project.repo, "work")
    assert installed(mount) == installed(project.root)
    assert installed(project.mount("fork")) == INSTALLED


def test_a_small_file_outlasts_a_write_in_place_that_keeps_its_size_and_time(project):
    mount = project.mount()
    shell(
        "cd node_modules/m; touch -r index.js ../t; printf two > index.js; touch -r ../t index.js",
        project.root,
    )
    assert installed(mount) == INSTALLED
    assert (project.mount("later") / "node_modules/m/index.js").read_text() == "two"


def test_a_write_in_place_to_a_linked_file_never_shows_and_is_reported(project, only_links):
    mount = project.mount()
    shell("echo patched >> node_modules/@s/n/index.js", project.root)
    assert "could not be kept: node_modules/@s/n\n" in project.cli("status", "work").stdout
    failed = project.cli("run", "work", "--", "cat", "node_modules/@s/n/index.js", status=1)
    assert "not kept: node_modules/@s/n. To get them: overtrace pull work" in failed.stderr
    api.pull(project.repo, "work")
    assert installed(mount) == installed(project.root) and lost(project) == []


def test_a_write_to_a_linked_file_that_keeps_its_size_and_time_is_never_served(project, only_links):
    large = random.Random(0).randbytes(700_000)
    project.write({"node_modules/large/same": large, "node_modules/large/patched": large})
    mount = project.mount()
    time.sleep(0.02)  # file times are coarse
    patch = "printf x | dd of=patched bs=1 seek=600000 conv=notrunc; touch -r ../t patched"
    shell(f"cd node_modules/large; touch -r patched ../t; {patch}", project.root)
    later = project.mount("later")
    patched = (project.root / "node_modules/large/patched").read_bytes()
    time.sleep(0.02)
    reinstall(project)
    assert (mount / "node_modules/large/same").read_bytes() == large and lost(project) == []
    with pytest.raises(OSError, match="Stale"):
        (mount / "node_modules/large/patched").read_bytes()
    assert lost(project) == ["node_modules/large"]
    assert (later / "node_modules/large/patched").read_bytes() == patched != large


def test_a_trace_with_the_same_packages_as_another_shares_its_keeping_and_outlasts_it(project, only_links):
    project.mount("first")  # its links give the files the change times that the others list
    project.mount("second")
    third = project.mount("third")
    sums = list(Pool(project.repo.store.folder).folder.glob("manifests/*.sums"))
    assert (len(sums), len({file.stat().st_ino for file in sums})) == (3, 2)
    api.discard(project.repo, ["first", "second"])
    shutil.rmtree(project.root / "node_modules")
    assert {path: (third / path).read_text() for path in INSTALLED} == INSTALLED


def test_packages_are_copied_where_they_cannot_be_linked(project, only_links, monkeypatch):
    def link(source, *others, real=os.link, **options):
        if b"node_modules" in os.fsencode(source):
            raise OSError(errno.EXDEV, "another filesystem")
        real(source, *others, **options)

    monkeypatch.setattr(os, "link", link)
    mount = project.mount()
    reinstall(project)
    assert installed(mount) == INSTALLED


def test_what_changes_before_the_links_are_made_never_shows(project, keeper_is_late, tmp_path):
    write(tmp_path, {"cache/old.js": "from a package manager's cache"})
    mount = project.mount()
    os.link(project.root / "node_modules/@s/n/index.js", tmp_path / "linked-by-another-project")
    shell(f"cd node_modules; echo two > m/index.js; mkdir new; ln {tmp_path}/cache/old.js new", project.root)
    expected = {path: text for path, text in INSTALLED.items() if path != "node_modules/m/index.js"}
    assert installed(mount) == expected
    packages.keep_all(project.repo, project.repo.trace("work"))
    assert lost(project) == ["node_modules/m", "node_modules/new"]
    api.unmount(project.repo, "work")
    reinstall(project)
    assert installed(project.mount()) == expected


@pytest.mark.parametrize("is_detached", [False, True])
def test_packages_are_kept_by_the_time_that_a_start_returns(project, monkeypatch, is_detached):
    monkeypatch.setattr(packages, "_KEEPING_SECONDS", 60)
    many = {f"node_modules/many/{n}.js": str(n) for n in range(300)}
    project.write(many)
    if is_detached:
        api.run_detached(project.repo, ["true"], "work")
    else:
        project.mount()
    shutil.rmtree(project.root / "node_modules")
    if is_detached:
        api.wait(project.repo, ["work"])
    assert installed(project.mount()) == INSTALLED | many and lost(project) == []


def test_many_packages_are_kept_in_the_background_once_and_freed_with_the_last_trace(project):
    project.write({f"node_modules/p{n % 20}/{n}.js": str(n) for n in range(1100)})
    before, store = installed(project.root), project.repo.store
    for name in ("work", "rival"):
        project.mount(name)
        manifest = Baseline.read(store.trace_folder(project.repo.trace(name))).manifest
        wait_for(Pool(store.folder).done_marker(manifest).exists)
    assert len(kept(project)) == len(before)
    reinstall(project)
    api.discard(project.repo, "work")
    api.gc(project.repo)
    assert installed(project.mount("rival")) == before
    api.discard(project.repo, "rival")
    wait_for(lambda: not kept(project))


def test_an_accepted_trace_keeps_its_packages_while_mounted_and_gets_new_ones_later(project):
    mount = project.mount()
    write(mount, {"new": "new"})
    api.accept(project.repo, "work")
    reinstall(project)
    assert installed(mount) == INSTALLED
    api.unmount(project.repo, "work")
    assert kept(project) == []
    assert installed(project.mount()) == installed(project.root)


def test_output_is_reused_until_the_worktree_rebuilds_it(project):
    mount = project.mount()
    assert shell("make -q build/app; make -s", mount) == "base"
    write(mount, {"app.src": "agent"})
    project.write({"app.src": "person"})
    shell("make -s", project.root)
    assert shell("make -s", project.mount()) == "agent"


def test_a_clean_frees_the_output_and_the_trace_builds_its_own(project):
    mount = project.mount()
    assert os.stat(mount / "build/app").st_size == 4
    assert len(kept(project)) == len(INSTALLED)
    shell("rm -r build", project.root)
    wait_for(lambda: not (mount / "build").exists())
    assert shell("make -s", mount) == "base" and lost(project) == []


def test_pulled_output_is_older_than_the_traces_edits(project):
    mount = project.mount()
    write(mount, {"app.src": "agent"})
    shell("echo more >> b.txt; rm -r build; make -s", project.root)
    api.pull(project.repo, "work")
    assert shell("cat build/app; make -s", mount) == "baseagent"


@pytest.mark.parametrize("way_back", ["fork", "undo"])
def test_going_back_to_before_a_pull_drops_the_pulled_output(project, way_back):
    write(project.mount(), {"new": "new"})
    early = api.log(project.repo, "work")["checkpoints"][0]["id"]
    shell("printf person > app.src; make -s", project.root)
    api.pull(project.repo, "work")
    assert (project.mount() / "build/app").read_text() == "person"
    if way_back == "fork":
        api.fork(project.repo, early, "fork")
    else:
        api.undo(project.repo, "work")
    mount = project.mount("fork" if way_back == "fork" else "work")
    assert not (mount / "build/app").exists() and shell("make -s", mount) == "base"


def test_packages_go_back_and_forth_with_the_pulls(project, only_links):
    write(mount := project.mount(), {"new": "new"})
    states = [(api.log(project.repo, "work")["checkpoints"][0]["id"], INSTALLED)]
    for version in ("two", "three"):
        shutil.rmtree(project.root / "node_modules")
        project.write({"app.src": version, f"node_modules/{version}/index.js": version})
        states.append((api.pull(project.repo, "work")["id"], installed(project.root)))
    api.gc(project.repo)
    for expected in (states[1][1], states[2][1]):  # the second undo reverses the first
        api.undo(project.repo, "work")
        assert installed(mount) == expected
    api.fork(project.repo, states[0][0], "fork")
    for id, expected in (states[0], states[2], states[1]):
        api.restore(project.repo, id, in_place=True)
        assert installed(mount) == expected and lost(project) == []
    api.discard(project.repo, "work")
    assert installed(project.mount("fork")) == INSTALLED
    api.discard(project.repo, "fork")
    wait_for(lambda: not kept(project))


@pytest.mark.parametrize("start", ["ref", "old checkpoint", "format 1"])
def test_other_sources_get_the_packages_but_not_the_output(project, start):
    if start == "old checkpoint":
        api.fork(project.repo, "worktree", "work")
    elif start == "format 1":
        project.mount()
        api.unmount(project.repo, "work")
        (project.repo.store.trace_folder(project.repo.trace("work")) / BASELINE_FILE).unlink()
    shell("printf person > app.src; make -s", project.root)
    api.mount(project.repo, "work", from_ref="HEAD" if start == "ref" else None)
    mount = project.mount()
    assert not (mount / "build").exists() and installed(mount) == INSTALLED
    assert shell("make -s", mount) == "base"


def test_allowed_files_follow_the_policy_at_each_mount(project):
    project.write({"one.cfg": "1", "two.cfg": "2", ".gitfsallow": "one.cfg"})
    assert [file.name for file in project.mount().glob("*.cfg")] == ["one.cfg"]
    api.unmount(project.repo, "work")
    project.write({".gitfsallow": "two.cfg"})
    assert [file.name for file in project.mount().glob("*.cfg")] == ["two.cfg"]


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_to_the_worktree_reach_no_trace(project, seed):
    chance, expected = random.Random(seed), {}
    for step in range(12):
        path = f"node_modules/{chance.choice('mpq')}/{chance.choice('ab')}.js"
        folder = os.path.dirname(path)
        change = chance.choice([f"echo {step} >> {path}", f"echo {step} > t; mv t {path}", f"rm -r {folder}"])
        shell(f"mkdir -p {folder}; {change}", project.root)
        if step % 6 == 1:
            expected[project.mount(f"t{step}")] = installed(project.root)
    assert {mount: installed(mount) for mount in expected} == expected


def test_a_few_packages_are_kept_at_once_while_others_are_being_freed(project, monkeypatch):
    list_all, freeing = keeping.list_all, ExitStack()
    freeing.enter_context(project.repo.store.lock("packages"))
    ending = threading.Timer(0.1, freeing.close)
    monkeypatch.setattr(keeping, "list_all", lambda *arguments: ending.start() or list_all(*arguments))
    monkeypatch.setattr(packages, "_start", lambda *_: None)  # a background process would come too late
    view = project.mount()
    ending.join()
    shutil.rmtree(project.root / "node_modules")
    assert installed(view) == INSTALLED


def test_a_closed_trace_keeps_the_packages_that_it_is_being_mounted_with(project, monkeypatch):
    project.mount()
    api.accept(project.repo, "work")
    api.unmount(project.repo, "work")
    order_mount = mount._order_mount

    def free_first(repo, *arguments):
        with suppress(Busy):
            packages.free_unused(repo, wait=0)
        order_mount(repo, *arguments)

    monkeypatch.setattr(mount, "_order_mount", free_first)
    view = project.mount()
    shutil.rmtree(project.root / "node_modules")
    assert installed(view) == INSTALLED
