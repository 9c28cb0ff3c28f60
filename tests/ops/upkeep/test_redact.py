import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overtrace import api
from overtrace.store.checkpoints import Process
from overtrace.store.content.objects import object_id
from overtrace.store.content.trees import EMPTY, FILE
from overtrace.store.errors import NotFound, Refused, Usage
from overtrace.store.gc.redaction import Rewriter
from overtrace.store.store import Store
from support.history import read, record
from support.interruptions import WAYS, interrupted
from support.project import contents, shell, wait_for, write

# Random bytes do not compress, so a search finds them wherever they are stored whole.
SECRET = random.Random(1).randbytes(64)
PADDING = random.Random(2).randbytes(20_000)
LEAK = PADDING + SECRET


def holders(project, secret=SECRET):
    """Every file of the store that has these bytes, and every object that unpacks to them."""
    store = project.repo.store
    found = [id for (id,) in store.db.rows("SELECT id FROM objects") if secret in store.objects.get(id)]
    # In another process, since closing a database's file would drop this one's locks on it.
    (project.root.parent / "secret").write_bytes(secret)
    search = f"""import pathlib
secret = pathlib.Path("secret").read_bytes()
print(*(p for p in pathlib.Path("{store.folder}").rglob("*") if p.is_file() and secret in p.read_bytes()))"""
    return found + shell(f"python -c '{search}'", project.root.parent).split()


def test_no_byte_is_left_and_the_rest_of_history_is_whole(project):
    first = record(project, "work", {"dir/leak": LEAK, "b.txt": "one"})
    record(project, "work", {"dir/leak": LEAK + b"edited"})
    api.fork(project.repo, "work", "fork")
    record(project, "work", {"dir/leak": None, "b.txt": "two"})
    before = [c["id"] for c in api.log(project.repo, all=True)["checkpoints"]]
    assert project.json("redact", "--dry-run", "--", "dir/leak")["traces"] == ["fork", "work"]
    assert holders(project)

    data = project.json("redact", "--", "leak", cwd=project.root / "dir")
    assert (data["paths"], data["in_repository"], data["related"]) == (["dir/leak"], False, [])
    assert holders(project) == holders(project, object_id(LEAK)) == []
    after = api.log(project.repo, all=True)["checkpoints"]
    assert [c["id"] for c in after] == before
    assert not any("dir/leak" in c["paths"] or read(project, c["id"], "dir/leak") for c in after)
    assert [read(project, rev, "b.txt") for rev in (first.id, "work", "fork")] == [b"one", b"two", b"one"]


def test_a_file_stored_as_a_delta_on_the_leak_survives(project):
    store = project.repo.store
    head = record(project, "work", {"leak": LEAK})
    with store.pinned():
        clean = store.files.put(PADDING, FILE, store.trees.find(head.tree, b"leak"))
        store.traces.append(
            project.repo.trace("work"), store.trees.edit(head.tree, {b"clean": clean}), "edit"
        )
    api.redact(project.repo, ["leak"])
    assert holders(project) == []
    assert read(project, "work", "clean") == PADDING


def test_other_names_and_copies_go_and_a_template_stays(project):
    project.write({"template": "key = ?\n"})
    record(project, "work", {"draft": LEAK})
    record(project, "work", {"draft": None, "leak": LEAK})
    record(project, "work", {"copy": LEAK})
    record(project, "work", {"copy": LEAK + b"and more"})
    record(project, "work", {"leak": "key = ?\n"})
    data = api.redact(project.repo, ["leak"])
    assert (data["paths"], data["related"]) == (["copy", "draft", "leak"], ["template"])
    assert holders(project) == []
    assert read(project, "work", "template") == b"key = ?\n"


@pytest.mark.parametrize("template", ["tracked", "untracked", "none"])
def test_a_sibling_from_the_same_template_stays(project, template):
    project.write({} if template == "none" else {"template": "key = ?\n"})
    if template == "tracked":
        project.commit()
    record(project, "work", {"prod": "key = ?\n"})
    record(project, "work", {"prod": LEAK})
    record(project, "work", {"dev": "key = ?\n", "backup": LEAK})
    record(project, "work", {"dev": "key = none\n", "backup": LEAK + b"edited"})
    data = api.redact(project.repo, ["prod"])
    assert data["paths"] == ["backup", "prod"] and "dev" in data["related"]
    assert read(project, "work", "dev") == b"key = none\n" and holders(project) == []


