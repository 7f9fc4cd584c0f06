"""Allowing only some hunks of an edit."""

import random

import pytest

from lurus_server.core.file_changes import file_change
from lurus_server.tools.editing.diffs import hunks_between, unified_diff, with_hunks
from support.model_server import Call

FILLER = b"".join(b"line %d\r\n" % n for n in range(10))
START = b"\xef\xbb\xbfold 1\r\n" + FILLER + b"old 2\r\n" + FILLER.upper() + b"old 3"
READ = Call("Read", {"file_path": "a.txt"})
REPLACE = {"file_path": "a.txt", "old_string": "old", "new_string": "new", "replace_all": True}
PATCH = "*** Begin Patch\n*** Update File: a.txt\n{}*** End Patch".format(
    "".join(f"@@\n-old {n}\n+new {n}\n" for n in (1, 2, 3))
)
WHOLE = START.decode("utf-8-sig").replace("old", "new").replace("\r", "")


@pytest.mark.parametrize(
    ("flags", "call"),
    [
        ((), Call("Edit", REPLACE)),
        ((), Call("Write", {"file_path": "a.txt", "content": WHOLE})),
        (("--model", "openai-chat/gpt-5"), Call("apply_patch", {"input": PATCH})),
    ],
)
def test_only_the_chosen_hunks_are_written(scratch, model, flags, call):
    path = scratch.write("a.txt", START)
    model.play(READ, call, "Done.")
    daemon = scratch.daemon(*flags)
    events = daemon.prompt("Go", approve=lambda _: {"decision": "allow_session", "hunks": [2, 0]})
    assert path.read_bytes() == START.replace(b"old 1", b"new 1").replace(b"old 3", b"new 3")
    told = model.requests[-1].tool_results[-1]
    assert "Only this was applied" in told and "+new 3" in told and "new 2" not in told
    assert [each["decision"] for each in events if "decision" in each] == ["allow_once"]


def test_hunks_that_the_request_lacks_are_refused_and_it_stays_open(scratch, model):
    path = scratch.write("a.txt", START + b"\r\ncaf\xe9")
    model.play(Call("Edit", REPLACE), Call("Edit", REPLACE), "Done.")
    daemon = scratch.daemon()
    daemon.send("prompt", text="Go")
    allow = {"requestId": daemon.next("approval_request")["requestId"], "decision": "allow_once"}
    for fields in ({"hunks": [3]}, {"hunks": []}, {"hunks": [0], "input": REPLACE}):
        assert daemon.request("approval_response", **allow, **fields)["code"] == "invalid_request"
    daemon.send("approval_response", **allow, hunks=[1])
    asked = daemon.next("approval_request")
    assert path.read_bytes() == START.replace(b"old 2", b"new 2") + b"\r\ncaf\xe9"
    path.write_bytes(b"typed meanwhile\r\n" + START)
    daemon.answer(asked, {"decision": "allow_once", "hunks": [0]})
    assert "changed while the approval was awaited" in daemon.next("tool_use_end")["output"]
    assert path.read_bytes() == b"typed meanwhile\r\n" + START


def test_the_hunks_are_those_that_a_client_is_shown():
    chance = random.Random(0)
    for _ in range(300):
        old = [f"{chance.randrange(40)}\n" for _ in range(chance.randrange(1, 60))]
        new = [chance.choices([line, "", f"x\n{line}"], [20, 1, 1])[0] for line in old]
        before, after = "".join(old), "".join(new).removesuffix(chance.choice(["", "\n"]))
        if before == after:
            continue
        shown = file_change("a", unified_diff("a", before, after))["hunks"]
        for hunk, runs in zip(hunks_between(before, after), shown, strict=True):
            start = runs[0]["oldLine"] - 1
            length = sum(run["text"].count("\n") for run in runs if run["kind"] != "added")
            text = "".join(run["text"] for run in runs if run["kind"] != "removed")
            wanted = "".join([*old[:start], text, *old[start + length :]])
            assert with_hunks(before, after, [hunk]) == wanted
