import json
import os
import subprocess
import tracemalloc

import pytest

from overtrace import api
from support.history import record
from support.model_endpoint import Call, ModelEndpoint
from support.stories import BEFORE, KEYED, LOCKED, Claude, Codex, stored_bytes, texts

REQUEST = "Customers are charged twice when the gateway times out. Fix the retry."
WHY = "I'll share one idempotency key between attempts, because the gateway dedupes on it."


def fix_payments(agent):
    agent.ask(REQUEST)
    agent.say(WHY)
    agent.edit("pay.py", BEFORE, KEYED)


def landed(shop):
    shop.write({"pay.py": KEYED})
    shop.commit("Fix")
    return api.story_land(shop.repo)["story"]


def drafted(shop, **labels):
    record(shop, "work", {"pay.py": KEYED})
    api.annotate(shop.repo, "work", labels)
    return api.story_draft(shop.repo, "work")["story"]


@pytest.mark.parametrize("kind", [Claude, Codex])
def test_the_goal_is_the_request_behind_the_first_edit(shop, kind):
    agent = kind(shop.root)
    agent.ask("What does the payment retry do?")
    agent.say("It calls charge three times, because the gateway is flaky.")
    agent.ask("Rename the cart's list.")
    agent.edit("cart.py", "items = []", "goods = []")
    agent.ask(REQUEST)
    agent.say("I'll take a lock, because two clicks can race.")
    agent.edit("pay.py", BEFORE, LOCKED)
    agent.run("pytest -q", "1 failed, 11 passed in 0.1s", ok=False)
    agent.ask("Try something else.")
    agent.say(WHY)
    agent.edit("pay.py", LOCKED, KEYED)
    agent.ask("Run the tests.")
    agent.run("pytest -q", "12 passed in 0.1s")
    agent.ask("Now write a poem.")
    story = landed(shop)
    assert (story["goal"]["text"], texts(story, "said")) == (REQUEST, [WHY])
    assert texts(story, "rejected") == [
        "Tried and took out: `retry_lock = threading.Lock()` in pay.py, after the tests failed on it"
    ]
    assert texts(story, "tests") == ["The tests passed: 12 passed (`pytest -q`)"]
    assert not any(word in stored_bytes(shop) for word in (b"poem", b"flaky", b"goods"))
    agent.file.unlink()
    assert api.story_validate(shop.repo)["claims"] == 5


def test_a_go_ahead_is_not_the_goal(shop):
    agent = Claude(shop.root)
    agent.ask(REQUEST)
    agent.say(WHY)
    agent.ask("Yes, go ahead.")
    agent.edit("pay.py", BEFORE, KEYED)
    story = landed(shop)
    assert (story["goal"]["text"], texts(story, "said")) == (REQUEST, [WHY])


def test_an_edit_by_shell_or_by_a_subagent_counts(shop):
    agent = Claude(shop.root)
    agent.ask(REQUEST)
    helper = Claude(shop.root, "session/subagents/agent-1")
    helper.add("user", isSidechain=True, message={"content": "You are a helper. Edit pay.py."})
    helper.say(WHY)
    helper.run(f"cat > pay.py <<'END'\n{KEYED}END")
    story = landed(shop)
    assert (story["goal"]["text"], texts(story, "said")) == (REQUEST, [WHY])


def test_a_parallel_conversation_about_the_same_file_is_left_out(shop):
    other = Claude(shop.root, "other")
    other.ask("Log each attempt.")
    other.say("I'll log the attempt, because support asked.")
    other.edit("pay.py", BEFORE, BEFORE + "log(attempt)\n")
    fix_payments(Claude(shop.root))
    story = drafted(shop)
    assert (story["goal"]["text"], texts(story, "said")) == (REQUEST, [WHY])


def test_without_a_transcript_the_hooks_prompt_is_the_goal(shop):
    assert drafted(shop, prompt=REQUEST, agent="cursor")["goal"]["text"] == REQUEST


