"""Where one answer ends and the next begins, live and in a replay."""

import pytest

from support.daemon import said
from support.model_server import Call, Reply

TWICE = "test -e seen || { touch seen; false; }"


@pytest.mark.parametrize(
    ("script", "text"),
    [
        (["Up.", "Up."], "Up.\n\nUp."),
        (["Up.", "", "Up."], "Up.\n\nUp."),
        ([Reply("Ha", ending="length"), "lf.", "Up."], "Half.\n\nUp."),
        (["Up.", Call("Glob", {"pattern": "*"}), "Up."], "Up.Up."),
    ],
)
def test_an_answer_that_follows_another_begins_a_paragraph(scratch, model, script, text):
    model.play(*script, "Next.")
    daemon = scratch.daemon()
    events = daemon.prompt("Go", verify=TWICE, approve="allow_once")
    assert (said(events), events[-1]["text"]) == (text, "Up.")
    assert said(daemon.prompt("More")) == "Next."
    assert said(daemon.request("session_history")["events"]) == f"{text}Next."
