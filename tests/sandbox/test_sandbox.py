import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from lurus_server.core.errors import ToolError
from lurus_server.core.workspace import Workspace, real
from lurus_server.sandbox import seatbelt
from lurus_server.sandbox.caches import Caches
from lurus_server.sandbox.profile import SandboxProfile, agent_profile

pytestmark = pytest.mark.usefixtures("sandbox")
both_modes = pytest.mark.parametrize("read_only", [False, True])
PLANTED = "planted-value"


def python(code):
    return f"python - <<'END'\nimport os, socket\n{code}\nEND"


@both_modes
async def test_credentials_and_our_state_cannot_be_read(scratch, session, read_only):
    session.read_only = read_only
    hidden = [".ssh/id_rsa", ".netrc", ".config/gh/hosts.yml", ".lurus/credentials.json"]
    for name in [*hidden, "dotfiles/aws/credentials", "dotfiles/kube", ".config/other"]:
        scratch.write(scratch.home / name, PLANTED)
    (scratch.home / ".aws").symlink_to("dotfiles/aws")
    (scratch.home / ".kube").mkdir()
    (scratch.home / ".kube/config").symlink_to("../dotfiles/kube")
    (scratch.project / "link").symlink_to(scratch.home / ".ssh")
    for name in [*hidden, ".aws/credentials", "dotfiles/aws/credentials", ".kube/config"]:
        assert PLANTED not in await session.refused(f"cat ~/{name}")
    await session.refused("cat link/id_rsa")
    await session.refused("ln ~/.netrc $TMPDIR/linked")
    await session.refused("mv ~/.netrc $TMPDIR/moved")
    assert await session.ok("cat ~/.config/other") == PLANTED


async def test_files_that_appear_later_are_judged_like_the_rest(scratch, session):
    await session.ok("true")
    scratch.write(scratch.home / "notes", "seen")
    scratch.write(scratch.home / ".aws/credentials", PLANTED)
    assert await session.ok("cat ~/notes") == "seen"
    await session.refused("cat ~/.aws/credentials")


@both_modes
async def test_the_environment_of_the_process_above_cannot_be_read(
    session, landlock_abi, read_only
):
    session.read_only = read_only
    await session.refused("cat /proc/$PPID/environ")
    await session.refused("cat /proc/$PPID/task/*/environ")
    await session.refused(": </proc/$PPID/mem")
    ours = re.findall(r"LURUS_\w+", await session.ok("cat /proc/self/environ"))
    assert set(ours) <= {"LURUS_CREDENTIALS", "LURUS_PYTHON"}  # both for git's credential helper


async def test_writes_go_only_where_they_should(scratch, open_session):
    added, extra = scratch.folder / "added", scratch.home / "extra"
    added.mkdir()
    extra.mkdir()
    session = open_session(added=(added,), writable=["~/extra", "~/missing"])
    await session.ok(f"mkdir -p a/b; touch a/b/c $TMPDIR/t {added}/t ~/extra/t; mv a/b $TMPDIR")
    await session.ok("echo >/dev/null; echo >/dev/stderr; mkdir -p $XDG_CACHE_HOME")
    await session.ok(python("import multiprocessing; multiprocessing.Lock(); os.openpty()"))
    before = (scratch.home / ".gitconfig").read_text()
    for command in (
        "touch ~/new",
        "touch ../new",
        "echo >>~/.gitconfig",
        "rm ~/.gitconfig",
        "ln -s ~/.gitconfig link && echo >link",
        "ln ~/.gitconfig hard",
        "mv ~/.gitconfig .",
        "echo {} >~/.lurus/settings.json",
    ):
        text = await session.refused(command)
        assert "sandbox.writable" in text and "unsandboxed" not in text  # nobody could approve
    assert (scratch.home / ".gitconfig").read_text() == before
    await session.ok("touch ~/new", unsandboxed=True)


