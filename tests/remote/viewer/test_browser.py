"""The viewer in real browsers: reading, and staying live."""

import base64
import os
import re
import time

import pytest
from playwright.sync_api import expect

from overtrace import api
from overtrace.story.db.database import StoryDatabase
from overtrace.story.db.records import save
from overtrace.story.types import Call
from support.browsers import arrive, enter, press, visit
from support.editing import numbered
from support.history import record
from support.project import shell
from support.stories import KEY_NOTE, KEYED, land_payments, results, work_on_payments

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAUwAOw==")
HOSTILE = """"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"""


def test_a_mount_s_edits_tests_and_forks_appear_as_they_happen(project, ui, page):
    page.goto(ui.address)
    assert "token" not in page.url
    expect(page.get_by_text("No traces yet")).to_be_visible()
    mount = project.mount("work")
    page.get_by_role("link", name="work", exact=True).click()
    arrive(page, "work")
    page.evaluate("window.loadedOnce = true")
    steps = page.locator(".step")

    shell("sed -i '2s/.*/two/' a.txt", mount)
    expect(steps.first).to_contain_text(re.compile(r"a\.txt.*sed", re.S))
    expect(page.locator("ins")).to_have_text(["two"])
    api.annotate(project.repo, "work", {**results(11, 1), "prompt": "Spell it out"})
    expect(steps.first).to_contain_text("1 failed")
    expect(page.locator(".prompt")).to_have_text("Spell it out")
    api.fork(project.repo, "work", "other")
    expect(page.locator(".fork")).to_have_text("fork other")
    api.accept(project.repo, "work")
    expect(page.get_by_role("heading", name="What was accepted")).to_be_visible()
    assert page.evaluate("window.loadedOnce")

    page.locator(".fork").click()
    arrive(page, "other")
    page.get_by_role("link", name="Forked from work").click()
    expect(page.locator(".facts")).to_contain_text("sed -i")
    arrive(page, "work")
    ui.process.terminate()
    expect(page.locator("#live")).to_have_text("offline")


def test_an_update_keeps_the_reader_s_place_focus_and_selection(project, ui, page):
    made = [record(project, "work", {"b.txt": f"{n}\n"}) for n in range(40)]
    enter(page, ui, f"trace?at={made[10].id}")
    row = page.locator(f"#step-{made[10].id}")
    row.focus()
    place = row.bounding_box()
    newest = record(project, "work", {"b.txt": "newer\n"})
    expect(page.locator(f"#step-{newest.id}")).to_be_attached()
    expect(row).to_be_focused()
    assert row.bounding_box() == pytest.approx(place, abs=1)

    page.locator("#all").click()
    expect(page.locator("ins")).to_have_text("newer")
    page.locator("ins code").select_text()
    record(project, "work", {"b.txt": "newest\n"})
    expect(page.locator("#live")).to_have_text("paused")
    assert page.evaluate("getSelection().toString().trim()") == "newer"
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("ins")).to_have_text("newest")


def test_everything_can_be_reached_by_keyboard(project, ui, page):
    made = [record(project, "work", {f"dir/{name}.py": f"{name} = 1\n"}) for name in ("one", "two", "three")]
    enter(page, ui)
    title, files = page.locator(".detail h2"), page.locator(".file h3")
    press(page, "j", "Enter")
    arrive(page, "work")
    expect(title).to_have_text("All changes")
    press(page, "n", "n")
    expect(page.locator(".file").nth(1)).to_be_focused()
    press(page, "j")
    expect(title).to_have_text("dir/three.py")
    press(page, "J", "J")
    expect(title).to_have_text(f"From {made[0].short_id} to {made[2].short_id}")
    expect(files).to_have_text(["dir/three.py", "dir/two.py"])
    press(page, "a")
    expect(files).to_have_count(3)
    page.go_back()
    expect(files).to_have_count(2)

    def go(*keys):
        with page.expect_navigation():
            press(page, *keys)

    go("b")
    go("f", *"two.py", "Enter")
    go("j", "Enter")
    expect(page.locator(".code")).to_have_text("two = 1")
    go("u")
    expect(page.locator("h1")).to_have_text("repo / dir")
    go("g", "c")
    go("f", *"work~1", "Tab", *"work", "Enter")
    expect(files).to_have_text(["dir/three.py"])
    go("/", *"one.py", "Enter")
    go("j", "Enter")
    expect(title).to_have_text("dir/one.py")
    press(page, "?")
    expect(page.get_by_text("Next and previous row")).to_be_visible()
    press(page, "Escape")
    expect(page.get_by_text("Next and previous row")).to_be_hidden()


