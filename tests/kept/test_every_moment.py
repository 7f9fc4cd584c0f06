"""Kills the client during a prompt that has one of everything: with `--full`, after each event."""

import itertools
import threading

import pytest

from support.daemon import kind
from support.model_server import Call, Reply

TOOL = {"name": "charge", "description": "Charges a card.", "inputSchema": {"type": "object"}}
OPTIONS = {"canAnswer": True, "tools": [TOOL]}
JOB = "echo job >> ran.txt; until [ -e go ]; do sleep 0.01; done"
TRANSCRIPT = [
    ("user_message", "Go."),
    ("assistant/text", "One two three."),
    ("tool_use_begin", "Bash"),
    ("tool_use_end", "success"),
    ("user_message", "Mind the tests."),
    ("tool_use_begin", "AskUser"),
    ("tool_use_end", "success"),
    ("tool_use_begin", "charge"),
    ("tool_use_end", "success"),
    ("tool_use_begin", "Bash"),
    ("tool_use_end", "success"),
    ("tool_use_begin", "Job"),
    ("tool_use_end", "success"),
    ("assistant/text", "All done."),
    ("done", "success"),
]
SHOWN = {
    "user_message": "text",
    "assistant/text": "text",
    "tool_use_begin": "name",
    "tool_use_end": "status",
    "done": "status",
}


def transcript(events):
    lines = []
    for event in events:
        if field := SHOWN.get(kind(event)):
            goes_on = lines and lines[-1][0] == kind(event) == "assistant/text"
            lines.append((kind(event), (lines.pop()[1] if goes_on else "") + event[field]))
    return lines


class Service:
    """What a client keeps across its restarts, and how it answers."""

    def __init__(self, project, session):
        self.project, self.session = project, session
        self.stream = threading.Event()
        self.has_steered = False
        self.charges = []

    def handle(self, client, event):
        match kind(event):
            case "assistant/text":
                self.stream.set()
            case "approval_request":
                if not self.has_steered:
                    client.send("steer", sessionId=self.session, text="Mind the tests.", id="steer")
                self.has_steered = True
                client.answer(event, "allow_once")
            case "question_request":
                client.send("question_response", requestId=event["requestId"], answer="Blue.")
            case "client_tool_request":
                self.charges.append(event["toolUseId"])
                client.send("client_tool_response", requestId=event["requestId"], output="Paid.")
            case "tool_use_begin" if event["name"] == "Job":
                (self.project / "go").touch()


def run_killing_after(count, keep, scratch, model):
    """Return the transcript, or None if the prompt has fewer events than that."""
    for name in ("ran.txt", "go"):
        (scratch.project / name).unlink(missing_ok=True)
    kept = keep(**OPTIONS)
    service, client = Service(scratch.project, kept.id), kept.first
    model.requests.clear()
    command = Call("Bash", {"command": "echo command >> ran.txt; echo output"})
    model.play(
        Reply(["One ", "two ", "three."], calls=[command], pace=0.002, hold=service.stream),
        Call("AskUser", {"question": "Which colour?"}),
        Call("charge", {}),
        Call("Bash", {"command": JOB, "run_in_background": True}),
        Call("Job", {"id": 1, "wait": 30_000}),
        "All done.",
    )
    prompt = kept.send("Go.")
    events = (each for each in iter(client.read, None) if each.get("id") == prompt)
    for number, event in enumerate(events, 1):
        if number == count:
            break
        if event["type"] == "done":
            return None
        service.handle(client, event)
    if service.has_steered and not any(each.get("id") == "steer" for each in client.events):
        client.until("result", id="steer", approve=lambda _: None)
    client.request("status", approve=lambda _: None)  # so that all that it sent is forwarded
    client.kill()

    client = kept.attach(**OPTIONS)
    live_from = client.events[1]["liveFrom"]
    for event in list(client.events):
        service.handle(client, event)
    if live_from == 1:
        while transcript(client.events)[-1][0] != "done":
            service.handle(client, client.read())
    live = client.events[:]
    history = client.request("session_history", sessionId=kept.id, before=live_from)["events"]
    client.request("session_close", sessionId=kept.id)
    client.finish()

    assert (scratch.project / "ran.txt").read_text() == "command\njob\n"
    assert (len(model.requests), len(service.charges)) == (6, 1)
    assert model.requests[-1].tool_results[1:3] == ["Blue.", "Paid."]
    return transcript(history + live)


@pytest.mark.timeout(600)
def test_the_transcript_is_the_same_wherever_the_client_is_killed(keep, scratch, model, size):
    for count in itertools.count(1, size(3, 1)):
        if (found := run_killing_after(count, keep, scratch, model)) is None:
            break
        assert found == TRANSCRIPT, f"killed after event {count}"
    assert count > 30
