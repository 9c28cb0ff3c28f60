import json
import random

import pytest

from overtrace import api
from overtrace.store.errors import Damaged
from overtrace.story.db import queries
from overtrace.story.db.database import StoryDatabase
from overtrace.story.db.exchange import Record, export_records, import_records, position
from overtrace.story.db.records import load_story
from overtrace.story.memory.store import Memory
from overtrace.story.write.validator import problems
from support.history import record
from support.stories import KEY_NOTE, KEYED, land_payments, stored_bytes, texts, work_on_payments


@pytest.fixture
def copy(tmp_path):
    (tmp_path / "copy").mkdir()
    with StoryDatabase(tmp_path / "copy") as opened:
        yield opened


@pytest.mark.parametrize("seed", range(3))
def test_any_order_gives_the_same_library(shop, database, copy, seed):
    work_on_payments(shop)
    api.story_draft(shop.repo, "work")
    api.memory_write(shop.repo, "first", "id")
    api.memory_write(shop.repo, "short-lived", "gone")
    sent, mark = list(export_records(database)), position(database)
    api.accept(shop.repo, "work")
    shop.commit()
    story = api.story_land(shop.repo)["story"]
    api.memory_write(shop.repo, "second", "id")
    api.memory_purge(shop.repo, "gone")
    sent += export_records(database, mark)
    random.Random(seed).shuffle(sent)
    for each in sent:
        import_records(copy, [each])
    assert sorted(export_records(copy)) == sorted(export_records(database))
    assert queries.show(copy, queries.search(copy, "gateway")[0]) == story
    assert [change["record"]["content"] for change in Memory(copy).current(True)] == ["second"]
    assert import_records(copy, sent) == 0


@pytest.mark.parametrize(
    "damage",
    [{"key": "story/other"}, {"key": "novel/x"}, {"body": b"{}"}, {"body": b"\xff"}, {"version": -1}],
)
def test_a_malformed_record_stores_nothing(shop, database, copy, damage):
    land_payments(shop)
    api.memory_write(shop.repo, "text")
    good = list(export_records(database))
    for each in good:
        with pytest.raises(Damaged):
            import_records(copy, [*good, each._replace(**{"version": each.version + 1, **damage})])
    assert position(copy) == 0


def test_a_received_memory_cannot_name_a_path_outside_its_folder(shop, database, copy):
    api.memory_write(shop.repo, "text")
    (sent,) = export_records(database)
    body = json.loads(sent.body) | {"folder": "memories/../x"}
    with pytest.raises(Damaged):
        import_records(copy, [Record(sent.key, sent.version, json.dumps(body).encode())])


def test_redact_reaches_stories_and_their_copies(shop, database, copy):
    record(shop, "work", {"pay.py": KEYED, "patients.txt": "Zebediah Quux\n"})
    api.story_note(shop.repo, KEY_NOTE, trace="work")
    id = api.story_draft(shop.repo, "work")["story"]["id"]
    earlier = list(export_records(database))
    assert b"Zebediah" in stored_bytes(shop)
    api.redact(shop.repo, ["patients.txt"])
    assert b"zebediah" not in stored_bytes(shop).lower()
    assert texts(queries.show(database, id), "decisions") == [KEY_NOTE]
    import_records(copy, earlier)
    import_records(copy, [each for each in export_records(database) if each.key.startswith("redaction")])
    assert not any(
        b"zebediah" in file.read_bytes().lower() for file in copy.db.path.parent.glob("stories.db*")
    )


def test_a_story_that_lost_a_value_to_redact_is_still_valid(shop, database, copy):
    value = "walrus-Pony-jumps9"
    record(shop, "work", {"pay.py": KEYED, "conf.json": f'{{"password": "{value}"}}'})
    api.story_note(shop.repo, f"Send {value} with the key, because the gateway wants it", trace="work")
    id = api.story_draft(shop.repo, "work")["story"]["id"]
    api.redact(shop.repo, ["conf.json"])
    assert api.story_validate(shop.repo)["valid"]
    story = api.story_draft(shop.repo, "work")["story"]
    assert texts(story, "decisions") == ["Send [redacted] with the key, because the gateway wants it"]
    assert api.story_validate(shop.repo)["valid"]
    import_records(copy, export_records(database))
    assert problems(load_story(copy, id)) == []