def test_a_draft_keeps_what_an_expired_transcript_said(shop):
    agent = Claude(shop.root)
    fix_payments(agent)
    before = drafted(shop, transcript=str(agent.file))
    agent.file.unlink()
    assert api.story_draft(shop.repo, "work")["story"]["said"] == before["said"] != []


def test_bad_records_are_skipped_and_counted(shop):
    agent = Claude(shop.root)
    agent.file.write_bytes(b"\xef\xbb\xbf")
    fix_payments(agent)
    bad = [
        b"[1]",
        b"\xff\xfe",
        b'{"type":"user","message":7}',
        b"[" * 100_000,
        b'{"type":"ass',
    ]
    agent.file.write_bytes(agent.file.read_bytes().replace(b"\n", b"\r\n") + b"\n" + b"\n".join(bad))
    story = landed(shop)
    assert (texts(story, "said"), story["skipped_records"]) == ([WHY], len(bad))


@pytest.mark.parametrize("how", ["named", "symlink", "linked folder", "dots", "fifo"])
def test_only_files_in_the_agents_folders_are_read(shop, tmp_path, how):
    agent = Claude(shop.root)
    fix_payments(agent)
    (tmp_path / "private").mkdir()
    outside = agent.file.rename(tmp_path / "private/session.jsonl")
    named = {"named": outside, "dots": agent.file.parent / os.path.relpath(outside, agent.file.parent)}
    if how == "symlink":
        agent.file.symlink_to(outside)
    elif how == "linked folder":
        agent.file.parent.rmdir()
        agent.file.parent.symlink_to(outside.parent)
    elif how == "fifo":
        os.mkfifo(agent.file)
    story = drafted(shop, transcript=str(named.get(how, agent.file)))
    assert (story["goal"], story["said"]) == (None, [])


def test_a_long_transcript_streams(shop):
    agent = Claude(shop.root)
    fix_payments(agent)
    said = json.dumps(
        {"type": "assistant", "message": {"content": [{"type": "text", "text": "word " * 20_000}]}}
    )
    with agent.file.open("a") as stream:
        stream.writelines([said + "\n"] * 100 + ["x" * (30 << 20) + "\n"])
    tracemalloc.start()
    story = landed(shop)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (texts(story, "said"), story["skipped_records"]) == ([WHY], 1)
    assert peak < 30 << 20


