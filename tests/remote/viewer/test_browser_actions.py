"""Each button of `ui`, pressed in real browsers."""

import json
import re

import pytest
from playwright.sync_api import expect

from overtrace import api
from support.browsers import arrive, enter, press
from support.editing import numbered, pending, text
from support.history import record


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def file(page, name):
    return page.locator(".file", has=page.get_by_role("link", name=name, exact=True))


def says(page, words):
    expect(page.locator("#notice")).to_contain_text(words)
    return page.locator("#notice")


def hold_updates(page):
    """A selection pauses them, so the page goes on showing an older state."""
    page.locator("ins code").first.select_text()


@pytest.fixture
def stopping(project):
    yield
    for run in api.ps()["runs"]:
        api.stop(project.repo, run["trace"])


def test_accept_and_discard_a_hunk_a_file_and_the_trace_and_undo(project, ui, page):
    edited = numbered(l2="x", l20="y", l38="z")
    record(project, "work", {"a.txt": edited, "c.txt": "c\n", "d.txt": "d\n", b"e\xff.txt": "e\n"})
    enter(page, ui, "trace?name=work")
    page.evaluate("window.loadedOnce = true")
    button(page, "Accept hunk").first.click()
    says(page, "Accepted a hunk of a.txt from work")
    assert (project.root / "a.txt").read_text() == numbered(l2="x")
    button(page, "Discard hunk").first.click()
    says(page, "Discarded a hunk of a.txt in work")
    assert text(project, "a.txt") == numbered(l2="x", l38="z")
    button(file(page, r"e\xff.txt"), "Accept").click()
    says(page, r"Accepted e\xff.txt")
    button(file(page, "d.txt"), "Discard").click()
    says(page, "Discarded the change to d.txt")
    assert pending(project) == [("modified", "a.txt"), ("added", "c.txt")]
    expect(page.locator("#summary .state")).to_have_text("partly accepted")
    page.get_by_role("link", name="Accepted 2 files").click()
    expect(page.locator("ins")).to_have_text(["x", "e"])
    press(page, "a")
    expect(page.locator("ins")).to_have_text(["z", "c"])

    top = page.locator("#summary")
    button(top, "Discard").click()
    button(says(page, "Discarded work"), "Undo discard").click()
    says(page, "Undid the discard")
    button(top, "Accept").click()
    expect(page.get_by_role("heading", name="What was accepted")).to_be_visible()
    assert (project.root / "c.txt").exists()
    button(top, "Undo accept").click()
    says(page, "Undid the accept")
    assert not (project.root / "c.txt").exists()
    assert page.evaluate("window.loadedOnce")


def test_an_action_on_content_that_has_changed_is_refused_and_the_focus_stays(project, ui, page):
    record(project, "work", {"c.txt": "seen\n", "d.txt": "d\n"})
    enter(page, ui, "trace?name=work")
    accept, discard = (button(file(page, "c.txt"), name) for name in ("Accept", "Discard"))
    hold_updates(page)
    record(project, "work", {"c.txt": "unseen\n"})
    expect(page.locator("#live")).to_have_text("paused")
    accept.dispatch_event("click")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("have changed since.*c.txt", re.S))
    assert not (project.root / "c.txt").exists()
    expect(page.locator("ins")).to_have_text(["unseen", "d"])

    page.evaluate("getSelection().removeAllRanges()")
    discard.focus()
    record(project, "work", {"a.txt": numbered(l2="x", l38="y"), "b.txt": "other\n"})
    expect(page.locator(".file")).to_have_count(4)
    expect(discard).to_be_focused()
    press(page, "Enter")
    says(page, "Discarded the change to c.txt")
    # Its button has gone, and no other takes the key.
    expect(file(page, "d.txt")).to_be_focused()


