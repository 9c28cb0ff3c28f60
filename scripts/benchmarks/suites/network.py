"""What the private network adds to a start, and to `npm ci` from a registry on this machine."""

import io
import json
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random

from benchmarks.harness import OURS, Bench, commit_all, sh

_PACKAGES, _FILES = 200, 10


class _Registry(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_: object) -> None:
        pass


def run(bench: Bench) -> None:
    folder = bench.copy()
    sh("overtrace run -- true", folder)
    _compare(bench, "`run -- true` in a new trace", folder, "", "true")
    if not bench.wants(job := "`npm ci` from a local registry"):
        return
    packages, project = bench.scratch / "registry", bench.scratch / "web"
    handler = partial(_Registry, directory=packages)
    server = bench.cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    bench.cleanup.callback(server.shutdown)
    project.mkdir()
    wanted = {name: f"http://127.0.0.1:{server.server_port}/{name}.tgz" for name in _publish(packages)}
    (project / "package.json").write_text(json.dumps({"name": "web", "dependencies": wanted}))
    (project / ".gitignore").write_text("node_modules\n")
    quiet = "--no-audit --no-fund --omit-lockfile-registry-resolved=false"
    sh(f"npm install --package-lock-only --cache ../npm-cache {quiet}", project)
    commit_all(project)
    # Each trace has its own /tmp, so every round downloads everything.
    _compare(bench, job, project, f"--host-port {server.server_port}", f"npm ci --cache /tmp/npm {quiet}")


def _compare(bench: Bench, job: str, folder: Path, options: str, command: str) -> None:
    bench.compare(
        job,
        {
            OURS: lambda: sh(f"overtrace run {options} -- {command}", folder),
            "with --host-net": lambda: sh(f"overtrace run --host-net -- {command}", folder),
        },
    )


def _publish(folder: Path) -> list[str]:
    folder.mkdir()
    names, random = [f"package-{number}" for number in range(_PACKAGES)], Random(0)
    for name in names:
        files = {f"{number}.js": f"// {random.randbytes(4000).hex()}" for number in range(_FILES)}
        files["package.json"] = json.dumps({"name": name, "version": "1.0.0"})
        with tarfile.open(folder / f"{name}.tgz", "w:gz") as archive:
            for path, text in files.items():
                entry = tarfile.TarInfo(f"package/{path}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
    return names
