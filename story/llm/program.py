"""The user's own `claude` or `codex` as the model. Only `egress` may use this.

It runs headless in an empty folder, with its login and its choice of model, and with no tool, hook or server.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .errors import ModelFailed
from .policy import Policy

_CLAUDE_OPTIONS = (
    *("--print", "--tools=", "--strict-mcp-config", "--safe-mode", "--no-session-persistence"),
    "--system-prompt=Follow the instructions at the start of the message.",
)
_CODEX_FEATURES = """shell_tool unified_exec code_mode code_mode_only multi_agent multi_agent_v2 apps plugins
hooks memories view_image image_generation browser_use computer_use goals sleep_tool tool_suggest"""
# Codex gives a model whichever tools its catalog lists, whatever the features say.
_NO_TOOLS: dict[str, object] = {
    "shell_type": "disabled",
    "apply_patch_tool_type": None,
    "tool_mode": None,
    "multi_agent_version": None,
    "experimental_supported_tools": [],
    "supports_search_tool": False,
}


class Program:
    def __init__(self, policy: Policy, environ: Mapping[str, str]) -> None:
        self._policy, self._name = policy, policy.endpoint
        # A relative entry of PATH would let the repository supply the program.
        folders = filter(os.path.isabs, environ.get("PATH", os.defpath).split(os.pathsep))
        found = shutil.which(self._name, path=os.pathsep.join(folders))
        if found is None:
            raise ModelFailed(f"{self._name} is not on PATH")
        self._path = found
        self._environ = {name: value for name, value in environ.items() if not name.startswith("OVERTRACE_")}

    def request(self, instructions: str, question: str, schema: Mapping[str, Any]) -> bytes:
        shape = f"Answer with JSON alone, in this schema: {json.dumps(schema)}"
        return f"{instructions}\n\n{shape}\n\n{question}".encode()

    def send(self, request: bytes) -> str:
        with tempfile.TemporaryDirectory(prefix="overtrace-model-") as folder:
            options = _CLAUDE_OPTIONS if self._name == "claude" else self._codex_options(folder)
            model = [] if self._policy.model == "default" else [f"--model={self._policy.model}"]
            return self._run([*options, *model], folder, request)

    def _codex_options(self, folder: str) -> list[str]:
        catalog = Path(folder, "models.json")
        try:
            models = json.loads(self._run(["debug", "models"], folder))["models"]
            catalog.write_text(json.dumps({"models": [each | _NO_TOOLS for each in models]}))
            servers = [each["name"] for each in json.loads(self._run(["mcp", "list", "--json"], folder))]
        except (ValueError, LookupError, TypeError):
            raise ModelFailed("this version of codex cannot be run without tools") from None
        settings = [f"model_catalog_json={json.dumps(str(catalog))}", 'web_search="disabled"', "notify=[]"]
        settings += ['approval_policy="never"', "project_doc_max_bytes=0"]
        settings += [
            f"tools.{name}.enabled=false" for name in ("experimental_request_user_input", "update_plan")
        ]
        settings += [f"features.{name}=false" for name in _CODEX_FEATURES.split()]
        settings += [
            "mcp_servers={" + ",".join(f"{json.dumps(name)}={{enabled=false}}" for name in servers) + "}"
        ]
        options = ["exec", "--skip-git-repo-check", "--ephemeral", "--sandbox=read-only", "--color=never"]
        return [*options, *(f"--config={setting}" for setting in settings)]

    def _run(self, arguments: Sequence[str], folder: str, given: bytes = b"") -> str:
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                [self._path, *arguments],
                stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=self._environ, start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            raise ModelFailed(f"{self._name} could not be started", str(error)) from None
        with process:
            try:
                output, errors = process.communicate(given, self._policy.timeout)
            except subprocess.TimeoutExpired:
                raise ModelFailed(f"the model did not answer within {self._policy.timeout} s") from None
            finally:
                if process.returncode is None:  # its launcher has a child, so the whole group goes
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            said = (output.strip() or errors.strip()).decode(errors="replace").rpartition("\n")[2]
            raise ModelFailed(f"{self._name} exited with status {process.returncode}", said)
        return output.decode(errors="replace")
