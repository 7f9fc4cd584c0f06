"""Failed starts, and every way in which the daemon ends."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from support.daemon import kind, of_kind
from support.model_server import Call, Raw, Reply
from support.processes import all_gone, descendants, open_stdin
from support.scratch import LURUS, events_of

STUBBORN = Call("Bash", {"command": "trap '' TERM HUP INT; sleep 600 & echo started; wait"})


@pytest.mark.parametrize(
    ("flags", "env", "code"),
    [
        ([], {"LURUS_MODEL": None}, "no_model"),
        ([], {"LURUS_API_KEY": None}, "not_logged_in"),
        (["--model", "nobody/x"], {}, "unknown_provider"),
        (["--resume", "../../etc/passwd"], {}, "session_not_found"),
        (["--continue"], {}, "session_not_found"),
        (["--max-turns", "3"], {}, "usage"),
        (["--mode", "fast"], {}, "usage"),
        (["--no-session", "--continue"], {}, "usage"),
        (["--add-dir", "missing"], {}, "not_found"),
        (["--require-sandbox"], {"LURUS_SANDBOX": "off"}, "no_sandbox"),
    ],
)
def test_a_failed_start_is_an_error_and_exit_1(scratch, flags, env, code):
    command = [LURUS, "chat", "--pipe", "--trust", *flags]
    place = {"cwd": scratch.project, "env": scratch.environment(env)}
    with open_stdin('{"type":"prompt","id":"1","text":"early"}\n') as stdin:
        finished = subprocess.run(command, stdin=stdin, capture_output=True, timeout=30, **place)
    events = events_of(finished)
    assert finished.returncode == 1 and b"Traceback" not in finished.stderr
    assert [kind(event) for event in events] == ["ready", "error", "error", "done"]
    assert events[1]["code"] == events[3]["error"]["code"] == code
    assert not list(scratch.state.glob("sessions/*/*"))


def test_without_a_session_neither_login_nor_trust_is_needed(scratch):
    daemon = scratch.daemon("--no-session", trust=False, env={"LURUS_API_KEY": None})
    status = daemon.request("status")
    assert (status["trusted"], status["problem"]["code"]) == (False, "not_logged_in")
    assert daemon.prompt("hello")[-1]["error"]["code"] == "no_session"
    assert daemon.finish() == 0


def test_end_of_stdin_finishes_the_work_and_denies_what_needs_asking(scratch, model):
    model.play(Call("Bash", {"command": "touch made"}), "could not", "second")
    daemon = scratch.daemon()
    daemon.send("prompt", text="one")
    daemon.send("prompt", text="two")
    daemon.process.stdin.close()
    assert daemon.wait() == 0
    assert of_kind(daemon.events, "approval_resolved")[0]["by"] == "end_of_input"
    assert [done["text"] for done in of_kind(daemon.events, "done")] == ["could not", "second"]
    assert not (scratch.project / "made").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, None])
def test_a_signal_or_shutdown_cancels_and_ends_every_child(scratch, model, number):
    model.play(STUBBORN)
    daemon = scratch.daemon()
    daemon.send("prompt", text="one")
    daemon.send("prompt", text="two")
    daemon.until("tool_output", approve="allow_once")
    children = descendants(daemon.process.pid)
    if number:
        daemon.process.stdin.close()  # which alone would let the command run on
        daemon.process.send_signal(number)
    else:
        daemon.send("shutdown")
    assert daemon.wait() == (128 + number if number else 0)
    assert [done["status"] for done in of_kind(daemon.events, "done")] == ["cancelled"] * 2
    assert of_kind(daemon.events, "tool_use_end")[0]["status"] == "cancelled"
    assert all_gone(children)
    assert not list((scratch.folder / "tmp").iterdir())


def start_raw(scratch, command=(LURUS, "chat", "--pipe", "--trust")):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=scratch.project, env=scratch.env, **pipes)


def send_prompt(process):
    process.stdin.write(b'{"type":"prompt","id":"1","text":"go"}\n')
    process.stdin.flush()


def test_a_closed_stdout_ends_a_silent_daemon(scratch, model):
    model.play(Reply(ending="stall"))
    with start_raw(scratch) as process:
        send_prompt(process)
        model.wait_for(1)
        process.stdout.close()
        assert process.wait(30) == 1


def test_a_dead_parent_ends_the_daemon(scratch):
    code = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    with start_raw(
        scratch, [sys.executable, "-c", code, LURUS, "chat", "--pipe", "--trust"]
    ) as parent:
        assert json.loads(parent.stdout.readline())["type"] == "ready"
        daemons = descendants(parent.pid)
        parent.kill()
        assert all_gone(daemons)


def test_a_client_that_stops_reading_holds_the_model_back(scratch, model):
    sent = []

    def endless():
        for _ in range(20_000):
            sent.append(1)
            yield {"choices": [{"index": 0, "delta": {"content": "x" * 10_000}}]}

    model.play(Raw(endless()))
    with start_raw(scratch) as process:
        send_prompt(process)
        model.wait_for(1)
        seen = -1
        while seen != len(sent):
            seen = len(sent)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
        assert seen < 5_000  # what the sockets' buffers hold
        assert psutil.Process(process.pid).memory_info().rss < 100 * 2**20
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM


def test_stdin_and_stdout_may_be_files(scratch):
    requests = scratch.write("requests.jsonl", '{"type":"prompt","id":"1","text":"go"}\n')
    output = scratch.folder / "out.jsonl"
    with requests.open() as stdin, output.open("w") as stdout:
        command = [LURUS, "chat", "--pipe", "--trust"]
        subprocess.run(
            command, cwd=scratch.project, env=scratch.env, stdin=stdin, stdout=stdout, check=True
        )
    assert json.loads(output.read_text().splitlines()[-1])["status"] == "success"
