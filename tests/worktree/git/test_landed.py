import pytest

from overtrace.worktree.git.landed import find_landing
from overtrace.worktree.git.main_branch import main_branches
from overtrace.worktree.policy.rules import Rules
from overtrace.worktree.scan import scan
from support.project import contents, shell


class Work:
    """A change made in the worktree, between two scans."""

    def __init__(self, project, script):
        self.project = project
        self.since = project.git("rev-parse", "HEAD").strip()
        self.base = self.scan()
        shell(script, project.root)
        self.head = self.scan()

    def scan(self):
        return scan(self.project.repo.store, Rules(self.project.repo.worktree)).tree

    def landing(self):
        repo = self.project.repo
        before = contents(self.project.root / ".git", skip=())
        found = find_landing(repo.store, repo.worktree, self.base, self.head, [self.since])
        assert contents(self.project.root / ".git", skip=()) == before
        return found


@pytest.mark.parametrize(
    "script",
    [
        "sed -i s/^35$/x/ a.txt",
        "rm b.txt",
        "mv dir moved",
        "chmod +x b.txt",
        "ln -s a.txt link",
        "tac a.txt > c; mv c a.txt",
        "head -c 5000000 /dev/urandom > large",
        "echo x > $'odd \\n\\xff:name'",
        "rm b.txt; mkdir b.txt; echo x > b.txt/inner",
    ],
)
def test_a_change_lands_with_its_commit_and_not_before(project, script):
    work = Work(project, script)
    project.git("commit", "-q", "--allow-empty", "-m", "unrelated")
    assert work.landing() is None
    commit = project.commit()
    project.write({"later.txt": "later\n"})
    project.commit()
    found = work.landing()
    assert (found.commit, found.commits, found.share) == (commit, [commit], 1)


@pytest.mark.parametrize(
    ("joining", "commits"),
    [
        ("git merge --squash topic; git commit -m squashed", 1),
        ("git merge --no-edit topic", 1),
        ("git rebase main topic; git checkout main; git merge --ff-only topic", 2),
    ],
)
def test_work_on_a_branch_lands_when_main_gets_it_beside_other_edits(project, joining, commits):
    work = Work(
        project,
        """git checkout -qb topic; sed -i s/^35$/mine/ a.txt; git commit -qam one
        echo new > new.txt; git add -A; git commit -qm two""",
    )
    shell("git checkout -q main; sed -i s/^2$/theirs/ a.txt; git commit -qam theirs", project.root)
    assert work.landing() is None
    shell(joining, project.root)
    found = work.landing()
    assert found.commit == project.git("rev-parse", "main").strip()
    assert len(found.commits) == commits


def test_another_edit_of_the_same_line_is_no_landing(project):
    work = Work(project, "sed -i s/^35$/mine/ a.txt")
    shell("sed -i s/mine/theirs/ a.txt; git commit -qam theirs", project.root)
    assert work.landing() is None


def test_half_of_the_files_is_no_landing(project):
    work = Work(project, "echo x >> a.txt; rm b.txt")
    project.git("commit", "-qm", "part", "a.txt")
    assert work.landing() is None


def test_work_that_review_touched_up_lands(project):
    work = Work(project, "seq 100 120 > new.txt")
    shell("sed -i s/^110$/better/ new.txt", project.root)
    commit = project.commit()
    assert work.landing().commit == commit


def test_removing_an_untracked_file_needs_no_commit(project):
    project.write({"notes.txt": "mine\n"})
    work = Work(project, "rm notes.txt; echo x >> a.txt")
    commit = project.commit()
    assert work.landing().commit == commit


@pytest.mark.parametrize(
    ("attributes", "script"),
    [
        ("* text eol=crlf", r"printf 'one\r\ntwo\r\n' > new.txt"),
        ("new.txt filter=upper", "echo lower > new.txt"),
        ("new.txt working-tree-encoding=UTF-16", "echo text | iconv -t UTF-16 > new.txt"),
        ("new.txt filter=lfs", "head -c 3000 /dev/urandom > new.txt"),
    ],
)
def test_work_lands_through_filters(project, attributes, script):
    project.git("config", "filter.upper.clean", "tr a-z A-Z")
    # Like Git LFS, this one also writes under .git.
    pointer = "echo version https://git-lfs.github.com/spec/v1; echo oid sha256:$(sha256sum | cut -c-64)"
    project.git("config", "filter.lfs.clean", f"echo >> .git/cleaned; {pointer}; echo size 3000")
    project.write({".gitattributes": attributes})
    project.commit()
    work = Work(project, script)
    commit = project.commit()
    assert work.landing().commit == commit


def test_a_sha256_repository(new_project):
    project = new_project("wide", "--object-format=sha256")
    project.commit()
    work = Work(project, "head -c 100 /dev/zero > zeros")
    commit = project.commit()
    assert work.landing().commit == commit


def test_the_remotes_default_branch_is_the_main_one(project):
    shell(
        """git branch develop; git update-ref refs/remotes/origin/develop HEAD
        git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/develop""",
        project.root,
    )
    assert list(main_branches(project.repo.worktree)) == ["refs/heads/develop", "refs/remotes/origin/develop"]
