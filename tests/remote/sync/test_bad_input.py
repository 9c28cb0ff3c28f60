"""Whatever a remote holds, nothing unsafe or unsound enters the store."""

import random
import struct
from contextlib import suppress

import pytest
import zstandard
from msgspec.msgpack import encode

from overtrace import api
from overtrace.remote.backends.buckets import FolderBucket
from overtrace.remote.errors import Invalid
from overtrace.remote.format import packs
from overtrace.remote.format.log import Position, Repository
from overtrace.remote.format.packs import PackWriter, read_pack
from overtrace.remote.format.records import Pack, Record
from overtrace.remote.sync import validate_trees
from overtrace.store.content import trees
from overtrace.store.content.files import CHUNK
from overtrace.store.content.objects import object_id
from overtrace.store.content.trees import FILE, FOLDER, SYMLINK, Entry
from support.history import read, record
from support.remotes import names, sync

CONTENT = b"content\n"
A_FILE = Entry(FILE, len(CONTENT), object_id(CONTENT))
A_LINK = A_FILE._replace(mode=SYMLINK)
INNER = trees.encode({b"x": A_FILE})
A_FOLDER = Entry(FOLDER, 0, object_id(INNER))
ID = "ab" * 12


def raw_tree(*entries):
    """Encodes whatever it is given."""
    records = b"".join(struct.pack("<HQ32s", *entry) for _, entry in entries)
    return struct.pack("<I", len(entries)) + records + b"\0".join(name for name, _ in entries)


def pack_of(*objects):
    writer = PackWriter()
    for data in dict.fromkeys(objects):
        writer.add(object_id(data), data)
    return writer.finish()


def publish(folder, root, *objects, pack=None, facts=()):
    """Put a trace named `sent` on the remote, as a machine that follows no rules might."""
    pack = pack or pack_of(CONTENT, INNER, *objects, root)
    values = {
        "about": ("sent", "overlay", 1, "elsewhere"),
        "state": ("open", None),
        "line": (ID, ID),
        f"c/{ID}": (0, None, None, 1, "base"),
        f"c/{ID}/t": object_id(root),
        **dict(facts),
    }
    named = Pack.of(pack, struct.unpack_from("<I", pack, 4)[0], 0)
    remote = Repository(FolderBucket(folder), "default")
    remote.write_pack(named.name, pack)
    scope = {"trace/" + "cd" * 16: {key: encode(value) for key, value in values.items() if value is not None}}
    remote.append(Position(), Record([named], scope).encode())


def refused(project, words):
    api.checkpoint(project.repo)
    counts = "SELECT (SELECT count(*) FROM objects), (SELECT count(*) FROM promised)"
    before = project.repo.store.db.row(counts)
    with pytest.raises(Invalid, match=words):
        sync(project)
    assert names(project) == []
    return project.repo.store.db.row(counts) == before


def test_a_well_formed_trace_from_a_stranger_is_taken(bob, folder):
    publish(folder, raw_tree((b"a", A_FOLDER), (b"b", A_LINK), (b"c:d\\e", A_FILE)))
    sync(bob)
    assert read(bob, "sent", "a/x") == CONTENT


