"""A model behind an OpenAI or Anthropic style HTTP API. Only `egress` may use this."""

from __future__ import annotations

import json
import threading
import urllib.request
from collections.abc import Mapping
from concurrent.futures import Future
from http.client import HTTPException
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from .errors import ModelFailed
from .policy import Policy, is_local

LARGEST_REPLY = 1 << 20
LONGEST_PAUSE = 10

# OpenAI's reasoning models refuse the first, and many compatible hosts the second.
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")


class Endpoint:
    def __init__(self, policy: Policy, key: str) -> None:
        self._policy, self._key = policy, key
        host = urlsplit(policy.endpoint).hostname or ""
        self._token_limit = _TOKEN_LIMITS[host == "api.openai.com" or host.endswith(".openai.azure.com")]
        self._takes_schema = True

    def request(self, instructions: str, question: str, schema: Mapping[str, Any]) -> bytes:
        policy, asked = self._policy, {"role": "user", "content": question}
        if not self._takes_schema:
            instructions += f"\n\nAnswer with JSON alone, in this schema: {json.dumps(schema)}"
        fields: dict[str, Any]
        if policy.api == "anthropic":
            fields = {"system": instructions, "messages": [asked], "max_tokens": policy.max_tokens}
            shape: dict[str, Any] = {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
        else:
            messages = [{"role": "system", "content": instructions}, asked]
            fields = {"messages": messages, self._token_limit: policy.max_tokens}
            named = {"name": "story", "strict": True, "schema": schema}
            shape = {"response_format": {"type": "json_schema", "json_schema": named}}
        return json.dumps({"model": policy.model, **fields, **(shape if self._takes_schema else {})}).encode()

    def send(self, request: bytes) -> str:
        """The model's text. A socket's timeout starts again with every byte, so the call has its own."""
        reply: Future[bytes] = Future()

        def post() -> None:
            try:
                reply.set_result(self._post(request))
            except Exception as error:
                reply.set_exception(error)

        threading.Thread(target=post, daemon=True).start()
        try:
            return self._text(reply.result(self._policy.timeout))
        except TimeoutError:
            raise ModelFailed(f"the model did not answer within {self._policy.timeout} s") from None
        except (OSError, HTTPException) as error:
            raise ModelFailed("the endpoint could not be reached", str(error)) from None

    def _post(self, body: bytes) -> bytes:
        policy = self._policy
        is_near, base = is_local(policy.endpoint), policy.endpoint
        if is_near:  # `localhost` is pinned, since a resolver could send it anywhere
            base = base.replace("http://localhost", "http://127.0.0.1", 1)
        base += "" if base.count("/") > 2 else "/v1"
        # Some hosts refuse urllib's own name.
        headers = {"Content-Type": "application/json", "User-Agent": f"overtrace/{version('overtrace')}"}
        headers |= {"Authorization": f"Bearer {self._key}"} if self._key else {}
        headers |= {"anthropic-version": "2023-06-01"} if policy.api == "anthropic" else {}
        # With no handler for them, redirects are not followed.
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.HTTPSHandler())
        if not is_near:
            opener.add_handler(urllib.request.ProxyHandler())
        route = "messages" if policy.api == "anthropic" else "chat/completions"
        request = urllib.request.Request(f"{base}/{route}", body, headers)
        with opener.open(request, timeout=policy.timeout + 1) as reply:
            content: bytes = reply.read(LARGEST_REPLY + 1)
            if reply.status != 200:
                raise self._refusal(reply.status, reply.headers.get("retry-after", ""), content)
        if len(content) > LARGEST_REPLY:
            raise ModelFailed("the model's answer is too long")
        return content

    def _refusal(self, status: int, retry_after: str, content: bytes) -> ModelFailed:
        """A parameter that the host names in its complaint is changed, and the call is worth trying again."""
        if 300 <= status < 400:
            return ModelFailed(
                f"the endpoint answered with a redirect (HTTP {status}), which is never followed"
            )
        text = content.decode(errors="replace")
        pause = None
        if status in (400, 422) and self._policy.api == "openai" and self._token_limit in text:
            self._token_limit, pause = _TOKEN_LIMITS[self._token_limit == _TOKEN_LIMITS[0]], 0
        elif status in (400, 422) and self._takes_schema:
            self._takes_schema = not any(
                name in text for name in ("response_format", "json_schema", "output_config")
            )
            pause = None if self._takes_schema else 0
        elif (status in (408, 409, 429) or status >= 500) and "insufficient_quota" not in text:
            pause = min(int(retry_after), LONGEST_PAUSE) if retry_after.isdecimal() else 1
        return ModelFailed(f"the endpoint answered HTTP {status}", error_text(text), pause)

    def _text(self, content: bytes) -> str:
        try:
            reply = json.loads(content)
            if reply.get("error"):  # some gateways send their errors with status 200
                raise ModelFailed(
                    "the endpoint reported an error", error_text(content.decode(errors="replace"))
                )
            if self._policy.api == "anthropic":
                ending = reply["stop_reason"]
                text = "".join(block["text"] for block in reply["content"] if block["type"] == "text")
            else:
                choice = reply["choices"][0]
                ending = "refusal" if choice["message"].get("refusal") else choice["finish_reason"]
                text = str(choice["message"]["content"])
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise ModelFailed("the model's answer is not the JSON that was asked for") from None
        if ending in ("refusal", "content_filter"):
            raise ModelFailed("the model refused")
        if ending in ("length", "max_tokens", "model_context_window_exceeded"):
            raise ModelFailed("the model's answer was cut short; story.max_tokens sets the limit")
        return text


def error_text(body: str) -> str:
    """The message of an error in any provider's JSON, or else the body itself."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return body
    found = found[0] if isinstance(found, list) and found else found
    while isinstance(found, dict):
        found = next((found[key] for key in ("error", "message", "detail") if found.get(key)), body)
    return str(found)
