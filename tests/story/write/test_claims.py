"""One short conversation for each way in which a story can be wrong."""

import json

import pytest

from overtrace import api
from overtrace.story.db import exchange, queries
from overtrace.story.db.database import StoryDatabase
from overtrace.story.render import briefing
from overtrace.story.write.unknowns import NO_TESTS, UNTESTED
from support.history import record
from support.stories import BEFORE, KEY_NOTE, KEYED, LOCKED, Claude, Codex, land_payments, results, texts

REQUEST = "Customers are charged twice when the gateway times out. Fix the retry."
WHY = "The attempts share one idempotency key, because the gateway dedupes on it."
PLAN = """# Plan: Stop double charges

## Context

Each retry makes a new key, and the gateway takes it for a new payment.

## Steps

1. Edit `pay.py`.
"""


def landed(shop, content=KEYED, message="Fix"):
    shop.write({"pay.py": content})
    shop.commit(message)
    return api.story_land(shop.repo)["story"]


def fixing(shop, kind=Claude):
    agent = kind(shop.root)
    agent.ask(REQUEST)
    agent.edit("pay.py", BEFORE, KEYED)
    return agent


@pytest.mark.parametrize(
    "note",
    [
        "Use one key, because the gateway dedupes. Tried with the sandbox account.",
        "I considered the load, and maybe 99 tests pass.",
        "Let me check this later.\n\n# Why\n\n- the gateway",
    ],
)
@pytest.mark.parametrize("rejected", [False, True])
def test_a_note_is_what_its_author_says(shop, note, rejected):
    shop.write({"pay.py": KEYED})
    api.story_note(shop.repo, note, rejected=rejected)
    story, whole = landed(shop), [" ".join(note.split())]
    assert (texts(story, "decisions"), texts(story, "rejected")) == (([], whole) if rejected else (whole, []))


@pytest.mark.parametrize("how", ["pasted", "approved", "proposed"])
def test_a_plan_gives_its_title_and_its_opening(shop, how):
    agent = (Codex if how == "proposed" else Claude)(shop.root)
    agent.ask(f"Implement the following plan:\n\n{PLAN}" if how == "pasted" else "Have a look at payments.")
    if how == "approved":
        agent.call("ExitPlanMode", {"plan": PLAN})
    elif how == "proposed":
        agent.say(f"<proposed_plan>\n{PLAN}</proposed_plan>")
        agent.ask("Implement the plan.")
    agent.edit("pay.py", BEFORE, KEYED)
    story = landed(shop)
    assert story["goal"]["text"] == "Stop double charges"
    assert texts(story, "said") == ["Each retry makes a new key, and the gateway takes it for a new payment."]


def test_talk_of_tools_is_no_claim(shop):
    agent = Claude(shop.root)
    agent.ask(REQUEST)
    agent.say("I'll use grep for the idempotency key, because the charge is made in several places.")
    agent.run("grep -r key .")
    agent.say("Let me edit the charge now, because the idempotency key is new.")
    agent.edit("pay.py", BEFORE, KEYED)
    agent.say(f"{WHY} All 12 tests pass. Shall I commit the idempotency key, since the charge works?")
    story = landed(shop)
    assert (story["decisions"], texts(story, "said")) == ([], [WHY])


def test_a_pick_from_the_agents_list_is_no_goal(shop):
    agent = Claude(shop.root)
    agent.ask("What is open?")
    agent.say("1. Dark mode\n2. Double payments")
    agent.ask("2 seems like a great one to tackle")
    agent.edit("pay.py", BEFORE, KEYED)
    assert landed(shop)["goal"] is None


def test_a_commit_hooks_tests_count_and_a_mere_compile_does_not(shop):
    agent = fixing(shop)
    agent.run("go test -c ./... -o /dev/null")
    agent.run("git commit -am Fix", "12 passed in 0.1s\n[main 1234567] Fix")
    assert texts(landed(shop), "tests") == ["The tests passed: 12 passed (`git commit`)"]


def test_a_line_that_is_there_before_and_after_was_never_taken_out(shop):
    agent = Claude(shop.root)
    agent.ask(REQUEST)
    agent.call("Write", {"file_path": str(shop.root / "pay.py"), "content": BEFORE + "x = 1\n"})
    agent.edit("pay.py", "    for attempt in range(3):\n    return False\nx = 1\n", "")
    agent.edit("pay.py", BEFORE, KEYED)
    assert landed(shop)["rejected"] == []


