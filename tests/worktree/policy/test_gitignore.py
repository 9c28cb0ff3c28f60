import os
import random

from overtrace.worktree.policy.gitignore import parse
from overtrace.worktree.policy.rules import Rules

PIECES = [
    "a",
    "b",
    "ab",
    ".",
    "*",
    "*",
    "**",
    "?",
    "/",
    "/",
    "[ab]",
    "[!a]",
    "[a-b]",
    "[[:alpha:]]",
    "\\a",
    " ",
    "[",
]
NAMES = ["a", "b", "ab", "a.b", "ba", "a b", "[", "a "]


def test_random_patterns_mean_what_they_mean_to_git(new_project):
    project = new_project()
    rng = random.Random(7)
    for case in range(250):
        for folder in (f"{case}", f"{case}/a"):
            lines = [
                rng.choice(["", "", "!"]) + "".join(rng.choices(PIECES, k=rng.randint(1, 5)))
                for _ in range(3)
            ]
            # Git 2.52 changed what `a**/b` means, so no one answer is right for it.
            lines = [
                line for line in lines if all(part == "**" or "**" not in part for part in line.split("/"))
            ]
            project.write(
                {f"{folder}/.gitignore": rng.choice(["\n", "\r\n"]).join(["!.gitignore", *lines, ""])}
            )
        for _ in range(12):
            path = project.root.joinpath(str(case), *rng.choices(NAMES, k=rng.randint(1, 4)))
            if not path.exists() and not any(parent.is_file() for parent in path.parents):
                project.write({path: ""})
    kept = set(os.fsencode(project.git("ls-files", "-z", "-o", "--exclude-standard")).split(b"\0"))
    rules = Rules(project.repo.worktree)
    for path in project.root.glob("[0-9]*/**/*"):
        if path.is_file():
            relative = bytes(path.relative_to(project.root))
            scope = rules.scope(os.path.dirname(relative))
            is_ignored = scope.context.is_ignored or scope.context.ignores.match(relative, False)
            assert is_ignored == (relative not in kept), relative


def test_a_pattern_with_many_stars_ends():
    assert parse(b"*a" * 40 + b"*b\n" + b"**/a/" * 30 + b"b").match(b"a/" * 100 + b"a" * 200, False) is None
