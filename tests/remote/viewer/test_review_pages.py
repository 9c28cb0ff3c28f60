"""What the pages count, leave out and refuse, over HTTP."""

import re
from urllib.parse import quote

from overtrace import api
from overtrace.remote.viewer.commands import Action
from support.editing import numbered, work
from support.history import record
from support.remotes import serving, sync
from support.stories import KEYED, land_payments, results
from support.viewer import request

NEXT = r'href="([^"]*)" rel="next"'


def test_an_action_needs_the_token_its_own_origin_and_the_state_that_was_seen(project, ui):
    head = record(project, "work", {"c.txt": "c\n"})
    body = f"do={quote(Action('accept', 'work', head.id).encoded)}"
    token = {"authorization": f"Bearer {ui.token}"}
    for headers, status in [
        ({"origin": ui.origin}, 401),
        (token, 403),
        ({**token, "origin": "null"}, 403),
        ({**token, "origin": "http://127.0.0.1:1"}, 403),
    ]:
        assert request(ui.pages, "POST", body, **headers).status == status
    ui.get(f"?{body}")
    for action in (
        "",
        "verb=accept&trace=work",
        "verb=gc&trace=work",
        "verb=accept&x=1",
        "verb=pull&trace=%00",
    ):
        ui.post("", action, 400)
    assert "larger than" in ui.post("", "verb=comment", 400, text="x" * 300_000).text
    record(project, "work", {"c.txt": "later\n"})
    for verb in ("accept", "discard", "branch", "rewind"):
        assert "have changed since" in ui.post("", Action(verb, "work", head.id, head.id).encoded, 403).text
    assert not (project.root / "c.txt").exists()


def test_a_browser_gets_a_page_for_every_error(project, ui):
    html = {"accept": "text/html"}
    for address, token, status in [
        ("/trace?name=a", "", 401),
        ("/", "wrong", 401),
        ("/a/b/c", ui.token, 404),
    ]:
        answer = request(ui.origin + address, authorization=f"Bearer {token}", **html)
        assert (answer.status, answer.headers["content-type"]) == (status, "text/html; charset=utf-8")
    for target in ("//elsewhere.invalid/", "https://elsewhere.invalid/", "/\r\nx: y"):
        answer = request(f"{ui.origin}/sign-in", "POST", f"token={ui.token}&next={quote(target)}")
        assert re.fullmatch(r"/~[0-9a-f]{32}/\S*", answer.headers["location"])


def test_every_page_of_a_large_change_is_the_review_page_with_the_counts_of_diff_stat(project, ui):
    work(project, "mkdir m; for n in $(seq 210); do seq $n >m/$n; done; mv a.txt z.txt; seq 900 >long")
    files = api.diff(project.repo, "work")["files"]
    total = f"{len(files)} files changed +{sum(each['added'] for each in files):,}"
    assert total.replace(" changed", "") in ui.get("").text
    first = ui.get("trace?name=work")
    second = ui.get(first.attributes(NEXT)[0])
    alone = ui.get(first.attributes(r'href="([^"]*)">Show this diff')[0])
    for page, position in ((first, "Files 1 to 100"), (second, "Files 101 to 200"), (alone, "File 1")):
        assert total in page.text and f"{position} of {len(files)}" in page.text
        assert len(page.buttons("Accept")) == 1 + page.body.count(b"data-file")
    assert "name=work#file-" in alone.attributes(r'href="([^"]*)"[^>]*>Show all files')[0]
    assert f"Files 201 to {len(files)}" in ui.get("trace?name=work&skip=9000").text


def test_every_command_counts_a_renamed_file_as_the_viewer_does(project, ui):
    work(project, "mv a.txt z.txt; echo more >>z.txt; mkdir empty; echo c >c.txt")
    assert "3 files changed, 2 lines added, 0 removed" in project.cli("diff", "work", "--stat").stdout
    for _ in ("counted", "cached"):
        (listed,) = api.list_traces(project.repo)["traces"]
        assert (listed["changed"], listed["added"], listed["removed"]) == (3, 2, 0)
    (compared,) = api.compare(project.repo)["traces"]
    assert (compared["files"], compared["added"], compared["removed"]) == (3, 2, 0)
    assert "3 files +2" in ui.get("").text