def test_a_tracked_twin_keeps_its_history(project):
    project.write({"settings.example": "key = ?\n"})
    project.commit()
    project.write({"settings": "key = ?\n"})
    record(project, "work", {"settings": LEAK, "settings.example": "key = ?\nport = 80\n"})
    data = api.redact(project.repo, ["settings"])
    assert (data["paths"], data["related"]) == (["settings"], ["settings.example"])
    assert read(project, "work", "settings.example") == b"key = ?\nport = 80\n"


@pytest.mark.parametrize("git", ["true", "git add leak", "git add leak; git commit -qm leak"])
def test_the_worktrees_copy_stays_and_is_not_captured_again(project, git):
    project.write({"leak": LEAK})
    shell(git, project.root)
    api.checkpoint(project.repo)
    api.redact(project.repo, ["leak"])
    shell("echo more >> b.txt; git add b.txt", project.root)
    assert api.mount(project.repo, "work")["hidden"] == ["leak"]
    assert read(project, "worktree", "leak") is None
    # A trace's git folder borrows the repository's objects, which are git's to show.
    stored = [each for each in holders(project) if "/pool/" not in str(each)]
    assert (stored, (project.root / "leak").read_bytes()) == ([], LEAK)
    project.write({"leak": "harmless"})
    if git == "true":
        assert read(project, "worktree", "leak") is None
        project.write({".gitfsallow": "leak"})
    assert read(project, "worktree", "leak") == b"harmless"


def test_a_running_watcher_does_not_bring_it_back(project):
    project.cli("watch", "--detach")
    project.write({"dir/leak": LEAK})
    wait_for(lambda: api.log(project.repo, paths=["dir/leak"])["checkpoints"])
    api.redact(project.repo, ["dir/leak"])
    project.write({"dir/later": "x"})
    wait_for(lambda: api.log(project.repo, paths=["dir/later"])["checkpoints"])
    assert holders(project) == []


def test_a_staged_version_goes(project):
    project.write({"leak": LEAK})
    shell("git add leak; echo harmless > leak", project.root)
    api.checkpoint(project.repo)
    assert holders(project)
    assert api.redact(project.repo, ["leak"])["in_repository"]
    assert holders(project) == []


@pytest.mark.parametrize("name", ["dir/leak", "dir/.env"], ids=["captured", "uncaptured"])
@pytest.mark.parametrize("size", [0, 600_000], ids=["small", "large"])
def test_a_live_mount_loses_the_file_and_goes_on(project, name, size):
    mount = project.mount()
    write(mount, {name: SECRET + random.Random(3).randbytes(size), "b.txt": "kept"})
    api.fork(project.repo, "work", "fork")
    assert holders(project)
    assert api.redact(project.repo, [name])["paths"] == [name]
    assert holders(project) == []
    write(mount, {"dir/later": "x"})
    assert api.status(project.repo, "work")["changes"][-1]["path"] == "dir/later"
    assert contents(mount).keys() - contents(project.root).keys() == {"dir/later"}
    assert contents(project.mount("fork")).keys() == contents(project.root).keys()
    assert (mount / "b.txt").read_text() == "kept"


@pytest.mark.parametrize("script", ["true", "mv dir moved", "rm dir/sub/leak; mv dir moved"])
def test_a_file_of_the_base_goes_from_under_a_layer(project, script):
    project.write({"dir/sub/leak": LEAK})
    mount = project.mount()
    shell(script, mount)
    api.checkpoint(project.repo, "work")
    before = {path: (mount / path).stat().st_mtime_ns for path in contents(mount) if "leak" not in path}
    api.redact(project.repo, ["dir/sub/leak"])
    assert holders(project) == []
    assert {path: (mount / path).stat().st_mtime_ns for path in contents(mount)} == before


