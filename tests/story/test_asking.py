"""An agent is asked for its reasons once, and its answer becomes the story."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from overtrace import api
from overtrace.cli.agents.installing import PLUGIN
from overtrace.store.errors import Usage
from support.history import record
from support.model_endpoint import Call, ModelEndpoint
from support.project import wait_for, wait_for_sidecar, write
from support.stories import BEFORE, KEY_NOTE, KEYED, LOCK_NOTE, LOCKED, Claude, Codex, blamed, texts

GOAL = "Stop charging a customer twice."
DROPPED = "A lock around the retry: it does not hold across workers."
REPORT = {"goal": GOAL, "decisions": [KEY_NOTE], "rejected": [DROPPED]}
ASKED = "You will not be asked again"


@pytest.fixture(autouse=True)
def no_watcher(home, monkeypatch):
    write(home, {".config/overtrace/config.toml": "[hooks]\nbackground = false\n"})
    monkeypatch.delenv("CLAUDE_CODE_ENTRYPOINT", raising=False)


class Session:
    """Sends an agent's hook events, and returns what the hook prints."""

    def __init__(self, shop, is_interactive=True, agent="claude"):
        self.shop, self.agent = shop, agent
        if agent == "claude":
            self.transcript = Claude(shop.root)
            entrypoint = "cli" if is_interactive else "sdk-cli"
            self.transcript.add("user", entrypoint=entrypoint, message={"content": "Fix it all."})
        else:
            self.transcript = Codex(shop.root, source="cli" if is_interactive else "exec")
        self.send("UserPromptSubmit", prompt="Fix it all.")

    def send(self, name, **fields):
        payload = {"hook_event_name": name, "session_id": "s", "transcript_path": str(self.transcript.file)}
        return api.answer_hook(self.shop.repo, self.agent, json.dumps(payload | fields))

    def edit(self, content=KEYED):
        self.shop.write({"pay.py": content})
        return self.send("PostToolUse", tool_name="Write", tool_input={"file_path": "pay.py"})

    def commit(self):
        self.shop.git("commit", "-qam", "wip")
        return self.send("PostToolUse", tool_name="Bash", tool_input={"command": "git commit -qam wip"})


def squash(shop):
    shop.git("switch", "-q", "main")
    shop.git("merge", "-q", "--squash", "feature")
    shop.git("commit", "-qm", "Fix payments (#7)")


def assert_reported(story):
    assert story["goal"]["text"] == GOAL
    assert (texts(story, "decisions"), texts(story, "rejected")) == ([KEY_NOTE], [DROPPED])


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_an_interactive_agent_is_asked_once_when_it_stops(shop, agent):
    session = Session(shop, agent=agent)
    assert session.send("Stop") == session.edit() == ""
    answer = json.loads(session.send("Stop"))
    assert answer["decision"] == "block" and ASKED in answer["reason"]
    assert session.send("Stop", stop_hook_active=True) == session.send("Stop") == session.commit() == ""


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_headless_agent_is_asked_while_it_works_and_never_kept_from_stopping(shop, agent):
    session = Session(shop, is_interactive=False, agent=agent)
    assert ASKED in session.edit(LOCKED)
    assert session.edit() == session.commit() == session.send("Stop") == ""


def test_it_is_asked_at_its_first_commit_and_again_only_for_the_next_piece_of_work(shop):
    shop.git("switch", "-qc", "feature")
    session = Session(shop)
    session.edit(LOCKED)
    assert ASKED in session.commit()
    session.send("UserPromptSubmit", prompt="Go on.")
    assert session.edit() == session.commit() == session.send("Stop") == ""
    squash(shop)
    session.send("UserPromptSubmit", prompt="Now something else.")
    session.edit(BEFORE)
    assert ASKED in session.commit()


