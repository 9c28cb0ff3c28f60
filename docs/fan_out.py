"""Try three fixes at once, each in its own sandbox, and accept the one whose tests pass.

It makes a small repository and a store of its own, and removes both. Run it with: python docs/fan_out.py
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from overtrace import api

# Any command will do, such as ["claude", "-p", "make the tests pass"].
ATTEMPTS = {
    "multiply": ["sed", "-i", "s/a - b/a * b/", "calc.py"],
    "add": ["sed", "-i", "s/a - b/a + b/", "calc.py"],
    "swap": ["sed", "-i", "s/a - b/b - a/", "calc.py"],
}
TESTS = [sys.executable, "-B", "-c", "import calc, sys; sys.exit(calc.add(2, 3) != 5)"]


def passes(project: Path, name: str) -> bool:
    with api.Repo(project) as repo:  # each thread opens its own
        api.fork(repo, "worktree", name)
        api.run(repo, ATTEMPTS[name], name)
        return api.test(repo, TESTS, name)["exit_status"] == 0


def fan_out(project: Path) -> None:
    with ThreadPoolExecutor() as threads:
        results = dict(zip(ATTEMPTS, threads.map(lambda name: passes(project, name), ATTEMPTS), strict=True))
    winner = next((name for name, passed in results.items() if passed), None)
    with api.Repo(project) as repo:
        for name in ATTEMPTS:
            if name == winner:
                print(f"accepted {name}: {api.accept(repo, name)['paths']}")
            else:
                api.discard(repo, name)
                print(f"discarded {name}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["OVERTRACE_HOME"] = f"{scratch}/store"
        demo = Path(scratch, "demo")
        subprocess.run(["git", "init", "-q", demo], check=True)
        (demo / "calc.py").write_text("def add(a, b):\n    return a - b\n")
        fan_out(demo)
        print((demo / "calc.py").read_text(), end="")
