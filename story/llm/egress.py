"""The only code that talks to a model. It sends only what the policy allows, and writes it down."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from overtrace.story.db import records
from overtrace.story.db.database import StoryDatabase
from overtrace.story.types import Call, Event, Story, short_id
from overtrace.story.write.english import flat
from overtrace.worktree.secrets.scrubber import Scrubber

from .endpoint import Endpoint
from .errors import ModelFailed
from .policy import PROGRAMS, Policy, is_local, trusted
from .program import Program

TRIES = 3
LONGEST_ERROR = 300

# Where there is not room for every event, the later kinds are left out.
_PRIORITY = ("note", "request", "commit", "test", "attempt", "statement", "change")


class Egress:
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
            raise ModelFailed(f'{endpoint} sends to another machine, and story.inference is "local"')
        variable = trusted(home).get(endpoint)
        if variable is None:
            raise ModelFailed(
                f"this machine does not trust {endpoint}; run `overtrace story trust {endpoint}`"
            )
        key = environ.get(variable, "").strip()
        if variable and not (key and key.isascii() and key.isprintable()):
            raise ModelFailed(f"${variable} does not hold a key")
        scrubber.learn([key])
        self._model = Program(policy, environ) if endpoint in PROGRAMS else Endpoint(policy, key)
        self.database, self.policy, self.scrubber = database, policy, scrubber

    def sendable(self, story: Story) -> list[Event]:
        """The events that may go, as many as fit."""
        # Prose can quote a file without naming it, so one excluded file keeps the whole story back.
        paths = {*story.paths, *(path for each in story.events for path in each.paths)}
        if any(map(self.policy.excludes, paths)):
            return []
        budget, kept = self.policy.max_bytes, set()
        for event in sorted(
            story.events, key=lambda each: (_PRIORITY.index(each.kind), not each.role, -each.time)
        ):
            size = len(json.dumps(self._shown(event), ensure_ascii=False).encode())
            if self.policy.allows(event) and not event.minor and size <= budget:
                budget -= size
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
        question = {"evidence": list(map(self._shown, events))}
        question |= {"claims": self.scrubber.clean_data(list(claims))} if claims else {}
        files = tuple(sorted({path for event in events for path in event.paths}))
        for tries_left in reversed(range(TRIES)):
            body = self._model.request(instructions, json.dumps(question, ensure_ascii=False), schema)
            now = time.time()
            call = Call(
                short_id(story.id, now), story.id, now, purpose, self.policy.endpoint, self.policy.model,
                tuple(event.id for event in events), files, len(body),
            )  # fmt: skip
            # Before it is sent, so that a kill cannot leave a call out of the manifest.
            with self.database.db.transaction(durable=True):
                records.save(self.database, call)
            try:
                answer = _json_in(self._model.send(body))
            except ModelFailed as failure:
                detail = flat(self.scrubber.shorten(failure.detail, LONGEST_ERROR)).rstrip(".")
                outcome = f"{failure}: {detail}" if detail else str(failure)
                records.save(self.database, replace(call, outcome=outcome))
                if failure.pause is None or not tries_left:
                    raise ModelFailed(outcome) from None
                time.sleep(failure.pause)
            else:
                records.save(self.database, replace(call, outcome="answered"))
                break
        return answer

    def _shown(self, event: Event) -> dict[str, str]:
        """Scrubbed again, since a value may have been put in `.env` after the event was stored."""
        kind = "note on a rejected approach" if event.rejected else event.kind
        return {"id": event.id, "kind": kind, "text": self.scrubber.clean(event.text)}


def _json_in(text: str) -> Any:
    """A model that is not held to the schema tends to give the JSON in a code fence."""
    try:
        return json.loads(text[text.index("{") : text.rindex("}") + 1])
    except (ValueError, RecursionError):
        raise ModelFailed("the model's answer is not the JSON that was asked for") from None
