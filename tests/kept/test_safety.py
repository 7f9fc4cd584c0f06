"""Who can reach a kept session, and that nothing about it can make a resume hang."""

import json
import os
import shutil
import signal
import socket
import stat
import sys
from pathlib import Path

import pytest

import lurus_server
from support.daemon import kind
from support.keepers import is_alive, wait_until
from support.model_server import Call
from support.scratch import LURUS

WRITE = Call("Write", {"file_path": "a.txt", "content": "a\n"})
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux names a socket's peer")


def greet(keeper, data):
    """Speak to the socket as a daemon would, and return its lines."""
    connection = socket.socket(socket.AF_UNIX)
    with connection, pytest.MonkeyPatch.context() as patch:
        patch.chdir(Path(keeper["socket"]).parent)
        connection.connect("keeper")
        connection.settimeout(30)
        connection.sendall(data)
        return connection.makefile("rb")


def test_only_the_owner_can_read_the_token_or_enter_the_sockets_folder(keep, scratch):
    kept = keep()
    [file] = scratch.state.glob("sessions/*/*.state")
    modes = [
        stat.S_IMODE(each.stat().st_mode) for each in (file, Path(kept.keeper["socket"]).parent)
    ]
    assert modes == [0o600, 0o700]


def test_without_the_token_nothing_is_told_or_answered(keep, model):
    model.play(WRITE)
    kept = keep()
    kept.send("go")
    asked = kept.first.next("approval_request")["requestId"]
    answer = json.dumps({"type": "approval_response", "requestId": asked, "decision": "allow_once"})
    for start in (
        "",
        "0" * 64 + '{"defaults":{}}\n',
        kept.keeper["token"][:-1] + '{"defaults":{}}\n',
    ):
        with greet(kept.keeper, f"{start}{answer}\n".encode()) as lines:
            assert lines.read() == b""
    assert kept.entry()["state"] == "waiting"


@pytest.mark.parametrize("sandbox", ["auto", pytest.param("off", marks=on_linux)])
def test_a_command_of_the_models_cannot_attach_or_stop(keep, model, scratch, sandbox):
    kept = keep(f"--sandbox={sandbox}")
    requests = [
        {"type": "session_start", "id": "1", "resume": kept.id},
        {"type": "session_close", "id": "2", "sessionId": kept.id},
    ]
    scratch.write("requests", "".join(f"{json.dumps(each)}\n" for each in requests))
    scratch.write(
        "try.sh", f"LURUS_HOME={scratch.state} {LURUS} chat --pipe --no-session <requests >out"
    )
    model.play(Call("Bash", {"command": "sh try.sh"}))
    done = kept.first.prompt("go", sessionId=kept.id, approve="allow_once")[-1]
    answers = list(map(json.loads, (scratch.project / "out").read_text().splitlines()))
    assert done["status"] == "success"
    assert list(map(kind, answers)) == ["ready", "error", "error"]
    if sandbox == "off":
        assert all("no command that lurus runs" in each["message"] for each in answers[1:])


def test_whoever_expects_a_sandbox_is_told_that_the_keeper_has_none(keep):
    kept = keep("--sandbox=off")
    assert kept.attach().events[1]["code"] == "no_sandbox"
    assert kind(kept.attach("--sandbox=off").events[1]) == "system/init"
    assert kept.attach("--require-sandbox").events[-1]["code"] == "no_sandbox"


def test_a_command_cannot_read_the_token(keep, model, scratch):
    kept = keep()
    if kept.first.events[1]["sandbox"] == "none":
        pytest.skip("no sandbox works here")
    [file] = scratch.state.glob("sessions/*/*.state")
    scratch.write("try.sh", f"cat {file} /proc/{kept.keeper['pid']}/cmdline; env")
    model.play(Call("Bash", {"command": "sh try.sh"}))
    kept.first.prompt("go", sessionId=kept.id, approve="allow_once")
    [result] = model.requests[-1].tool_results
    assert "PATH=" in result
    assert kept.keeper["token"] not in result


def test_a_session_that_nobody_watches_keeps_its_limits(keep, model, scratch):
    secret = scratch.write(".env", "TOKEN=not-a-real-one\n")  # whose approval nobody gives
    model.script = Call("Glob", {"pattern": "*"})
    kept = keep()
    kept.send("turns", maxTurns=2)
    kept.send("time", timeoutSeconds=0.2, attachments=[{"type": "file", "path": str(secret)}])
    kept.first.request("session_detach", sessionId=kept.id, approve=lambda _: None)
    kept.wait_for("idle")
    history = kept.first.request("session_history", sessionId=kept.id)["events"]
    codes = [each["error"]["code"] for each in history if each["type"] == "done"]
    assert (codes, len(model.requests)) == (["max_turns", "timeout"], 2)


@pytest.mark.parametrize("damage", ["unlink", "freeze"])
def test_a_keeper_that_cannot_be_reached_gives_an_error_and_no_second_writer(keep, damage):
    kept = keep()
    if damage == "unlink":
        os.unlink(kept.keeper["socket"])
    else:
        os.kill(kept.keeper["pid"], signal.SIGSTOP)
    assert kept.attach().events[-1]["code"] == "session_locked"


def test_the_greeting_of_version_1_is_understood(keep):
    """A later lurus attaches to this one's keepers, so these bytes and fields must stay."""
    kept = keep()
    assert kept.keeper.keys() >= {"pid", "socket", "tag", "token"}
    with greet(
        kept.keeper, kept.keeper["token"].encode() + b'{"defaults":{"later":1},"more":2}\n'
    ) as lines:
        welcome = json.loads(lines.readline())
    assert (welcome["type"], welcome["tag"]) == ("welcome", kept.keeper["tag"])


def test_a_keeper_whose_code_was_replaced_can_be_attached_to_and_stopped(keep, model, scratch):
    old = scratch.folder / "old"
    shutil.copytree(Path(lurus_server.__file__).parent, old / "lurus_server")
    model.play(WRITE, "Done.")
    kept = keep(env={"PYTHONPATH": f"{old}{os.pathsep}{scratch.env['PYTHONPATH']}"})
    kept.send("go")
    kept.first.next("approval_request")
    kept.first.kill()
    assert kept.entry()["state"] == "waiting"
    shutil.rmtree(old)

    client = kept.attach()
    client.answer(client.events[-2], "allow_once")
    assert client.next("done")["text"] == "Done."
    assert client.request("session_history", sessionId=kept.id)["events"][-1]["text"] == "Done."
    assert kind(client.request("session_close", sessionId=kept.id)) == "result"
    wait_until(lambda: not is_alive(kept.keeper["pid"]))
