"""Real tools give the same output and leave the same files in a plain folder, a mount and `run`."""

import os
import sys
from pathlib import Path

import pytest

from overtrace import api
from support.durability import IS_LONG, remount
from support.project import contents, shell
from support.sandboxed import inside

# Read before a test replaces the home folder.
RUSTUP_HOME = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
TOOLS = Path(__file__).parents[2] / "build/tools/bin"

_PACKAGES = """mkdir package; cd package
    echo '{"name": "tiny", "version": "1.0.0", "bin": {"tiny": "index.js"}}' > package.json
    printf '#!/usr/bin/env node\\nconsole.log(42)' > index.js
    cd ..; tar -czf tiny.tgz package; echo '{"dependencies": {"tiny": "file:tiny.tgz"}}' > package.json"""

# The first script runs, then the trace is mounted afresh, and then the second runs.
JOBS = {
    "git": (
        """git switch -qc topic; echo topic >> a.txt; git mv dir moved; git commit -qam topic
        git switch -q main; echo main > b.txt; git commit -qam main; git switch -q topic
        echo draft >> a.txt; touch new; git stash -qu; git rebase -q main; git stash pop -q; git gc -q""",
        "git log --format='%s %T'; git status --short; git fsck --no-dangling",
    ),
    "git in a new repository": (
        "git clone -q . inner; cd inner; echo x > x; git add x; git commit -qm x; git gc -q",
        "git -C inner fsck; git -C inner log --format='%s %T'; rm -rf inner",
    ),
    "make": (
        """echo 'int main(void) { return 0; }' > app.c; echo 'app: app.o' > Makefile; make; ./app; make""",
        "make; touch app.c; make; make; rm app app.o",
    ),
    "cargo": (
        """mkdir src; echo 'fn main() { println!("42") }' > src/main.rs
        printf '[package]\\nname = "app"\\nversion = "1.0.0"\\n' > Cargo.toml; cargo run -q --offline""",
        "cargo build --offline 2>&1 | awk '{print $1}' | grep -E 'Compiling|Finished'; target/debug/app",
    ),
    "npm": (
        f"{_PACKAGES}; npm install --offline --silent --no-audit; node_modules/.bin/tiny",
        "npm ci --offline --silent --no-audit; node_modules/.bin/tiny; rm tiny.tgz package-lock.json",
    ),
    "pnpm": (
        f"{_PACKAGES}; pnpm install --offline --silent --store-dir node_modules/.store",
        "node_modules/.bin/tiny; stat -c %h node_modules/tiny/package.json; rm tiny.tgz pnpm-lock.yaml",
    ),
    "venv": (
        f"""{sys.executable} -m venv .venv; mkdir -p wheel/tiny-1.dist-info; cd wheel
        echo 'print(42)' > tiny.py
        printf 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n' > tiny-1.dist-info/METADATA
        echo 'Wheel-Version: 1.0' > tiny-1.dist-info/WHEEL; touch tiny-1.dist-info/RECORD
        ../.venv/bin/python -m zipfile -c ../.venv/tiny-1-py3-none-any.whl *
        ../.venv/bin/pip install -qq --no-index ../.venv/*.whl""",
        ".venv/bin/python -m tiny; .venv/bin/pip uninstall -qqy tiny; ls .venv/lib/*/site-packages",
    ),
    "vim": (
        """for copy in yes no; do
            vim -es -u NONE -i NONE -c "set backupcopy=$copy writebackup uc=1" -c "normal o$copy" -c wq a.txt
        done""",
        "tail -n 2 a.txt; ls -A",
    ),
    "rsync and tar": (
        """ln dir/one.txt dir/twin; ln -s nowhere dir/link; truncate -s 3M dir/sparse; echo x >> dir/sparse
        rsync -aHS dir/ copy; echo y >> dir/sparse; rm dir/link; rsync -aHS --delete dir/ copy
        mkdir out; tar -cS dir | tar -xp -C out""",
        "rsync -aHni --delete dir/ copy; tar -c dir | tar -d -C out; stat -c %h copy/twin out/dir/twin",
    ),
    "sqlite": (
        """sqlite3 data.db 'PRAGMA journal_mode = WAL; CREATE TABLE t (x)'
        for writer in 1 2 3; do
            seq -f 'INSERT INTO t VALUES (%g);' 50 | sqlite3 -cmd '.timeout 60000' data.db &
        done; wait""",
        "sqlite3 data.db 'SELECT sum(x) FROM t; VACUUM; PRAGMA integrity_check'; rm data.db",
    ),
    "a server that reloads": (
        """echo 'require("fs").writeFileSync("../served", require("./sub/page"))' > dir/server.js
        echo 'setInterval(() => {}, 1e6)' >> dir/server.js
        serves() { until [ "$(cat served 2> /dev/null)" = $1 ]; do sleep 0.3; touch dir/sub/page.js; done; }
        echo 'module.exports = "old"' > dir/sub/page.js
        cd dir; node --watch server.js > /dev/null 2>&1 & cd ..; trap "kill $!" EXIT; serves old
        sed -i s/old/new/ dir/sub/page.js; serves new; kill $!; trap - EXIT; wait""",
        "cat served",
    ),
}


