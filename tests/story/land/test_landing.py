import pytest

from overtrace import api
from overtrace.store.errors import NotFound, Refused, Usage
from overtrace.story.write.unknowns import NO_REASON, ONLY_MESSAGE, UNTESTED
from support.history import record
from support.project import shell
from support.stories import (
    BEFORE,
    BOTH,
    KEY_NOTE,
    KEYED,
    LOCK_NOTE,
    LOCKED,
    blamed,
    land_payments,
    results,
    texts,
    work_on_payments,
)

ELSEWHERE = "git switch -q main; echo 'total = 0' >> cart.py; git commit -qam elsewhere"
REWRITES = {
    "amend": "git commit -q --amend -m Reworded",
    "amend with more": "echo '# checked' >> pay.py; git commit -qa --amend --no-edit",
    "rebase": f"{ELSEWHERE}; git switch -q feature; git rebase -q main",
    "squash": "echo 'tax = 1' > tax.py; git add .; git commit -qm tax; git switch -q main;"
    "git merge -q --squash feature; git commit -qm Squashed",
    "cherry-pick": f"{ELSEWHERE}; git cherry-pick feature",
    "rename": "git mv pay.py billing.py; git commit -qm Rename",
    "rename in a squash": "git mv pay.py billing.py; git commit -qm Rename; git switch -q main;"
    "git merge -q --squash feature; git commit -qm Squashed",
    "amend, then prune": "git commit -q --amend -m Reworded; git reflog expire --expire=now --all;"
    "git gc -q --prune=now",
    "reindent": "sed -i 's/    /\\t/g' pay.py; git commit -qam Tabs",
}


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_story_follows_its_code(shop, rewrite):
    shop.git("switch", "-qc", "feature")
    story = land_payments(shop)
    shell(REWRITES[rewrite], shop.root)
    path = "billing.py" if "rename" in rewrite else "pay.py"
    (found,) = blamed(shop, path, 2, 4)
    assert found["id"] == story["id"]
    for section in ("decisions", "rejected"):
        assert found[section] == story[section]
    assert found["tests"] == ([] if rewrite == "amend with more" else story["tests"])
    assert shop.git("branch", "--contains", found["commit"]).count("*") == 1
    assert [each["id"] for each in api.story_path(shop.repo, path)["stories"]] == [story["id"]]
    assert blamed(shop, "cart.py") == []


def test_landing_again_changes_nothing(shop):
    story = land_payments(shop)
    assert api.story_land(shop.repo)["stories"] == [story]
    shop.git("commit", "-q", "--amend", "-m", "Reworded")
    assert [each["id"] for each in api.story_land(shop.repo)["stories"]] == [story["id"]]


def test_a_later_copy_of_the_lines_is_not_the_story(shop):
    land_payments(shop)
    shop.write({"refund.py": KEYED})
    shop.commit("Copy")
    assert blamed(shop, "refund.py") == []
    assert api.story_land(shop.repo)["story"]["decisions"] == []


def test_other_lines_of_the_file_have_no_story(shop):
    land_payments(shop)
    assert blamed(shop, "pay.py", 5, 6) == []
    assert blamed(shop)[0]["lines"] == [[2, 2], [4, 4]]
    shop.write({"pay.py": "# new\n" + KEYED})
    assert blamed(shop)[0]["lines"] == [[3, 3], [5, 5]]


def with_lock_and_key(shop):
    record(shop, "work", {"pay.py": BOTH})
    api.annotate(shop.repo, "work", results(12))
    for note in (LOCK_NOTE, KEY_NOTE):
        api.story_note(shop.repo, note, trace="work")
    assert texts(api.story_draft(shop.repo, "work")["story"], "decisions") == [LOCK_NOTE, KEY_NOTE]
    api.accept(shop.repo, "work")


