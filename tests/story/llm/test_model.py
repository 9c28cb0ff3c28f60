"""The egress gate and the model writer, against endpoints on loopback."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from overtrace import api
from overtrace.store.errors import Usage
from overtrace.story.llm.egress import Egress
from overtrace.story.llm.errors import ModelFailed
from overtrace.story.llm.policy import Policy, is_local, normal_endpoint
from overtrace.worktree.secrets.scrubber import Scrubber
from support.model_endpoint import AGENT_PROGRAMS, ModelEndpoint
from support.project import wait_for, wait_for_sidecar, write
from support.stories import KEY_NOTE, stored_bytes, texts, work_on_payments

# It has none of the cues that the default writer goes by.
FOREIGN = "Wiederholungen erkennt man am Schlüssel."


class Endpoint(ThreadingHTTPServer):
    """`replies` are functions from the question to the model's JSON, or to a status, headers and body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies, self.heard = [], []
        self.released = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.heard.append((self.path, self.headers, body))
        replies = self.server.replies
        reply = (replies.pop(0) if replies[1:] else replies[0])(
            json.loads(json.loads(body)["messages"][-1]["content"])
        )
        if reply is None:
            return
        if isinstance(reply, dict) and self.path.endswith("/messages"):
            blocks = [{"type": "thinking"}, {"type": "text", "text": json.dumps(reply)}]
            reply = 200, {}, json.dumps({"content": blocks, "stop_reason": "end_turn"})
        status, headers, content = chat(json.dumps(reply)) if isinstance(reply, dict) else reply
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content.encode())

    def log_message(self, *_):
        pass


def chat(content, ending="stop", **message):
    return (
        200,
        {},
        json.dumps({"choices": [{"message": {"content": content, **message}, "finish_reason": ending}]}),
    )


@pytest.fixture
def new_endpoint():
    made = []

    def make():
        made.append(Endpoint())
        threading.Thread(target=made[-1].serve_forever, args=(0.01,)).start()
        return made[-1]

    yield make
    for server in made:
        server.released.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def model(shop, new_endpoint):
    """A trusted endpoint, and a trace to write about."""
    endpoint = new_endpoint()
    endpoint.replies = [honest, upholding]
    work_on_payments(shop)
    api.checkpoint(shop.repo, "work", FOREIGN)
    configure(shop, endpoint.url)
    api.story_trust(shop.repo, endpoint.url)
    return endpoint


def configure(shop, url, more=""):
    shop.write({".overtrace.toml": f'[story]\nendpoint = "{url}"\nmodel = "tiny"\n{more}\n'})


def draft(shop):
    return api.story_draft(shop.repo, "work", wait=True)["story"]


def claim(question, kind, text, section="decisions", type="stated", quote=None):
    cited = [event["id"] for event in question["evidence"] if event["kind"] == kind][-1:]
    return {
        "section": section,
        "type": type,
        "text": text,
        "quote": text if quote is None else quote,
        "evidence": cited,
    }


def honest(question):
    return {"claims": [claim(question, "statement", FOREIGN, "Decisions")]}


def upholding(question, verdict=True):
    return {"verdicts": [{"claim": each["claim"], "supported": verdict} for each in question["claims"]]}


@pytest.mark.parametrize(
    ("kind", "route"), [("openai", "/v1/chat/completions"), ("anthropic", "/v1/messages")]
)
def test_a_model_adds_to_the_story_and_every_call_is_listed(shop, model, monkeypatch, kind, route):
    monkeypatch.setenv("MODEL_LOGIN", "open-sesame")
    api.story_trust(shop.repo, model.url + "/", "MODEL_LOGIN")
    configure(shop, model.url, f'api = "{kind}"')
    story = draft(shop)
    assert (story["writer"], story["fallback"]) == ("model tiny", None)
    assert texts(story, "decisions") == [KEY_NOTE, FOREIGN]
    assert [call["purpose"] for call in story["egress"]] == ["write", "check"]
    for call, (path, headers, body) in zip(story["egress"], model.heard, strict=True):
        assert (path, headers["Authorization"]) == (route, "Bearer open-sesame")
        assert (call["endpoint"], call["model"], call["bytes"]) == (model.url, "tiny", len(body))
        assert call["events"] == [event["id"] for event in story["events"] if event["id"].encode() in body]
        assert b"threading" not in body
    assert shop.json("story", "egress")["calls"] == story["egress"]
    assert b"open-sesame" not in stored_bytes(shop)