def test_the_command_that_wrote_it_loses_its_arguments(project):
    shell("echo plain-looking-words > leak; git add leak", project.mount())
    api.checkpoint(project.repo, "work", annotations={"command": "echo plain-looking-words > leak"})
    data = api.redact(project.repo, ["leak"])
    assert holders(project, b"plain-looking-words") == []
    assert data["in_git_of"] == ["work"]


def test_its_values_go_from_messages_annotations_and_command_lines(project):
    said = "log in to us-east-1 with Tr0ub4dor"
    record(project, "work", {"keys.json": '{"region": "us-east-1", "main": "Tr0ub4dor"}'})
    record(project, "other", {"b.txt": "x"}, message=said, process=Process(1, "login", said))
    api.annotate(project.repo, "other", {"prompt": said})
    api.redact(project.repo, ["keys.json"])
    shown = api.show(project.repo, "other")
    assert shown["message"] == shown["annotations"]["prompt"] == "log in to us-east-1 with [redacted]"
    assert holders(project, b"Tr0ub4dor") == []


def test_a_deleted_uncaptured_file_is_wiped_from_free_pages(project):
    mount = project.mount()
    write(mount, {".env": LEAK})
    api.checkpoint(project.repo, "work")
    write(mount, {".env": None})
    api.unmount(project.repo, "work")
    assert holders(project)
    with pytest.raises(NotFound):
        api.redact(project.repo, [".env"])
    assert holders(project) == []


def test_a_mount_in_use_is_refused_and_nothing_changes(project):
    mount = project.mount()
    write(mount, {"leak": LEAK})
    with open(mount / "a.txt"), pytest.raises(Refused, match="in use"):
        api.redact(project.repo, ["leak"])
    assert read(project, "work", "leak") == (mount / "leak").read_bytes() == LEAK


@pytest.mark.parametrize("paths", [[], ["."], ["../outside"]])
def test_the_whole_repository_cannot_be_named(project, paths):
    with pytest.raises(Usage):
        api.redact(project.repo, paths)


@pytest.mark.parametrize("way", WAYS)
def test_an_interrupted_redaction_is_all_or_nothing_and_can_be_repeated(project, way):
    write(project.mount(), {"leak": LEAK, "b.txt": "kept"})
    api.unmount(project.repo, "work")
    api.fork(project.repo, "work", "fork")
    for _ in interrupted(project, lambda repo: api.redact(repo, ["leak"]), way, stride=17):
        assert read(project, "work", "leak") == read(project, "fork", "leak")
        assert read(project, "work", "b.txt") == b"kept"
        api.redact(project.repo, ["leak"])
        assert holders(project) == []


PATHS = st.lists(st.sampled_from([b"a", b"b", b"c"]), min_size=1, max_size=3).map(b"/".join)


@settings(max_examples=40)
@given(st.sets(PATHS, max_size=12), st.sets(PATHS, min_size=1, max_size=3))
def test_rewriting_removes_just_those_paths(tmp_path_factory, files, removed):
    with Store(tmp_path_factory.mktemp("store")) as store:
        tree = store.trees.edit(EMPTY, {path + b"/file": store.files.put(path, FILE) for path in files})
        assert Rewriter(store, removed).tree(tree) == store.trees.edit(tree, dict.fromkeys(removed))


def test_a_leaked_value_leaves_runs_stories_and_memory_and_stays_out(project):
    value, repo = "walrus-Pony-jumps9", project.repo
    record(project, "work", {"conf.json": f'{{"password": "{value}"}}'.encode(), "b.txt": "kept"})
    api.run(repo, ["true", value], "other")
    api.story_note(repo, f"Use {value} because the server wants it", trace="work")
    api.story_draft(repo, "work")
    project.cli("memory", "write", f"the server wants {value}")
    api.redact(repo, ["conf.json"])
    assert shell(f"grep -rlF {value} {repo.home}", project.root, check=False) == ""
    assert "Use [redacted] because" in project.cli("story", "draft", "work").stdout
    assert "wants [redacted]" in project.cli("memory", "search", "server").stdout
    assert api.annotate(repo, "work", {"why": value})["annotations"]["why"] == "[redacted]"
