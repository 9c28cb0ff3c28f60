"""Small projects run their own tools in the sandbox, in a mount and in the checkout, with the same result.

Each depends on the package `one`, and is installed and built in the checkout. Its steps then install again,
add the package `two`, build, test and commit. `scripts/endure` runs them all.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from support.project import write
from support.registries import serving
from support.sandboxed import PROJECT, as_ordinary_user

TOOLCHAINS = PROJECT / "build/toolchains/bin"
QUICK = ("pip", "npm", "cargo", "make", "cmake")


class Example(NamedTuple):
    # `URL` in a file stands for the registries' address. `~/` starts a path in the home folder.
    files: dict
    install: str
    add: str
    build: str
    # It prints `onetwo`.
    test: str
    # What is done once, in the checkout.
    setup: str = ""


def python(files, install, add, run, setup=""):
    test = (
        "import unittest, one, two\nclass T(unittest.TestCase):\n def test(_): print(one.value + two.value)"
    )
    files = {".gitignore": ".venv\n__pycache__\n", "app.py": "", "test_app.py": test, **files}
    return Example(files, install, add, f"{run} -m compileall -q app.py", f"{run} -m unittest", setup)


def node(tool, install, add, files=(), setup=""):
    scripts = {"build": "mkdir -p dist && cp app.js dist", "test": "node dist/app.js"}
    files = {
        "~/.npmrc": "registry=URL/npm/\nupdate-notifier=false\naudit=false\n",
        ".gitignore": "node_modules\ndist\n",
        "package.json": json.dumps({"name": "app", "scripts": scripts, "dependencies": {"one": "1.0.0"}}),
        "app.js": "console.log(require('one') + require('two'))",
        **dict(files),
    }
    return Example(
        files, f"{tool} {install}", f"{tool} {add} two", f"{tool} run build", f"{tool} run test", setup
    )


def c(files, install, build, test):
    sources = {
        "main.c": '#include <stdio.h>\n#include "parts.h"\nint main(void) { puts(VALUE); }\n',
        "parts.h": '#define VALUE "one"\n',
    }
    add = """echo '#define VALUE "one" "two"' > parts.h"""
    return Example({".gitignore": "build\n*.o\n", **sources, **files}, install, add, build, test)


def plugin(name):
    versions = Path("/usr/share/maven-repo/org/apache/maven/plugins").glob(f"maven-{name}-plugin/*/*.jar")
    version = next((jar.parent.name for jar in versions if jar.resolve().name.startswith("maven")), "")
    return f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version></plugin>"


PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["one"]\n'
PIP = {"~/.config/pip/pip.conf": "[global]\nindex-url = URL/pypi\ndisable-pip-version-check = true\n"}
# A hook leaves a file in the commit, which the comparison then sees.
HOOK = "git rev-parse HEAD >> hook-ran && git add hook-ran"
POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>test</groupId><artifactId>app</artifactId><version>1</version>
<properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target>
</properties><dependencies></dependencies>
<build><plugins>{plugin("compiler")}{plugin("resources")}</plugins></build></project>"""
LANG = "<groupId>org.apache.commons</groupId><artifactId>commons-lang3</artifactId><version>debian</version>"
JAVA = """class App {
    public static void main(String[] a) { System.out.println(String.join("", "one", "two")); }
}"""

