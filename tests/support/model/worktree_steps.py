"""What the user does in the real checkout. None of it may reach a trace."""

from overtrace import api
from support.project import shell, write

from . import checks, oracle
from .state import OUTPUT, PACKAGES, NotNow, pick, sources
from .trace_steps import start


def edit_worktree(clone, random):
    path = pick(random, sources(clone.files))
    change = random.choice(
        [
            *[{path: clone.world.edited(clone.files[path], random)}] * 5,
            {clone.world.name("mine") + ".py": clone.world.new_file()},
            {path: None, clone.world.name("src/moved") + ".py": clone.files[path]},
        ]
    )
    write(clone.root, change)
    clone.files = clone.read_worktree()
    return list(change)


def commit_worktree(clone, random):
    shell("git add -A; git commit -q --allow-empty -m Work", clone.root)


def prune_worktree_git(clone, random):
    """Rewrite the last commit, and have git delete the old one."""
    if shell("git rev-list --count HEAD", clone.root).strip() == "2":
        raise NotNow
    clone.world.share_commits()
    message = clone.world.name("Reworded")
    script = f"git commit -q --amend --allow-empty -m {message}; git reflog expire --expire=now --all"
    shell(f"{script}; git gc -q --prune=now", clone.root)


def reinstall(clone, random):
    if random.random() < 0.5:
        return clone.install()
    path = random.choice(sorted(clone.ignored(PACKAGES)))
    write(clone.root, {path: clone.world.name("patched")})
    clone.package_sets.append(clone.ignored(PACKAGES))
    return path


def rebuild(clone, random):
    if is_clean := random.random() < 0.4:
        shell(f"rm -rf {OUTPUT}", clone.root)
    write(clone.root, {OUTPUT + random.choice(["app.js", "lib.js", "new.js"]): clone.world.name("built")})
    return is_clean


def ignore_more(clone, random):
    """A new private file, and a rule for it."""
    path, rules = clone.world.name("private") + ".ini", random.choice([".gitignore", ".git/info/exclude"])
    shell(f"echo {path} >> {rules}", clone.root)
    clone.hide(path)
    clone.files = clone.read_worktree()
    if random.random() < 0.5:
        commit_worktree(clone, random)
    else:
        api.checkpoint(clone.repo, "worktree")  # a rule that neither git nor overtrace has seen is unknowable
    return rules, path


def look_at_old_rules(clone, random):
    """Git takes ignore rules away for a while, and overtrace is used meanwhile."""
    before, how = clone.files, random.choice(["git checkout -q old", "true"])
    shell("git add -A", clone.root)
    is_dirty = bool(shell("git status --porcelain", clone.root))
    shell(f"git stash -q; {how}", clone.root)
    clone.files = clone.read_worktree()
    try:
        api.checkpoint(clone.repo, "worktree")
        if len(clone.kept()) < 4:
            start(clone, random)
            checks.after_step(clone, random)
    finally:
        shell(f"git checkout -q main; {'git stash pop -q; git reset -q' if is_dirty else ''}", clone.root)
    clone.files = before
    assert not oracle.differing(clone.read_worktree(), before)
    return how


def watch(clone, random):
    if is_on := random.random() < 0.7:
        api.watch(clone.repo, detach=True)
    else:
        api.stop_watching(clone.repo)
    return is_on
