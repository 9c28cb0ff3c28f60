"""`story`."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any

from overtrace import api
from overtrace.cli.command import Arguments, command, flag, option, optional_trace
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, styled
from overtrace.story.render import cited_events, sections, state_of

if TYPE_CHECKING:
    from overtrace.story.db.queries import LinkData, StoryData

_ID = option("id", metavar="ID", help="a story's id or its commit's, or the start of either")
_ANY_ID = option("id", nargs="?", metavar="ID", help="default: every story")
_LINK = option("id", metavar="LINK", help="as `story link list` shows it")
_WORK = option("--trace", metavar="TRACE", help="default: the trace you are in, or the work in the worktree")
_BRIEF = flag("--brief", help="leave out hypotheses and evidence")
_WAIT = flag("--wait", help="wait for the configured model, which otherwise writes in the background")
_LIMIT = option("-n", dest="limit", type=int, default=20, metavar="N", help="at most this many; default: 20")
_COLOURS = {"Decided": "green", "Rejected": "red", "Discarded": "red", "Hypothesis": "magenta"}


@command(
    "story note",
    option("text", metavar="TEXT", help="what was decided, and why"),
    flag("--rejected", help="it is about an approach that was turned down"),
    option("--supersedes", metavar="ID", help="the story whose decision this replaces"),
    _WORK,
    rest="PATH...",
)
def note(cli: Invocation, arguments: Arguments) -> object:
    """Record a decision as it is made. The story of this work will quote it."""
    given = {name: getattr(arguments, name) for name in ("text", "rejected", "supersedes", "trace")}
    data = cli.call(api.story_note, paths=arguments.rest, **given)
    cli.print(data["id"])
    cli.say("Noted for ", f"the trace {data['trace']}." if data["trace"] else "the work in the worktree.")
    return data


@command(
    "story report",
    option("--goal", default="", metavar="TEXT", help="what the work is for"),
    option(
        "--decision", action="append", default=[], metavar="TEXT", help="a choice and its reason; repeatable"
    ),
    option(
        "--rejected", action="append", default=[], metavar="TEXT", help="what was dropped and why; repeatable"
    ),
    _WORK,
)
def report(cli: Invocation, arguments: Arguments) -> object:
    """Sum up a piece of work for its story. With no options: nothing is worth keeping."""
    given = {name: getattr(arguments, name) for name in ("goal", "rejected", "trace")}
    data = cli.call(api.story_report, decisions=arguments.decision, **given)
    cli.say(f"Kept {count(len(data['notes']), 'note')}.")
    return data


@command(
    "story draft",
    optional_trace("default: the trace you are in, or the worktree's work"),
    _WAIT,
    flag("--committed", help="what the git hook runs: queue the story of the last commit, and return"),
)
def draft(cli: Invocation, arguments: Arguments) -> object:
    """Write the story of work that has not landed yet."""
    if arguments.committed:
        return cli.call(api.story_committed)
    data = cli.call(api.story_draft, trace=arguments.trace, wait=arguments.wait)
    _print_story(cli, data["story"])
    return data


@command(
    "story land",
    option("revision", nargs="?", default="HEAD", metavar="COMMIT|A..B", help="default: HEAD"),
    option("--trace", metavar="TRACE", help="this trace's work is in it, however much review changed"),
    _WAIT,
)
def land(cli: Invocation, arguments: Arguments) -> object:
    """Bind a story to a commit, a merge, a squash or a range."""
    data = cli.call(api.story_land, revision=arguments.revision, trace=arguments.trace, wait=arguments.wait)
    _print_stories(cli, data, "")
    for link in data["proposed"]:
        cli.say(f"This may supersede story {link['older']}: {link['reason']}.")
        cli.say(f"If so: overtrace story link accept {link['id']}")
    return data


@command("story show", _ID, _BRIEF)
def show(cli: Invocation, arguments: Arguments) -> object:
    """Show a story with the evidence that it cites."""
    data = cli.call(api.story_show, id=arguments.id, brief=arguments.brief)
    story = data["story"]
    _print_story(cli, story)
    for event in cited_events(story):
        cli.print()
        cli.print(
            styled("cyan", f"[{event['id'][:6]}] "), styled("dim", f"{event['source']}, {event['time']}")
        )
        for line in event["text"].expandtabs(4).split("\n"):
            cli.print("    ", line)
    for correction in story.get("corrections", ()):
        cli.say(correction)
    return data


@command(
    "story blame", option("target", metavar="PATH[:FROM-TO]", help="a file, or some of its lines"), _BRIEF
)
def blame(cli: Invocation, arguments: Arguments) -> object:
    """Tell why these lines are the way they are."""
    path, first, last = arguments.target, None, None
    lines = re.fullmatch(r"(?s)(.+):(\d{1,9})(?:[-,](\d{1,9}))?", path)
    if lines and not os.path.lexists(os.path.join(cli.folder, path)):
        path, first, last = lines[1], int(lines[2]), int(lines[3] or lines[2])
    data = cli.call(api.story_blame, path=path, first=first, last=last, brief=arguments.brief)
    return _print_stories(cli, data, "No story covers these lines. `overtrace story land COMMIT` writes one.")


@command("story path", option("path", metavar="PATH", help="a file or a folder"), _LIMIT, _BRIEF)
def path(cli: Invocation, arguments: Arguments) -> object:
    """Show the stories that changed a file or folder, newest first."""
    data = cli.call(api.story_path, path=arguments.path, limit=arguments.limit, brief=arguments.brief)
    return _print_stories(cli, data, "No story changed that path.")


@command("story history", _ID, _BRIEF)
def history(cli: Invocation, arguments: Arguments) -> object:
    """Show what a story supersedes and what supersedes it, oldest first."""
    return _print_stories(cli, cli.call(api.story_history, id=arguments.id, brief=arguments.brief), "")


@command("story search", option("query", nargs="+", metavar="QUERY", help="plain words"), _LIMIT, _BRIEF)
def search(cli: Invocation, arguments: Arguments) -> object:
    """Find the stories that have every word, best first."""
    data = cli.call(
        api.story_search, query=" ".join(arguments.query), limit=arguments.limit, brief=arguments.brief
    )
    return _print_stories(cli, data, "No story has all of those words.")


@command("story list", _LIMIT)
def list_all(cli: Invocation, arguments: Arguments) -> object:
    """List stories, newest first."""
    data = cli.call(api.story_list, limit=arguments.limit)
    for story in data["stories"]:
        state = state_of(story).split()[0]
        cli.print(styled("yellow", story["id"]), f"  {story['time'][:10]}  {state:<10}  ", story["summary"])
    if not data["stories"]:
        cli.say("There are no stories yet. `overtrace story land` writes that of the last commit.")
    return data


@command("story validate", _ANY_ID)
def validate(cli: Invocation, arguments: Arguments) -> object:
    """Check every claim against the evidence that is stored with it."""
    data = cli.call(api.story_validate, id=arguments.id)
    cli.print(f"{count(data['claims'], 'claim')} in {count(data['stories'], 'story', 'stories')}: all hold.")
    return data


@command(
    "story export", option("--to", metavar="DIR", help="one file for each story; default: all to stdout")
)
def export(cli: Invocation, arguments: Arguments) -> object:
    """Write the landed stories as Markdown."""
    if arguments.to is None:
        pages = cli.call(api.story_markdown)
        cli.write("\n".join(pages["stories"].values()).encode())
        return pages
    data = cli.call(api.story_export, to=arguments.to)
    cli.print(f"Wrote {count(len(data['paths']), 'story', 'stories')} to ", arguments.to)
    return data


@command("story link list", flag("--all", help="include those that are decided"))
def link_list(cli: Invocation, arguments: Arguments) -> object:
    """List the proposals that one story supersedes another."""
    data = cli.call(api.story_links, all=arguments.all)
    for link in data["links"]:
        _print_link(cli, link)
    return data


@command("story link accept", _LINK)
def link_accept(cli: Invocation, arguments: Arguments) -> object:
    """Agree that the newer story supersedes the older."""
    return _print_link(cli, cli.call(api.story_link, id=arguments.id, accept=True))


@command("story link reject", _LINK)
def link_reject(cli: Invocation, arguments: Arguments) -> object:
    """Keep the older story current."""
    return _print_link(cli, cli.call(api.story_link, id=arguments.id, accept=False))


@command(
    "story trust",
    option("endpoint", metavar="ENDPOINT", help="claude, codex, or the URL in .overtrace.toml"),
    option("--key-env", default="", metavar="NAME", help="the variable that holds the endpoint's key"),
    flag("--revoke", help="take the trust back"),
)
def trust(cli: Invocation, arguments: Arguments) -> object:
    """Allow this machine to send evidence to a model's endpoint, or to the installed claude or codex."""
    data = cli.call(
        api.story_trust, endpoint=arguments.endpoint, key_env=arguments.key_env, revoke=arguments.revoke
    )
    cli.print(data["endpoint"], " is trusted on this machine." if data["trusted"] else " is not trusted.")
    return data


