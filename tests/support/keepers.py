"""The keepers of a scratch user's kept sessions, which no client's end takes with it."""

import contextlib
import json
import os
import signal

import psutil

from lurus_server.storage.activity import read_activity
from support import processes


def keeper_of(state, session_id):
    """The `pid`, `socket` and `token` of a session's keeper."""
    [file] = state.glob(f"sessions/*/{session_id}.state")
    return json.loads(file.read_text())["keeper"]


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return processes.is_alive(psutil.Process(pid))
    return False


def wait_until(condition, seconds=30):
    """Wait for something that another process does, and of which no line tells."""
    value = processes.eventually(condition, seconds)
    assert value, "it never happened"
    return value


def end_keepers(state):
    found = (read_activity(journal).keeper for journal in state.glob("sessions/*/*.jsonl"))
    pids = [keeper["pid"] for keeper in found if keeper]
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)
    wait_until(lambda: not any(map(is_alive, pids)))
    for log in state.glob("sessions/*/*.log"):
        assert "Traceback" not in log.read_text(), log.read_text()
