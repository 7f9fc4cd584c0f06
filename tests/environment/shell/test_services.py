"""Processes that outlive their command, and what a session keeps of them when it is resumed."""

import os
import shutil
import sys

import psutil
import pytest
import trio.testing

from support.changes import bash
from support.daemon import of_kind
from support.model_server import Call
from support.processes import all_gone, eventually, is_alive

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans over")
UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"

# Like PostgreSQL, it forks twice, drops its variables, and has a worker in yet another session.
DETACH = """
import os, sys
ready, tell = os.pipe()
if os.fork():
    os.close(tell)
    sys.exit(os.read(ready, 1) or 0)
os.setsid()
if os.fork():
    os._exit(0)
if not os.fork():
    os.setsid()
with open(sys.argv[1], "a") as file:
    print(os.getpid(), file=file)
os.execve("/bin/sh", ["sh", "-c", "trap '' TERM; exec sleep 600"], {})
"""


def detach(scratch, name="pids"):
    scratch.write("detach.py", DETACH)
    return f"python detach.py {name}"


def processes(scratch, name="pids"):
    return [psutil.Process(int(pid)) for pid in (scratch.project / name).read_text().split()]


def job(**fields):
    return Call("Job", {"id": 1, **fields})


@on_linux
@pytest.mark.parametrize("ending", ["stop", "close", "kill"])
@pytest.mark.parametrize("flags", [(), ("--sandbox", "off")])
def test_what_detaches_is_a_job_and_ends_with_its_session(scratch, model, ending, flags):
    model.play(bash(detach(scratch)), "Done.")
    daemon = scratch.daemon(*flags)
    daemon.prompt("Go.", approve="allow_once")
    assert "is job 1" in model.requests[-1].tool_results[-1]
    assert [each["state"] for each in daemon.request("job_list")["jobs"]] == ["running"]
    detached = processes(scratch)
    assert len(detached) == 2
    if ending == "kill":
        daemon.process.kill()
        assert all_gone(detached)
    else:
        daemon.request("job_stop", job=1) if ending == "stop" else daemon.request("session_close")
        assert not any(each.is_running() for each in detached)  # not even as zombies


@on_linux
def test_each_session_ends_only_its_own(scratch, model):
    model.play(bash(detach(scratch, "one")), "Done.", bash(detach(scratch, "two")), "Done.")
    daemon = scratch.daemon("--no-session")
    ids = [daemon.request("session_start")["sessionId"] for _ in range(2)]
    for id_ in ids:
        daemon.prompt("Go.", approve="allow_once", sessionId=id_)
    one, two = processes(scratch, "one"), processes(scratch, "two")
    daemon.request("session_close", sessionId=ids[0])
    assert list(map(is_alive, one + two)) == [False, False, True, True]


@on_linux
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("su"), reason="it needs root")
def test_what_detaches_as_another_user_is_a_job_too(scratch, model):
    model.play(bash("su nobody -s /bin/sh -c 'setsid sleep 600 & echo $!' > pids"), "Done.")
    daemon = scratch.daemon()
    daemon.prompt("Go.", approve="allow_once")
    assert "is job 1" in model.requests[-1].tool_results[-1]
    detached = processes(scratch)
    daemon.finish()
    assert not any(map(is_alive, detached))


@on_linux
def test_what_the_user_or_a_hook_detaches_is_left_alone_and_collected(scratch, model):
    hook = {"type": "command", "command": detach(scratch, "hooks")}
    scratch.settings(hooks={"Stop": [{"hooks": [hook]}]})
    model.play(bash("touch a"), "Done.")
    daemon = scratch.daemon()
    daemon.prompt(detach(scratch, "users"), shell=True)
    daemon.prompt("Go.", approve="allow_once")
    users, hooks = processes(scratch, "users"), processes(scratch, "hooks")
    try:
        assert daemon.request("job_list")["jobs"] == []
        for each in hooks:
            each.kill()
        assert all_gone(hooks)
        daemon.prompt("true", shell=True)
        assert not any(each.is_running() for each in hooks)
        daemon.finish()
        assert all(map(is_alive, users))
    finally:
        for each in filter(is_alive, users + hooks):
            each.kill()


