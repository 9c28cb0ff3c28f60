"""Each parser of outside data as a function of bytes, with valid inputs to mutate.

A target may raise only the errors that its callers report. `python -m support.fuzzing NAME SEED ROUNDS`, run
in `tests/`, mutates for longer than the test does.
"""

import bz2
import gzip
import io
import json
import lzma
import random
import resource
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec
import zstandard

from overtrace.agents import hook_events, runner_output
from overtrace.remote.errors import Invalid
from overtrace.remote.format import facts, packs, records
from overtrace.remote.sync import validate_trees
from overtrace.store.content import trees
from overtrace.store.content.objects import object_id
from overtrace.store.errors import Usage
from overtrace.story.transcripts import claude, codex, gemini
from overtrace.story.transcripts.files import Transcript
from overtrace.system import settings
from overtrace.worktree.policy import gitignore
from overtrace.worktree.secrets import archives, passwords, patterns
from overtrace.worktree.secrets.scrubber import Scrubber
from support.archives import tarred, zipped
from support.payloads import Claude, Codex

# Processor time, so that a busy machine changes nothing. Only a hang comes near it.
SECONDS_FOR_ONE = 10
MEMORY = 2 << 30
TARGETS = {}
_WORDS = [
    b"\0",
    b"\xff",
    b"\r\n",
    b"\xef\xbb\xbf",
    b"\\ud800",
    b"\\u0000",
    b"9" * 5000,
    b"1e999",
    b"\xff" * 4,
]
_WORDS += [bytes([letter]) for letter in b"\"'`\\[]{}()<>*?!#=:/@.,- \n"]
_VALUES = [None, True, -1, 10**30, 1e308, "", "\ud800\0", [], [[]], [None], {}, {"type": []}, "9" * 5000]


def target(*seeds):
    def register(function):
        TARGETS[function.__name__] = function, [s.encode() if isinstance(s, str) else s for s in seeds]
        return function

    return register


def _in_file(data, use):
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
        file.write(data)
        file.flush()
        return use(Path(file.name))


def _pack():
    writer = packs.PackWriter()
    for data in (b"one", b"two" * 100):
        writer.add(object_id(data), data)
    return writer.finish()


@target(_pack())
def pack(data):
    with suppress(Invalid):
        assert all(object_id(content) == slot.id for slot, _, content in packs.read_pack(data))


_RECORD = records.Record([records.Pack.of(_pack(), 2, 0)], {"trace": {"key": b"value", "gone": None}})
_FACTS = (
    ["name", "overlay", 1, "machine"],
    [1, "a" * 24, None, 2, "edit"],
    ["a" * 12, ["b" * 24], "", "open", "", "main", [[b"path", b"why"]]],
    ["a" * 40, "main", "", 1],
)
_TREE = {b"a": trees.Entry(trees.FILE, 3, object_id(b"one")), b"b": trees.Entry(0o40000, 0, trees.EMPTY)}


@target(_RECORD.encode(), trees.encode(_TREE), *map(msgspec.msgpack.encode, (_RECORD, *_FACTS)))
def remote_record(data):
    readers = [
        records.Record.decode,
        # Mutations seldom get past the checksum.
        lambda body: records.Record.decode(_RECORD.encode()[:5] + zstandard.compress(body)),
        lambda value: records.decode(value, facts.Place, "a place"),
        lambda tree: [validate_trees.check_entry(*each) for each in validate_trees.parse_tree(tree).items()],
        *(facts.read_about, facts.read_operation, facts.read_origin),
    ]
    for reader in readers:
        with suppress(Invalid):
            reader(data)


@target("*.log\n!keep.log\n/build/\n**/a/**/b*\n[!a-c][[:digit:]]?\\ \n\\#x\ndoc/**\n")
def ignore_patterns(data):
    parsed = gitignore.parse.__wrapped__(data, len(data) % 2 == 0)
    for path in (b"a/x/b.log", b"a/" * 40 + b"a" * 200, data[:60].strip(b"/") or b"x"):
        assert parsed.match(path, False) in (None, True, False)
        parsed.may_match_inside(path)


_PAYLOADS = [Claude("/p").prompt("go"), *Claude("/p").edit("a"), *Codex("/p").edit("a")]
_PAYLOADS += [*Claude("/p").shell("cd x && pytest | tail", "1 passed in 0.1s"), Claude("/p").stop()]


