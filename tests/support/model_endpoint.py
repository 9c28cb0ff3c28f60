"""A scripted model on loopback, for running the real agents offline.

    with ModelEndpoint() as model:
        model.script(Call("Write", {"file_path": path, "content": "x"}), "Done.")
        subprocess.run(model.claude_command("write it"), env={**os.environ, **model.claude_environment()})
        assert "write it" in model.heard()

A step is a tool call or, as a string, the reply that ends a turn.
"""

import json
import subprocess
import threading
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

# scripts/test installs both agents here.
AGENT_PROGRAMS = Path(__file__).parents[2] / "build/tools/agents/node_modules/.bin"


@dataclass(frozen=True)
class Call:
    tool: str
    # An object, or the text of one of Codex's free-form tools, such as `apply_patch`.
    input: dict | str


class ModelEndpoint:
    def __init__(self):
        # The bodies of the requests that took a step.
        self.requests = []
        self._steps = deque()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.endpoint = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def script(self, *steps):
        self._steps.extend(steps)

    def heard(self):
        """The conversation as the agent last sent it, with its tools' results, as one text."""
        last = self.requests[-1]
        return json.dumps(last.get("messages") or last["input"], ensure_ascii=False)

    def claude_environment(self):
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "scripted",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def claude_command(self, prompt, *options):
        tools = "--allowedTools=Read,Write,Edit,Bash"
        return [
            str(AGENT_PROGRAMS / "claude"),
            "-p",
            prompt,
            "--permission-mode=acceptEdits",
            tools,
            *options,
        ]

    def codex_command(self, prompt, *options, model="gpt-5.5"):
        """With no `model`, Codex takes its default, which works through scripts for the `exec` tool."""
        settings = [
            "model_provider=scripted",
            f'model_providers.scripted={{name="scripted",base_url="{self.url}/v1",wire_api="responses"}}',
            "analytics.enabled=false",
            "check_for_update_on_startup=false",
            "features.plugins=false",
        ]
        # With an older bubblewrap, Codex's own sandbox needs a home outside /tmp, which no test has.
        can_confine = b"--argv0" in subprocess.run(["bwrap", "--help"], capture_output=True).stdout
        settings.append(f"sandbox_mode={'workspace-write' if can_confine else 'danger-full-access'}")
        flags = [f"--config={setting}" for setting in settings]
        flags += [f"--model={model}"] if model else []
        return [str(AGENT_PROGRAMS / "codex"), "exec", *flags, *options, prompt]

    def next_step(self, request):
        # A request that offers no tools is the agent's own housekeeping, such as naming the session.
        if not request.get("tools") and not any("tools" in item for item in request.get("input", ())):
            return "Untitled"
        return self.take_step(request)

    def take_step(self, request):
        self.requests.append(request)
        return self._steps.popleft() if self._steps else "The script has ended."


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/v1/chat/completions":
            self._complete(request)
            return
        events = {"/v1/messages": _messages, "/v1/responses": _responses}.get(self.path.partition("?")[0])
        if events is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for kind, fields in events(self.server.endpoint.next_step(request), request["model"]):
            self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

    def _complete(self, request):
        """As aider asks: for text, with no tools."""
        delta = {"role": "assistant", "content": self.server.endpoint.take_step(request)}
        choice = {"index": 0, "finish_reason": "stop", "delta" if request.get("stream") else "message": delta}
        reply = json.dumps({"id": uuid4().hex, "model": request["model"], "created": 0, "choices": [choice]})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {reply}\n\ndata: [DONE]\n\n" if request.get("stream") else reply).encode())

    def log_message(self, *_):
        pass


def _messages(step, model):
    if isinstance(step, Call):
        block = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": step.tool, "input": {}}
        delta, reason = {"type": "input_json_delta", "partial_json": json.dumps(step.input)}, "tool_use"
    else:
        block, delta, reason = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}, "end_turn"
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": model}
    yield "message_start", {"message": {**message, "content": [], "stop_reason": None, "usage": usage}}
    yield "content_block_start", {"index": 0, "content_block": block}
    yield "content_block_delta", {"index": 0, "delta": delta}
    yield "content_block_stop", {"index": 0}
    yield "message_delta", {"delta": {"stop_reason": reason}, "usage": usage}
    yield "message_stop", {}


def _responses(step, model):
    if isinstance(step, str):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step}]}
    elif isinstance(step.input, str):
        item = {"type": "custom_tool_call", "call_id": uuid4().hex, "name": step.tool, "input": step.input}
    else:
        arguments = json.dumps(step.input)
        item = {"type": "function_call", "call_id": uuid4().hex, "name": step.tool, "arguments": arguments}
    response = {"id": f"resp_{uuid4().hex}", "model": model}
    yield "response.created", {"response": response}
    yield "response.output_item.done", {"item": item}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    yield "response.completed", {"response": {**response, "usage": usage}}