async def test_until_returns_at_a_match_an_end_or_the_limit(scratch, session, nursery):
    async def go_once_it_waits():
        await trio.testing.wait_all_tasks_blocked()
        scratch.write("go", "")

    async def await_job(number, command, until):
        await session.ok(f"{UNTIL_GO}; rm go; {command}", run_in_background=True)
        nursery.start_soon(go_once_it_waits)
        return (await session.call("Job", id=number, until=until)).text

    matched = await await_job(1, "seq 99999; echo 'up at (:80'; seq 99999; sleep 600", "at (:80")
    assert matched.endswith("[Still running.]") and "did not match" not in matched
    unmatched = await session.call("Job", id=1, until="(1+)+never", wait=200)
    assert "did not match `until` in 0.2 s" in unmatched.text
    await session.call("Job", id=1, stop=True)
    assert await await_job(2, "exit 4", "never") == "[Exit code 4.]"


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_resume_has_the_scratch_files_and_is_told_what_ended(scratch, model, is_killed):
    model.play(bash("echo $TMPDIR > $TMPDIR/note; sleep 600 &"), "Done.")
    first = scratch.daemon()
    id_ = first.prompt("Go.", approve="allow_once")[-1]["sessionId"]
    assert len(model.requests) == 2  # with a person there, the answer is not asked for again
    first.process.kill() if is_killed else first.finish()
    first.wait()
    scratch.daemon().finish()  # which sweeps
    model.play(bash('[ "$(cat $TMPDIR/note)" = $TMPDIR ] && echo same; sleep 600 &'), "Done.")
    second = scratch.daemon("--resume", id_)
    second.prompt("Go on.", approve="allow_once")
    told = str(model.requests[-1].body)
    assert "no longer has these jobs: 1 (`echo $TMPDIR" in told and "are gone" not in told
    assert model.requests[-1].tool_results[-1].startswith("same\n[What it left running is job 2")
    second.finish()

    (folder,) = (scratch.folder / "tmp").iterdir()
    os.utime(folder, (0, 0))
    scratch.daemon().finish()
    model.play("Done.", "Done.")
    third = scratch.daemon("--resume", id_)
    third.prompt("Go on."), third.prompt("Again.")
    told = str(model.requests[-1].body)
    assert (told.count("in $TMPDIR are gone"), told.count("no longer has these jobs")) == (1, 2)


@pytest.mark.parametrize("request_", [{"type_": "rewind", "promptNumber": 1}, {"type_": "compact"}])
def test_the_model_is_told_of_jobs_that_its_history_has_lost(scratch, model, request_):
    model.play(bash("sleep 600 &"), "Done.")
    daemon = scratch.daemon()
    daemon.prompt("Go.", approve="allow_once")
    assert daemon.request(**request_)["type"] == "result"
    daemon.prompt("Go on."), daemon.prompt("Again.")
    assert str(model.requests[-1].body).count("in this session: job 1 (`sleep 600 &`)") == 1


def test_the_scratch_folder_goes_with_its_session_and_is_never_a_link(scratch, model):
    model.play(bash("touch $TMPDIR/a"), "Done.", bash("touch $TMPDIR/b"), "Done.")
    id_ = (first := scratch.daemon()).prompt("Go.", approve="allow_once")[-1]["sessionId"]
    first.finish()
    (folder,) = (scratch.folder / "tmp").iterdir()
    folder.rename(moved := scratch.folder / "moved")
    folder.symlink_to(moved)
    assert scratch.run("chat", "--trust", "--resume", id_, "Go.").returncode == 0
    assert os.listdir(moved) == ["a"]
    folder.unlink()
    moved.rename(folder)
    scratch.daemon("--no-session").request("session_delete", sessionId=id_)
    assert os.listdir(scratch.folder / "tmp") == []


@pytest.mark.parametrize("has_terminal", [False, True])
def test_kept_jobs_outlive_the_run_and_can_go_on_printing(scratch, model, has_terminal):
    loop = "echo $$ > pids; while :; do seq 9000; date +%s%N > $TMPDIR/a && touch beat; done"
    model.play(bash(loop, run_in_background=True, tty=has_terminal), job(until="9000"), "Done.")
    flags = ("--sandbox", "external", "--keep-jobs", "--no-save")
    assert scratch.run("chat", "--trust", *flags, "Go.").returncode == 0
    (kept,) = processes(scratch)
    try:
        for _ in range(10):
            (scratch.project / "beat").unlink(missing_ok=True)
            assert eventually((scratch.project / "beat").exists)
    finally:
        kept.kill()


def test_jobs_are_kept_only_on_a_disposable_machine(scratch):
    refused = scratch.run("chat", "--trust", "--keep-jobs", "Go.")
    assert refused.returncode and "--sandbox external" in refused.stderr


def test_a_job_that_ends_by_itself_is_reported(scratch, model):
    model.play(bash(f"({UNTIL_GO}; echo late) &"), "Done.")
    daemon = scratch.daemon()
    daemon.prompt("Go.", approve="allow_once")
    scratch.write("go", "")
    assert eventually(lambda: daemon.request("job_list")["jobs"][0]["state"] == "exited")
    assert [each["state"] for each in of_kind(daemon.events, "system/job")] == ["running", "exited"]