def test_a_diff_has_colours_and_marks_and_shows_pictures(project, ui, page):
    record(project, "work", {"a.py": "def total(prices):\n    return sum(prices[1:])\n"})
    record(project, "work", {"a.py": "def total(prices):\n    return max(prices[1:])\n", "dot.gif": PIXEL})
    enter(page, ui, "trace?at=work")
    expect(page.locator("mark")).to_have_text(["sum", "max"])
    colour = "element => getComputedStyle(element).color"
    assert page.locator("del .k").evaluate(colour) != page.locator("del code").evaluate(colour)
    expect(page.get_by_alt_text("dot.gif")).to_have_js_property("naturalWidth", 1)
    page.locator(".hunk a").click()
    expect(page.locator(":target")).to_have_text("def total(prices):")


# Firefox cannot be told the system's theme.
@pytest.mark.parametrize("browser", ["chromium"], indirect=True)
def test_the_theme_follows_the_system_until_it_is_chosen_and_a_phone_fits(project, ui, page):
    work_on_payments(project)
    enter(page, ui, "trace?at=work")

    def is_dark():
        return (
            int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128
        )

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    press(page, "t")
    page.reload()
    assert not is_dark()
    page.set_viewport_size({"width": 375, "height": 700})
    for path in ("", "trace?at=work", "compare?new=work", "files?at=work&path=pay.py", "search?q=pay"):
        page.goto(ui.pages + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path


def test_names_contents_and_notes_stay_text_and_a_copied_command_runs(project, ui, page):
    name = HOSTILE.replace("/", "|").encode() + b"$(touch hit)\xff\n\\\xe2\x80\xae.txt"
    spelled = HOSTILE.replace("/", "|") + r"$(touch hit)\xff\n\\u202e.txt"
    content = HOSTILE.encode() + b"\x1b[2J\xfe\n"
    made = record(project, "work", {name: content}, message=HOSTILE)
    labels = dict.fromkeys(("prompt", "agent", "model", "session", "tests.failed", "other"), HOSTILE)
    api.annotate(project.repo, made.id, {**labels, "tests": "fail"})
    api.story_note(project.repo, f"Because `{HOSTILE}`", trace="work")
    story = api.story_draft(project.repo, "work")["story"]
    api.memory_write(project.repo, HOSTILE, id=HOSTILE, tags=[HOSTILE])

    enter(page, ui)
    for path in ("", "trace?at=work", "compare?new=work", "stories", f"story?id={story['id']}", "memory"):
        page.goto(ui.pages + path)
        expect(page.locator("main")).to_contain_text(HOSTILE)
        expect(page.locator("main img, body script")).to_have_count(0)
    page.get_by_label("Search").fill(HOSTILE)
    press(page, "Enter")
    expect(page.locator("h1")).to_have_text(f"Results for “{HOSTILE}”")
    expect(page.get_by_label("Search")).to_have_value(HOSTILE)

    visit(page, ui.pages + "files?at=work")
    page.get_by_role("link", name=spelled).click()
    expect(page.locator(".code code")).to_have_text(HOSTILE + r"\x1b[2J\xfe")
    page.wait_for_load_state()
    page.get_by_role("button", name="Print").click()
    expect(page.locator("#toast")).to_contain_text("Cop")
    command = page.locator("#toast code").text_content()
    assert os.fsencode(shell(command, project.root)) == content
    assert not (project.root / "hit").exists()
    # A link that someone passes on leads to the same file, through the sign-in.
    address = page.url
    other = page.context.new_page()
    page.close()
    other.context.clear_cookies()
    other.goto(f"{address}&token={ui.token}")
    assert other.url.partition("/files")[2] == address.partition("/files")[2]
    expect(other.locator(".code")).to_contain_text(HOSTILE)


def test_a_story_leads_to_its_evidence_its_successor_and_what_was_sent(project, ui, page):
    old = land_payments(project)
    record(project, "later", {"pay.py": KEYED.replace("new_key()", "order.key")})
    api.story_note(
        project.repo, "Use the order's key, because it outlasts a restart.", (), False, old["id"], "later"
    )
    api.accept(project.repo, "later")
    project.commit("Key by order")
    api.story_land(project.repo)
    with StoryDatabase(project.repo.store.folder) as database:
        cited = tuple(old["decisions"][0]["evidence"])
        sent = "draft", "http://127.0.0.1/v1", "tiny", cited, ("pay.py",), 1200, "ok"
        save(database, Call("0" * 12, old["id"], time.time(), *sent))

    enter(page, ui, "stories")
    page.get_by_role("link", name="Stop double charges").click()
    page.locator(".claims li", has_text=KEY_NOTE).locator(".cite").first.click()
    expect(page.locator(":target")).to_contain_text(KEY_NOTE)
    expect(page.locator(".chain .state")).to_have_text(["superseded", "current"])
    expect(page.locator(".manifest")).to_contain_text(re.compile(r"tiny.*1\.2 kB.*pay\.py", re.S))
    page.locator(".evidence li", has_text="12 passed").get_by_role("link").click()
    expect(page.locator(".facts")).to_contain_text("12 passed")
    page.goto(ui.pages + "egress")
    page.get_by_role("link", name=old["id"]).click()
    page.locator(".chain").get_by_role("link", name="Key by order").click()
    expect(page.locator("h1")).to_contain_text("Key by order")


def many_files(project, count=30, lines=30):
    files = {
        f"m/{n:03}.txt": "".join(f"file {n} line {line}\n" for line in range(lines)) for n in range(count)
    }
    record(project, "work", files)
    return files


def line(page, text):
    return page.locator("ins", has_text=re.compile(f"^{text}$"))


def top(locator):
    return locator.bounding_box()["y"]


@pytest.mark.parametrize(("address", "width"), [("trace?name=work", 1280), ("compare?new=work", 700)])
def test_the_same_lines_stay_in_view_while_things_above_grow(project, ui, page, address, width):
    files = many_files(project)
    page.set_viewport_size({"width": width, "height": 700})
    enter(page, ui, address)
    read = line(page, "file 20 line 15")
    read.evaluate("row => row.scrollIntoView({block: 'center'})")
    place = top(read)
    # Enough to use up the page's rows, and to push the file past the page's last.
    grown = {f"a/{n:03}.txt": "x\n" * 20 for n in range(95)}
    for edits, sign in [
        ({"m/020.txt": "new\n" * 9 + files["m/020.txt"], "m/001.txt": "short\n"}, "+880"),
        (grown, "125 files changed"),
    ]:
        record(project, "work", edits)
        expect(page.locator("#diff-top")).to_contain_text(sign)
        assert top(read) == pytest.approx(place, abs=2)


def test_a_row_of_the_board_stays_where_it_is(project, ui, page):
    for n in range(25):
        record(project, f"t{n}", {"b.txt": "x\n"})
    enter(page, ui)
    row = page.get_by_role("link", name="t8", exact=True)
    row.evaluate("row => row.scrollIntoView({block: 'center'})")
    place = top(row)
    record(project, "t2", {"b.txt": "y\n"})
    record(project, "newest", {"b.txt": "x\n"})
    expect(page.get_by_role("link", name="newest", exact=True)).to_be_attached()
    assert top(row) == pytest.approx(place, abs=2)


def test_back_and_reload_keep_the_place_and_links_keep_the_filter(project, ui, page):
    api.annotate(project.repo, record(project, "work", {"b.txt": "1\n"}).id, results(1))
    many_files(project)
    enter(page, ui, "trace?name=work&q=b.txt")
    read = line(page, "file 20 line 15")
    read.evaluate("row => row.scrollIntoView({block: 'center'})")
    place = top(read)

    def is_back():
        expect(read).to_be_in_viewport()
        assert top(read) == pytest.approx(place, abs=2)

    page.reload()
    is_back()
    page.locator(".step").first.click()
    expect(page.locator("ins")).to_have_text(["1"])
    page.evaluate("history.back()")
    is_back()
    page.get_by_role("link", name="Memory").click()
    expect(page.locator("h1")).to_have_text("Memory")
    page.evaluate("history.back()")
    is_back()
    page.get_by_role("link", name="last passing").click()
    expect(page.locator(".detail h2")).to_contain_text("From")
    expect(page.get_by_label("Filter the timeline")).to_have_value("b.txt")
    expect(page.locator(".step")).to_have_count(1)


def test_a_click_while_offline_says_so_and_keeps_the_address(project, ui, page):
    record(project, "work", {"b.txt": "1\n"})
    enter(page, ui, "trace?name=work")
    ui.process.terminate()
    ui.process.wait()
    page.locator(".step").first.click()
    expect(page.locator("#toast")).to_contain_text("Not loaded")
    expect(page.locator("#live")).to_have_text("offline")
    assert page.url.endswith("trace?name=work")
    page.get_by_role("button", name="Accept").first.click()
    expect(page.locator("#toast")).to_contain_text("Failed")


def test_side_by_side_sets_each_change_level_and_is_remembered(project, ui, page):
    record(project, "work", {"a.txt": numbered(l2="two", l3="", l6="six\nmore").replace("\n\n", "\n")})
    enter(page, ui, "trace?name=work")
    press(page, "s")
    page.reload()
    for old, new in (("2", "two"), ("6", "six")):
        left, right = page.locator("del", has_text=old).bounding_box(), line(page, new).bounding_box()
        assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"] + 1