def test_the_review_goes_on_after_a_file_is_accepted_on_its_own_page(project, ui):
    record(project, "work", {name: name for name in "cde"})
    alone = "trace?name=work&path=d"
    after = ui.post(alone, ui.get(alone).buttons("Accept")[1])
    assert "2 files in all" in after.text
    assert after.attributes(r'path=(\w)" rel="(?:prev|next)"') == ["c", "e"]


def test_a_folded_file_in_view_stays_folded(project, ui):
    record(project, "work", {"c": "c\n" * 900, "d": "d\n"})
    (id,) = ui.get("trace?name=work").attributes(r'folded" id="([^"]*)"')
    assert "Show this diff" in ui.get(f"trace?name=work&reading={id}.folded").text
    assert "Show this diff" not in ui.get(f"trace?name=work&reading={id}").text


def test_a_comment_stays_beside_its_line_after_a_rename(project, ui):
    record(project, "work", {"a.txt": numbered(l20="twenty")})
    api.comment(project.repo, "a.txt", 20, "Use digits")
    record(project, "work", {"a.txt": None, "z.txt": numbered(l20="twenty")})
    assert re.search(r"twenty You .* Use digits 21", ui.get("trace?name=work").text)


def test_refusals_and_steps_speak_of_buttons_and_not_of_flags(project, ui):
    record(project, "work", {"a.txt": numbered(l2="x", l20="y", l38="z")})
    page = "trace?name=work"
    hunk = ui.get(page).buttons("Accept hunk")[1]
    ui.post(page, ui.post(page, hunk).buttons("Undo accept")[0])
    record(project, "work", {"a.txt": numbered(l2="x")})
    assert "that hunk has changed or gone" in ui.post(page, hunk, 403).text
    project.write({"a.txt": numbered(l2="mine")})
    api.pull(project.repo, "work", True)
    refused = ui.post(page, ui.get(page).buttons("Accept")[0], 403)
    assert "--markers" not in refused.text
    assert "Undid the accept" in refused.text and "Pulled the worktree from" in refused.text
    ui.post(page, refused.buttons("Accept with conflict markers")[0])
    assert "<<<<<<<" in (project.root / "a.txt").read_text()


def test_an_action_on_a_trace_that_was_discarded_meanwhile_offers_to_bring_it_back(project, ui):
    record(project, "work", {"c.txt": "c\n"})
    accept = ui.get("trace?name=work").buttons("Accept")[0]
    api.discard(project.repo, "work")
    ui.post("", ui.post("", accept, 403).buttons("Undo discard")[0])
    assert project.repo.trace("work").state == "open"


def test_a_step_that_took_part_of_the_work_says_which(project, ui):
    record(project, "work", {"a.txt": numbered(l2="x"), "c.txt": "c\n", "d.txt": "d\n"})
    api.accept(project.repo, "work", ["c.txt"])
    page = ui.get("trace?at=work").text
    assert "Accepted part: c.txt" in page and "1 file changed +1" in page
    api.discard(project.repo, "work", ["d.txt"])
    assert "Discarded part: d.txt" in ui.get("").text
    assert "Pending 1 file Accepted 1 file" in ui.get("trace?name=work").text


def test_a_failure_shows_in_the_strip_even_if_a_pass_follows_in_the_same_cell(project, ui):
    made = [record(project, "work", {"b.txt": f"{n}\n"}) for n in range(41)]
    api.annotate(project.repo, made[-2].id, results(1, 1))
    api.annotate(project.repo, made[-1].id, results(2))
    page = ui.get("")
    assert page.attributes(r'at=(\w+)" tabindex="-1" data-swap class="fail') == [made[-2].id]
    assert "2 passed" in page.text