def test_a_conflict_offers_both_ways_forward(project, ui, page):
    for name in ("work", "other"):
        record(project, name, {"a.txt": numbered(l2=name)})
    project.write({"a.txt": numbered(l2="mine")})
    enter(page, ui, "trace?name=work")
    button(page.locator("#summary"), "Accept").click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("conflict.*a.txt", re.S))
    button(page, "Resolve in the trace").click()
    expect(page.locator("#conflicts")).to_contain_text("1 unresolved conflict")
    assert "<<<<<<<" in text(project, "a.txt")
    assert (project.root / "a.txt").read_text() == numbered(l2="mine")

    enter(page, ui, "trace?name=other")
    button(file(page, "a.txt"), "Accept").click()
    button(page, "Accept with conflict markers").click()
    says(page, "There are conflicts to resolve in a.txt")
    assert "<<<<<<<" in (project.root / "a.txt").read_text()


def test_rewind_fork_and_branch(project, ui, page):
    first = record(project, "work", {"c.txt": "first\n"})
    record(project, "work", {"c.txt": "second\n"})
    enter(page, ui, f"trace?at={first.id}")
    button(page, "Rewind to here").click()
    says(page, "Rewound work")
    assert text(project, "c.txt") == "first\n"

    page.get_by_text("Fork from here").click()
    name = page.locator("#main").get_by_label("Name of the new trace")
    name.fill("work")
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_be_visible()
    expect(name).to_have_value("work")
    name.fill("again")
    press(page, "Enter")
    page.get_by_role("link", name="Open again").click()
    arrive(page, "again")

    page.get_by_text("Branch", exact=True).first.click()
    page.get_by_label("Branch").fill("topic")
    page.get_by_label("Message").fill("Add c")
    button(page, "Create branch").click()
    says(page, "The branch topic is at")
    assert project.git("log", "-1", "--format=%s", "topic").strip() == "Add c"
    assert project.git("show", "topic:c.txt").strip() == "first"


def test_the_board_shows_who_waits_with_previews_and_stops_them(project, ui, page, stopping):
    serve = "python3 -m http.server 8000 & echo 1 >c.txt; echo Go on; read answer"
    project.json("run", "asks", "--detach", "--", "bash", "-c", serve)
    project.json("run", "busy", "--detach", "--", "sleep", "600")
    enter(page, ui)
    expect(page.locator(".day")).to_contain_text(re.compile(r"1 working.*1 waiting for you:\s*asks", re.S))
    row = page.locator(".trace-row", has_text="asks")
    (port,) = api.ps()["runs"][0]["ports"]
    expect(row.get_by_role("link", name=":8000")).to_have_attribute("href", port["url"])
    button(row, "Stop").click()
    says(page, "Stopped asks")
    row.get_by_role("link", name="Output").click()
    expect(page.locator(".output")).to_contain_text("Go on")

    enter(page, ui, "trace?name=busy")
    button(page.locator("#summary"), "Discard").click()
    button(says(page, "in use"), "Stop and discard").click()
    says(page, "Discarded busy")
    assert api.ps()["runs"] == []


def test_rivals_stand_side_by_side_and_one_is_kept(project, ui, page, stopping):
    script = 'sed -i "$((OVERTRACE_ATTEMPT * 10))s/.*/new/" a.txt'
    project.json(
        "run", "try", "--attempts", 2, "--test", 'test "$(sed -n 20p a.txt)" = new', "--", "sh", "-c", script
    )
    project.write({"a.txt": numbered(l10="mine")})
    enter(page, ui)
    loser, winner = page.locator(".rival").all()
    expect(loser.locator("dd")).to_contain_text(["failed", "1 file +1 −1", "a.txt"])  # noqa: RUF001
    expect(winner.locator("dd")).to_contain_text(["passed", "1 file", "none"])
    button(winner, "Keep this one").click()
    notice = says(page, "Discarded try-1")
    assert (project.root / "a.txt").read_text() == numbered(l10="mine", l20="new")
    button(notice, "Undo accept").click()
    expect(page.locator(".rival")).to_have_count(2)


def test_a_file_stays_seen_until_it_changes(project, ui, page):
    record(project, "work", {"c.txt": "c\n", "d.txt": "d\n"})
    enter(page, ui, "trace?name=work")
    press(page, "n", "v")
    expect(page.locator("ins")).to_have_text(["d"])
    button(file(page, "d.txt"), "Seen").click()
    expect(page.locator("#diff-top")).to_contain_text("2 seen")
    record(project, "work", {"c.txt": "changed\n"})
    expect(page.locator("ins")).to_have_text(["changed"])
    page.reload()
    button(file(page, "d.txt"), "Seen").click()
    expect(page.locator("ins")).to_have_text(["changed", "d"])


