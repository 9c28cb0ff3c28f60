"""A real repository for a test, driven through git, the CLI and the Python interface."""

import json
import os
import stat
import subprocess
import sys
import time
from functools import cached_property
from pathlib import Path

from overtrace import api
from overtrace.ops.run import residents
from overtrace.ops.stories import queue
from overtrace.overlayfs.mount import table
from overtrace.store.errors import Damaged

OVERTRACE = str(Path(sys.executable).with_name("overtrace"))


def write(root, files):
    """Write text or bytes at each path. None removes the file."""
    for name, content in files.items():
        path = Path(root, os.fsdecode(name))
        if content is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)


def contents(root, skip=(".git",)):
    """Each path under a folder, with its mode and its bytes or its target."""
    found = {}
    for folder, folders, files in os.walk(root):
        if folder == str(root):
            folders[:] = [name for name in folders if name not in skip]
            files = [name for name in files if name not in skip]
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            held = (
                path.read_bytes() if stat.S_ISREG(mode) else os.readlink(path) if stat.S_ISLNK(mode) else None
            )
            found[str(path.relative_to(root))] = mode, held
    return found


def shell(script, cwd, check=True):
    done = subprocess.run(["bash", "-ec", script], cwd=cwd, capture_output=True, errors="surrogateescape")
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def wait_for_sidecar(store):
    """It ends by itself once nothing is mounted or watched."""
    wait_for(lambda: not any(queue.jobs_folder(store).glob("[!.]*")), 120)
    wait_for(lambda: not queue.sidecar(store).running(), 120)
    log = queue.sidecar(store).log_file
    assert not log.exists() or log.read_text() == ""


class Project:
    def __init__(self, root):
        self.root = root
        # A test that damages the store, or makes the daemon log an error, says so here.
        self.expects_damage = False

    @classmethod
    def create(cls, root, *init_options):
        root.mkdir()
        made = cls(root)
        made.git("init", "-q", *init_options)
        return made

    @cached_property
    def repo(self):
        return api.Repo(self.root)

    def write(self, files):
        write(self.root, files)

    def git(self, *arguments, cwd=None):
        done = subprocess.run(["git", *arguments], cwd=cwd or self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def commit(self, message="change"):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD").strip()

    def cli(self, *arguments, status=0, cwd=None, **options):
        done = subprocess.run(
            [OVERTRACE, *map(str, arguments)],
            cwd=cwd or self.root,
            capture_output=True,
            errors="surrogateescape",
            **options,
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done

    def json(self, *arguments, status=0, **options):
        """The command's `data`, or its `error` where a failure is expected."""
        reply = json.loads(self.cli("--json", *arguments, status=status, **options).stdout)
        return reply["data"] if reply["ok"] else reply["error"]

    def wait_for_spare(self):
        """Returns its number, once it is up to date."""

        def find():
            found = self.repo.store.traces.where("kind = 'throwaway'")
            return found and residents.ask_spare(self.repo.home, "check") and found[0].n

        return wait_for(find)

    def mount_spare(self, trace):
        """A run takes the spare over, and `mount` keeps it."""
        residents.stop(self.repo.home)
        residents.prepare_next(self.repo)
        n = self.wait_for_spare()
        command = [OVERTRACE, "run", trace, "--", "sh", "-c", "echo; cat"]
        with subprocess.Popen(command, cwd=self.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
            run.stdout.readline()
            path = Path(api.mount(self.repo, trace)["path"])
        assert self.repo.trace(trace).n == n
        return path

    def mount(self, trace="work"):
        if os.environ.get("OVERTRACE_RESIDENT") == "1" and not self.repo.find_trace(trace):
            return self.mount_spare(trace)
        return Path(api.mount(self.repo, trace)["path"])

    def finish(self):
        if not self.root.exists():
            return
        with self.repo as repo:
            residents.stop(repo.home)
            api.stop_watching(repo)
            for mount in table.mounts():
                if mount.store == repo.store.folder.name:
                    api.unmount(repo, repo.store.traces.get(mount.trace).name, force=True)
            wait_for_sidecar(repo.store)
            if not self.expects_damage:
                for log in repo.store.folder.glob("traces/*/daemon.log"):
                    assert log.read_text() == ""
                try:
                    api.check(repo)
                except Damaged as error:
                    raise AssertionError(error.details["lines"]) from None