def test_false_claims_do_not_survive_even_if_the_model_upholds_them(shop, model):
    def lying(question):
        return {
            "claims": [
                *honest(question)["claims"],
                claim(question, "note", "The key is required by PCI rules.", quote=KEY_NOTE),
                claim(question, "note", "Redis was too slow.", "rejected"),
                claim(question, "test", "All 99 tests passed.", "summary", "observed", ""),
                claim(question, "nothing", "Security asked for it.", quote=""),
            ]
        }

    model.replies = [lying, upholding]
    story = draft(shop)
    assert texts(story, "hypotheses") == ["The key is required by PCI rules."]
    brief = json.dumps(api.story_show(shop.repo, story["id"], brief=True))
    assert not any(word in brief for word in ("PCI", "Redis", "99 tests", "Security"))
    assert len(story["corrections"]) == 4


FAILURES = {
    "refused": lambda _: chat(None, refusal="no"),
    "cut short": lambda _: chat('{"claims": [', "length"),
    "not the JSON": lambda _: chat("Once upon a time"),
    "not the JSON that": lambda _: (200, {}, "<html>"),
    "shape": lambda _: {"claims": [{"text": 1}]},
    "none of the model's claims": lambda _: {"claims": []},
    "HTTP 401": lambda _: (401, {}, ""),
    "HTTP 529": lambda _: (529, {"retry-after": "0"}, ""),
    "too long": lambda _: (200, {}, " " * ((1 << 20) + 1)),
    "could not be reached": lambda _: None,
}


@pytest.mark.parametrize("cause", FAILURES)
def test_a_failing_model_leaves_the_default_story_and_says_so(shop, model, cause):
    model.replies = [FAILURES[cause]]
    story = draft(shop)
    assert cause in story["fallback"]
    assert (story["writer"], texts(story, "decisions")) == ("default", [KEY_NOTE])
    assert len(story["egress"]) == len(model.heard) == (3 if "529" in cause else 1)


def test_a_providers_own_words_are_shown_without_secrets(shop, model, monkeypatch):
    monkeypatch.setenv("MODEL_LOGIN", "open-sesame")
    api.story_trust(shop.repo, model.url, "MODEL_LOGIN")
    error = {"message": "The key open-sesame is out of credit.", "type": "insufficient_quota"}
    model.replies = [lambda _: (429, {}, json.dumps({"error": error}))]
    assert draft(shop)["fallback"] == "the endpoint answered HTTP 429: The key [redacted] is out of credit"
    assert len(model.heard) == 1


def test_parameters_that_a_host_refuses_are_changed(shop, model):
    configure(shop, model.url, "max_tokens = 30000")
    refusals = [
        lambda _, name=name: (400, {}, json.dumps({"error": {"message": f"Unsupported parameter: {name}"}}))
        for name in ("max_tokens", "response_format")
    ]
    model.replies = [*refusals, honest, upholding]
    assert draft(shop)["writer"] == "model tiny"
    first, *_, last = (json.loads(body) for _, _, body in model.heard)
    assert first["max_tokens"] == last["max_completion_tokens"] == 30000
    assert not {"max_tokens", "response_format"} & last.keys()
    assert model.heard[0][1]["User-Agent"].startswith("overtrace/")


class Answering(ModelEndpoint):
    """Stands behind the real programs, and answers as an honest model would."""

    def next_step(self, request):
        self.requests.append(request)
        messages = request.get("messages") or request["input"]
        blocks = [block for each in messages for block in each.get("content") or ()]
        texts = [each.get("content") for each in messages] + [
            b.get("text") for b in blocks if type(b) is dict
        ]
        (text,) = [each for each in texts if type(each) is str and '{"evidence": [{' in each]
        question = json.loads(text[text.index('{"evidence": [{') :])
        return json.dumps(upholding(question) if "claims" in question else honest(question))


@pytest.mark.parametrize("program", ["claude", "codex"])
def test_the_installed_program_is_the_model_and_has_no_tools(shop, home, monkeypatch, program):
    work_on_payments(shop)
    api.checkpoint(shop.repo, "work", FOREIGN)
    with Answering() as model:
        provider = f'name = "s"\nbase_url = "{model.url}/v1"\nwire_api = "responses"\n'
        quiet = "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures.plugins = false\n"
        write(home, {".codex/config.toml": f'{quiet}model_provider = "s"\n[model_providers.s]\n{provider}'})
        shop.cli("install", program)
        path = f"{AGENT_PROGRAMS}{os.pathsep}{os.environ['PATH']}"
        for name, value in {**model.claude_environment(), "PATH": path}.items():
            monkeypatch.setenv(name, value)
        assert draft(shop)["egress"] == []
        shop.cli("story", "trust", program)
        story = draft(shop)
    assert (story["writer"], story["fallback"]) == (f"model {program}", None)
    assert texts(story, "decisions") == [KEY_NOTE, FOREIGN]
    assert [(call["endpoint"], call["outcome"]) for call in story["egress"]] == [(program, "answered")] * 2
    for request in model.requests:
        assert [tool for each in (request, *request.get("input", ())) for tool in each.get("tools", ())] == []
        assert "threading" not in json.dumps(request)
    assert not [*home.glob(".claude/projects/*/*.jsonl"), *home.glob(".codex/sessions/*/*/*/*")]


