"""Real tools do the same under an unattended lurus as in the user's own shell.

Each case runs in two fresh homes, and must give the same words, `git status` and commits. The quick
ones install from an index on loopback that only the user's own settings name. `--full` adds those
that are slow or reach the public registries. A tool that is missing, or that fails outside the
sandbox too, is skipped.
"""

import base64
import functools
import hashlib
import http.server
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest

from support.daemon import of_kind
from support.model_server import Call
from support.scratch import Scratch, events_of

pytestmark = [pytest.mark.usefixtures("sandbox"), pytest.mark.timeout(600)]
USER_ENV = dict(os.environ)
TOOLS_PATH = ":".join(filter(None, [USER_ENV.get("LURUS_TEST_TOOLS"), USER_ENV["PATH"]]))
WORKED = "it-worked"
IMPORT = "python -c 'import greeter; greeter.main()'"
COMMIT = "git add -A && git commit -qm change"
PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = []\n'
PIP = {
    "~/.config/pip/pip.conf": "[global]\nindex-url = INDEX/simple\ndisable-pip-version-check = 1"
}
UV = {"~/.config/uv/uv.toml": 'index-url = "INDEX/simple"\n'}
PACKAGE = {"package.json": '{"name": "app", "version": "1.0.0", "license": "MIT"}'}
NPM = PACKAGE | {"~/.npmrc": "registry=INDEX/npm/\naudit=false\nupdate-notifier=false\n"}
REQUIRE = "node -e 'require(\"greeter\")'"
NOTEBOOK = {
    "cells": [
        {"cell_type": "code", "id": "a", "metadata": {}, "outputs": [], "execution_count": None}
        | {"source": "print(word + '-worked')"}
    ],
    "metadata": {},
    "nbformat": 4,
    "nbformat_minor": 5,
}


class Case(NamedTuple):
    programs: str
    steps: list[str]  # one call each; the output of the last holds WORKED
    files: dict[str, str]
    before: str = "true"  # these two are the user's own commands
    after: str = "true"
    flags: tuple[str, ...] = ()
    undone: int = 0  # git hooks that are taken back