def test_a_draft_of_what_stayed_is_no_dropped_approach(shop):
    rough = KEYED.replace("    for", "    charge(order, idempotency_key, attempt, verbose)\n    for")
    record(shop, "work", {"pay.py": rough})
    record(shop, "work", {"pay.py": KEYED})
    assert api.story_draft(shop.repo, "work")["story"]["rejected"] == []


def test_each_commit_of_a_conversation_has_its_own_goal_and_reasons(shop):
    agent, cap = fixing(shop), "Orders are capped at 50, because the warehouse refuses more orders."
    agent.say(WHY)
    agent.ask("Commit.")
    agent.run("git commit -am 'Share the key between attempts'")
    landed(shop, KEYED, "Share the key between attempts")
    agent.ask("Cap the number of orders.")
    agent.edit("pay.py", "", "MOST_ORDERS = 50\n")
    agent.say(cap)
    story = landed(shop, KEYED + "MOST_ORDERS = 50\n")
    assert (story["goal"]["text"], texts(story, "said")) == ("Cap the number of orders.", [cap])


def test_a_passage_that_repeats_the_commit_is_left_out(shop):
    fixing(shop).say(WHY)
    assert landed(shop, KEYED, f"Fix\n\n{WHY}")["said"] == []


@pytest.mark.parametrize("who", ["agent", "user"])
def test_a_reason_that_was_taken_back_is_not_shown(shop, who):
    agent = fixing(shop)
    agent.say(WHY)
    truth = "The gateway does not dedupe on the idempotency key: our own ledger does."
    agent.ask(truth if who == "user" else "Are you sure?")
    agent.say("Sorry." if who == "user" else truth)
    assert texts(landed(shop), "said") == [truth]


def test_a_question_comes_with_its_options_and_its_answer(shop):
    agent = Claude(shop.root)
    agent.ask(REQUEST)
    options = [{"label": "Key", "description": "works across workers"}, {"label": "Lock"}]
    asked = {"questions": [{"question": "Which guard?", "options": options}]}
    agent.call("AskUserQuestion", asked, toolUseResult={**asked, "answers": {"Which guard?": "Key"}})
    agent.edit("pay.py", BEFORE, KEYED)
    assert texts(landed(shop), "said") == ["Which guard? Answer: Key (works across workers) Not chosen: Lock"]


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("mise run test 2>&1 | tail -3", "[test] ok  \texample.invalid/pay\t0.1s"),
        ("bun run test | tail", " 12 pass\n 0 fail\nRan 12 tests across 1 file."),
        ("pytest | tail -1", "12 passed in 0.1s"),
    ],
)
def test_only_runs_of_the_final_code_are_told(shop, command, output):
    agent = Claude(shop.root)
    agent.ask(REQUEST)
    agent.edit("pay.py", BEFORE, LOCKED)
    agent.run("pytest", "Exit code 1\n1 failed in 0.1s", ok=False)
    agent.edit("pay.py", LOCKED, KEYED)
    agent.run(command, output)
    (run,) = texts(landed(shop), "tests")
    assert run.startswith("The tests passed") and command in run


def test_a_run_whose_result_cannot_be_read_is_neither_a_failure_nor_no_run(shop):
    fixing(shop).run("make test | head", "building")
    story = landed(shop)
    assert "result is unknown" in texts(story, "tests")[0] and NO_TESTS not in story["unknowns"]


def test_a_passing_part_does_not_hide_a_failing_whole(shop):
    agent = fixing(shop)
    agent.run("pytest", "Exit code 1\n1 failed, 11 passed in 0.1s", ok=False)
    agent.run("pytest -k key", "1 passed in 0.1s")
    assert [text.split()[2] for text in texts(landed(shop), "tests")] == ["failed:", "passed:"]


@pytest.mark.parametrize(("path", "is_told"), [("cart.py", False), ("CHANGELOG.md", True)])
def test_a_run_from_before_the_last_edit_of_code_is_not_told(shop, path, is_told):
    agent = fixing(shop)
    agent.run("pytest", "12 passed in 0.1s")
    agent.edit(path, "", "retries = 'keyed'\n")
    shop.write({path: "retries = 'keyed'\n"})
    story = landed(shop)
    assert (bool(story["tests"]), UNTESTED not in story["unknowns"]) == (is_told, is_told)