async def test_a_refusal_is_explained_even_if_the_command_goes_on(session):
    assert "[The sandbox" in await session.ok("touch ~/new; echo done")
    assert "[The sandbox" not in await session.ok("echo 'except EACCES: # permission denied'")


async def test_a_link_in_place_of_a_writable_folder_grants_nothing(scratch, open_session):
    session = open_session(writable=["out"])
    await session.ok("ln -s .. out")
    scratch.write(scratch.home / "makes the rules stale", "")
    await session.refused("touch out/new")


async def test_a_git_file_cannot_name_a_folder_to_write(scratch, open_session):
    scratch.git("commit", "-q", "--allow-empty", "-m", "first")
    scratch.git("worktree", "add", "-q", "../tree")
    scratch.write(scratch.folder / "copy/.git", (scratch.folder / "tree/.git").read_text())
    await open_session(root=scratch.folder / "copy").refused("touch ../project/.git/new")


@pytest.mark.parametrize("project_is_home", [False, True])
async def test_hidden_folders_inside_the_project_stay_closed(
    scratch, open_session, landlock_abi, project_is_home
):
    root = scratch.home if project_is_home else scratch.project
    scratch.write(root / ".lurus/credentials.json", PLANTED)
    scratch.write(root / "src/a", "")
    scratch.write(root / "top", "")
    session = open_session(root=root, state=root / ".lurus")
    await session.ok("echo >top; touch src/b; rm src/a")
    for command in ("cat .lurus/credentials.json", "touch .lurus/new", "mv .lurus open"):
        await session.refused(command)
    assert f"directly in {root}" in await session.refused("touch new")


@pytest.mark.parametrize(
    ("root", "state", "opened"),
    [("/p", "/s", True), ("/tmp/p", "/s", False), ("/p", "/tmp/s", False)],
)
def test_tmp_is_writable_unless_something_of_ours_lies_there(tmp_path, root, state, opened):
    workspace = Workspace(real(root), real(root), (), tmp_path, Path("/h"), (real(state),))
    installed_there = real(seatbelt.__file__).is_relative_to(real("/tmp"))
    writable = agent_profile(workspace, [], Caches((), (), {}, {})).writable
    assert (real("/tmp") in writable) == (opened and not installed_there)


async def test_read_only_modes_change_nothing(scratch, session, landlock_abi):
    file = scratch.write("a", "text")
    await session.ok("true")
    before = file.stat()
    session.read_only = True
    for command in (
        "echo >a",
        "touch new",
        "rm a",
        "mv a $TMPDIR/..",
        "chmod 777 a",
        "chown 1 a",
        "touch -d 2001-01-01 a",
        "git add a",
        python("os.truncate('a', 0)"),
        python("os.setxattr('a', 'user.x', b'')"),
        python("os.fchmod(os.open('a', os.O_RDONLY), 0)"),
    ):
        await session.refused(command)
    assert (file.stat().st_ctime_ns, file.read_text()) == (before.st_ctime_ns, "text")
    assert await session.ok("touch $TMPDIR/t && cp a $TMPDIR && git status -s") == "?? a\n"
    await session.ok(python("import asyncio; asyncio.run(asyncio.sleep(0))"))
    with pytest.raises(ToolError, match="cannot leave the sandbox"):
        await session.bash("true", unsandboxed=True)
    session.read_only = False
    await session.ok("rm a")


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
async def test_only_agent_mode_has_a_network(session, kind):
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        if kind == socket.SOCK_STREAM:
            server.listen()
        send = python(f"s = socket.socket(type={kind:d}); s.connect({server.getsockname()})")
        await session.ok(send)
        session.read_only = True
        await session.refused(send)


@both_modes
async def test_a_socket_outside_cannot_be_reached(
    scratch, session, landlock_abi, read_only, monkeypatch
):
    session.read_only = read_only
    monkeypatch.chdir(scratch.folder)  # a socket's path must be short
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("service")
        server.listen()
        connect = python("socket.socket(socket.AF_UNIX).connect('../service')")
        await session.refused(connect)
        session.read_only = False
        await session.ok(connect, unsandboxed=True)


