"""Kept sessions through ACP: leaving one, loading it again, and sharing it with other clients."""

import json
import os
import signal
import threading

import psutil
import pytest

from support.editor import PERMISSION, Editors, needs_node_modules
from support.keepers import keeper_of
from support.model_server import Call, HttpError, Reply

pytestmark = needs_node_modules

WRITE = Call("Write", {"file_path": "a.txt", "content": "a\n"})
SERVER = {"name": "s", "command": "false", "args": [], "env": []}
FORM = "elicitation/create"


@pytest.fixture
def start(scratch):
    with Editors(scratch) as editors:
        yield editors


def hear(editor, words):
    """Return the first message that has these words, which may have been read already."""
    while not (found := [each for each in editor.seen if words in json.dumps(each)]):
        editor.read()
    return found[0]


def transcript(editor):
    kinds = ("user_message_chunk", "agent_message_chunk", "tool_call")
    updates = [params["update"] for params in editor.params("session/update")]
    shown = [each for each in updates if each["sessionUpdate"] in kinds]
    return [each.get("title") or each["content"]["text"].strip() for each in shown]


def test_an_approval_outlives_every_way_of_leaving(start, scratch, model):
    model.play("One.", Reply("Writing.", calls=[WRITE]), "Done.")
    (scratch.folder / "extra").mkdir()
    (scratch.folder / "link").symlink_to("extra")
    where = {"additionalDirectories": [str(scratch.folder / "link")]}
    so_far = ["First", "One.", "Second", "Writing.", "Write a.txt"]

    def load(editor):
        editor.seen.clear()
        assert "modes" in editor.open("session/load", sessionId=session, **where)
        assert transcript(editor) == so_far
        return editor.asked()

    quitting = start("--keep-alive")
    session = quitting.new(**where)
    assert quitting.prompt(session, "First") == "end_turn"
    prompt = quitting.begin(session, "Second")
    quitting.write({"id": quitting.asked()["id"], "result": {"outcome": {"outcome": "cancelled"}}})
    assert (quitting.close(), quitting.response(prompt)["stopReason"]) == (0, "cancelled")

    dying = start()
    load(dying)
    dying.process.kill()

    editor = start(trust=False)
    load(editor)
    assert editor.call("session/close", sessionId=session) == {}
    load(editor)
    request = load(editor)  # while it is attached
    assert request["params"]["toolCall"]["content"][0]["newText"] == "a\n"
    editor.choose(request, "allow_once")
    hear(editor, "Done.")
    assert editor.prompt(session, "Third") == "end_turn"
    assert transcript(editor) == [*so_far, "Done.", "ok"]
    assert (scratch.project / "a.txt").read_text() == "a\n"


def test_two_editors_share_prompts_approvals_and_cancels(start, model):
    hold = threading.Event()
    model.play(Reply("Slow", calls=[WRITE], hold=hold), "One.", "Two.")
    one, two = start("--keep-alive"), start()
    session = one.new()
    first = one.begin(session, "First")
    hear(one, "Slow")
    two.open("session/resume", sessionId=session)
    assert transcript(two) == []  # a resume shows nothing before its response
    second = two.begin(session, "Second")
    hold.set()
    asked = two.asked()
    assert two.prompt(session, "/jobs") == "end_turn"  # whose end must withdraw nothing
    assert one.response(first, "allow_once")["stopReason"] == "end_turn"
    assert two.response(second)["stopReason"] == "end_turn"
    assert two.params("$/cancel_request") == [{"requestId": asked["id"]}]
    assert [u["status"] for u in two.updates("tool_call_update")] == ["in_progress", "completed"]
    jobs = "There are no background jobs."
    assert transcript(two) == ["First", "Slow", "Write a.txt", jobs, "One.", "Two."]

    model.play(Reply("Stuck", ending="stall"), HttpError(400, "No good"))
    third = one.begin(session, "Third")
    hear(two, "Stuck")
    two.cancel(session)
    assert one.response(third)["stopReason"] == "cancelled"
    assert transcript(one) == ["Slow", "Write a.txt", "One.", "Second", "Two.", "Stuck"]
    hear(two, "The prompt was cancelled.")
    assert "No good" in one.prompt(session)["message"]
    hear(two, "No good")

    assert one.prompt(session, "/rewind 3") == "end_turn"
    hear(two, "Another client rewound")
    assert one.call("session/delete", sessionId=session) == {}
    hear(two, "stopped from outside")
    assert two.call("session/list")["sessions"] == []


