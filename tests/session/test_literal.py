"""A literal prompt reaches the model as it was written, by every way in."""

import json
import threading

import pytest

from support.daemon import of_kind
from support.model_server import Reply
from support.review import commit

TEXT = "/release notes are wrong, see @a.txt"


@pytest.fixture(autouse=True)
def project(scratch):
    commit(scratch, {".lurus/commands/release.md": "PUBLISH $ARGUMENTS", "a.txt": "ALPHA"})


def expanded(request):
    assert "notes are wrong" in request.raw.decode()
    return [word for word in ("PUBLISH", "ALPHA") if word in "".join(request.user_texts)]


@pytest.mark.parametrize("more", [[], ["--attempts=2", "--verify=true"]])
def test_a_single_prompt(scratch, model, more):
    scratch.run("chat", "--trust", "--literal", *more, stdin=TEXT)
    assert [expanded(request) for request in model.requests] == [[]] * (2 if more else 1)
    assert model.requests[0].user_texts[-1].startswith(TEXT)


def test_a_detached_prompt(scratch, model):
    id_ = scratch.run("chat", "--trust", "--literal", "--detach", TEXT).stdout.strip()
    assert scratch.run("sessions", "wait", id_).returncode == 0
    scratch.run("sessions", "stop", id_)
    assert expanded(model.requests[0]) == []


def test_each_line_of_a_batch_may_differ_from_the_flag(scratch, model):
    lines = [{"prompt": TEXT}, {"prompt": TEXT, "literal": False}]
    file = scratch.write("../a.jsonl", "\n".join(map(json.dumps, lines)))
    assert scratch.run("batch", file, "--trust", "--literal").returncode == 0
    assert list(map(expanded, model.requests)) == [[], ["PUBLISH", "ALPHA"]]


def test_it_holds_for_a_queued_prompt_and_its_steering_alone(scratch, model):
    first, second = threading.Event(), threading.Event()
    model.play(Reply("1", hold=first), "Steered", Reply("2", hold=second))
    daemon = scratch.daemon()
    daemon.send("prompt", text="Go")
    attached = [{"type": "text", "name": "note", "text": "ATTACHED"}]
    id_ = daemon.send("prompt", text=TEXT, literal=True, attachments=attached)
    daemon.until("assistant/text")
    daemon.request("steer", text=TEXT, literal=True)
    first.set()
    daemon.until("assistant/text", id=id_)
    daemon.request("steer", text=TEXT)
    second.set()
    daemon.until("done", id=id_)
    texts = model.requests[-1].user_texts
    assert "".join(texts).count(TEXT) == 3 and "ATTACHED" in "".join(texts)
    assert expanded(model.requests[-1]) == [] and not of_kind(daemon.events, "system/notice")
    daemon.prompt(TEXT)
    assert expanded(model.requests[-1]) == ["PUBLISH", "ALPHA"]


def test_a_queued_prompt_stays_text_after_a_kill(scratch, model):
    model.play(Reply("1", hold=threading.Event()))
    daemon = scratch.daemon()
    daemon.send("prompt", text="Go")
    daemon.until("assistant/text")
    daemon.until("accepted", id=daemon.send("prompt", text=TEXT, literal=True))
    daemon.kill()
    assert scratch.run("chat", "--trust", "--continue", "Go on").returncode == 0
    assert expanded(model.requests[-1]) == []
