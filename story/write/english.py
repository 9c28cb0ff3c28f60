"""English prose about a change: its words, its sentences, and what they claim."""

from __future__ import annotations

import re
from collections.abc import Set
from functools import cache

from .cues import ASIDE, ASSENT

_COMMON = """a about above add after again all also an and any are args as assert async at await be because
been before being both break but by can case catch change class code const continue could def default did do
does done each elif else end except export false file final finally first fix fn for from func function get
had has have here how i if impl import in instead int into is it its just let like ll made make may me more
most much must my need new nil no none not now null of off on once one only or other our out over pass
private pub public py raise rather re redacted return same self set should since so some src static still
str string such test than that the their them then there these they this those throw to too true try two up
us use used using var ve very void was way we went were what when where which while who why will with
without would you your"""

_NUMBERS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen twenty"""

_NOT_PROSE = re.compile(
    r"(?m)^[ \t]*(?:#+ .*|[\w-]+-(?i:by|id|on|to): .*|[A-Z]\w*(?:-\w+)+: \S+|\|.*|>.*|[-=]{3,}"
    r"|Squashed commit of the following:|commit [0-9a-f]{40,}|(?:Author|Date|Merge): .*"
    r"|\(cherry picked from .*)$"
)


@cache
def cue(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("_", r"\ ").replace("'", r"['\u2019]"), re.IGNORECASE | re.VERBOSE)


def has(pattern: str, text: str) -> bool:
    return cue(pattern).search(text) is not None


@cache
def _common() -> frozenset[str]:
    return frozenset(_stem(word) for word in _COMMON.split())


def _stem(word: str) -> str:
    for ending in ("ies", "ied", "ing", "ed", "es", "s", "e", "y"):
        if word.endswith(ending) and len(word) - len(ending) >= 3 and not word.endswith("ss"):
            word = word[: -len(ending)]
            break
    return word[:-1] if len(word) > 3 and word[-1] == word[-2] and not word.isdigit() else word


def words(text: str) -> set[str]:
    """The stems that carry meaning, so that `RetryLock` in code and "locks" in prose have one in common."""
    found = re.findall(r"[A-Z]{2,}s\b|[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", text)
    return {_stem(word.lower()) for word in set(found) if len(word) > 1 or word.isdigit()} - _common()


def head_words(code: str) -> set[str]:
    """The last word of each name, which says what kind of thing it is."""
    return words(" ".join(re.findall(r"(?:[A-Z]?[a-z]+|[A-Z]+|\d+)\b", code)))


def flat(text: str) -> str:
    return " ".join(text.split())


def paragraphs(text: str) -> list[str]:
    """Prose only, each paragraph or list item on one line: no code, data, headings or trailers."""
    text = re.sub(
        r"(?ms)```.*?(?:```|\Z)|^---\n[\w-]+:\n.*?(?:^\.\.\.$|\Z)|^ *\$ .*?(?:\n\n|\Z)", "\n\n", text
    )
    text = re.sub(_NOT_PROSE, "\n", text)
    return [flat(part) for part in re.split(r"\n\s*\n|(?m:^[ \t]*(?:[-*•]|\d+[.)]) )", text) if part.strip()]


def sentences(paragraph: str) -> list[str]:
    return re.split(
        r"(?<=[.!?])(?<!\b\d\.)(?<!e\.g\.)(?<!i\.e\.)(?<!vs\.)(?<!etc\.) (?=[^a-z]|\w+[_.(]\w)", paragraph
    )


def is_prose_text(text: str) -> bool:
    """Not a pasted log, a command or a list of names."""
    tokens = re.sub(r"`[^`]*`|https?://\S+|\d+[.)] ", "", text).split()
    tokens = [each for each in tokens if any(map(str.isalnum, each))]
    plain = [each for each in tokens if re.fullmatch(r"[(*\"'“]*[^\W\d_]+(?:[-'\u2019][^\W\d_]+)*\W*", each)]
    is_output = has(r"^(?:[$\u276f]_|\S+:\d+:)|(?:\w=\S+_.*){3}", text[:1000])
    is_unspaced_script = has(r"[\u3040-\u9fff]{4}", text)
    return bool(tokens) and not is_output and (len(plain) >= 0.7 * len(tokens) or is_unspaced_script)


def plan_title(text: str) -> str:
    """A plan is a Markdown document. An agent may put one line of its own before it."""
    found = re.match(r"\s*(?:[^#\n].{0,200}:\s*\n\s*)?#{1,2} +(?:Plan[:：] *)?(.+)", text)  # noqa: RUF001
    return flat(found[1]) if found and re.search(r"(?m)^(?:#+ |[-*] |\d+\. )", text[found.end() :]) else ""


def headings(text: str) -> list[str]:
    """Those of some Markdown. A line that is all in bold serves as one."""
    found = re.findall(r"(?m)^(?:#+ +(.+)|\*\*([^*\n]+)\*\*:? *)$", text)
    return [flat("".join(each)).removesuffix(":") for each in found]


def is_go_ahead(request: str, topic: Set[str]) -> bool:
    """Whether a request only answers the agent, and so does not itself say what is wanted."""
    if len(request) > 200:
        return False
    said = words(request)
    is_short = len(request.split()) <= 3 and len(request) < 16
    return has(ASSENT, request) or (said.isdisjoint(topic) and is_short) or not said


def chosen_part(passage: str) -> str:
    """The part of a decision that names what was done, without its reason or what it was preferred to."""
    # "Replace the lock with a key" and "switch from a lock to a key" both choose the key.
    sentence = cue(r"\breplac\w+_.{1,80}?_(?:with|by)_|\bfrom_.{1,80}?_to_").sub(" ", sentences(passage)[0])
    return next((part for part in cue(ASIDE).split(sentence) if words(part)), "")


def counts_in(text: str) -> list[tuple[str, int]]:
    """The test counts that a text claims, as (passed, failed, skipped or total; number)."""
    numbers = _NUMBERS.split()
    text = cue(rf"\b(?:{'|'.join(numbers)})(?=_)").sub(lambda word: str(numbers.index(word[0].lower())), text)
    outcome = r"(?:pass(?:ed|ing|es)?|green|succeed(?:ed)?|fail(?:ed|ing|ures?|s)?|skip(?:ped)?)\b"
    pattern = rf"""(?P<whole>\b(?:all|ran)_(?:the_)?)?(?<![\w.#-])(?P<number>\d[\d,]{{0,10}})(?<!,)
        (?:_?(?:/|of|out_of)_?(?:the_)?(?P<total>\d{{1,9}}))?
        _(?:(?P<tests>(?:[\w-]+_){{0,2}}(?:test_cases?|tests?|specs?)\b)(?:_(?:are|were|now|still|all))*(?:_{outcome})?
            |{outcome})"""
    claimed = []
    for found in cue(pattern).finditer(text):
        # "3 failed payments" counts something else.
        if not found["tests"] and not has(r"^(?:\W*$|[,.;)]|_(?:and|in|on|with)\b)", text[found.end() :]):
            continue
        number, said = int(found["number"].replace(",", "")), cue(outcome).search(found[0])
        if said:
            claimed.append(({"fa": "failed", "sk": "skipped"}.get(said[0][:2].lower(), "passed"), number))
        elif found["whole"]:
            claimed.append(("total", number))
        if found["total"]:
            claimed.append(("total", int(found["total"])))
    listed = cue(r"\b(passed|failed|skipped)[:=]_?(\d{1,9})\b(?!,\d|_\w)").findall(text)
    return claimed + [(kind.lower(), int(number)) for kind, number in listed]