def test_a_question_without_an_answer_stays_open(keep, start, model):
    model.play(Call("AskUser", {"question": "Which?", "options": ["Red", "Blue"]}), "Done.")
    kept = keep(canAnswer=True)
    kept.send("Go")
    kept.first.next("question_request")
    unable, able = start(), start(abilities={"elicitation": {"form": {}}})
    unable.open("session/load", sessionId=kept.id)
    hear(unable, "still waits for an answer")
    assert unable.params(PERMISSION) == []

    able.open("session/load", sessionId=kept.id, mcpServers=[SERVER])
    able.write({"id": hear(able, FORM)["id"], "error": {"code": -32603, "message": "Gone"}})
    hear(able, "still waits for an answer")
    able.serves[FORM] = lambda _: {"action": "accept", "content": {"choice": "Blue"}}
    assert able.prompt(kept.id, "Next") == "end_turn"
    assert "Blue" in model.requests[1].tool_results[-1]
    assert "kept with other MCP servers" in able.said()


def test_a_subagent_of_another_clients_prompt_reads_unsaved_text(keep, start, scratch, model):
    scratch.write("a.txt", "saved\n")
    model.play(
        Call("Agent", {"description": "Look", "prompt": "Read a.txt"}),
        Call("Read", {"file_path": "a.txt"}),
        "Seen.",
        "Done.",
    )
    kept, editor = keep(), start(abilities={"fs": {"readTextFile": True}})
    editor.serves["fs/read_text_file"] = lambda _: {"content": "typed\n"}
    editor.open("session/load", sessionId=kept.id)
    kept.send("Go")
    hear(editor, "Done.")
    assert "typed" in model.requests[2].tool_results[-1]


def test_the_next_prompt_recovers_from_a_lost_daemon_or_keeper(start, scratch, model):
    model.play(WRITE, "Done.", "Back.", Reply("Slow", ending="stall"))
    editor = start("--keep-alive")
    session = editor.new(mcpServers=[SERVER])
    prompt = editor.begin(session)
    editor.asked()
    psutil.Process(editor.process.pid).children()[0].kill()
    assert editor.response(prompt)["data"]["code"] == "daemon_died"
    hear(editor, "lost its connection")
    assert editor.prompt(session, "Again", "allow_once") == "end_turn"
    assert transcript(editor)[-2:] == ["Done.", "Back."]
    assert "other MCP servers" not in editor.said()

    prompt = editor.begin(session)
    hear(editor, "Slow")
    os.kill(keeper_of(scratch.state, session)["pid"], signal.SIGTERM)
    hear(editor, "cancelled because lurus got a signal")
    assert editor.response(prompt)["stopReason"] == "cancelled"
    hear(editor, "stopped from outside")
    assert editor.prompt(session) == "end_turn"


def test_quitting_waits_for_no_queued_command_and_loses_no_cancel(keep, start, model):
    model.play(WRITE)
    kept, quitting, cancelling = keep(), start(), start()
    kept.send("Go")
    kept.first.next("approval_request")
    for editor in (quitting, cancelling):
        editor.open("session/load", sessionId=kept.id)
        editor.asked()
    compact = quitting.begin(kept.id, "/compact")
    assert (quitting.close(), quitting.response(compact)["stopReason"]) == (0, "cancelled")
    assert kept.entry()["state"] == "waiting"
    cancelling.cancel(kept.id)
    cancelling.close()
    assert kept.first.next("done")["cancelledBy"] == "client"


def test_a_prompt_that_attaches_again_first_shows_what_ended_meanwhile(keep, start, model):
    model.play("One.", WRITE, "Two.", "Three.", "Four.")
    kept, editor = keep(), start()
    editor.open("session/load", sessionId=kept.id)
    assert editor.prompt(kept.id, "First") == "end_turn"
    cut_off = editor.begin(kept.id, "Second")
    editor.asked()
    psutil.Process(editor.process.pid).children()[0].kill()
    editor.response(cut_off)
    hear(editor, "lost its connection")
    kept.first.answer(kept.first.next("approval_request"), "allow_once")
    kept.first.until("done", id=kept.send("Third"))
    editor.seen.clear()
    assert editor.prompt(kept.id, "Fourth") == "end_turn"
    assert transcript(editor) == ["Second", "Write a.txt", "Two.", "Third", "Three.", "Four."]