# Installing pip three times takes as long as all the rest.
@pytest.mark.parametrize("job", [job for job in JOBS if IS_LONG or job != "venv"])
def test_a_tool_cannot_tell_the_difference(project, monkeypatch, job):
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{TOOLS}")
    project.write({".gitignore": "node_modules\ntarget\n.venv\n"})
    project.commit()
    first, second = JOBS[job]

    def files(root):
        return contents(root, skip=(".git", "node_modules", "target", ".venv"))

    outputs = [shell(first, project.mount()).strip(), shell(second, remount(project)).strip()]
    in_run = [inside(project, ["bash", "-ec", script], "sandboxed") for script in (first, second)]
    assert outputs == in_run == [shell(script, project.root).strip() for script in (first, second)]
    assert files(project.mount()) == files(project.mount("sandboxed")) == files(project.root)


def test_odd_files_pass_through_a_mount_into_json_and_the_worktree(project):
    mount = project.mount()
    names = [b"caf\xe9", b"new\nline", b"Case", b"case", b"-rf", b" ", b'q"\\', b"x" * 255, "é".encode()]
    for name in names:
        (mount / os.fsdecode(name)).write_bytes(name + b"\r\n")
    shell(
        """mkdir -p empty/too $(printf 'd/%.0s' {1..300}); ln -s nowhere dangling
        truncate -s 20M sparse; echo end >> sparse
        rm b.txt; mkdir b.txt; echo in > b.txt/in; rm -r dir; echo flat > dir
        rm a.txt; mkdir a.txt; overtrace checkpoint; rmdir a.txt; echo back > a.txt""",
        mount,
    )
    expected = contents(mount)
    assert contents(remount(project)) == expected
    listed = {each["path"] for each in project.json("status", "work")["changes"]}
    assert listed >= {*map(os.fsdecode, names), "dangling", "sparse", "b.txt/in", "dir", "a.txt"}
    assert "+Case" in project.cli("diff", "work").stdout
    project.cli("accept", "work")
    assert contents(project.root) == expected
    assert (project.root / "sparse").stat().st_blocks < 4096


def test_folders_nest_deeper_than_python_recurses(project):
    def descend(root, make):
        folder = os.open(root, os.O_RDONLY)
        for _ in range(1500):
            if make:
                os.mkdir("d", dir_fd=folder)
            folder, above = os.open("d", os.O_RDONLY, dir_fd=folder), folder
            os.close(above)
        if make:
            os.symlink("bottom", "link", dir_fd=folder)
        target = os.readlink("link", dir_fd=folder)
        os.close(folder)
        return target

    descend(project.mount(), make=True)
    assert descend(remount(project), make=False) == "bottom"
    deepest = api.checkpoint(project.repo, "work")["id"]
    shell("rm -r d", project.mount())
    api.restore(project.repo, deepest, in_place=True)
    assert descend(project.mount(), make=False) == "bottom"