BAD_TREES = {
    "dot dot": ([(b"..", A_FOLDER)], "leads out"),
    "dot": ([(b".", A_FOLDER)], "leads out"),
    "backslash": ([(b"..\\x", A_FILE)], "leads out"),
    "absolute": ([(b"/tmp/x", A_FILE)], "not one file name"),
    "empty": ([(b"", A_FILE)], "not one file name"),
    "long": ([(b"x" * 2000, A_FILE)], "not one file name"),
    "git": ([(b".git", A_FOLDER)], "git's own"),
    "git in capitals": ([(b".GIT", A_FILE)], "git's own"),
    "git on macOS": ([(".g\u200cit".encode(), A_FOLDER)], "git's own"),
    "git on Windows": ([(b".git::$INDEX_ALLOCATION", A_FOLDER)], "git's own"),
    "twice": ([(b"a", A_LINK), (b"a", A_FOLDER)], "a name twice"),
    "unsorted": ([(b"b", A_FILE), (b"a", A_FILE)], "out of order"),
    "through a symlink": ([(b"a", A_LINK), (b"a/x", A_FILE)], "not one file name"),
    "through a symlink by case": ([(b"A", A_LINK), (b"a", A_FOLDER)], "through a symlink"),
    "device": ([(b"a", A_FILE._replace(mode=0o60644))], "special"),
    "setuid": ([(b"a", A_FILE._replace(mode=0o104755))], "set-user-ID"),
    "wrong size": ([(b"a", A_FILE._replace(size=3))], "another size"),
    "huge": ([(b"a", A_FILE._replace(size=1 << 60))], "impossible size"),
    "wrong chunks": ([(b"a", A_FILE._replace(size=CHUNK + 1))], "another size"),
    "absent file": ([(b"a", A_FILE._replace(id=bytes(32)))], "the remote lacks"),
    "absent folder": ([(b"a", A_FOLDER._replace(id=bytes(32)))], "the remote lacks"),
    "file as folder": ([(b"a", A_FOLDER._replace(id=A_FILE.id))], "malformed"),
}


@pytest.mark.parametrize(("entries", "words"), BAD_TREES.values(), ids=BAD_TREES)
def test_a_bad_tree_is_refused_before_anything_is_written(bob, folder, entries, words):
    bad = raw_tree(*entries)
    publish(folder, raw_tree((b"deeper", Entry(FOLDER, 0, object_id(bad))), (b"fine", A_FILE)), bad)
    assert refused(bob, words)


def test_a_bad_tree_that_the_store_has_as_a_file_is_still_refused(bob, folder):
    bad = raw_tree((b"..", A_FOLDER))
    bob.write({"innocent": bad})
    publish(folder, bad)
    assert refused(bob, "leads out")


@pytest.mark.parametrize(
    ("levels", "names_each"), [(60, [b"a", b"b"]), (validate_trees.MAX_DEPTH + 1, [b"a"])]
)
def test_a_tree_that_is_too_large_written_out_is_refused(bob, folder, levels, names_each):
    chain = [INNER]
    for _ in range(levels):
        chain.append(trees.encode(dict.fromkeys(names_each, Entry(FOLDER, 0, object_id(chain[-1])))))
    publish(folder, chain[-1], *chain)
    assert refused(bob, "entries or 2,048 levels")


@pytest.mark.parametrize(
    "facts",
    [
        {"about": ("../x", "overlay", 1, "m")},
        {"about": ("x", "other", 1, "m")},
        {"state": ("odd", None)},
        {"state": None},
        {"line": (ID, "ef" * 12)},
        {f"c/{ID}": (None, None, None, 1, "base")},
        {f"c/{ID}": (0, None, None, -1, "base")},
        {f"c/{ID}/t": None},
        {f"c/{ID}/t": b"short"},
        {f"c/{ID}/m": "x" * 100_000},
        {f"c/{ID}/p": 5},
        {f"c/{ID}/a/bad key": "x"},
        {"hold/two\nlines": True},
        {"c/" + "ef" * 12: (5, ID, ID, 1, "edit"), "c/" + "ef" * 12 + "/t": object_id(INNER)},
    ],
    ids=lambda facts: str(facts)[:50],
)
def test_malformed_facts_are_refused(bob, folder, facts):
    publish(folder, INNER, facts=facts)
    refused(bob, "could not sync")


def test_one_bad_trace_does_not_stop_the_others(alice, bob, folder):
    publish(folder, raw_tree((b"..", A_FOLDER)))
    record(alice, "fix", {"b.txt": "new\n"})
    for each in (alice, bob):
        assert "leads out of its folder" in each.json("sync", status=1)["message"]
    assert read(bob, "fix", "b.txt") == b"new\n"


def test_what_no_machine_would_take_is_not_sent(alice, bob):
    alice.write({"tool": "x"})
    (alice.root / "tool").chmod(0o4755)
    record(alice, "fix", {"b.txt": "new\n"})
    with pytest.raises(Invalid, match="'tool', which is a special or set-user-ID file"):
        sync(alice)
    assert sync(bob)["failed"] == []