@command("story egress", _ANY_ID)
def egress(cli: Invocation, arguments: Arguments) -> object:
    """List every call that was made to a model, and what it sent."""
    data = cli.call(api.story_egress, id=arguments.id)
    for call in data["calls"]:
        cli.print(styled("yellow", call["story"]), f"  {call['time']}  {call['purpose']}: {call['outcome']}")
        cli.print(f"  {call['bytes']:,} bytes to {call['model']} at {call['endpoint']}")
        cli.print("  events: ", " ".join(call["events"]))
        cli.print("  files: ", ", ".join(call["files"]) or "none")
    if not data["calls"]:
        cli.say("Nothing has been sent to a model.")
    return data


def _print_stories(cli: Invocation, data: Any, if_none: str) -> object:
    for number, story in enumerate(data["stories"]):
        if number:
            cli.print()
        _print_story(cli, story)
    if not data["stories"]:
        cli.say(if_none)
    return data


def _print_story(cli: Invocation, story: StoryData) -> None:
    facts = [state_of(story), story["time"][:10]]
    facts += [f"commit {story['commit'][:10]}"] if story["commit"] else []
    facts += [f"trace {story['trace']}"] if story["trace"] else []
    if ranges := story.get("lines"):
        shown = " ".join(f"{a}-{b}" if a != b else str(a) for a, b in ranges[:10])
        facts.append(f"lines {shown} …" if ranges[10:] else f"lines {shown}")
    cli.print(styled("yellow", story["id"]), "  ", styled("bold", story["summary"]))
    cli.print("  ", styled("dim", ", ".join(facts)))
    for title, claims in sections(story):
        for claim in claims:
            cited = " ".join(id[:6] for id in claim["evidence"])
            label = styled(_COLOURS.get(title, "cyan"), f"{title:<11}")
            cli.print("  ", label, claim["text"], styled("dim", f"  [{claim['type']}: {cited}]"))
    for unknown in story["unknowns"]:
        cli.print("  ", styled("yellow", f"{'Unknown':<11}"), unknown)
    if story["fallback"]:
        cli.print("  ", styled("dim", f"The default writer wrote this, because {story['fallback']}."))
    if skipped := story.get("skipped_records"):
        cli.print(
            "  ", styled("dim", f"Skipped {count(skipped, 'transcript record')} that could not be read.")
        )


def _print_link(cli: Invocation, link: LinkData) -> object:
    cli.print(
        styled("yellow", link["id"]),
        f"  {link['state']:<8}  {link['newer']} supersedes {link['older']}: ",
        link["reason"],
    )
    return link
