"""One checkout holds several pieces of work at once. Each keeps its own reasons."""

import json

import pytest

from overtrace import api
from overtrace.agents.hook_events import read_event
from support import payloads
from support.history import record
from support.project import shell, write
from support.stories import BEFORE, KEYED, LOCKED, Claude, blamed, land_payments, texts

ASKED = {"pay.py": "Share one key, because retries charge twice.", "cart.py": "Cap the cart."}
EDITS = {"pay.py": (BEFORE, KEYED), "cart.py": ("items = []\n", "items = deque(maxlen=50)\n")}


def edit(shop, files):
    shop.write(files)
    api.checkpoint(shop.repo)


def edit_with_hooks(shop, path):
    agent = payloads.Claude(shop.root, session=path)
    before, after = agent.edit(path)
    for payload in (agent.prompt(ASKED[path]), before, after):
        shop.write({path: EDITS[path][1]} if payload is after else {})
        api.hook(shop.repo, read_event("claude", json.dumps(payload).encode())._asdict())


def edit_with_transcript(shop, path):
    agent = Claude(shop.root, path)
    agent.ask(ASKED[path])
    agent.edit(path, *EDITS[path])
    edit(shop, {path: EDITS[path][1]})


@pytest.mark.parametrize("order", [sorted(ASKED), sorted(ASKED)[::-1]])
@pytest.mark.parametrize("by_agent", [list(ASKED), ["pay.py"]])
@pytest.mark.parametrize("agent_edit", [edit_with_hooks, edit_with_transcript])
def test_a_request_goes_with_the_commit_that_it_led_to(shop, home, agent_edit, by_agent, order):
    write(home, {".config/overtrace/config.toml": "[hooks]\nbackground = false\n"})
    api.start(shop.repo, "unit")
    for path in ASKED:
        agent_edit(shop, path) if path in by_agent else edit(shop, {path: EDITS[path][1]})
    for path in order:
        shop.git("commit", "-qm", "Change", path)
        api.story_land(shop.repo)
    for path, request in ASKED.items():
        [story] = blamed(shop, path)
        said = [event["text"] for event in story["events"] if event["kind"] == "request"]
        assert said == [request] * (path in by_agent)


@pytest.mark.parametrize("file", ["pay.py", "new.py"])
def test_stashed_work_was_not_rejected_by_the_fix_that_came_between(shop, file):
    api.start(shop.repo, "unit")
    edit(shop, {file: LOCKED, "other.py": "retry_guard = Semaphore()\n"})
    shop.git("stash", "-u")
    api.checkpoint(shop.repo)
    edit(shop, {"cart.py": EDITS["cart.py"][1]})
    shop.commit("Hot fix")
    story = api.story_land(shop.repo)["story"]
    assert story["rejected"] == story["discarded"] == []


@pytest.mark.parametrize("visit", [["checkout", "other"], ["checkout", "--detach", "other"]])
def test_another_branchs_code_was_not_tried(shop, visit):
    shop.git("checkout", "-b", "other")
    shop.write({"pay.py": LOCKED})
    shop.commit()
    shop.git("checkout", "-")
    api.start(shop.repo, "unit")
    for command in (visit, ["checkout", "-"]):
        shop.git(*command)
        api.checkpoint(shop.repo)
    edit(shop, {"pay.py": KEYED})
    shop.commit("Fix")
    assert api.story_land(shop.repo)["story"]["rejected"] == []


@pytest.mark.parametrize("moving_on", ["git commit -qam one; git checkout -qb next", "overtrace start next"])
def test_a_note_on_later_work_is_not_an_earlier_units(shop, moving_on):
    shop.git("checkout", "-b", "first")
    api.start(shop.repo, "unit")
    edit(shop, {"pay.py": KEYED})
    api.story_note(shop.repo, "Share one key, because the gateway dedupes.")
    api.finish(shop.repo)
    shell(moving_on, shop.root)
    shop.write({"pay.py": KEYED + "PAUSE = 3\n"})
    api.story_note(shop.repo, "Pause between charges, because of the rate limit.")
    story = api.story_draft(shop.repo, "unit")["story"]
    assert texts(story, "decisions") == ["Share one key, because the gateway dedupes."]


def test_a_discarded_trace_with_another_task_in_the_same_file_was_no_rival(shop):
    record(shop, "receipts", {"pay.py": BEFORE + "receipt_footer = load_banner()\n"})
    api.discard(shop.repo, "receipts")
    api.story_draft(shop.repo, "receipts")
    assert land_payments(shop)["discarded"] == []


def test_the_other_side_of_an_aborted_merge_was_not_tried(shop):
    shop.git("checkout", "-b", "other")
    shop.write({"pay.py": BEFORE + "retry_lock = Lock()\n"})
    shop.commit()
    shop.git("checkout", "-")
    api.start(shop.repo, "unit")
    edit(shop, {"pay.py": BEFORE + "PAUSE = seconds(3)\n"})
    shop.commit("Pause")
    shell("git merge other || overtrace checkpoint; git merge --abort", shop.root)
    assert api.story_draft(shop.repo, "unit")["story"]["rejected"] == []


@pytest.mark.parametrize("first", ["HEAD~2..HEAD", "HEAD"])
def test_landing_the_last_commit_does_not_discard_the_one_before(shop, first):
    api.start(shop.repo, "unit")
    for path in ("cart.py", "pay.py"):
        edit(shop, {path: EDITS[path][1]})
        shop.commit(f"Change {path}")
    for revision in (first, "HEAD"):
        assert api.story_land(shop.repo, revision)["story"]["discarded"] == []
    assert [story["trace"] for story in blamed(shop, "cart.py")] == ["unit"]
