"""A kept session that nobody is attached to."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio

from lurus_server.daemon.kept.audience import Attachment, Audience
from lurus_server.daemon.kept.questions import AttachedClients
from lurus_server.daemon.kept.solitude import Solitude
from lurus_server.daemon.overflow import OverflowStore
from lurus_server.storage.activity import ActivityBoard
from support.environment import Events
from support.keepers import wait_until
from support.model_server import Call

MINUTE, HOUR = 60, 3600
ADDRESS = {"id": None, "sessionId": "s"}


class Reader(Events):
    unsent_bytes, is_behind = 0, False


@pytest.fixture
def parts(tmp_path):
    """A keeper's parts around a session that only has jobs and hooks."""
    board = ActivityBoard()
    audience = Audience(board.changed)
    clients = AttachedClients(audience, OverflowStore(), board, None)
    jobs = SimpleNamespace(any_running=lambda: False)
    hooks = SimpleNamespace(notify=lambda *_: trio.CancelScope())
    session = SimpleNamespace(id="s", environment=SimpleNamespace(jobs=jobs, hooks=hooks))
    with board.showing(tmp_path / "s.jsonl"):
        solitude = Solitude(session, board, audience, clients)
        yield SimpleNamespace(**locals())


async def a_client_stays(parts):
    parts.audience.join(client := Attachment(Reader()), [])
    await trio.sleep(100 * HOUR)
    parts.audience.leave(client)


async def a_prompt_runs(parts):
    parts.board.set_working("s", True)
    await trio.sleep(100 * HOUR)
    parts.board.set_working("s", False)


async def a_job_runs(parts):
    for is_running in (True, False):
        parts.jobs.any_running = lambda is_running=is_running: is_running
        parts.audience.emit({"type": "system", "subtype": "job", **ADDRESS})
        await trio.sleep(100 * HOUR if is_running else 0)


async def a_question_waits(parts):
    await parts.clients.ask(ADDRESS, "call", "Why?", [])


async def a_tool_waits(parts):
    parts.clients.offer(Attachment(Reader()), [{"name": "charge"}])
    await parts.clients.call_tool(ADDRESS, "call", "charge", {})


@pytest.mark.parametrize(
    ("meanwhile", "seconds"),
    [
        (lambda _: trio.sleep(math.inf), 10 * MINUTE),
        (a_client_stays, 100 * HOUR + 10 * MINUTE),
        (a_prompt_runs, 100 * HOUR + 10 * MINUTE),
        (a_job_runs, 100 * HOUR + 10 * MINUTE),
        (a_question_waits, 24 * HOUR),
        (a_tool_waits, 24 * HOUR),
    ],
)
async def test_when_it_ends(parts, autojump_clock, nursery, meanwhile, seconds):
    nursery.start_soon(meanwhile, parts)
    await parts.solitude.until_expired()
    assert trio.current_time() == seconds


async def test_an_editor_that_does_not_answer_is_detached(parts, autojump_clock):
    editor = Attachment(Reader())
    editor.has_buffers = True
    parts.audience.join(editor, [])
    assert await parts.clients.unsaved_text(ADDRESS, "call", Path("/a"), save=False) is None
    assert (trio.current_time(), editor.pipe[-1]["reason"], editor.has_left) == (30, "behind", True)


def test_hooks_tell_once_of_a_question_and_of_the_end(keep, model, scratch):
    log = scratch.folder / "notified"
    scratch.settings(
        hooks={"Notification": [{"hooks": [{"type": "command", "command": f"cat >>{log}"}]}]}
    )

    def told():
        lines = log.read_text().splitlines() if log.exists() else []
        return [(each["notification_type"], each["message"]) for each in map(json.loads, lines)]

    model.play(Call("Write", {"file_path": "a.txt", "content": "a\n"}), "Written.")
    kept = keep()
    kept.send("go")
    kept.first.request("session_detach", sessionId=kept.id, approve=lambda _: None)
    assert wait_until(told) == [("needs_answer", "lurus needs an answer: Write a.txt")]
    client = kept.attach()
    answer = {"requestId": client.events[-2]["requestId"], "decision": "allow_once"}
    requests = [
        {"type": "approval_response", **answer},
        {"type": "session_detach", "id": "d", "sessionId": kept.id},
    ]
    client.write("".join(f"{json.dumps(each)}\n" for each in requests).encode())
    assert wait_until(lambda: told()[1:]) == [("finished", "lurus has finished: Written.")]
