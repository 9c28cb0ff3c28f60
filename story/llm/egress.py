"""The gate: the only code that talks to a model. It sends only what the policy allows, and writes it down."""

from __future__ import annotations

import json
import threading
import time
import urllib.request
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from http.client import HTTPException
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from overtrace.story.db import records
from overtrace.story.db.database import StoryDatabase
from overtrace.story.types import Call, Event, Story, short_id
from overtrace.worktree.secrets.scrubber import Scrubber

from .policy import Policy, is_local, trusted

LARGEST_REPLY = 1 << 20
MOST_TOKENS = 2000
TRIES = 3
LONGEST_PAUSE = 10

# Where there is not room for every event, the later kinds are left out.
_PRIORITY = ("note", "request", "commit", "test", "attempt", "statement", "change")


class ModelFailed(Exception):
    """The story says this, so it holds nothing that the endpoint wrote."""

    def __init__(self, cause: str, pause: float | None = None) -> None:
        super().__init__(cause)
        # Set if it is worth trying again, after this many seconds.
        self.pause = pause


class Gate:
    def __init__(
        self,
        database: StoryDatabase,
        policy: Policy,
        home: Path,
        environ: Mapping[str, str],
        scrubber: Scrubber,
    ) -> None:
        endpoint = policy.endpoint
        if not policy.may_leave and not is_local(endpoint):
            raise ModelFailed(f'{endpoint} is on another machine, and story.inference is "local"')
        variable = trusted(home).get(endpoint)
        if variable is None:
            raise ModelFailed(
                f"this machine does not trust the endpoint; run `overtrace story trust {endpoint}`"
            )
        self._key = environ.get(variable, "").strip()
        if variable and not (self._key and self._key.isascii() and self._key.isprintable()):
            raise ModelFailed(f"${variable} does not hold a key")
        scrubber.learn([self._key])
        self.database, self.policy, self.scrubber = database, policy, scrubber

    def sendable(self, story: Story) -> list[Event]:
        """The events that may go, as many as fit."""
        # Prose can quote a file without naming it, so one excluded file keeps the whole story back.
        if any(
            map(self.policy.excludes, {*story.paths, *(path for each in story.events for path in each.paths)})
        ):
            return []
        room, kept = self.policy.max_bytes, set()
        for event in sorted(story.events, key=lambda each: (_PRIORITY.index(each.kind), -each.time)):
            size = len(json.dumps(self._shown(event), ensure_ascii=False).encode())
            if self.policy.allows(event) and not event.minor and size <= room:
                room -= size
                kept.add(event.id)
        return [event for event in story.events if event.id in kept]

    def ask(
        self,
        story: Story,
        purpose: str,
        instructions: str,
        schema: Mapping[str, Any],
        claims: Sequence[object] = (),
    ) -> Any:
        """Send the sendable events, and any claims that were made from them. Returns the model's JSON."""
        events = self.sendable(story)
        question = {"evidence": list(map(self._shown, events))} | (
            {"claims": self.scrubber.clean_data(list(claims))} if claims else {}
        )
        body = json.dumps(self._body(instructions, json.dumps(question, ensure_ascii=False), schema)).encode()
        files = tuple(sorted({path for event in events for path in event.paths}))
        for tries_left in reversed(range(TRIES)):
            now = time.time()
            call = Call(
                short_id(story.id, now), story.id, now, purpose, self.policy.endpoint, self.policy.model,
                tuple(event.id for event in events), files, len(body),
            )  # fmt: skip
            # Before it is sent, so that a kill cannot leave a call out of the manifest.
            with self.database.db.transaction(durable=True):
                records.save(self.database, call)
            try:
                answer = self._answer(self._post_in_time(body))
            except ModelFailed as failure:
                records.save(self.database, replace(call, outcome=str(failure)))
                if failure.pause is None or not tries_left:
                    raise
                time.sleep(failure.pause)
            else:
                records.save(self.database, replace(call, outcome="answered"))
                break
        return answer

    def _shown(self, event: Event) -> dict[str, str]:
        """Scrubbed again, since a value may have been put in `.env` after the event was stored."""
        kind = "note on a rejected approach" if event.rejected else event.kind
        return {"id": event.id, "kind": kind, "text": self.scrubber.clean(event.text)}

    def _body(self, instructions: str, question: str, schema: Mapping[str, Any]) -> dict[str, Any]:
        asked = {"role": "user", "content": question}
        if self.policy.api == "anthropic":
            output = {"format": {"type": "json_schema", "schema": schema}}
            fields = {
                "system": instructions,
                "messages": [asked],
                "max_tokens": MOST_TOKENS,
                "output_config": output,
            }
        else:
            fields = {
                "messages": [{"role": "system", "content": instructions}, asked],
                "max_completion_tokens": MOST_TOKENS,
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "story", "strict": True, "schema": schema},
                },
            }
        return {"model": self.policy.model, **fields}

    def _post_in_time(self, body: bytes) -> bytes:
        """A socket's timeout starts again with every byte, so the whole call gets a deadline of its own."""
        reply: Future[bytes] = Future()

        def post() -> None:
            try:
                reply.set_result(self._post(body))
            except Exception as error:
                reply.set_exception(error)

        threading.Thread(target=post, daemon=True).start()
        try:
            return reply.result(self.policy.timeout)
        except TimeoutError:
            raise ModelFailed(f"the model did not answer within {self.policy.timeout} s") from None
        except (OSError, HTTPException) as error:
            raise ModelFailed(f"the endpoint could not be reached ({type(error).__name__})") from None

    def _post(self, body: bytes) -> bytes:
        policy = self.policy
        # `localhost` is pinned, since a resolver could send it anywhere.
        base = (
            policy.endpoint.replace("http://localhost", "http://127.0.0.1", 1)
            if is_local(policy.endpoint)
            else policy.endpoint
        )
        base += "" if base.count("/") > 2 else "/v1"
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {self._key}"} if self._key else {}
        )
        if policy.api == "anthropic":
            headers |= {"anthropic-version": "2023-06-01"}
        # With no handler for them, redirects are not followed.
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.HTTPSHandler())
        if not is_local(policy.endpoint):
            opener.add_handler(urllib.request.ProxyHandler())
        route = "messages" if policy.api == "anthropic" else "chat/completions"
        with opener.open(
            urllib.request.Request(f"{base}/{route}", body, headers), timeout=policy.timeout + 1
        ) as reply:
            if reply.status != 200:
                raise _refusal(reply.status, reply.headers.get("retry-after", ""))
            content: bytes = reply.read(LARGEST_REPLY + 1)
        if len(content) > LARGEST_REPLY:
            raise ModelFailed("the model's answer is too long")
        return content

    def _answer(self, content: bytes) -> Any:
        try:
            reply = json.loads(content)
            if self.policy.api == "anthropic":
                ending = reply["stop_reason"]
                text = "".join(block["text"] for block in reply["content"] if block["type"] == "text")
            else:
                choice = reply["choices"][0]
                ending = "refusal" if choice["message"].get("refusal") else choice["finish_reason"]
                text = choice["message"]["content"]
            if ending in ("refusal", "content_filter"):
                raise ModelFailed("the model refused")
            if ending in ("length", "max_tokens", "model_context_window_exceeded"):
                raise ModelFailed("the model's answer was cut short")
            # A server that ignores the schema tends to give the JSON in a code fence.
            return json.loads(text[text.index("{") : text.rindex("}") + 1])
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise ModelFailed("the model's answer is not the JSON that was asked for") from None


def _refusal(status: int, retry_after: str) -> ModelFailed:
    if 300 <= status < 400:
        return ModelFailed(f"the endpoint answered with a redirect (HTTP {status}), which is never followed")
    is_passing = status in (408, 409, 429) or status >= 500
    pause = min(int(retry_after), LONGEST_PAUSE) if retry_after.isdecimal() else 1
    return ModelFailed(f"the endpoint answered HTTP {status}", pause if is_passing else None)
