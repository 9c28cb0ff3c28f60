"""Which words are the goal, where no single request plainly is."""

import pytest

from overtrace import api
from support.stories import BEFORE, KEYED, Claude, Codex

SUBJECT = "Share an idempotency key between payment retries"


def goal(shop):
    shop.write({"pay.py": KEYED})
    shop.commit(SUBJECT)
    story = api.story_land(shop.repo)["story"]
    assert story["corrections"] == []
    return story["goal"] and story["goal"]["text"]


@pytest.mark.parametrize("kind", [Claude, Codex])
def test_the_request_that_opened_a_discussion_beats_its_side_questions(shop, kind):
    agent, request = kind(shop.root), "Payment retries charge the customer twice, and that has to stop."
    for asked in (request, "Which gateway version do we run in staging?", "And is the order logged there?"):
        agent.ask(asked)
        agent.say("Here is what I found.")
    agent.ask("Yes, do that.")
    agent.edit("pay.py", BEFORE, KEYED)
    assert goal(shop) == request


@pytest.mark.parametrize("asked", ["Keep going.", "Take ticket PAY-12 from the tracker.", "x.py:3: boom=1"])
def test_the_agents_restatement_stands_in_for_a_request_that_names_nothing(shop, asked):
    agent, restated = Codex(shop.root), "I'm making all retries of a payment share one idempotency key."
    agent.ask(asked)
    agent.say(restated)
    agent.edit("pay.py", BEFORE, KEYED)
    agent.say("Done. The branch is clean and nothing else has changed.")
    assert goal(shop) == restated


def test_a_heading_of_the_summary_can_be_the_goal_and_its_details_cannot(shop):
    agent = Claude(shop.root)
    agent.ask("Go ahead.")
    agent.edit("pay.py", BEFORE, KEYED)
    agent.say(
        "## One idempotency key for payment retries\n\n- `pay.py`: share the idempotency key between retries"
    )
    assert goal(shop) == "One idempotency key for payment retries"


@pytest.mark.parametrize("said", ["The branch is clean, and the remote is updated.", f"I made “{SUBJECT}”."])
def test_there_is_no_goal_if_nothing_but_its_commit_tells_of_the_change(shop, said):
    agent = Claude(shop.root)
    agent.ask("Go ahead.")
    agent.edit("pay.py", BEFORE, KEYED)
    agent.say(said)
    assert goal(shop) is None