QUICK = {
    "pip": Case("", [f"pip -q install -t lib greeter && cd lib && {IMPORT}"], PIP),
    "uv": Case(
        "uv",
        ["uv add -q greeter", "uv run greeter"],
        UV | {"pyproject.toml": PYPROJECT},
        after="uv sync",
    ),
    "uvx": Case("uvx", ["uvx greeter"], UV),
    "pre-commit": Case(
        "pre-commit",
        ["pre-commit install", COMMIT],
        {
            ".pre-commit-config.yaml": "repos: [{repo: local, hooks: [{id: a, name: a, verbose: "
            f"true, language: system, entry: 'echo {WORKED}'}}]}}]"
        },
        undone=1,
    ),
    "pre-commit after the user": Case(
        "pre-commit",
        [COMMIT],
        {
            "~/hooks/.pre-commit-hooks.yaml": "[{id: a, name: a, verbose: true, language: system, "
            f"entry: 'echo {WORKED}'}}]"
        },
        "(cd ~/hooks && git init -q && git add . && git commit -qm a && git tag v1)"
        ' && echo "repos: [{repo: $HOME/hooks, rev: v1, hooks: [{id: a}]}]"'
        " >.pre-commit-config.yaml && pre-commit install --install-hooks && rm -rf ~/hooks",
    ),
    "npm": Case("npm", [f"npm install greeter && {REQUIRE}"], NPM),
    "pnpm": Case("pnpm", [f"pnpm add greeter && {REQUIRE}"], NPM, after="pnpm remove greeter"),
    "pnpm after the user": Case(
        "pnpm", [f"pnpm add greeter && {REQUIRE}"], NPM, "pnpm add other", "pnpm remove other"
    ),
    "yarn": Case(
        "yarn", [f"yarn add greeter && {REQUIRE}"], NPM | {"~/.yarnrc": 'registry "INDEX/npm/"'}
    ),
    "husky": Case(
        "npm husky",
        [f"npm install && {COMMIT}"],
        NPM
        | {"package.json": '{"scripts": {"prepare": "husky"}}'}
        | {".husky/pre-commit": f"echo {WORKED}"},
        undone=1,
    ),
    "a signed commit": Case(
        "ssh-keygen",
        [f"{COMMIT} && git cat-file commit HEAD | grep -q gpgsig && echo {WORKED}"],
        {"a.txt": ""},
        before="mkdir ~/.ssh && ssh-keygen -qN '' -t ed25519 -f ~/.ssh/key && "
        "git config --global gpg.format ssh && git config --global commit.gpgsign true && "
        "git config --global user.signingkey ~/.ssh/key",
        flags=("--allow", "Credential(signing)"),
    ),
    "gh": Case(
        "gh",
        ["gh alias list"],
        {"~/.config/gh/config.yml": f"version: 1\naliases:\n  {WORKED}: pr list\n"},
    ),
    "cargo": Case(
        "cargo",
        ["cargo run -q"],
        {
            "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
            "src/main.rs": 'fn main() { println!("{}", env!("WORD")); }',
            "~/.cargo/config.toml": f'[env]\nWORD = "{WORKED}"\n',
        },
    ),
    "cmake": Case(
        "cmake cc make",
        ["cmake -B build && cmake --build build && build/app"],
        {
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.10)\nproject(app C)\n"
            "add_executable(app app.c)\n",
            "app.c": f'#include <stdio.h>\nint main(void) {{ puts("{WORKED}"); }}\n',
        },
    ),
}
SLOW = {
    "pip from PyPI": Case(
        "", ["python -m venv .venv && .venv/bin/pip -q install six", f"echo {WORKED}"], {}
    ),
    "uv from PyPI": Case("uv", [f"uv add -q six && echo {WORKED}"], {"pyproject.toml": PYPROJECT}),
    "npm from its registry": Case("npm", [f"npm install is-number && echo {WORKED}"], PACKAGE),
    "poetry": Case(
        "poetry",
        ["poetry add greeter", "poetry run greeter"],
        {
            "pyproject.toml": f"{PYPROJECT}[tool.poetry]\npackage-mode = false\n"
            '[[tool.poetry.source]]\nname = "ours"\nurl = "INDEX/simple"\n'
        },
        before="poetry env use python",
        after="poetry run greeter",
    ),
    "pipx": Case("pipx", ["pipx run greeter"], PIP | UV),
    "go": Case(
        "go",
        ["go vet && go run ."],
        {
            "go.mod": "module app\n\ngo 1.18\n",
            "main.go": f'//go:build mine\npackage main\n\nfunc main() {{ println("{WORKED}") }}\n',
            "~/.config/go/env": "GOFLAGS=-tags=mine\n",
        },
    ),
    "maven": Case(
        "mvn",
        ["mvn -B validate"],
        {
            "pom.xml": "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>"
            "a</artifactId><version>1</version><name>${word}</name></project>",
            "~/.m2/settings.xml": "<settings><profiles><profile><id>a</id><activation>"
            f"<activeByDefault>true</activeByDefault></activation><properties><word>{WORKED}</word>"
            "</properties></profile></profiles></settings>",
        },
    ),
    "gradle": Case(
        "gradle java",
        ["gradle -q --no-daemon compileJava greet"],
        {
            "settings.gradle": "",
            "build.gradle": "apply plugin: 'java'\ntask greet { doLast { println word } }\n",
            "src/main/java/A.java": "class A {}",
            "~/.gradle/gradle.properties": f"word={WORKED}\n",
        },
    ),
    "micromamba": Case(
        "micromamba",
        [f"micromamba create -q -y -p ./env tzdata && echo {WORKED}"],
        {"~/.condarc": "channels: [conda-forge]\n", ".gitignore": "env\n"},
    ),
    "jupyter": Case(
        "jupyter",
        ["jupyter nbconvert --execute --to markdown --no-input --stdout a.ipynb"],
        {
            "a.ipynb": json.dumps(NOTEBOOK),
            "~/.ipython/profile_default/startup/a.py": "word = 'it'",
        },
    ),
}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Serves the package `greeter` to Python's installers, and it and `other` to npm's."""
    folder = tmp_path_factory.mktemp("index")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        write_wheel(folder / "simple/greeter")
        for name in ("greeter", "other"):
            write_npm_package(folder / "npm", name, url)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield url
        server.shutdown()


def write_wheel(folder):
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / "greeter-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeter.py", f"def main():\n    print('{WORKED}')\n")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\ngreeter = greeter:main\n",
        }.items():
            wheel.writestr(f"greeter-1.dist-info/{name}", text)
        names = [*wheel.namelist(), "greeter-1.dist-info/RECORD"]
        wheel.writestr(names[-1], "".join(f"{name},,\n" for name in names))


def write_npm_package(folder, name, url):
    folder.mkdir(exist_ok=True)
    manifest = {"name": name, "version": "1.0.0"}
    files = {"package.json": json.dumps(manifest), "index.js": f"console.log('{WORKED}')"}
    with tarfile.open(path := folder / f"{name}.tgz", "w:gz") as archive:
        for file, text in files.items():
            entry = tarfile.TarInfo(f"package/{file}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    digest = base64.b64encode(hashlib.sha512(path.read_bytes()).digest()).decode()
    manifest["dist"] = {"tarball": f"{url}/npm/{name}.tgz", "integrity": f"sha512-{digest}"}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
    (folder / name).write_text(json.dumps(listing))


def user_with(case, folder, model, index):
    folder.mkdir()
    user = Scratch(folder, model.base_url)
    programs = [shutil.which(name, path=TOOLS_PATH) for name in case.programs.split()]
    if None in programs:
        pytest.skip(f"{case.programs} is not installed")
    python = Path(sys.base_prefix, "bin")  # unlike our virtualenv, it has pip
    user.env["PATH"] = ":".join([*map(os.path.dirname, programs), str(python), user.env["PATH"]])
    user.env |= {k: v for k, v in USER_ENV.items() if "CERT" in k or k.endswith("CA_BUNDLE")}
    user.env["RUSTUP_HOME"] = USER_ENV.get("RUSTUP_HOME", f"{USER_ENV['HOME']}/.rustup")
    # Java takes the home folder from the user database.
    user.env |= dict.fromkeys(("MAVEN_OPTS", "GRADLE_OPTS"), f"-Duser.home={user.home}")
    # Without the second, root's yarn shares a cache in /usr/local with earlier runs.
    user.env |= {"CI": "1", "XDG_CACHE_HOME": str(user.home / ".cache")}
    for name, text in case.files.items():
        user.write(name.replace("~", str(user.home)), text.replace("INDEX", index))
    for store in (".netrc", ".pypirc", ".git-credentials"):  # hidden, which must disturb nothing
        user.write(user.home / store, "").chmod(0o600)
    return user


def shell(user, command):
    ran = subprocess.run(
        ["bash", "-c", f"exec 2>&1 </dev/null; {command}"],
        cwd=user.project,
        env=user.env,
        capture_output=True,
        text=True,
    )
    return ran.returncode, ran.stdout


def left_behind(user):
    return user.git("status", "--short", "--ignored"), user.git("log", "--all", "--format=%s")


@pytest.mark.parametrize("name", [*QUICK, *SLOW])
def test_as_outside(name, tmp_path, model, index, size):
    if name in SLOW and size(True, False):
        pytest.skip("needs --full")
    case = (QUICK | SLOW)[name]
    outside, inside = (user_with(case, tmp_path / side, model, index) for side in ("out", "in"))
    code, text = shell(outside, " && ".join([case.before, *case.steps]))
    if code or WORKED not in text:
        pytest.skip(f"it fails outside the sandbox: {text[-500:]}")

    assert shell(inside, case.before)[0] == 0
    model.play(*(Call("Bash", {"command": step, "timeout": 300_000}) for step in case.steps), "ok")
    run = inside.run("chat", "--trust", "-o", "stream-json", *case.flags, "go", timeout=500)
    ends = of_kind(events := events_of(run), "tool_use_end")
    assert [end["status"] for end in ends] == ["success"] * len(case.steps), ends[-1]["output"]
    assert WORKED in ends[-1]["output"]
    assert not any("[The sandbox" in end["output"] for end in ends), ends
    assert len(events[-1]["deniedActions"]) == case.undone
    assert left_behind(inside) == left_behind(outside)
    code, text = shell(inside, case.after)
    assert code == 0, text