def test_a_program_that_fails_or_may_not_be_used_says_why(shop, tmp_path, monkeypatch):
    work_on_payments(shop)
    write(tmp_path, {"bin/claude": "#!/bin/sh\necho 'Not logged in.'; exit 1\n"})
    (tmp_path / "bin/claude").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    configure(shop, "claude")
    assert "overtrace story trust claude" in draft(shop)["fallback"]
    api.story_trust(shop.repo, "claude")
    assert draft(shop)["fallback"] == "claude exited with status 1: Not logged in"
    configure(shop, "claude", 'inference = "local"')
    assert "another machine" in draft(shop)["fallback"]


def test_a_claim_that_the_second_call_doubts_is_dropped(shop, model):
    model.replies = [honest, lambda question: upholding(question, False)]
    assert texts(draft(shop), "decisions") == [KEY_NOTE]


def test_a_silent_model_times_out(shop, model):
    configure(shop, model.url, "timeout = 1")
    model.replies = [lambda _: model.released.wait() and None]
    assert "within 1 s" in draft(shop)["fallback"]


def test_nothing_waits_for_the_model(shop, model, sidecar):
    model.replies = [lambda question: model.released.wait() and honest(question), upholding]
    story = api.story_draft(shop.repo, "work")["story"]
    wait_for(lambda: model.heard)
    assert api.story_egress(shop.repo)["calls"][0]["outcome"] == "no outcome was recorded"
    assert story["writer"] == "default"
    model.released.set()
    wait_for_sidecar(shop.repo.store)
    assert api.story_draft(shop.repo, "work")["story"]["writer"] == "model tiny"
    wait_for_sidecar(shop.repo.store)
    assert len(model.heard) == 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("send = []", "none of this story's evidence"),
        ('exclude = ["*.py"]', "none of this story's evidence"),
        ('exlude = ["*.py"]', "not a setting"),
        ('send = ["everything"]', "must be"),
        ('inference = "off"', None),
    ],
)
def test_the_policy_can_keep_everything_back(shop, model, settings, cause):
    configure(shop, model.url, settings)
    fallback = draft(shop)["fallback"]
    assert cause in fallback if cause else fallback is None
    assert model.heard == []


def test_only_the_listed_kinds_are_sent_and_they_are_scrubbed_again(shop, model):
    configure(shop, model.url, 'send = ["notes", "code"]')
    api.story_draft(shop.repo, "work")
    shop.write({".env": "LATER=dedupes\n"})
    story = draft(shop)
    body = model.heard[0][2]
    assert (b"threading" in body, b"passed" in body, b"dedupes" in body) == (True, False, False)
    assert story["egress"][0]["files"] == ["pay.py"]


def test_an_endpoint_must_be_trusted_on_this_machine(shop, model, new_endpoint):
    other = new_endpoint()
    configure(shop, other.url)
    assert f"overtrace story trust {other.url}" in draft(shop)["fallback"]
    configure(shop, model.url)
    shop.cli("story", "trust", model.url, "--revoke")
    assert "does not trust" in draft(shop)["fallback"]
    assert model.heard == other.heard == []


@pytest.mark.parametrize("status", [302, 307])
def test_neither_a_redirect_nor_a_proxy_is_followed(shop, model, new_endpoint, monkeypatch, status):
    other = new_endpoint()
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, other.url)
    monkeypatch.setenv("no_proxy", "")
    model.replies = [lambda _: (status, {"Location": f"{other.url}/chat/completions"}, "")]
    assert "redirect" in draft(shop)["fallback"]
    assert (len(model.heard), other.heard) == (1, [])


def test_local_inference_opens_no_gate_to_another_machine(shop, database):
    """Nothing here can connect: the gate is only ever constructed."""
    configure(shop, "https://model.invalid")
    api.story_trust(shop.repo, "https://model.invalid")
    with pytest.raises(ModelFailed, match="another machine"):
        Egress(database, Policy.read(shop.repo.settings), shop.repo.home, {}, Scrubber())


def test_what_counts_as_local_and_as_an_endpoint():
    assert all(map(is_local, ["http://localhost:1", "http://127.0.0.1", "http://[::1]:1/v1"]))
    assert not any(map(is_local, ["https://localhost.invalid", "https://127.0.0.1.invalid"]))
    assert normal_endpoint(" HTTP://LocalHost:80/v1/ ") == "http://localhost:80/v1"
    for bad in (
        "",
        "file:///x",
        "http://model.invalid",
        "https://127.0.0.1@model.invalid",
        "http://[",
        "https://a:b",
    ):
        with pytest.raises(Usage):
            normal_endpoint(bad)