def test_a_comment_reaches_the_agent_and_comes_back_done(project, ui, page):
    record(project, "work", {"a.txt": numbered(l20="twenty")})
    enter(page, ui, "trace?name=work")
    page.locator("ins").click(position={"x": 70, "y": 10})
    draft = page.get_by_label("Your comment")
    draft.fill("Use <b>digits</b>")
    # The draft outlasts an update, and still means the line that was clicked.
    draft.blur()
    record(project, "work", {"a.txt": "0\n" + numbered(l20="twenty")})
    expect(page.locator("ins")).to_have_text(["0", "twenty"])
    button(page, "Send to the agent").click()
    thread = page.locator("ins + .comment")
    expect(thread).to_contain_text("Use <b>digits</b>")

    repo = project.repo
    (comment,) = api.comments(repo, "work")["comments"]
    assert (comment["line"], comment["quote"]) == (21, "twenty")
    repo.confined_to = repo.trace("work").n
    payload = json.dumps({"hook_event_name": "PostToolUse", "session_id": "s"})
    assert "Use <b>digits</b>" in api.answer_hook(repo, "claude", payload)
    expect(thread).to_contain_text("sent to the agent")
    api.comment_done(repo, comment["id"], "It is a word now")
    expect(thread).to_contain_text("It is a word now")
    button(thread, "Reopen").click()
    button(thread, "Mark as done").click()
    expect(thread.locator(".state")).to_have_text("done")

    page.locator("del").click(position={"x": 20, "y": 10})
    draft.fill("Keep this")
    press(page, "Control+Enter")
    expect(page.locator("del + .comment")).to_contain_text("Keep this")


def test_reading_goes_on_with_the_next_file_and_a_double_click_acts_once(project, ui, page):
    record(project, "work", {name: "".join(f"{name} {n}\n" for n in range(200)) for name in "cdef"})
    enter(page, ui, "trace?name=work")
    for name, label, following in (("c", "Seen", "d 0"), ("d", "Accept", "e 0")):
        page.get_by_text(f"{name} 100", exact=True).evaluate("line => line.scrollIntoView({block: 'center'})")
        button(file(page, name), label).dispatch_event("click")
        expect(page.get_by_text(following, exact=True)).to_be_in_viewport()
    button(file(page, "e"), "Discard").dispatch_event("click", {"detail": 2})
    button(file(page, "f"), "Discard").dispatch_event("click")
    says(page, "Discarded the change to f")
    assert pending(project) == [("added", "c"), ("added", "e")]


def test_the_keys_go_on_from_what_is_in_view_and_the_buttons_stay_put(project, ui, page):
    files = {name: "".join(f"{name} {n}\n" for n in range(100)) for name in "cdef"}
    record(project, "work", {"a.txt": numbered(l2="x", l20="y", l38="z"), **files})
    api.comment(project.repo, "a.txt", 20, "Why?")
    # Too narrow for the buttons to share the name's line.
    page.set_viewport_size({"width": 1000, "height": 700})
    enter(page, ui, "trace?name=work")
    discard = button(page.locator("#summary"), "Discard")
    left = discard.bounding_box()["x"]
    button(page, "Accept hunk").nth(1).focus()
    press(page, "Enter")
    says(page, "Accepted a hunk")
    expect(page.locator("[data-hunk]", has_text="z")).to_be_focused()
    expect(page.get_by_text("Why?")).to_be_visible()
    assert discard.bounding_box()["x"] == pytest.approx(left, abs=1)

    page.get_by_text("d 50", exact=True).evaluate("line => line.scrollIntoView({block: 'center'})")
    press(page, "n")
    expect(file(page, "e")).to_be_focused()
    page.get_by_text("c 50", exact=True).evaluate("line => line.scrollIntoView({block: 'center'})")
    press(page, "v")
    expect(page.locator(".file.seen h3")).to_have_text("c")