@target(*map(json.dumps, _PAYLOADS))
def hook_payload(data):
    for agent in ("claude", "codex"):
        if event := hook_events.read_event(agent, data):
            json.dumps(event, ensure_ascii=False).encode()
            hook_events.answer(event, "context")


def _claude_record(role, *content):
    message = {"role": role, "content": list(content)}
    return {"type": role, "timestamp": "2026-01-02T03:04:05Z", "cwd": "/p", "message": message}


def _codex_record(kind, **payload):
    return {"type": kind, "timestamp": "2026-01-02T03:04:05Z", "payload": payload}


_EDIT = {"file_path": "/p/a", "old_string": "a", "new_string": "b"}
_RAN = {"id": "1", "cwd": "file:///p", "command": ["sh", "-c", "ls"], "aggregated_output": "", "exit_code": 0}
_CHANGED = {"id": "2", "status": "completed", "changes": {"/p/a": {"type": "add", "content": "b"}}}
_CALL = {
    "id": "3",
    "status": "success",
    "name": "replace",
    "args": _EDIT,
    "result": [{"functionResponse": {}}],
}
_CONVERSATIONS = [
    [
        _claude_record("user", {"type": "text", "text": "Fix it, because it fails."}),
        _claude_record("assistant", {"type": "tool_use", "id": "1", "name": "Edit", "input": _EDIT}),
        _claude_record(
            "assistant", {"type": "tool_use", "id": "2", "name": "Bash", "input": {"command": "ls"}}
        ),
        _claude_record("user", {"type": "tool_result", "tool_use_id": "2", "content": "Exit code 1\nno"}),
    ],
    [
        _codex_record("session_meta", cwd="/p", id="s"),
        _codex_record("event_msg", type="user_message", message="Fix it"),
        _codex_record(
            "response_item", type="function_call", name="shell", call_id="1", arguments='{"cmd":"ls"}'
        ),
        _codex_record("response_item", type="function_call_output", call_id="1", output="Exit code: 1"),
        _codex_record(
            "response_item", type="custom_tool_call", name="apply_patch", input="*** Update File: a\n-a\n+b"
        ),
    ],
    [
        _codex_record("event_msg", type="item_completed", item={"type": "CommandExecution", **_RAN}),
        _codex_record("event_msg", type="item_completed", item={"type": "FileChange", **_CHANGED}),
    ],
    [
        {"type": "user", "id": "1", "content": [{"text": "Fix it"}]},
        {"type": "gemini", "id": "2", "content": "Done", "toolCalls": [_CALL]},
    ],
]


@target(*("\n".join(map(json.dumps, each)) for each in _CONVERSATIONS))
def transcript(data):
    def read(file):
        return [e for kind in (claude.Claude, codex.Codex, gemini.Gemini) for e in Transcript(file, kind())]

    for entry in _in_file(data, read):
        assert {type(entry.text), type(entry.path), type(entry.output)} == {str}
        assert type(entry.status) in (int, type(None)) and type(entry.time) in (int, float)


@target(
    "=== 1 failed, 2 passed, 3 skipped in 0.12s ===\nRan 3 tests in 0.1s\n\nFAILED (failures=1, skipped=1)\n",
    "Tests:       1 failed, 2 passed, 3 total\n\x1b[32m  2 passing (5ms)\n# pass 1\n3 examples, 1 failure\n",
    "--- FAIL: TestA (0.00s)\nok  \tpkg\t0.1s\ntest result: ok. 1 passed; 0 failed; 0 ignored;\n",
    '<?xml version="1.0" encoding="utf-8"?><testsuite><testcase><failure/></testcase></testsuite>',
    "cd 'a b' && CI=1 uv run python -m pytest -q 2>&1 | tail -5; bash -lc \"npm test\"",
)
def runner_text(data):
    text = data.decode(errors="replace")
    tally = runner_output.Tally()
    for piece in (data[:50], data[50:], b""):
        tally.feed(piece)
    runner_output.is_test_command(text[: hook_events.LONGEST_TEXT])
    report = _in_file(data, lambda file: runner_output.junit_counts([file]))
    for output in (tally, text):
        assert runner_output.result_annotations(text, 1, output, report).get("tests", "fail") == "fail"