@pytest.mark.parametrize("how", ["note", "empty report", "setting", "variable"])
def test_what_spares_it_the_question(shop, home, monkeypatch, how):
    if how == "setting":
        write(home, {".config/overtrace/config.toml": "[hooks]\nbackground = false\nask = false\n"})
    elif how == "variable":
        monkeypatch.setenv("OVERTRACE_ASK", "0")
    session = Session(shop)
    session.edit()
    if how == "note":
        api.story_note(shop.repo, KEY_NOTE)
    elif how == "empty report":
        assert shop.json("story", "report")["notes"] == []
    assert session.send("Stop") == ""


def test_a_note_in_another_trace_does_not_spare_it_the_question(shop):
    session = Session(shop)
    session.edit()
    record(shop, "other", {"cart.py": "items = {}\n"})
    api.story_note(shop.repo, "Use a dict, because lookups are by id.", trace="other")
    assert ASKED in session.send("Stop")


def test_an_answer_after_a_commit_is_that_commits_whatever_else_is_uncommitted(shop, sidecar):
    shop.write({"scratch.txt": "mine\n"})
    session = Session(shop)
    session.edit()
    session.commit()
    api.story_land(shop.repo)
    shop.cli("story", "report", "--goal", GOAL, "--decision", KEY_NOTE, "--rejected", DROPPED)
    wait_for_sidecar(shop.repo.store)
    assert_reported(blamed(shop, "pay.py", 2)[0])


def test_an_answer_about_one_commit_is_not_the_next_ones(shop):
    shop.write({"pay.py": KEYED})
    shop.commit("First")
    api.story_report(shop.repo, **REPORT)
    shop.write({"pay.py": KEYED + "MOST = 50\n"})
    shop.commit("Second")
    assert api.story_land(shop.repo)["story"]["decisions"] == []
    assert_reported(api.story_land(shop.repo, "HEAD~")["story"])


def test_an_answer_is_checked_against_what_landed(shop):
    shop.write({"pay.py": KEYED})
    false = ["Use `RedisCache`, because it is fast."], ["`idempotency_key`: too fragile."]
    api.story_report(shop.repo, GOAL, [KEY_NOTE, *false[0]], [DROPPED, *false[1]])
    shop.commit("Fix")
    story = api.story_land(shop.repo)["story"]
    assert_reported(story)
    assert texts(story, "hypotheses") == false[0] + false[1]


@pytest.mark.parametrize("bad", [{"decisions": LOCK_NOTE}, {"decisions": ["x"] * 21}, {"goal": "x" * 3000}])
def test_a_bad_report_keeps_nothing(shop, bad):
    shop.write({"pay.py": KEYED})
    with pytest.raises(Usage):
        api.story_report(shop.repo, **{"rejected": [DROPPED], **bad})
    assert api.story_draft(shop.repo)["story"]["rejected"] == []


@pytest.mark.parametrize("agent", ["claude", "plugin", "codex"])
def test_the_real_agent_is_asked_once_and_its_answer_outlives_a_squash(shop, sidecar, agent):
    shop.git("switch", "-qc", "feature")
    commit = "git commit -qam wip"
    with ModelEndpoint() as model:
        if agent == "codex":
            shop.cli("install", "codex")
            added = "".join(f"+{line}\n" for line in KEYED.splitlines())
            patch = f"*** Begin Patch\n*** Add File: pay.py\n{added}*** End Patch"
            steps = [
                Call("exec", f"await tools.apply_patch({json.dumps(patch)})"),
                Call("exec", f"await tools.exec_command({json.dumps({'cmd': commit})})"),
                Call("exec", f"text(await tools.mcp__overtrace__story_report({json.dumps(REPORT)}))"),
            ]
            # The hooks are the ones that this test installed. A person would trust them with /hooks.
            options = ["--dangerously-bypass-hook-trust", f"--add-dir={shop.root / '.git'}"]
            # Codex starts its servers in the background, and a script is quicker than any model.
            options.append("--config=mcp_servers.overtrace.required=true")
            command = model.codex_command("Fix the retry.", *options, model=None)
        else:
            options = [f"--plugin-dir={PLUGIN}"] if agent == "plugin" else []
            if not options:
                shop.cli("install", "claude")
            file = {"file_path": str(shop.root / "pay.py")}
            steps = [
                Call("Read", file),
                Call("Write", {**file, "content": KEYED}),
                Call("Bash", {"command": commit}),
            ]
            steps.append(Call(f"mcp__{'plugin_overtrace_' * bool(options)}overtrace__story_report", REPORT))
            command = model.claude_command("Fix the retry.", *options)
        model.script(*steps, "The answer.")
        environment = {**os.environ, **model.claude_environment()}
        done = subprocess.run(
            command, cwd=shop.root, env=environment, input="", capture_output=True, text=True, check=True
        )
    assert (model.heard().count(ASKED), done.stdout.strip()) == (1, "The answer."), done.stderr
    assert len(model.requests) == len(steps) + 1
    wait_for_sidecar(shop.repo.store)
    squash(shop)
    (story,) = shop.json("story", "blame", "pay.py:2")["stories"]
    assert story["commit"] == shop.git("rev-parse", "HEAD").strip()
    assert_reported(story)
    assert story["skipped_records"] == 0