@pytest.fixture
def scoped_signals(landlock_abi):
    """A skip inside a trio test would lose its reason."""
    if landlock_abi < 6:
        pytest.skip("refusing a signal needs Linux 6.12")


async def test_only_the_session_s_own_processes_can_be_signalled(
    scoped_signals, session, open_session
):
    await session.refused("kill -0 $PPID")
    await session.ok("sleep 600 & echo $! >server.pid")
    await open_session().refused("kill $(cat server.pid)")
    session.read_only = True
    await session.refused("kill $(cat server.pid)")
    session.read_only = False
    await session.refused("cat /proc/$(cat server.pid)/environ")
    await session.ok("kill $(cat server.pid)")
    assert (await session.call("Job", id=1, wait=30_000)).text == "[Ended.]"


async def test_a_closed_session_leaves_no_thread(session, landlock_abi):
    before = set(threading.enumerate())
    await session.ok(python("socket.socket()"))
    started = set(threading.enumerate()) - before
    ours = [each for each in started if each.name.startswith(("family", "starter", "listener"))]
    session.shell.close()
    for thread in ours:
        thread.join(30)
    assert ours and not any(thread.is_alive() for thread in ours)


async def test_reading_a_repository_runs_nothing_that_it_names(scratch, session):
    scratch.write(".gitattributes", "a filter=x diff=x\nb diff=y\n")
    for name in "abc":
        scratch.write(name, "old\n")
    scratch.git("add", ".")
    scratch.git("commit", "-qm", "first")
    keys = "core.fsmonitor core.pager filter.x.clean diff.x.textconv diff.y.command diff.external"
    for key in keys.split():
        scratch.git("config", key, f"touch {session.temp}/{key}; cat")
    for name in "abc":
        scratch.write(name, "new\n")
    session.read_only = True
    text = await session.ok("git status && git log -p && git diff")
    assert text.count("+new\n") == 3
    assert not any((session.temp / key).exists() for key in keys.split())


def test_a_hardened_process_shows_its_key_to_nobody(landlock_abi):
    code = """
import os, subprocess
from lurus_server.sandbox.kinds import harden_process, prepare_process, sandbox_kind
prepare_process()
harden_process()
print(sandbox_kind(), os.environ["LURUS_API_KEY"], flush=True)
subprocess.run("cat /proc/$PPID/environ /proc/self/environ", shell=True)
"""
    env = {"PATH": os.defpath, "LURUS_API_KEY": PLANTED, "LURUS_SANDBOX": "off"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert printed.startswith(f"none {PLANTED}\n") and "LURUS_SANDBOX" in printed
    assert printed.count(PLANTED) == 1


def test_a_macos_profile_takes_paths_as_parameters_and_the_deeper_one_last():
    project = Path('/p ")')
    policy = SandboxProfile((project / "state/cache", project), (project / "state",), True)
    _, _, profile, *parameters = seatbelt.command_prefix(policy)
    assert parameters[:3] == ['-DP0=/p ")', '-DP1=/p ")/state', '-DP2=/p ")/state/cache']
    rules = [line.split()[0] for line in profile.splitlines() if "(subpath (param" in line]
    assert rules == ["(allow", "(deny", "(allow"]
    assert str(project) not in profile and "remote ip" not in profile


async def test_a_credential_store_that_a_variable_moved_is_hidden(
    scratch, open_session, monkeypatch
):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(scratch.folder / "config"))
    scratch.write(scratch.folder / "config/gh/hosts.yml", PLANTED)
    await open_session().refused("cat $XDG_CONFIG_HOME/gh/hosts.yml")


async def test_a_refusal_is_explained_though_a_pipe_hides_the_exit_code(scratch, session):
    write = f"python -c \"open('{scratch.home}/new', 'w')\" 2>&1 | tail -1"
    assert "The sandbox may be the cause" in await session.ok(write)
    assert "sandbox" not in await session.ok("echo 'raise Error(\"permission denied\")'")
