"""Sessions of one daemon keep their own order and secrets, and do not hold each other up."""

import contextlib
import fcntl
import os
import select
import subprocess

import psutil

from lurus_server.secrets.masking import MASK
from support.daemon import kind, of_kind
from support.model_server import Call
from support.scratch import API_KEY, LURUS


def other_project(scratch):
    folder = scratch.folder / "other"
    folder.mkdir()
    return str(folder)


def answered(daemon, id_):
    return any(each.get("id") == id_ and kind(each) in ("result", "done") for each in daemon.events)


def test_an_open_trust_question_holds_up_only_its_own_session(scratch):
    daemon = scratch.daemon(trust=False)
    waiting = daemon.send("prompt", text="First.")
    question = daemon.next("approval_request")
    other = daemon.request("session_start", cwd=other_project(scratch), trust=True)["sessionId"]
    assert daemon.prompt("Second.", sessionId=other)[-1]["status"] == "success"
    assert daemon.request("status")["type"] == "result"
    assert not answered(daemon, waiting)
    daemon.answer(question, "allow_once")
    assert daemon.next("done", id=waiting)["status"] == "success"


def test_a_slow_close_holds_up_only_its_own_session(scratch):
    os.mkfifo(gate := scratch.folder / "gate")
    hook = {"type": "command", "command": f"test -e {gate}.passed || cat {gate} > {gate}.passed"}
    scratch.settings(hooks={"SessionEnd": [{"hooks": [hook]}]})
    daemon = scratch.daemon()
    slow = daemon.request("session_start")["sessionId"]
    daemon.prompt("Kept for its prompt.", sessionId=slow)
    closing = daemon.send("session_close", sessionId=slow)
    daemon.send("session_start", resume=slow)
    later = daemon.send("prompt", text="After the resume.", sessionId=slow)
    assert daemon.prompt("Meanwhile.")[-1]["status"] == "success"
    assert not answered(daemon, closing)
    gate.write_text("go")
    assert daemon.next("done", id=later)["status"] == "success"


def test_a_held_settings_lock_stops_neither_other_sessions_nor_an_exit(scratch):
    daemon = scratch.daemon()
    other = daemon.request("session_start")["sessionId"]
    (scratch.state / "locks").mkdir(exist_ok=True)
    with open(scratch.state / "locks/user_settings.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        saving = daemon.send("settings_update", settings={"effort": "low"}, persist=True)
        assert daemon.prompt("Meanwhile.", sessionId=other)[-1]["status"] == "success"
        daemon.process.terminate()
        assert daemon.next("error", id=saving)["code"] == "interrupted"
        assert daemon.wait() == 143


def test_requests_that_wait_for_nothing_keep_their_order_across_sessions(scratch):
    daemon = scratch.daemon()
    daemon.prompt("Listed until it is deleted.")
    sent = [daemon.send(type_) for type_ in ("status", "session_delete", "session_list")]
    results = [daemon.next("result") for _ in sent]
    assert [each["id"] for each in results] == sent
    assert results[-1]["sessions"] == []


def test_a_secret_is_masked_in_its_own_project_and_the_key_in_all(scratch, model):
    text = f"w4Lr9us7Qx2t {API_KEY}\n"
    scratch.write(".env", "DB_PASSWORD=w4Lr9us7Qx2t\n")
    other = other_project(scratch)
    for folder in (scratch.project, other):
        scratch.write(f"{folder}/a.txt", text)
    daemon = scratch.daemon()

    def read(**fields):
        model.play(Call("Read", {"file_path": "a.txt"}), "Read.")
        return of_kind(daemon.prompt("Read.", **fields), "tool_use_end")[0]["output"]

    assert read() == f"1\t{MASK} {MASK}"
    elsewhere = daemon.request("session_start", cwd=other)["sessionId"]
    assert read(sessionId=elsewhere) == f"1\tw4Lr9us7Qx2t {MASK}"


def test_bad_lines_from_a_client_that_does_not_read_stay_within_the_cap(scratch):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [LURUS, "chat", "--pipe", "--no-session"]
    with subprocess.Popen(command, env=scratch.env, bufsize=0, **pipes) as daemon:
        os.set_blocking(daemon.stdin.fileno(), False)
        sent = 0
        while sent < 20_000_000 and select.select([], [daemon.stdin], [], 2)[1]:
            with contextlib.suppress(BlockingIOError):
                sent += os.write(daemon.stdin.fileno(), b'x\n{"type":"nothing"}\n' * 1000)
        memory = psutil.Process(daemon.pid).memory_info().rss
        daemon.kill()
    assert sent < 20_000_000
    assert memory < 110 << 20