@pytest.mark.parametrize("road", ["before the commit", "range", "merge", "fast-forward", "amend"])
def test_an_approach_removed_in_review_is_no_decision(shop, road):
    shop.git("switch", "-qc", "feature")
    with_lock_and_key(shop)
    if road != "before the commit":
        shop.commit("Add a lock and a key")
    if road == "amend":
        api.story_land(shop.repo)
    shop.write({"pay.py": KEYED})
    shop.git("commit", "-qam", "Review", *["--amend"] * (road == "amend"))
    if road in ("merge", "fast-forward"):
        shell(f"git switch -q main; git merge -q feature {'--no-ff' * (road == 'merge')}", shop.root)
    elif road != "amend":
        api.story_land(shop.repo, "main..feature" if road == "range" else "HEAD")
    (story,) = blamed(shop)
    assert (story["state"], texts(story, "decisions")) == ("landed", [KEY_NOTE])
    assert texts(story, "discarded") == [
        LOCK_NOTE,
        "Removed before it landed: `retry_lock = threading.Lock()` in pay.py",
    ]
    assert "lock" not in story["summary"]
    assert UNTESTED in story["unknowns"]


def test_work_that_review_replaced_can_be_landed_by_name(shop):
    record(shop, "work", {"pay.py": LOCKED})
    api.story_note(shop.repo, LOCK_NOTE, trace="work")
    shop.write({"pay.py": KEYED})
    shop.commit("Use a key")
    story = api.story_land(shop.repo, trace="work")["story"]
    assert (story["trace"], story["decisions"], texts(story, "discarded")[0]) == ("work", [], LOCK_NOTE)


def test_a_note_on_an_approach_that_was_reverted_is_no_decision(shop):
    record(shop, "work", {"pay.py": LOCKED})
    api.story_note(shop.repo, LOCK_NOTE, trace="work")
    record(shop, "work", {"pay.py": KEYED})
    story = api.story_draft(shop.repo, "work")["story"]
    assert (story["decisions"], texts(story, "discarded")) == ([], [LOCK_NOTE])
    assert NO_REASON in story["unknowns"]


def test_slips_and_scaffolding_are_not_approaches(shop):
    record(shop, "work", {"pay.py": KEYED.replace("idempotency", "idempotancy"), "repro.py": "simulate()\n"})
    record(shop, "work", {"pay.py": KEYED + "print('debugging', order)\n"})
    record(shop, "work", {"pay.py": ""})
    record(shop, "work", {"pay.py": KEYED, "repro.py": None})
    story = api.story_draft(shop.repo, "work")["story"]
    assert (story["rejected"], story["paths"]) == ([], ["pay.py"])


def test_squashed_traces_keep_their_own_lines(shop):
    work_on_payments(shop)
    record(shop, "limit", {"pay.py": BEFORE + "MOST_ORDERS = 50\n"})
    api.story_note(shop.repo, "Cap orders at 50, because the warehouse refuses more.", trace="limit")
    for trace in ("work", "limit"):
        api.accept(shop.repo, trace)
    shop.commit("Release")
    assert len(api.story_land(shop.repo)["stories"]) == 2
    assert [story["trace"] for story in blamed(shop, "pay.py", 2, 4)] == ["work"]
    assert [story["trace"] for story in blamed(shop, "pay.py", 7)] == ["limit"]


def test_a_rival_fix_does_not_take_the_commit(shop):
    record(shop, "rival", {"pay.py": BEFORE.replace("new_key()", "order.id")})
    api.story_note(shop.repo, "Use the order's id, because it is stable.", trace="rival")
    story = land_payments(shop)
    assert (story["trace"], len(blamed(shop))) == ("work", 1)


def test_a_discarded_rival_is_a_discarded_approach(shop):
    record(shop, "rival", {"pay.py": BEFORE + "seen_orders = redis.Set()\n"})
    api.story_note(shop.repo, "A Redis set: it loses orders on failover.", rejected=True, trace="rival")
    api.discard(shop.repo, "rival")
    work_on_payments(shop)
    api.accept(shop.repo, "work")
    shop.commit()
    story = api.story_land(shop.repo)["story"]
    assert texts(story, "discarded") == [
        "Discarded with the trace rival: `seen_orders = redis.Set()` in pay.py"
    ]
    assert "A Redis set: it loses orders on failover." in texts(story, "rejected")


