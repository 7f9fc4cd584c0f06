import os
import signal
import subprocess
import sys

import psutil
import pytest
import trio

from lurus_server.process import children
from lurus_server.process.children import Finished, run, spawn
from lurus_server.process.environment import child_environment, passed_variables

PLACE = {"cwd": "/", "env": {"PATH": os.defpath}}


@pytest.fixture(params=["pidfd", "thread"])
def either_way_of_waiting(request, monkeypatch):
    if request.param == "thread":
        monkeypatch.setattr(children, "_open_pidfd", lambda pid: None)


async def test_run_passes_input_and_keeps_the_streams_apart(either_way_of_waiting):
    data = b"\nfirst\0" * 100_000
    finished = await run(["sh", "-c", "cat; echo e >&2; exit 3"], stdin=data, timeout=30, **PLACE)
    assert finished == Finished(3, data, b"e\n", False)


async def test_arguments_stay_text():
    words = ["$(id)", "a b", "", "-n", "'\"\n"]
    finished = await run(["printf", "<%s>", *words], timeout=30, **PLACE)
    assert finished.stdout.decode() == "".join(f"<{word}>" for word in words)


async def test_run_returns_when_a_grandchild_holds_the_pipes(gone):
    finished = await run(["sh", "-c", "sleep 600 & echo $!"], timeout=600, **PLACE)
    assert finished.code == 0
    assert gone(finished.stdout)


async def test_run_bounds_time_and_output(either_way_of_waiting, tmp_path, nursery, mock_clock):
    async def run_out_of_time():
        while not (tmp_path / "read").exists():
            await trio.sleep(0.01)
        mock_clock.jump(60)

    mock_clock.rate = 1
    nursery.start_soon(run_out_of_time)
    flood = ["sh", "-c", 'yes 2>&- | head -c 2000000; touch "$0"; exec yes', str(tmp_path / "read")]
    assert await run(flood, timeout=50, limit=4, **PLACE) == Finished(None, b"y\ny\n", b"", True)


async def test_a_wait_that_was_given_up_can_be_taken_up_again(either_way_of_waiting):
    async with spawn(["sh", "-c", "read -r _; exit 3"], stdin=True, **PLACE) as child:
        for _ in range(2):
            with trio.move_on_after(0.01) as limit:
                await child.wait()
            assert limit.cancelled_caught
        child.stdin.close()
        assert await child.wait() == 3


async def test_cancelling_kills_and_reaps_a_child_that_ignores_sigterm(gone):
    with trio.CancelScope() as scope:
        script = "trap '' TERM; sleep 600 & echo $!; wait"
        async with spawn(["sh", "-c", script], **PLACE) as child:
            grandchild = await child.stdout.receive_some()
            assert os.getsid(child.pid) == child.pid
            scope.cancel()
            await child.wait()
    assert child.returncode == -signal.SIGKILL
    assert gone(grandchild)


@pytest.mark.parametrize(
    ("argv", "cwd"),
    [(["no-such"], "/"), (["/etc/passwd"], "/"), (["true"], "/no/such"), (["true", "\0"], "/")],
)
async def test_a_failed_start_is_an_oserror_and_leaks_nothing(argv, cwd):
    before = psutil.Process().num_fds()
    with pytest.raises(OSError):
        await run(argv, cwd=cwd, env=PLACE["env"], timeout=30)
    assert psutil.Process().num_fds() <= before


async def test_a_project_cannot_supply_a_program_through_a_relative_path_entry(tmp_path):
    (tmp_path / "true").write_text("#!/bin/sh\nexit 9\n")
    (tmp_path / "true").chmod(0o755)
    env = {"PATH": f".::{os.defpath}"}
    assert (await run(["true"], cwd=tmp_path, env=env, timeout=30)).code == 0
    assert (await run(["./true"], cwd=tmp_path, env=env, timeout=30)).code == 9


OWNER = """
import os, psutil, trio
from lurus_server.process import children
place = dict(cwd=".", env=dict(PATH=os.defpath))
def die(*pids):
    os.write(1, " ".join(map(str, pids)).encode())
    os.kill(os.getpid(), 9)
async def main():
{}
trio.run(main)
"""


def pids_of_killed_owner(body, cwd):
    owner = subprocess.run([sys.executable, "-c", OWNER.format(body)], cwd=cwd, capture_output=True)
    assert owner.returncode == -signal.SIGKILL, owner.stderr
    return owner.stdout.split()


@pytest.mark.parametrize("watchdog_was_killed", [False, True])
def test_children_and_the_watchdog_die_with_their_owner(tmp_path, gone, watchdog_was_killed):
    body = f"""
    argv = ["sh", "-c", "trap '' TERM; sleep 600 & echo; wait"]
    async with children.spawn(argv, **place) as first:
        if {watchdog_was_killed}:
            children._watchdog._process.kill()
            children._watchdog._process.wait()
        await children.run(["true"], timeout=30, **place)
        async with children.spawn(argv, **place) as second:
            await first.stdout.receive_some()
            await second.stdout.receive_some()
            die(*(child.pid for child in psutil.Process().children(recursive=True)))
    """
    pids = pids_of_killed_owner(body, tmp_path)
    assert len(pids) == 5
    assert all(map(gone, pids))


def test_a_child_that_the_watchdog_never_heard_of_does_not_run(tmp_path, gone):
    body = """
    children._watchdog.watch = die
    await children.run(["touch", "ran"], timeout=30, **place)
    """
    [pid] = pids_of_killed_owner(body, tmp_path)
    assert gone(pid)
    assert not (tmp_path / "ran").exists()


def test_each_kind_of_child_gets_only_its_own_variables(monkeypatch):
    proxy = "http://me:password@127.0.0.1:1"
    monkeypatch.setattr(os, "environ", {
        "PATH": "/bin", "HTTPS_PROXY": proxy, "HTTP_PROXY": "http://127.0.0.1:1",
        "LURUS_API_KEY": "key", "AWS_SECRET_ACCESS_KEY": "aws", "A": "a", "B": "b",
        "LURUS_SHELL_PASS_ENV": " A , LURUS_API_KEY,,UNSET", "LURUS_MCP_PASS_ENV": "B",
    })  # fmt: skip
    common = {"PATH", "HTTPS_PROXY", "HTTP_PROXY"}
    for kind, own in {"shell": {"A"}, "mcp": {"B"}, "hook": set(), None: set()}.items():
        assert child_environment(kind).keys() & os.environ.keys() == common | own
    assert passed_variables() == {"HTTPS_PROXY": proxy, "A": "a", "B": "b"}