def test_a_rival_that_failed_its_tests_says_so(shop):
    record(shop, "rival", {"pay.py": LOCKED.replace("order, new_key()", "order, new_key(), 1")})
    api.annotate(shop.repo, "rival", results(11, 1))
    api.discard(shop.repo, "rival")
    api.story_draft(shop.repo, "rival")
    record(shop, "work", {"pay.py": KEYED})
    story = api.story_draft(shop.repo, "work")["story"]
    assert texts(story, "discarded")[0].endswith("after the tests failed on it")
    assert not any("was dropped is unknown" in each for each in story["unknowns"])


def test_a_story_of_the_first_rules_keeps_only_the_rejections_that_a_note_makes(shop, database, tmp_path):
    record(shop, "work", {"cart.py": "items = []\n"})
    api.story_note(shop.repo, "A queue: too slow.", rejected=True, trace="work")
    id = land_payments(shop)["id"]
    body = json.loads(database.stored("story", id)[1])
    del body["rules"]
    for claim in body["claims"]:
        claim["text"] = claim["text"].partition(" (`")[0]
        claim["section"] = "rejected" if claim["text"] == KEY_NOTE else claim["section"]
    database.put("story", id, body["origin"], json.dumps(body), final=True)
    story = api.story_show(shop.repo, id)["story"]
    assert (texts(story, "decisions"), texts(story, "rejected")) == ([KEY_NOTE], ["A queue: too slow."])
    assert "threading.Lock" in texts(story, "hypotheses")[0]
    assert "threading.Lock" not in briefing([api.story_show(shop.repo, id, brief=True)["story"]])
    with StoryDatabase(tmp_path) as elsewhere:
        exchange.import_records(elsewhere, exchange.export_records(database))
        assert queries.show(elsewhere, id)["rejected"] == story["rejected"]
    shop.git("commit", "-q", "--amend", "-m", "Charge only once")
    moved = api.story_land(shop.repo)["story"]
    assert (moved["id"], moved["rejected"]) == (id, story["rejected"])


def test_a_line_of_the_parent_that_was_written_again_and_removed_is_no_attempt(shop):
    shop.write({"pay.py": LOCKED})
    shop.commit("Lock")
    agent = Claude(shop.root)
    agent.ask(REQUEST)
    agent.call("Write", {"file_path": str(shop.root / "pay.py"), "content": LOCKED + "# keyed next\n"})
    agent.edit("pay.py", LOCKED + "# keyed next\n", KEYED)
    story = landed(shop)
    assert story["goal"]["text"] == REQUEST and not story["rejected"]


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("bun test src", "error: Cannot find module 'gateway'\n 0 pass\n 1 fail\n 1 error"),
        ("pytest", "!!!! Interrupted: 1 error during collection !!!!\n1 error in 0.1s"),
    ],
)
def test_a_run_that_could_not_load_is_no_verdict(shop, command, output):
    fixing(shop).run(command, f"Exit code 1\n{output}", ok=False)
    assert texts(landed(shop), "tests") == [
        f"The test command failed, and whether any test did is unknown (`{command}`)"
    ]


def test_a_failure_does_not_outlast_a_later_run_that_cannot_be_read(shop):
    agent = fixing(shop)
    agent.run("pytest", "Exit code 1\n1 failed in 0.1s", ok=False)
    agent.run("pytest | head -1", "collecting")
    (run,) = texts(landed(shop), "tests")
    assert "result is unknown" in run


@pytest.mark.parametrize(
    ("command", "by_hand"), [("ls", {"cart.py": "items = {}\n"}), ("git pull --rebase", {})]
)
def test_a_run_that_is_not_proved_to_have_seen_the_final_code_says_so(shop, command, by_hand):
    agent = fixing(shop)
    agent.run("pytest", "12 passed in 0.1s")
    agent.run(command)
    shop.write(by_hand)
    assert texts(landed(shop), "tests") == [
        "The tests passed: 12 passed, perhaps not on the final code (`pytest`)"
    ]


def test_a_reason_given_after_the_last_edit_is_kept_and_a_progress_report_is_not(shop):
    reason = (
        "The attempts of a charge must share one idempotency key, because the gateway dedupes on that key."
    )
    agent = fixing(shop)
    for said in ("I'm running the linter on pay.py, now that the idempotency key is in.", reason):
        agent.say(said)
        agent.run("ruff check")
    assert texts(landed(shop), "said") == [reason]
