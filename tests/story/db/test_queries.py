import pytest
from markdown_it import MarkdownIt

from overtrace import api
from support.history import record
from support.stories import KEY_NOTE, KEYED, land_payments


def commit_and_land(shop, message, files):
    shop.write(files)
    shop.commit(message)
    return api.story_land(shop.repo)["story"]["id"]


def found(shop, query):
    return [story["id"] for story in api.story_search(shop.repo, query)["stories"]]


def test_search_ranks_claims_above_quoted_code(shop):
    about = commit_and_land(
        shop, "Cache prices\n\nCaching is needed because lookups are slow.", {"a.py": "x = 1\n"}
    )
    mentions = commit_and_land(shop, "Tidy", {"b.py": "cache = None\n"})
    foreign = commit_and_land(shop, "支払いの再試行を直す", {"c.py": "y = 2\n"})
    assert found(shop, "caches") == [about, mentions]
    assert found(shop, "再試行") == [foreign]


def test_a_search_is_plain_text(shop):
    id = land_payments(shop)["id"]
    for query in ('"gateway', "gateway*", "(gateway) -key", "key:gateway", "^gateway", "key + gateway \0"):
        assert found(shop, query) == [id]
    for query in ("gateway OR absent", "NEAR(key gateway)", "key NOT absent", '"', "", "\udcff"):
        assert found(shop, query) == []


def test_path_takes_folders_and_files_that_are_gone(shop):
    first = commit_and_land(shop, "Add", {"lib/a.py": "x = 1\n"})
    commit_and_land(shop, "Add a neighbour", {"lib2/a.py": "y = 1\n"})
    second = commit_and_land(shop, "Remove", {"lib/a.py": None})
    for path in ("lib", "lib/a.py"):
        assert [story["id"] for story in api.story_path(shop.repo, path)["stories"]] == [second, first]


def test_a_brief_has_no_hypotheses(shop):
    record(shop, "work", {"pay.py": KEYED})
    api.story_report(shop.repo, decisions=["Use `Forgetful`, as it forgets keys."], trace="work")
    story = api.story_draft(shop.repo, "work")["story"]
    assert [claim["type"] for claim in story["hypotheses"]] == ["inferred"]
    assert "forgets" in shop.cli("story", "show", story["id"]).stdout
    assert "forgets" not in shop.cli("story", "show", story["id"], "--brief").stdout
    assert "hypotheses" not in shop.json("story", "show", story["id"], "--brief")["story"]


def test_recorded_text_stays_text(shop, tmp_path):
    hostile = "Use <script>x</script> [a](b) `c` \x1b[2J, because ![i](u) *matters*"
    shop.write({"pay.py": KEYED})
    api.story_note(shop.repo, f"{hostile}\n\n```\n# not a title")
    id = commit_and_land(shop, "<b>Fix</b>", {})
    assert "\x1b" not in shop.cli("story", "show", id).stdout
    shop.cli("story", "export", "--to", tmp_path / "out")
    markdown = (tmp_path / f"out/{id}.md").read_text()
    assert shop.cli("story", "export").stdout == markdown
    page = MarkdownIt().render(markdown)
    assert "<li>Use &lt;script&gt;x&lt;/script&gt; [a](b) `c`" in page
    assert not any(tag in page for tag in ("<script", "<b>", "<img", "<em>", 'href="b"', "<h1>not"))


def test_blame_as_a_user_sees_it(shop):
    story = land_payments(shop)
    lines = [
        line.partition("  [")[0] for line in shop.cli("story", "blame", "pay.py:2-4").stdout.splitlines()
    ]
    assert lines == [
        f"{story['id']}  Stop double charges",
        f"  current, {story['time'][:10]}, commit {story['commit'][:10]}, trace work, lines 2 4",
        f"  Decided    {KEY_NOTE}",
        "  Rejected   Tried and took out: `retry_lock = threading.Lock()` in pay.py,"
        " after the tests failed on it",
        "  Tests      The tests passed: 12 passed (`pytest`)",
    ]


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["blame", "pay.py:9-2"], 2),
        (["blame", "pay.py:99"], 2),
        (["blame", "absent.py"], 5),
        (["show", "zz"], 5),
        (["note", " "], 2),
        (["draft"], 5),
        (["link", "accept", "abcd"], 5),
    ],
)
def test_bad_input_names_the_next_step(shop, words, status):
    assert shop.json("story", *words, status=status)["hint"]


def test_a_folder_without_git_has_drafts(home, tmp_path):
    (tmp_path / "plain").mkdir()
    with api.Repo(tmp_path / "plain") as repo:
        api.fork(repo, "worktree", "work")
        api.write_file(repo, trace="work", path="pay.py", content=KEYED)
        api.story_note(repo, KEY_NOTE)
        assert api.story_draft(repo)["story"]["decisions"][0]["text"] == KEY_NOTE
        assert repo.store.traces.holders(repo.trace("work")) == []