@pytest.mark.parametrize("accepted", [[], ["pay.py"]])
def test_work_that_lands_in_two_commits_has_two_stories(shop, accepted):
    work_on_payments(shop)
    cart_note = "Keep the cart in a deque, because checkout pops from the front."
    record(shop, "work", {"cart.py": "items = deque()\n"})
    api.story_note(shop.repo, cart_note, trace="work")
    api.accept(shop.repo, "work", accepted)
    shop.git("commit", "-qm", "Payments", "pay.py")
    first = api.story_land(shop.repo)["story"]
    assert (texts(first, "decisions"), first["discarded"]) == ([KEY_NOTE], [])
    api.accept(shop.repo, "work")
    shop.commit("Cart")
    second = api.story_land(shop.repo)["story"]
    assert (texts(second, "decisions"), second["paths"], second["rejected"]) == ([cart_note], ["cart.py"], [])


def test_a_trace_that_goes_on_gets_a_new_story(shop):
    first = land_payments(shop)
    record(shop, "work", {"cart.py": "items = {}\n"})
    second = api.story_draft(shop.repo, "work")["story"]
    assert second["id"] != first["id"]
    assert (second["paths"], second["decisions"], second["tests"]) == (["cart.py"], [], [])


def test_pulled_changes_are_not_the_traces_work(shop):
    work_on_payments(shop)
    shop.write({"cart.py": "items = {}\n"})
    api.pull(shop.repo, "work")
    assert api.story_draft(shop.repo, "work")["story"]["paths"] == ["pay.py"]


def test_a_fork_keeps_the_notes_made_before_it(shop):
    work_on_payments(shop)
    api.fork(shop.repo, "work", "more")
    api.story_note(shop.repo, "Later, because of something else.", trace="work")
    assert texts(api.story_draft(shop.repo, "more")["story"], "decisions") == [KEY_NOTE]


@pytest.mark.parametrize(
    "when", ["before the edit", "before the commit", "after the commit", "before a squash"]
)
def test_plain_git_needs_no_trace(shop, when):
    def note(now):
        if when == now:
            api.story_note(shop.repo, KEY_NOTE)

    shop.git("switch", "-qc", "feature")
    note("before the edit")
    shop.write({"pay.py": KEYED})
    note("before the commit")
    shop.commit("Stop double charges")
    note("after the commit")
    note("before a squash")
    if when == "before a squash":
        shell(f"{ELSEWHERE}; git merge -q --squash feature; git commit -qm Squashed", shop.root)
    assert texts(api.story_land(shop.repo)["story"], "decisions") == [KEY_NOTE]
    shop.write({"pay.py": KEYED + "RETRIES = 3\n"})
    shop.commit("Name the retries")
    assert api.story_land(shop.repo)["story"]["decisions"] == []


def test_a_note_goes_only_to_the_commit_that_it_is_about(shop):
    shop.write({"cart.py": "items = {}\n"})
    older = shop.commit("Cart")
    shop.write({"pay.py": KEYED})
    api.story_note(shop.repo, KEY_NOTE)
    assert api.story_land(shop.repo, older)["story"]["decisions"] == []
    shop.commit("Payments")
    shop.write({"pay.py": KEYED + "RETRIES = 3\n"})
    shop.commit("Later")
    assert api.story_land(shop.repo)["story"]["decisions"] == []
    assert texts(api.story_land(shop.repo, "HEAD~")["story"], "decisions") == [KEY_NOTE]