def test_files_that_were_not_captured_are_named(project, ui):
    project.cli("run", "work", "--", "sh", "-c", "echo KEY=1 >.env")
    text = ui.get("trace?name=work").text
    assert "No captured file differs" in text and "secret .env" in text


def test_search_counts_and_pages_every_kind_and_finds_ids_and_tags(project, ui):
    story = land_payments(project)
    for n in range(56):
        api.memory_write(project.repo, f"gateway note {n}", id=f"n{n}", tags=["slow"] * (n == 7))
    api.memory_write(
        project.repo, "slow " * 6000 + "the end", id="long", source="a ticket", metadata={"k": "é"}
    )
    first = ui.get("search?q=gateway+note")
    assert "Memory · 56" in first.text and "1 to 50 of 56" in first.text
    assert ui.get(first.attributes(NEXT)[0]).text.count("gateway note ") == 6
    assert "Memory · 1 n7" in ui.get("search?q=%23slow").text
    assert story["summary"] in ui.get(f"search?q={story['id'][:6]}").text
    whole = ui.get(ui.get("memory").attributes(r'href="([^"]*)">Show the other 10,007 characters')[0]).text
    assert 'the end Source a ticket Metadata { "k": "é" }' in whole


def land(project, name, files, supersedes=None):
    record(project, name, files)
    api.story_note(project.repo, f"Use {name}, because it is simple.", (), False, supersedes, name)
    api.accept(project.repo, name)
    project.commit(f"Land {name}")
    return api.story_land(project.repo)["stories"][0]["id"]


def test_each_line_leads_to_its_story_across_a_rename_and_successors_branch(project, ui):
    old = land_payments(project)["id"]
    one = land(project, "one", {"pay.py": KEYED + "first = compute_the_first()\n"}, old)
    two = land(project, "two", {"other.py": "second = compute_the_second()\n"}, old)
    project.git("mv", "pay.py", "paid.py")
    project.commit("Rename")
    record(project, "later", {"b.txt": "x\n"})
    linked = ui.get("files?at=later&path=paid.py").body.decode()
    found = {(int(n), id) for n, id in re.findall(r'id="L(\d+)".*class="why" href="story\?id=(\w+)', linked)}
    blamed = api.story_blame(project.repo, "paid.py")["stories"]
    assert found == {(n, each["id"]) for each in blamed for a, b in each["lines"] for n in range(a, b + 1)}
    assert {id for _, id in found} == {old, one}

    page = ui.get(f"story?id={old}")
    assert page.attributes(r'<li data-depth="(\d)"') == ["0", "1", "1"]
    assert all(f"{id[:6]} supersedes {old[:6]}" in page.text for id in (one, two))


def test_a_server_shows_a_repository_only_to_its_tokens_and_takes_no_action(clone, tmp_path):
    storage = str(tmp_path / "storage")
    own, stranger, admin = (api.create_token(storage, [name])["token"] for name in ("shop", "x", "*"))
    (tmp_path / "token").write_text(own)
    with serving(storage, tmp_path / "log") as server:
        sender = clone(f"{server.url}/shop", token_file=str(tmp_path / "token"))
        head = record(sender, "work", {"c.txt": "c\n"})
        sync(sender)

        def status(path, token, *rest):
            headers = {"authorization": f"Bearer {token}", "origin": server.url, "accept": "text/html"}
            answer = request(f"{server.url}/view/{path}", *rest, **headers)
            assert answer.headers["content-type"].startswith("text/html")
            return answer.status

        assert [status("shop/trace?name=work", each) for each in (admin, stranger, "")] == [200, 403, 401]
        assert [status(path, admin) for path in ("absent/", "..%2fshop/", "SHOP/")] == [404, 400, 400]
        assert status("shop/output?name=work", own) == 404
        assert status("shop/", own, "POST", f"do={quote(Action('discard', 'work', head.id).encoded)}") == 405
