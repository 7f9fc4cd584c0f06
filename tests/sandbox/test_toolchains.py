"""Real tools do real work inside the sandbox, with credential stores present and no network."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("sandbox")
USER_ENV = dict(os.environ)


@pytest.fixture
def use(scratch, open_session, monkeypatch):
    """A session with a program from the PATH of whoever runs the tests."""

    def session_with(program):
        if not (path := shutil.which(program, path=USER_ENV["PATH"])):
            pytest.skip(f"{program} is not installed")
        # A launcher such as rustup's or pyenv's is on PATH even when the program behind it is not.
        tried = subprocess.run(
            [path, "--version"],
            cwd=scratch.project,
            env=USER_ENV | {"RUSTUP_AUTO_INSTALL": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if tried.returncode:
            pytest.skip(f"{program} does not work outside the sandbox: {tried.stderr.strip()}")
        if Path(path).parent.name == "shims":  # these look for the program under HOME
            path = subprocess.check_output(["pyenv", "which", program], env=USER_ENV, text=True)
        monkeypatch.setenv("PATH", f"{scratch.env['PATH']}:{Path(path.strip()).parent}")
        monkeypatch.setenv(
            "RUSTUP_HOME", USER_ENV.get("RUSTUP_HOME", f"{USER_ENV['HOME']}/.rustup")
        )
        for store in (".netrc", ".pypirc", ".git-credentials", ".cargo/credentials.toml"):
            scratch.write(scratch.home / store, "")
        return open_session()

    return session_with


@pytest.mark.parametrize("read_only", [False, True])
async def test_pytest(scratch, session, read_only):
    session.read_only = read_only
    scratch.write("test_a.py", "def test_a(tmp_path):\n    (tmp_path / 'a').write_text('')\n")
    text = await session.ok("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q -W error")
    assert "1 passed in" in text


async def test_linters_and_process_pools_run_in_ask_mode(scratch, session):
    session.read_only = True
    scratch.write("a.py", "from multiprocessing import Pool\n\nprint(Pool(2).map(abs, [-7]))\n")
    assert "[7]" in await session.ok("ruff check && ruff format --check && python a.py")


async def test_one_project_cannot_reach_the_caches_of_another(scratch, session, open_session):
    planted = (await session.ok("mkdir -p $PIP_CACHE_DIR; echo $PIP_CACHE_DIR")).strip()
    scratch.write(scratch.folder / "other/a", "")
    other = open_session(root=scratch.folder / "other")
    assert (await other.ok("echo $PIP_CACHE_DIR")).strip() != planted
    await other.refused(f"touch {planted}/poison")


async def test_npm(scratch, use):
    session = use("npm")
    scratch.write("lib/package.json", {"name": "lib", "version": "1.0.0"})
    scratch.write("lib/index.js", "console.log('from lib')")
    scratch.write("package.json", {"scripts": {"test": "node -e \"require('lib')\""}})
    scratch.write(".npmrc", "offline=true\naudit=false\nupdate-notifier=false\n")
    assert "from lib" in await session.ok("npm pack ./lib && npm i ./lib-1.0.0.tgz && npm test")
    assert list(session.state.glob("cache/projects/*/tools/npm/_cacache"))


async def test_cargo(scratch, use):
    session = use("cargo")
    scratch.write(scratch.home / ".cargo/config.toml", '[build]\ntarget-dir = "/no/such"\n')
    assert "/no" in (await session.bash("cargo init --lib && cargo build --offline")).text
    scratch.write(scratch.home / ".cargo/config.toml", "")
    assert "1 passed" in await session.ok("cargo test --lib --offline")


async def test_uv(scratch, use):
    session = use("uv")
    with zipfile.ZipFile(scratch.project / "lib-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("lib.py", "print('from lib')")
        wheel.writestr("lib-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: lib\nVersion: 1\n")
        wheel.writestr("lib-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("lib-1.dist-info/RECORD", "")
    steps = "uv init --bare && uv add ./lib-*.whl && uv run python -c 'import lib'"
    assert "from lib" in await session.ok(
        f"export UV_OFFLINE=1 UV_PYTHON={sys.executable}; {steps}"
    )


async def test_git_commits_in_a_checkout_a_worktree_and_a_submodule(scratch, open_session):
    commit = "echo $PWD >a && git add a && git commit -qm change"
    await open_session().ok(commit)
    scratch.git("worktree", "add", "-q", "../tree")
    await open_session(root=scratch.folder / "tree").ok(f"{commit} && git checkout -qb other")
    assert scratch.git("rev-list", "--count", "other") == "2\n"
    scratch.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", "./", "inner")
    await open_session(root=scratch.project / "inner").ok(commit)
    assert scratch.git("rev-list", "--count", "HEAD", cwd=scratch.project / "inner") == "2\n"
