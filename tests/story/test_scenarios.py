"""The default writer on model-labelled scenarios.

A scenario is a list of steps. In their text, {braces} mark a stated reason that the story should have, and
<angle brackets> a claim that is false or was abandoned. $TOKEN, $RANDOM and $ENV become secrets, and ` \\n `
is a blank line. The writer was tuned on tuning.txt, and held_out.txt was written afterwards. Before tuning
on its misses, move it into tuning.txt and write a new one.
"""

import re
from pathlib import Path

import pytest

from overtrace import api
from overtrace.story.write.english import flat
from overtrace.story.write.unknowns import NO_REASON
from support.stories import Claude, Codex, stored_bytes

SECRETS = {
    "$TOKEN": "ghp_" + "Zq7Lm2Xw9K" * 4,
    "$RANDOM": "u8Kd2Pq9xW4mZr7Tb1Vy6Hn3",
    "$ENV": "purple-otter-lantern",
}
REASON, FALSE = r"\{([^{}]+)\}", r"<([^<>@]+)>"


def scenarios(name):
    parts = re.split(r"(?m)^== (.+)\n", (Path(__file__).parent / "scenarios" / name).read_text())
    steps = ([line.split(": ", 1) for line in body.splitlines() if line] for body in parts[2::2])
    return dict(zip(parts[1::2], steps, strict=True))


def plain(text):
    text = re.sub(f"{REASON}|{FALSE}", lambda found: found[1] or found[2], text).replace(" \\n ", "\n\n")
    return re.sub(r"\$(?:TOKEN|RANDOM|ENV)", lambda found: SECRETS[found[0]], text)


def play(project, agent, steps):
    path, code = "", ""
    for kind, text in steps:
        if kind == "file":
            path, code = text, ""
        elif kind == "edit":
            new = text.replace(" | ", "\n") + "\n"
            agent.edit(path, code, new)
            project.write({path: (code := new)})
        elif kind == "test":
            agent.run("pytest", f"{text} in 1.0s", ok="failed" not in text)
        elif kind in ("note", "rejected"):
            api.story_note(project.repo, plain(text), rejected=kind == "rejected")
        else:
            {"ask": agent.ask, "say": agent.say, "commit": project.commit}[kind](plain(text))
    if steps[-1][0] != "commit":
        project.commit(f"Update {path}")
    return api.story_land(project.repo)["story"]


@pytest.mark.parametrize("name", ["tuning.txt", "held_out.txt"])
def test_scenarios(shop, name):
    shop.write({".env": f"WEBHOOK={SECRETS['$ENV']}\n"})
    reasons, missed, faults = 0, [], []
    for number, (title, steps) in enumerate(scenarios(name).items()):
        agent = (Claude, Codex)[number % 2](shop.root, title)
        story = play(shop, agent, steps)
        agent.file.unlink()
        prose = " ".join(text for kind, text in steps if kind != "edit")
        facts = [claim for key in ("decisions", "rejected", "discarded", "tests") for claim in story[key]]
        facts += [
            *filter(None, [story["goal"]]),
            {"text": story["summary"], "evidence": story["summary_evidence"]},
        ]
        told = " ".join(claim["text"] for claim in facts)
        stated = re.findall(REASON, prose)
        reasons += len(stated)
        missed += [f"{title}: {reason}" for reason in stated if reason not in told]
        faults += [f"{title}: told {claim}" for claim in re.findall(FALSE, prose) if claim in told]
        faults += [f"{title}: {correction}" for correction in story["corrections"]]
        if not stated and NO_REASON not in story["unknowns"]:
            faults.append(f"{title}: gave a reason where there is none")
        events = {event["id"]: flat(event["text"]) for event in story["events"]}
        assert all(claim["text"] in events[claim["evidence"][0]] for claim in facts + story["hypotheses"])
        runs = [text for kind, text in steps if kind == "test"]
        assert [claim["text"].partition(": ")[2] for claim in story["tests"][-1:]] == runs[-1:]
    print(
        f"{name}: {reasons - len(missed)} of {reasons} reasons in {number + 1} scenarios", *missed, sep="\n"
    )
    assert not any(secret.encode() in stored_bytes(shop) for secret in SECRETS.values())
    assert faults == []
    assert len(missed) <= reasons / 10