def test_uncommitted_work_can_be_drafted_and_blamed(shop):
    shop.write({"pay.py": KEYED, "new.py": "fresh = True\n", "id_rsa": "private\n"})
    api.story_note(shop.repo, KEY_NOTE)
    draft = api.story_draft(shop.repo)["story"]
    assert (draft["state"], draft["paths"]) == ("draft", ["new.py", "pay.py"])
    assert [story["id"] for story in blamed(shop) + blamed(shop, "new.py")] == [draft["id"]] * 2
    commit = shop.commit()
    assert [(story["id"], story["commit"]) for story in blamed(shop)] == [(draft["id"], commit)]


@pytest.mark.parametrize(
    "files", [{"logo.png": b"\x89PNG\0"}, {"cart.py": None}, {}, {b"caf\xe9\n.py": "x = 1\r\n"}]
)
def test_any_commit_lands(shop, files):
    shop.write(files)
    commit = shop.commit("Odd")
    assert api.story_land(shop.repo)["story"]["summary"] == "Odd"
    assert api.story_show(shop.repo, commit[:8])["story"]["commit"] == commit
    assert api.story_land(shop.repo, "HEAD~")["story"]["summary"] == "start"


@pytest.mark.parametrize(
    ("revision", "error"), [("nope", NotFound), ("--all", NotFound), ("HEAD..HEAD", Usage)]
)
def test_bad_revisions(shop, revision, error):
    with pytest.raises(error):
        api.story_land(shop.repo, revision)


def replace_the_key(shop, **note):
    shop.write({"pay.py": KEYED.replace("idempotency_key = new_key()", "idempotency_key = order.uuid")})
    api.story_note(shop.repo, "Use the order's uuid, because it survives a restart.", **note)
    shop.commit("Derive the key")
    return api.story_land(shop.repo)


def test_a_proposed_link_never_applies_itself(shop):
    old = land_payments(shop)["id"]
    landed = replace_the_key(shop)
    new, (link,) = landed["story"]["id"], landed["proposed"]
    assert (link["older"], link["newer"]) == (old, new)
    assert [(story["id"], story["current"]) for story in blamed(shop, "pay.py", 4)] == [(old, True)]
    api.story_link(shop.repo, link["id"], accept=True)
    assert [(story["id"], story["current"]) for story in blamed(shop, "pay.py", 4)] == [
        (old, False),
        (new, True),
    ]
    for id in (old, new):
        assert [story["id"] for story in api.story_history(shop.repo, id)["stories"]] == [old, new]
    api.story_link(shop.repo, link["id"], accept=False)
    api.story_land(shop.repo)
    assert api.story_links(shop.repo)["links"] == []
    assert api.story_show(shop.repo, old)["story"]["current"]


def test_a_note_supersedes_when_it_lands(shop):
    old = land_payments(shop)["id"]
    landed = replace_the_key(shop, supersedes=old[:6])
    assert (landed["story"]["supersedes"], landed["proposed"]) == ([old], [])
    with pytest.raises(NotFound):
        api.story_note(shop.repo, "Text", supersedes="abcdef")


def test_links_cannot_form_a_circle(shop):
    old = land_payments(shop)["id"]
    landed = replace_the_key(shop)
    shop.git("switch", "-q", "--detach", "HEAD~")
    api.story_note(
        shop.repo, "The first way is right after all, because uuids repeat.", supersedes=landed["story"]["id"]
    )
    assert api.story_land(shop.repo)["story"]["id"] == old
    with pytest.raises(Refused):
        api.story_link(shop.repo, landed["proposed"][0]["id"], accept=True)


@pytest.mark.parametrize(
    "note",
    [
        "Share one idempotency key, since a lock won't work across workers.",
        "Use one idempotency key instead of a lock: the gateway probably dedupes on it.",
        "Dropped the lock for one shared idempotency key, because locks do not span processes.",
        "One idempotency key for every retry; a lock would not help after a timeout.",
        "A lock is not enough across hosts, so all retries share one idempotency key.",
        "Trade-off: we reuse the idempotency key and accept that a changed order needs a new one.",
    ],
)
def test_a_note_that_mentions_the_lock_is_still_the_decision(shop, note):
    work_on_payments(shop, note=note)
    story = api.story_draft(shop.repo, "work")["story"]
    assert texts(story, "decisions") == [note]
    assert NO_REASON not in story["unknowns"]