def test_secrets_are_scrubbed_from_every_source(shop, monkeypatch):
    token = "ghp_" + "a1B2c3D4e5" * 4
    secrets = ["marmalade-sunrise", "pelican brief", "walrus-in-trace", "from-the-environment", token]
    shop.write({"deploy/.env": f"PASS={secrets[0]}\r\nexport PHRASE='{secrets[1]}'\r\n"})
    monkeypatch.setenv("GATEWAY_TOKEN", secrets[3])
    every = " and ".join(secrets)
    agent = Claude(shop.root)
    agent.ask(f"Fix the retry. Log in with {every}.")
    agent.call("Read", {"file_path": "/elsewhere/.env"}, f"     1\tOTHER={secrets[2]}")
    agent.say(f"I'll share the idempotency key, because {every} both work.")
    agent.edit("pay.py", BEFORE, KEYED)
    record(shop, "work", {"pay.py": BEFORE + f"login('{secrets[0]}', '{token}')\n"})
    record(shop, "work", {"pay.py": KEYED + f"greet('{secrets[1]}')\n"})
    api.story_note(shop.repo, f"Use {secrets[0]}, because {token} expired.", trace="work")
    api.accept(shop.repo, "work")
    shop.commit(f"Fix\n\nThe key is shared because {every} failed.")
    story = api.story_land(shop.repo)["story"]
    assert story["goal"]["text"].count("[redacted]") == len(secrets)
    stored = stored_bytes(shop).lower()
    assert [
        word for word in (b"marmalad", b"pelican", b"walrus", b"the-environment", b"a1b2c3") if word in stored
    ] == []


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_the_real_agents_transcripts_are_understood(shop, name):
    if name == "claude":
        steps = [Call("Read", {"file_path": str(shop.root / "pay.py")})]
        steps.append(Call("Write", {"file_path": str(shop.root / "pay.py"), "content": KEYED}))
    else:
        added = "".join(f"+{line}\n" for line in KEYED.splitlines())
        steps = [Call("apply_patch", f"*** Begin Patch\n*** Add File: pay.py\n{added}*** End Patch")]
    with ModelEndpoint() as model:
        model.script(*steps, WHY)
        codex = model.codex_command(REQUEST)
        command = model.claude_command(REQUEST) if name == "claude" else codex
        environment = {"HOME": os.environ["HOME"], "PATH": os.environ["PATH"], **model.claude_environment()}
        subprocess.run(
            command, cwd=shop.root, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
    assert (shop.root / "pay.py").read_text() == KEYED
    story = landed(shop)
    assert (story["goal"]["text"], texts(story, "said"), story["skipped_records"]) == (REQUEST, [WHY], 0)


def test_an_earlier_task_that_wrote_a_like_line_is_not_the_goal(shop, monkeypatch):
    agent = Claude(shop.root)
    with monkeypatch.context() as past:
        past.setattr("support.stories.time.time", lambda: 1e9)
        agent.ask("Add refunds.")
        agent.edit("pay.py", "", "def refund():\nidempotency_key = new_key()\nsend(refund)\n")
    agent.ask("Run the tests.")
    agent.run("pytest test_pay.py -k idempotency > log")
    agent.ask(REQUEST)
    agent.run("sed -i 's/new_key())/idempotency_key)/' pay.py")
    assert drafted(shop, transcript=str(agent.file))["goal"]["text"] == REQUEST


@pytest.mark.parametrize(
    ("kind", "command", "output", "ok"),
    [
        (Claude, "git stash && pytest; git stash pop", "3 passed in 0.1s", True),
        (Claude, "cd /another/project && pytest", "3 passed in 0.1s", True),
        (Claude, "pytest", "Command running in background with ID: b1", True),
        (Claude, "pytest", "The user doesn't want to proceed with this tool use.", False),
        (Claude, "pytest", "Exit code 127\npytest: command not found", False),
        (Codex, "pytest", "Process running with session ID 7", True),
    ],
)
def test_a_command_that_says_nothing_of_this_code_is_no_test_run(shop, kind, command, output, ok):
    agent = kind(shop.root)
    fix_payments(agent)
    agent.run(command, output, ok)
    assert landed(shop)["tests"] == []


def test_another_projects_transcript_is_not_read_though_a_trace_names_it(shop, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/pay.py").write_text(KEYED)
    agent = Claude(tmp_path / "other")
    fix_payments(agent)
    story = drafted(shop, transcript=str(agent.file))
    assert (story["goal"], story["said"]) == (None, [])


def test_a_transcript_from_a_mount_that_is_gone_is_read(shop, tmp_path):
    agent = Claude(tmp_path / "mount")
    fix_payments(agent)
    assert drafted(shop, transcript=str(agent.file))["goal"]["text"] == REQUEST


def test_what_a_driving_program_adds_is_no_request(shop):
    agent = Claude(shop.root)
    agent.ask(f"<system_instruction>\nYou work inside an app.\n</system_instruction>\n\n{REQUEST}")
    agent.ask("<command-name>/context</command-name>\n<command-args></command-args>")
    agent.edit("pay.py", BEFORE, KEYED)
    assert landed(shop)["goal"]["text"] == REQUEST


def test_the_output_of_a_failed_command_counts_once(shop):
    agent = Claude(shop.root)
    fix_payments(agent)
    agent.run("bun test", "Exit code 1\n 9 pass\n 2 fail\n\n 9 pass\n 2 fail", ok=False)
    assert texts(landed(shop), "tests") == ["The tests failed: 9 passed, 2 failed (`bun test`)"]


def test_a_filter_for_failures_does_not_mean_that_nothing_passed(shop):
    agent = Claude(shop.root)
    fix_payments(agent)
    agent.run("bun test | grep fail", " 2 fail")
    assert texts(landed(shop), "tests") == ["The tests failed: 2 failed (`bun test | grep fail`)"]