def test_the_agent_is_asked_about_its_subagents_work_and_the_subagent_is_not(shop):
    shop.cli("install", "claude")
    file = {"file_path": str(shop.root / "pay.py")}
    with ModelEndpoint() as model:
        model.script(Call("Agent", {"description": "fix", "prompt": "Fix it.", "run_in_background": False}))
        model.script(Call("Read", file), Call("Write", {**file, "content": KEYED}), "Fixed.", "Done.")
        command = model.claude_command("Fix the retry.", "--allowedTools=Agent")
        environment = {**os.environ, **model.claude_environment()}
        subprocess.run(command, cwd=shop.root, env=environment, input=b"", capture_output=True, check=True)
    assert [json.dumps(each["messages"]).count(ASKED) for each in model.requests] == [0, 0, 0, 0, 1]


def test_claude_code_at_a_terminal_is_asked_when_it_stops(shop, home):
    shop.cli("install", "claude")
    settings = json.loads((home / ".claude.json").read_text())
    settings |= {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["scripted"]}}
    settings["projects"] = {str(shop.root): {"hasTrustDialogAccepted": True}}
    write(home, {".claude.json": json.dumps(settings)})
    file = {"file_path": str(shop.root / "pay.py")}
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)

    def has_finished():
        with suppress(BlockingIOError):
            os.read(screen, 1 << 16)
        return len(model.requests) == 5

    with ModelEndpoint() as model:
        model.script(Call("Read", file), Call("Write", {**file, "content": KEYED}), "The summary.")
        model.script(Call("mcp__overtrace__story_report", REPORT), "Noted.")
        command = [word for word in model.claude_command("Fix the retry.") if word != "-p"]
        environment = {**os.environ, **model.claude_environment(), "TERM": "xterm"}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        with subprocess.Popen(command, cwd=shop.root, env=environment, **streams) as claude:
            try:
                wait_for(has_finished)
            finally:
                claude.kill()
                os.close(screen)
                os.close(terminal)
    assert [json.dumps(each["messages"]).count(ASKED) > 0 for each in model.requests] == [False] * 3 + [
        True
    ] * 2
    shop.commit("Fix")
    assert_reported(api.story_land(shop.repo)["story"])


def test_a_sandboxed_agent_is_asked_and_answers_for_its_trace(shop):
    shop.cli("install", "claude")
    file = {"file_path": str(shop.root / "pay.py")}
    with ModelEndpoint() as model:
        model.script(Call("Read", file), Call("Write", {**file, "content": KEYED}))
        model.script(Call("mcp__overtrace__story_report", REPORT), "Done.")
        environment = {**os.environ, **model.claude_environment()}
        shop.cli("run", "work", "--", *model.claude_command("Fix the retry."), env=environment, input="")
    assert model.heard().count(ASKED) == 1
    assert_reported(api.story_draft(shop.repo, "work")["story"])