EXAMPLES = {
    "pip": python(
        {**PIP, "requirements.txt": "one\n"},
        ".venv/bin/pip install -r requirements.txt",
        ".venv/bin/pip install two; .venv/bin/pip freeze > requirements.txt",
        ".venv/bin/python",
        setup="/usr/bin/python3 -m venv .venv",
    ),
    "uv": python(
        {"~/.config/uv/uv.toml": 'index-url = "URL/pypi"\n', "pyproject.toml": PYPROJECT},
        "uv sync",
        "uv add two",
        "uv run python",
    ),
    "poetry": python(
        {
            "~/.config/pypoetry/config.toml": "[keyring]\nenabled = false\n"
            '[repositories.own]\nurl = "URL/pypi"\n',
            "pyproject.toml": PYPROJECT
            + '[tool.poetry]\npackage-mode = false\n[[tool.poetry.source]]\nname = "own"\nurl = "URL/pypi"\n',
        },
        "poetry install",
        "poetry add two",
        "poetry run python",
    ),
    "conda": Example(
        {
            "~/.condarc": "channels: [URL/conda]\nsolver: classic\nnotify_outdated_conda: false\n",
            "specs": "one\n",
        },
        "conda install -y -n app --file specs",
        "conda install -y -n app two; echo two >> specs",
        "conda list -n app",
        "conda run -n app sh -c 'cat $CONDA_PREFIX/share/one $CONDA_PREFIX/share/two; echo'",
        setup="conda create -y -n app",
    ),
    "npm": node("npm", "install", "install"),
    "pnpm": node("pnpm", "install", "add"),
    "yarn": node(
        "yarn", "install", "add", {"~/.yarnrc": 'registry "URL/npm/"\ndisable-self-update-check true\n'}
    ),
    "bun": node("bun", "install", "add"),
    "cargo": Example(
        {
            "~/.cargo/config.toml": '[source.crates-io]\nreplace-with = "own"\n'
            '[source.own]\nregistry = "sparse+URL/cargo/"\n[registries.own]\nindex = "sparse+URL/cargo/"\n',
            ".gitignore": "target\n",
            "Cargo.toml": '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n'
            '[dependencies]\none = "1"\n',
            "src/lib.rs": '#[test]\nfn joins() { println!("\\n{}{}", one::VALUE, two::VALUE); }\n',
        },
        "cargo fetch",
        "cargo add --registry own two",
        "cargo build",
        "cargo test --lib -- --nocapture",
    ),
    "go": Example(
        {
            "~/.config/go/env": "GOPROXY=URL/go\nGOSUMDB=off\nGOFLAGS=-modcacherw\nCGO_ENABLED=0\n",
            "go.mod": "module example.test/app\ngo 1.19\nrequire example.test/one v1.0.0\n",
            "app.go": 'package app\nimport "example.test/one"\nconst value = one.Value\n',
            "app_test.go": 'package app\nimport ("fmt"; "testing"; "example.test/two")\n'
            "func TestIt(*testing.T) { fmt.Println(value + two.Value) }\n",
        },
        "go mod download example.test/one",
        "go get example.test/two",
        "go build ./...",
        "go test -v ./...",
    ),
    "maven": Example(
        {
            "~/.m2/settings.xml": "<settings><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf>"
            "<url>URL/maven</url></mirror></mirrors></settings>",
            ".gitignore": "target\n",
            "pom.xml": POM,
            "src/main/java/App.java": JAVA,
        },
        "mvn -B -q validate",
        f"sed -i 's#<dependencies>#&<dependency>{LANG}</dependency>#' pom.xml; "
        r"sed -i 's/String.join(\"\",/org.apache.commons.lang3.StringUtils.join(/' src/main/java/App.java",
        "mvn -B -q compile",
        "java -cp target/classes:$(ls ~/.m2/repository/org/apache/commons/commons-lang3/debian/*.jar) App",
    ),
    "make": c(
        {
            "Makefile": "build/app: main.o\n\tmkdir -p build; cc -o $@ $<\n"
            "main.o: parts.h\ncheck:\n\tbuild/app\n"
        },
        "true",
        "make",
        "make check",
    ),
    "cmake": c(
        {
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.16)\n"
            "project(app C)\nadd_executable(app main.c)\n"
        },
        "cmake -B build",
        "cmake --build build",
        "build/app",
    ),
    "husky": node("npm", "install", "install", {".husky/pre-commit": HOOK}, setup="husky"),
    "lefthook": node(
        *("npm", "install", "install"),
        {"lefthook.yml": f"pre-commit:\n  commands:\n    mark:\n      run: {HOOK}\n"},
        setup="lefthook install",
    ),
    "pre-commit": node(
        *("npm", "install", "install"),
        {
            ".pre-commit-config.yaml": "repos:\n- repo: local\n  hooks:\n"
            f"  - {{id: mark, name: mark, language: system, pass_filenames: false, entry: sh -c '{HOOK}'}}\n"
        },
        setup="pre-commit install",
    ),
}

STEPS = """set -e
{{ {install}; {add}; {build}; }} >&2
{{ {test}; }} > ~/tested; grep -x onetwo ~/tested
git add -A; git commit -qm two >&2
git status --short; git rev-parse HEAD^{{tree}}; git diff --name-only HEAD~
"""
SCRIPT = """cd app; git init -q; git commit -q --allow-empty -m empty
{{ {setup}
{install}; {build}; git add -A; git commit -qnm start; }} >&2
touch ~/started
overtrace run boxed -- sh ~/steps > ~/run
mount=$(overtrace mount mounted); trap 'cd ~/app; overtrace unmount --force mounted' EXIT
(cd "$mount"; sh ~/steps > ~/mount)
for trace in boxed mounted; do overtrace --json status $trace > ~/$trace.json; done
git status --short > ~/untouched
find . -path ./.git -prune -o -type f -newer ~/started -print >> ~/untouched
sh ~/steps > ~/plain
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", EXAMPLES if "ENDURE" in os.environ else QUICK)
def test_a_project_works_the_same_in_the_sandbox_a_mount_and_the_checkout(name, tmp_path):
    example, home = EXAMPLES[name], tmp_path / "user"
    with serving(tmp_path / "registries") as url:
        files = {
            path[2:] if path.startswith("~/") else f"app/{path}": text.replace("URL", url)
            for path, text in example.files.items()
        }
        identity = "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"
        write(home, {**files, ".gitconfig": identity, "bin/steps": STEPS.format(**example._asdict())})
        script = SCRIPT.format(**example._replace(setup=example.setup or "true")._asdict())
        done = as_ordinary_user(
            script.replace("~/steps", "~/bin/steps"), home, [home / "bin", *tool_folders()]
        )
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    plain = (home / "plain").read_text()
    assert (home / "run").read_text() == (home / "mount").read_text() == plain
    assert (home / "untouched").read_text() == ""
    committed = plain.split()[2:]
    assert ("hook-ran" in committed) == (name in ("husky", "lefthook", "pre-commit"))
    for trace in ("boxed", "mounted"):
        changes = json.loads((home / f"{trace}.json").read_text())["data"]["changes"]
        assert sorted(change["path"] for change in changes) == committed


def tool_folders():
    """rustup's own launcher would look for its toolchains in the test's home folder."""
    folders = [TOOLCHAINS, Path(shutil.which("npm")).parent]
    if shutil.which("rustup"):
        environ = {**os.environ, "HOME": str(Path(shutil.which("rustup")).parents[2])}
        found = subprocess.run(["rustup", "which", "cargo"], env=environ, capture_output=True, text=True)
        folders.append(Path(found.stdout.strip()).parent)
    return [folder for folder in folders if folder.is_absolute() and folder.is_dir()]