def test_with_no_name_the_trace_is_meant_unless_the_worktree_has_edits(shop):
    work_on_payments(shop)
    shop.write({"cart.py": "items = {}\n"})
    assert api.story_note(shop.repo, "Text")["trace"] is None
    shop.commit()
    assert api.story_draft(shop.repo)["story"]["trace"] == "work"
    record(shop, "other", {"cart.py": ""})
    with pytest.raises(Usage, match="several"):
        api.story_draft(shop.repo)
    api.discard(shop.repo, "other")
    api.accept(shop.repo, "work")
    assert api.story_draft(shop.repo)["story"]["trace"] == "work"


def test_a_backport_leaves_the_story_as_it_landed(shop):
    story = land_payments(shop)
    shop.git("switch", "-qc", "release", "HEAD~")
    shop.git("cherry-pick", "-x", "main")
    for found in (api.story_land(shop.repo)["story"], *blamed(shop)):
        assert (found["id"], found["commit"]) == (story["id"], story["commit"])


def test_an_approach_that_a_later_commit_of_the_range_replaced_is_rejected(shop):
    shop.write({"pay.py": LOCKED})
    shop.commit(f"Add a lock\n\n{LOCK_NOTE}")
    shop.write({"pay.py": KEYED})
    shop.commit(f"Use a key\n\n{KEY_NOTE}")
    story = api.story_land(shop.repo, "HEAD~2..HEAD")["story"]
    assert (story["summary"], story["said"]) == ("Use a key", [])
    assert texts(story, "rejected") == ["Tried and took out: `retry_lock = threading.Lock()` in pay.py"]


def test_a_merge_keeps_the_reasons_of_its_stories_apart(shop):
    cap = "Cap orders at 50, because the warehouse refuses more."
    shop.git("switch", "-qc", "feature")
    for content, reason in ((KEYED, KEY_NOTE), (KEYED + "MOST_ORDERS = 50\n", cap)):
        shop.write({"pay.py": content})
        shop.commit(f"Change\n\n{reason}")
        api.story_land(shop.repo)
    shell("git switch -q main; git merge -q --no-ff feature", shop.root)
    stories = api.story_land(shop.repo)["stories"]
    assert [texts(story, "said") for story in stories] == [[KEY_NOTE], [cap]]
    assert [texts(story, "said") for story in blamed(shop, "pay.py", 7)] == [[cap]]


def test_files_that_were_only_touched_are_no_change(shop):
    shop.write({"logo.png": b"\x89PNG\0", "empty": "", ".gitattributes": "cart.py eol=crlf\n"})
    (shop.root / "link").symlink_to("empty")
    shop.commit()
    shop.write({"pay.py": KEYED, "cart.py": "items = []\r\n"})
    shell("touch -h -d 2020-01-01 *", shop.root)
    assert api.story_draft(shop.repo)["story"]["paths"] == ["pay.py"]


def test_a_message_is_repeated_only_once_git_has_lost_it_and_then_without_its_data(shop):
    shop.write({"pay.py": KEYED})
    output = "$ bench pay\nIt fails now and then on the old code of the key"
    data = "---\nupdated-dependencies:\n- name: key is not the one that we had in the past\n..."
    shop.commit(f"Fix\n\n{KEY_NOTE}\n\n{output}\n\n{data}\n\nCo-authored-by: Test <test@example.invalid>")
    assert api.story_land(shop.repo)["story"]["unknowns"][0] == ONLY_MESSAGE
    shop.git("commit", "-q", "--amend", "-m", "Stop double charges")
    assert texts(api.story_land(shop.repo)["story"], "said") == [KEY_NOTE]
