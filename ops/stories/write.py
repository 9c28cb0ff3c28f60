"""Write stories: notes, drafts, landing, and the links between stories."""

from __future__ import annotations

import re
import shutil
from collections.abc import Container, Iterator, Sequence
from typing import TypedDict

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.store import units
from overtrace.store.diff.trees import changed_paths
from overtrace.store.errors import Damaged, NotFound, Usage
from overtrace.store.traces import ACCEPTED, OPEN, OVERLAY, UNIT, WORKTREE, Trace
from overtrace.story import render
from overtrace.story.context import StoryContext
from overtrace.story.db import queries, questions, records
from overtrace.story.db.database import StoryDatabase
from overtrace.story.db.queries import LinkData, StoryData
from overtrace.story.evidence import draft, notes
from overtrace.story.evidence.commits import History
from overtrace.story.evidence.diffs import path_text
from overtrace.story.land import assign, git_hook, supersede
from overtrace.story.llm import policy
from overtrace.story.write import validator

from . import queue
from .context import current_trace, open_context
from .query import OneStory


class NoteData(TypedDict):
    id: str
    # None for a note on the worktree's next or last commit.
    trace: str | None
    text: str


class Reported(TypedDict):
    # The ids of the notes that it became.
    notes: list[str]
    trace: str | None


class Landed(OneStory):
    # More than one where several pieces of work were squashed together. `story` is the largest.
    stories: list[StoryData]
    proposed: list[LinkData]


class Validated(TypedDict):
    valid: bool
    stories: int
    claims: int


class Written(TypedDict):
    paths: list[str]


class Markdown(TypedDict):
    stories: dict[str, str]


class Trust(TypedDict):
    endpoint: str
    trusted: bool


@sandboxed("text paths rejected supersedes trace")
def story_note(
    repo: Repo,
    text: str,
    paths: Sequence[str] = (),
    rejected: bool = False,
    supersedes: str | None = None,
    trace: str | None = None,
) -> NoteData:
    """Record a decision and its reason, or with `rejected` an approach that was turned down."""
    found = _meant_trace(repo, trace)
    if not found and (worktree := repo.find_trace(WORKTREE)):
        live.flush(repo, worktree)  # so that the note follows the edits that it is about
    with open_context(repo, found) as context:
        older = queries.find(context.database, supersedes) if supersedes else None
        note = notes.add_note(context, found, text, list(map(path_text, repo.paths(paths))), rejected, older)
    return {"id": note.event.id, "trace": found.name if found else None, "text": note.event.text}


@sandboxed("goal decisions rejected trace")
def story_report(
    repo: Repo,
    goal: str = "",
    decisions: Sequence[str] = (),
    rejected: Sequence[str] = (),
    trace: str | None = None,
) -> Reported:
    """Tell a piece of work's goal, its decisions and what was dropped. Nothing at all is a good answer."""
    if isinstance(decisions, str) or isinstance(rejected, str):
        raise Usage("decisions and rejected are lists", "give each statement as one item")
    with StoryDatabase(repo.store.folder) as database:
        here = repo.trace(trace) if trace else current_trace(repo) or repo.find_trace(WORKTREE)
        question = questions.awaiting_answer(database, here.uid) if here else None
    found = here if question and here and here.kind == WORKTREE else _meant_trace(repo, trace)
    found = None if found and found.kind == WORKTREE else found
    with open_context(repo, found) as context:
        edited = question.files if question else []
        noted = notes.add_report(context, found, goal, decisions, rejected, edited)
        if question:
            questions.save(context.database, question._replace(state="answered"))
    if noted and noted[0].is_retrospective:
        queue.story_committed(repo)  # the commit may have its story already
    elif noted and (worked_in := found or here):
        queue.draft(repo, worked_in)
    return {"notes": [note.event.id for note in noted], "trace": found.name if found else None}


@sandboxed("trace")
def story_draft(repo: Repo, trace: str | None = None, wait: bool = False) -> OneStory:
    """Draft the story of a trace, or of what the checkout has that the main branch lacks.

    The default writer's draft is returned at once. With `wait`, it is the model's, if one is configured.
    """
    found = _meant_trace(repo, trace) or _recording_unit(repo)
    found = live.flush(repo, found) if found else None
    with open_context(repo, found, asks_model=not wait) as context:
        if found:
            earlier = records.stories_from(context.database, notes.origin_of(found))
            story = draft.draft_trace(context, found) or max(
                earlier, key=lambda each: each.until, default=None
            )
        else:  # what is in the worktree may have been accepted from a trace
            draft.draft_stale(context, repo.store.traces.all(state=ACCEPTED))
            story = draft.draft_checkout(context)
        if story is None:
            if not found and len(repo.store.traces.open_overlays()) > 1:
                repo.trace()  # its error lists the candidates
            raise NotFound(
                f"{found.name if found else 'the worktree'} has no changes to tell a story of",
                "`overtrace story land` writes the story of a commit",
            )
        return {"story": _finished(repo, context, [story.id], wait)[0]}


def story_land(repo: Repo, revision: str = "HEAD", trace: str | None = None, wait: bool = False) -> Landed:
    """Bind stories to a commit, a merge or `A..B`. With `trace`, that trace's story is one of them."""
    named = live.flush(repo, repo.trace(trace)) if trace else None
    with open_context(repo, asks_model=not wait) as context:
        span = context.history.span(revision)
        draft.draft_stale(context, _traces_touching(repo, span.diff))
        chosen = draft.draft_trace(context, named) if named else None
        ids = [story.id for story in assign.land(context, span, chosen)]
        stories = _finished(repo, context, ids, wait)
        links = queries.links(context.database)
    proposed = [link for link in links if link["newer"] in ids and link["state"] == "proposed"]
    return {"story": stories[0], "stories": stories, "proposed": proposed}


