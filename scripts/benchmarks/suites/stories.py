"""Stories against git blame, memory against gam, a long transcript, and what the sidecar costs a mount."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from benchmarks.harness import OURS, Bench, commit_all, seconds, sh
from overtrace import api
from overtrace.story.db import records
from overtrace.story.db.database import StoryDatabase
from overtrace.story.land.fingerprints import mark
from overtrace.story.memory.store import DEFAULT_REF
from overtrace.story.types import Binding, short_id

COUNT = 10_000
TRANSCRIPT_BYTES = 500 << 20
PROGRAMS = Path(sys.executable).parent
OVERTRACE, GAM = PROGRAMS / "overtrace", PROGRAMS / "gam"


def run(bench: Bench) -> None:
    for measure, jobs in (
        (blame, ["story blame"]),
        (memory, ["memory write", "memory search"]),
        (transcript, ["transcript"]),
        (generated, ["generated text"]),
        (writes, ["sidecar"]),
    ):
        if any(map(bench.wants, jobs)):
            measure(bench, bench.copy())


def program(folder: Path, *words: object) -> str:
    return subprocess.run(
        list(map(str, words)), cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def blame(bench: Bench, folder: Path) -> None:
    """The other stories are spread over the repository's files, and hold marks of their real lines."""
    files = sorted(name for name in sh("git ls-files '*.py'", folder).split("\n") if name)
    path = max(files, key=lambda name: (folder / name).stat().st_size)
    sh(
        f"sed -i '100a retry_key = new_key()' '{path}'; git commit -qam 'A key, because of retries'",
        folder,
    )
    with api.Repo(folder) as repo, StoryDatabase(repo.store.folder) as database:
        real = records.load_story(database, api.story_land(repo)["story"]["id"])
        start = sh("git rev-parse HEAD~", folder).strip()
        with database.db.transaction():
            for n in range(COUNT - 1):
                name = files[n % len(files)]
                lines = (folder / name).read_text(errors="replace").split("\n")[n // len(files) * 30 :][:30]
                story = replace(
                    real, id=short_id(n), paths=[name], marks=sorted(set(map(mark, lines))), commit=start
                )
                records.save(database, story)
                records.save(database, Binding(short_id(n) + "0" * 28, story.id))
    for job, target, limit in (("20 lines", f"{path}:90-110", ["-L90,110"]), ("a whole file", path, [])):
        actions = {
            OURS: lambda target=target: program(folder, OVERTRACE, "story", "blame", target),
            "git blame": lambda limit=limit: program(folder, "git", "blame", *limit, path),
        }
        assert "because of retries" in actions[OURS]()
        bench.compare(f"story blame of {job}, {COUNT:,} stories", actions)


def memory(bench: Bench, folder: Path) -> None:
    source = bench.scratch / "memories"
    for n in range(COUNT):
        record = {"schema_version": 1, "id": f"m{n}", "type": "semantic", "tags": [], "metadata": {}}
        record |= {"content": f"Service {n} reads topic-{n % 997} from the queue"}
        record |= dict.fromkeys(("created_at", "updated_at"), "2027-01-01T00:00:00.000Z")
        (source / f"memories/semantic/m{n}").mkdir(parents=True)
        (source / f"memories/semantic/m{n}/memory.json").write_text(json.dumps(record, indent=2) + "\n")
    commit_all(source)
    sh(f"git fetch -q '{source}' HEAD:{DEFAULT_REF}; '{OVERTRACE}' memory import --git", folder)
    programs = {OURS: [OVERTRACE, "memory"], "gam": [GAM]}
    bench.compare(
        f"memory write, {COUNT:,} memories",
        {
            name: lambda words=words: program(folder, *words, "write", bench.name("fact"))
            for name, words in programs.items()
        },
    )
    if not bench.wants("memory search"):
        return
    # Once each, since gam runs git three times for every memory.
    taken = {
        name: seconds(lambda words=words: program(folder, *words, "search", "topic-996"))
        for name, words in programs.items()
    }
    bench.report(f"memory search, {COUNT:,} memories", {name: each * 1000 for name, each in taken.items()})


def transcript(bench: Bench, folder: Path) -> None:
    os.environ["CLAUDE_CONFIG_DIR"] = str(bench.scratch / "claude")
    file = bench.scratch / "claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(folder)) / "long.jsonl"
    file.parent.mkdir(parents=True)

    def turn(request: str, path: str, line: str) -> str:
        edit = {"file_path": str(folder / path), "old_string": "", "new_string": line}
        contents = [
            ("user", request),
            ("assistant", [{"type": "text", "text": f"I'll add {line}, because the gateway needs it."}]),
            ("assistant", [{"type": "tool_use", "id": "a", "name": "Bash", "input": {"command": "cat log"}}]),
            ("user", [{"type": "tool_result", "tool_use_id": "a", "content": "a line of output\n" * 500}]),
            ("assistant", [{"type": "tool_use", "id": "b", "name": "Edit", "input": edit}]),
            ("user", [{"type": "tool_result", "tool_use_id": "b", "content": "done"}]),
        ]
        return "".join(
            json.dumps({"type": kind, "message": {"content": each}}) + "\n" for kind, each in contents
        )

    with file.open("w") as stream:
        while stream.tell() < TRANSCRIPT_BYTES:
            stream.write(turn("Do something else", "pay.py", f"other_{stream.tell()} = 1"))
        stream.write(turn("Fix the retry", "pay.py", "retry_key = new_key()"))
    (folder / "pay.py").write_text("retry_key = new_key()\n")
    draft(bench, folder, "a 500 MB transcript", "Fix the retry")
    file.unlink()


def generated(bench: Bench, folder: Path) -> None:
    for number in range(100):
        rows = (f"INSERT INTO t{number} VALUES ({row}, {row * 7});\n" for row in range(18_000))
        (folder / f"generated{number}.sql").write_text("".join(rows))
    draft(bench, folder, "60 MB of generated text", "98 other files")


def draft(bench: Bench, folder: Path, source: str, expected: str) -> None:
    start = time.perf_counter()
    with subprocess.Popen(
        [OVERTRACE, "story", "draft"], cwd=folder, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout and expected in process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    bench.report(f"draft from {source}", {OURS: (time.perf_counter() - start) * 1000})
    bench.report(f"draft from {source}, peak memory", {OURS: usage.ru_maxrss / 1024}, "MB")


def writes(bench: Bench, folder: Path) -> None:
    """Two repositories, since one sidecar serves every mount of a store."""
    mounts = {}
    for name, root, setting in ((OURS, folder, "1"), ("no sidecar", bench.copy(), "0")):
        repo = bench.cleanup.enter_context(api.Repo(root, {**os.environ, "OVERTRACE_SIDECAR": setting}))
        mounts[name] = Path(api.mount(repo, "writes")["path"])
        bench.cleanup.callback(api.unmount, repo, "writes")

    def save(mount: Path) -> None:
        for n in range(1000):
            (mount / f"file{n % 50}.py").write_text(f"value = {time.time_ns()}\n" * 20)

    time.sleep(5)  # the sidecar looks for landings once, as it starts
    bench.compare(
        "1,000 saves with the sidecar running",
        {name: lambda m=mount: save(m) for name, mount in mounts.items()},
    )