_SECRETS = (
    "export A_KEY=\"one\\ntwo\" # c\r\nURL=postgres://me:p%40ss@db/x?token=abc\nB='x y'\nAUTH=bWU6c3dvcmQ=\n",
    '{"password": "sword", "env": [{"name": "TOKEN", "value": 123456}]}',
    "db: &a\n  password: |\n    two\n    lines\n  more: [*a, {token: 'x'}]\n",
    "[db]\npassword = '''x'''\na.b = {token = \"y\"}\n",
    'machine a login b password "c d"\nh:1:d:u:p\\:q\n-----BEGIN CERTIFICATE-----\nAAAA\n',
    '<a><password><![CDATA[x]]></password><add key="token" value="&amp;"/></a>',
    "mysql -u me:x -pword --token abc Authorization: Bearer abc12345 \x1b[1msk-abc eyJabcdefgh.a.b\n",
)


@target(*_SECRETS)
def secret_file(data):
    scrubber = Scrubber()
    for name in (b".env", b"secrets.yaml", b"secrets.toml", b"secrets.xml", b"config.py"):
        scrubber.learn_content(name, data)
    scrubber.without_known(data.decode(errors="surrogateescape")).encode()


@target(*_SECRETS)
def scrubbed_text(data):
    scrubber = Scrubber(["sword", "one two three"])
    scrubber.clean(data.decode(errors="surrogateescape")).encode()
    scrubber.clean_settings(data)
    patterns.find_credential(data), passwords.find_password(data)


_FILES = {"a/" + "n" * 120: b"text " * 20, "b.gz": gzip.compress(b"inner", mtime=0)}


@target(
    *(zipped(_FILES), zipped(_FILES, 12), tarred(_FILES)[:3072], b"!<arch>\n%-48s%-10d`\ntext" % (b"a", 4)),
    *(compress(zipped(_FILES)) for compress in (bz2.compress, lzma.compress, zstandard.compress)),
)
def archive(data):
    with suppress(archives.Unreadable):
        for piece in archives.pieces(b"file", io.BytesIO(data)):
            assert len(piece.data) < 1 << 20


@target('allow = ["a", "b"]\n[retention]\ndays = 30\n[story]\na.b = {c = [1.5, 2026-01-02T03:04:05Z]}\n')
def settings_file(data):
    with suppress(Usage):
        found = _in_file(data, lambda file: settings.Settings.read(file, settings.REPOSITORY_KEYS))
        found.strings("allow"), found.table("retention").get("days", 30)


def mutate(chance, data, seeds):
    if data.startswith(b"{") and chance.random() < 0.5:
        with suppress(ValueError):
            lines = [_with_other_value(chance, json.loads(line)) for line in data.splitlines()]
            return "\n".join(map(json.dumps, lines)).encode()
    for _ in range(chance.randint(1, 4)):
        start = chance.randint(0, len(data))
        end = start + chance.choice((0, 1, 1, 2, 4, 16))
        new = chance.choice([b"", chance.randbytes(end - start), chance.choice(_WORDS)])
        if chance.random() < 0.1:
            new = chance.choice(seeds)[chance.randint(0, 50) :][: chance.randint(1, 60)]
        data = data[:start] + new + data[end:]
    if chance.random() < 0.05:
        # Repetition shows up deep recursion, and a pattern whose time is not linear.
        start = chance.randint(0, len(data))
        unit = data[start : start + chance.choice((1, 2, 3, 6, 12))] or b"a"
        data = data[:start] + unit * (100_000 // len(unit)) + data[start:]
    return data


def _with_other_value(chance, value):
    if not value or not isinstance(value, dict | list) or chance.random() < 0.1:
        return chance.choice(_VALUES)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = _with_other_value(chance, value[key])
    return value


def run(name, seed, rounds):
    """It limits this process for good, so call it in one of its own."""

    def give_up(*_):
        sys.exit(f"{name} took more than {SECONDS_FOR_ONE} s for {data[:300]!r}")

    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    signal.signal(signal.SIGPROF, give_up)
    function, seeds = TARGETS[name]
    chance = random.Random(seed)
    for number in range(rounds):
        data = seeds[number] if number < len(seeds) else mutate(chance, chance.choice(seeds), seeds)
        signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_ONE)
        try:
            function(data)
        except Exception as error:
            error.add_note(f"round {number} of seed {seed}: {data[:300]!r}")
            raise
    signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    run(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