def story_link(repo: Repo, id: str, accept: bool) -> LinkData:
    """Accept or reject a link. Either can be changed later."""
    with StoryDatabase(repo.store.folder) as database:
        link = supersede.decide(database, id, "accepted" if accept else "rejected")
    return LinkData(id=link.id, newer=link.newer, older=link.older, state=link.state, reason=link.reason)


def story_validate(repo: Repo, id: str | None = None) -> Validated:
    """Check one story, or all, against the evidence that is stored with it."""
    claims, faults = 0, []
    with StoryDatabase(repo.store.folder) as database:
        ids = [queries.find(database, id)] if id else queries.recent(database)
        for story in records.load_stories(database, ids):
            claims += len(story.claims)
            faults += [f"{story.id}: {problem}" for problem in validator.problems(story)]
    if faults:
        raise Damaged(
            "some claims do not hold", "`overtrace story land COMMIT` writes a story again", lines=faults
        )
    return {"valid": True, "stories": len(ids), "claims": claims}


def story_export(repo: Repo, to: str) -> Written:
    """Write each landed story into a folder, as `ID.md`."""
    folder = repo.cwd / to
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    for id, text in story_markdown(repo)["stories"].items():
        file = folder / f"{id}.md"
        file.unlink(missing_ok=True)  # never write through a symlink
        file.write_text(text, encoding="utf-8", newline="\n")
        written.append(str(file))
    return {"paths": written}


def story_markdown(repo: Repo) -> Markdown:
    """Each landed story as Markdown, by id, newest first."""
    with StoryDatabase(repo.store.folder) as database:
        stories = (queries.show(database, id) for id in queries.recent(database))
        return {
            "stories": {each["id"]: render.markdown(each) for each in stories if each["state"] == "landed"}
        }


def story_trust(repo: Repo, endpoint: str, key_env: str = "", revoke: bool = False) -> Trust:
    """Let this machine send evidence to an endpoint, with the key in the variable `key_env`.

    `claude` or `codex` names that installed program. It then writes this repository's stories, unless the
    settings name an endpoint.
    """
    if not re.fullmatch(r"(?:[A-Za-z_][A-Z0-9_]{0,99}|[a-z_]{1,40})?", key_env):
        raise Usage(
            "--key-env takes the name of a variable, not the key", "for example: --key-env OPENAI_API_KEY"
        )
    normal = policy.normal_endpoint(endpoint)
    if normal in policy.PROGRAMS:
        if key_env:
            raise Usage(f"{normal} uses its own login", "leave out --key-env")
        if not revoke and not shutil.which(normal, path=repo.environ.get("PATH")):
            raise NotFound(f"{normal} is not on PATH", "install it, or trust an endpoint")
        policy.choose_program(repo.store.folder, normal, not revoke)
    policy.set_trust(repo.home, normal, None if revoke else key_env)
    return {"endpoint": normal, "trusted": not revoke}


def install_git_hook(repo: Repo) -> Written:
    """Have git queue a story after each commit and merge."""
    return {"paths": list(map(str, git_hook.install(repo.worktree)))}


def uninstall_git_hook(repo: Repo) -> Written:
    return {"paths": list(map(str, git_hook.uninstall(repo.worktree)))}


def _meant_trace(repo: Repo, name: str | None) -> Trace | None:
    """None is the checkout. With no name, the only open trace is meant, unless the worktree has edits."""
    found = repo.trace(name) if name else current_trace(repo)
    if found:
        return None if found.kind == WORKTREE else found
    if repo.current_name():
        return repo.trace()
    candidates = repo.store.traces.all(OVERLAY, state=OPEN, worktree=repo.worktree.key)
    if len(candidates) != 1:
        return None
    if repo.worktree.git_dir and not History(repo.worktree).uncommitted(repo.worktree.commit()):
        return candidates[0]
    worktree = live.flush(repo, repo.trace(WORKTREE))
    is_untouched = repo.store.traces.head(worktree).tree == repo.store.traces.base(candidates[0]).tree
    return candidates[0] if is_untouched else None


def _traces_touching(repo: Repo, paths: Container[str]) -> Iterator[Trace]:
    traces = repo.store.traces
    for trace in repo.store.traces.all(OVERLAY, UNIT):
        trace = live.flush(repo, trace) if trace.state == OPEN else trace
        changed = changed_paths(repo.store.trees, traces.first(trace).tree, traces.head(trace).tree)
        if any(path_text(path) in paths for path in changed):
            yield trace


def _recording_unit(repo: Repo) -> Trace | None:
    worktree = repo.find_trace(WORKTREE)
    recording = units.recording(repo.store, live.flush(repo, worktree)) if worktree else None
    return repo.store.traces.get(recording.unit) if recording and recording.unit else None


def _finished(repo: Repo, context: StoryContext, ids: Sequence[str], wait: bool) -> list[StoryData]:
    if wait:
        from overtrace.story.llm.writer import rewrite

        for id in ids:
            rewrite(context, id, repo.settings, repo.home)
    return [queries.show(context.database, id) for id in ids]