def test_the_remote_cannot_change_the_files_of_a_known_checkpoint(bob, folder):
    publish(folder, INNER)
    sync(bob)
    other = trees.encode({b"x": A_LINK, b"y": A_FILE})
    remote = Repository(FolderBucket(folder), "default")
    pack = Pack.of(pack_of(other), 1, 0)
    remote.write_pack(pack.name, pack_of(other))
    change = Record([pack], {"trace/" + "cd" * 16: {f"c/{ID}/t": encode(object_id(other))}})
    remote.append(Position.of(*remote.read_log(Position())[-1]), change.encode())
    sync(bob)
    assert bob.repo.store.traces.head(bob.repo.trace("sent")).tree == object_id(INNER)


def lying_pack(id, size, data):
    writer = PackWriter()
    writer.add_frame(id, size, zstandard.compress(data)[4:])
    return writer.finish()


BAD_PACKS = {
    "wrong hash": (lying_pack(object_id(INNER), len(INNER), INNER[::-1]), "does not match its hash"),
    "bomb": (lying_pack(object_id(INNER), len(INNER), bytes(200 << 20)), "unpacks past its stated size"),
    "cut off": (pack_of(CONTENT, INNER)[:-3], "cut off"),
    "cut off in the index": (pack_of(CONTENT, INNER)[:50], "cut off"),
    "too large": (lying_pack(object_id(INNER), packs.MAX_OBJECT + 1, INNER), "more than 32 MiB"),
}


@pytest.mark.parametrize(("pack", "words"), BAD_PACKS.values(), ids=BAD_PACKS)
def test_a_bad_pack_is_refused(bob, folder, pack, words):
    with pytest.raises(Invalid, match=words):
        list(read_pack(pack))
    publish(folder, INNER, pack=pack)
    assert refused(bob, words)


def test_damaged_content_is_noticed_when_it_is_read(alice, bob, folder):
    noise = random.Random(1).randbytes(1000)
    record(alice, "fix", {"x": noise})
    sync(alice), sync(bob)
    (file,) = folder.glob("repositories/default/packs/*")
    sound = file.read_bytes()
    file.write_bytes(sound.replace(noise, noise[::-1]))
    with pytest.raises(Invalid, match="does not match its hash"):
        read(bob, "fix", "x")
    file.write_bytes(sound)
    assert read(bob, "fix", "x") == noise


@pytest.mark.parametrize("damage", [lambda data: data[:-5], lambda data: b"OTL3" + data[4:], None])
def test_a_damaged_or_missing_record_is_named(alice, bob, folder, damage):
    for text in "12":
        record(alice, "fix", {"x": text})
        sync(alice)
    file = folder / "repositories/default/log/000000000001"
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    assert refused(bob, "record")


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice([0, 1, 1, 1, 40])] = chance.choice(
            [b"", b"\0", b"\xff", chance.randbytes(1)]
        )
    return bytes(data)


def test_mutated_packs_trees_and_records_are_refused_or_sound():
    chance = random.Random(7)
    tree = raw_tree((b".gi", A_FILE), (b"a", A_LINK), (b"b", A_FOLDER))
    pack = pack_of(CONTENT * 20, INNER, tree)
    log_record = Record([Pack.of(pack, 3, 0)], {"scope": {"key": b"value"}}).encode()
    for _ in range(3000):
        with suppress(Invalid):
            for slot, _, data in read_pack(mutated(pack, chance)):
                assert (object_id(data), len(data)) == (slot.id, slot.size)
        with suppress(Invalid):
            for name, entry in validate_trees.parse_tree(mutated(tree, chance)).items():
                validate_trees.check_entry(name, entry)
                assert name not in (b"", b".", b"..", b".git") and b"/" not in name
        with suppress(Invalid):
            assert Record.decode(mutated(log_record, chance)) == Record.decode(log_record)
