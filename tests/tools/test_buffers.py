"""Text that the user has typed in an editor and not saved."""

import pytest

from support.daemon import of_kind
from support.model_server import Call

SAVED, TYPED = "a - b\n", "# typed\na - b\n"
READ = Call("Read", {"file_path": "calc.py"})
FIX = Call("Edit", {"file_path": "calc.py", "old_string": "-", "new_string": "+"})


@pytest.fixture
def run(scratch):
    """Runs a prompt for a client whose buffer holds TYPED, and gives the requests' `save`."""
    daemon = scratch.daemon("--no-session", "--trust")
    session = daemon.request("session_start", buffers=True)["sessionId"]

    def prompt(text="Go", *, save, approve="allow_once"):
        start, answer = len(daemon.events), {"text": TYPED}
        daemon.send("prompt", sessionId=session, text=text)
        while (event := daemon.next("buffer_request|done", approve=approve))["type"] != "done":
            if event["save"] and save:
                save()
                answer = {}
            daemon.send("buffer_response", requestId=event["requestId"], **answer)
        return [event["save"] for event in of_kind(daemon.events[start:], "buffer_request")]

    prompt.daemon, prompt.session = daemon, session
    return prompt


@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_an_edit_and_its_rewind_keep_what_was_typed(run, scratch, model, start, ending):
    def stored(text):
        return (start + text.replace("\n", ending)).encode()

    path = scratch.project / "calc.py"
    path.write_bytes(stored(SAVED))
    model.play(READ, Call("Write", {"file_path": "calc.py", "content": "# typed\na + b\n"}))
    assert run(save=lambda: path.write_bytes(stored(TYPED))) == [False, False, True]
    read, written = of_kind(run.daemon.events, "tool_use_end")
    assert read["output"].startswith("1\t# typed\n") and "unsaved" in read["output"]
    assert of_kind(run.daemon.events, "approval_request")[0]["diff"] == written["diff"]
    assert path.read_bytes() == stored("# typed\na + b\n")
    run.daemon.request("rewind", sessionId=run.session, promptNumber=1)
    assert path.read_bytes() == stored(TYPED)


def test_a_denied_edit_saves_nothing_and_an_unsaved_file_is_not_edited(run, scratch, model):
    path = scratch.write("calc.py", SAVED)
    model.play(FIX, "Denied.", FIX)
    assert run(save=None, approve="deny") == [False]
    assert run(save=None) == [False, True]
    assert "Ask the user to save" in of_kind(run.daemon.events, "tool_use_end")[-1]["output"]
    assert path.read_text() == SAVED


def test_attachments_ask_and_new_or_refused_files_do_not(run, scratch, model):
    scratch.write("calc.py", SAVED)
    scratch.write(".env", "A=b")
    model.play(
        Call("Read", {"file_path": ".env"}), Call("Write", {"file_path": "n", "content": ""})
    )
    asked = run(
        "See @calc.py", save=None, approve=lambda r: "allow_once" if "path" in r else "deny"
    )
    assert asked == [False] and "# typed" in "".join(model.requests[0].user_texts)


def test_a_cancel_ends_the_wait_for_a_save(run, scratch, model):
    path = scratch.write("calc.py", SAVED)
    model.play(FIX)
    daemon = run.daemon
    daemon.request("settings_update", sessionId=run.session, settings={"approvals": "sandboxed"})
    daemon.send("prompt", sessionId=run.session, text="Go")
    asked = daemon.next("buffer_request", save=True)
    daemon.send("cancel", sessionId=run.session)
    assert (daemon.next("done")["status"], path.read_text()) == ("cancelled", SAVED)
    assert daemon.request("buffer_response", requestId=asked["requestId"])["code"] == "not_found"


def test_a_client_that_has_gone_saves_nothing_so_the_edit_fails(run, scratch, model):
    path = scratch.write("calc.py", SAVED)
    model.play(FIX)
    daemon = run.daemon
    daemon.request("settings_update", sessionId=run.session, settings={"approvals": "sandboxed"})
    daemon.send("prompt", sessionId=run.session, text="Go")
    assert (daemon.finish(), path.read_text()) == (0, SAVED)


def test_the_model_gets_the_diff_of_the_one_hunk_that_was_accepted(scratch, model):
    middle = "same\n" * 2000
    path = scratch.write("a.txt", before := f"one\n{middle}two\n")
    edit = {"file_path": "a.txt", "old_string": before, "new_string": f"ONE\n{middle}TWO\n"}
    model.play(Call("Edit", edit))
    half = {"decision": "allow_once", "input": edit | {"new_string": f"one\n{middle}TWO\n"}}
    (end,) = of_kind(scratch.daemon("--trust").prompt("Go", approve=half), "tool_use_end")
    assert path.read_text() == f"one\n{middle}TWO\n"
    assert f"Only this was applied:\n{end['diff']}" in end["output"] and len(end["output"]) < 300
