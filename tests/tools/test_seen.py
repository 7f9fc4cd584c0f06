"""Write replaces only a file that the model has before it: whole, and as it is now."""

import json

import pytest

from support.daemon import of_kind
from support.model_server import Call, Reply

LINES = "".join(f"line {number} of a rather long file\n" for number in range(1, 1501))


def test_a_file_counts_as_seen_once_its_pages_cover_it(scratch, tools):
    path = scratch.write("long.txt", LINES)
    assert "Go on with offset=" in tools.ok("Read", file_path="long.txt")
    tools.ok("Read", file_path="long.txt", offset=1001)
    problem = tools.error("Write", file_path="long.txt", content="new")
    assert "only a part" in problem and path.read_text() == LINES
    missing = int(problem.partition("offset=")[2].partition(",")[0])
    tools.ok("Read", file_path="long.txt", offset=missing + 1, limit=1000 - missing)
    assert f"offset={missing}," in tools.error("Write", file_path="long.txt", content="new")
    tools.ok("Read", file_path="long.txt", offset=missing, limit=1)
    tools.ok("Write", file_path="long.txt", content="new")


def test_a_line_that_was_cut_is_not_seen(scratch, tools):
    scratch.write("wide.txt", f"one\n{'wide ' * 1000}\nthree\n")
    tools.ok("Read", file_path="wide.txt")
    assert "offset=2" in tools.error("Write", file_path="wide.txt", content="new")
    tools.ok("Read", file_path="wide.txt", offset=2, limit=1)
    tools.ok("Write", file_path="wide.txt", content="new")


def test_a_cell_that_was_cut_is_not_seen(scratch, tools):
    cell = {"cell_type": "markdown", "metadata": {}, "source": "words " * 6000}
    scratch.write("a.ipynb", {"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 4})
    tools.ok("Read", file_path="a.ipynb")
    assert "only a part" in tools.error("Write", file_path="a.ipynb", content="{}")


@pytest.mark.parametrize("limit", [1, 2])
def test_an_edit_leaves_a_file_as_well_known_as_it_was(scratch, tools, limit):
    scratch.write("a.txt", "one\ntwo\n")
    tools.ok("Read", file_path="a.txt", limit=limit)
    tools.ok("Edit", file_path="a.txt", old_string="one", new_string="first")
    assert "other ways" not in tools.ok("Edit", file_path="a.txt", old_string="f", new_string="F")
    end = tools.call("Write", file_path="a.txt", content="new")
    assert end["status"] == ("success" if limit == 2 else "error")


@pytest.mark.parametrize(("mention", "status"), [("@a.txt", "success"), ("@a.txt:1-1", "error")])
def test_an_attachment_counts_for_what_it_shows(scratch, model, mention, status):
    scratch.write("a.txt", "one\ntwo\n")
    model.play(Call("Write", {"file_path": "a.txt", "content": "new"}), "Done.")
    events = scratch.daemon().prompt(f"Replace {mention}", approve="allow_once")
    assert of_kind(events, "tool_use_end")[0]["status"] == status
    assert "editOf" not in json.dumps(model.requests[-1].body)
    assert '"seen"' not in json.dumps(model.requests[-1].body)


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_recalled_read_says_whether_the_file_has_changed(scratch, model, tools, is_edited):
    scratch.write("a.txt", "an early line\n" + "more words\n" * 40)
    scratch.write("long.txt", LINES)
    long = [Call("Read", {"file_path": "long.txt", "offset": n}) for n in (1, 2, 3, 4)]
    short = [Call("Glob", {"pattern": f"{n}.none"}) for n in range(15)]
    tools.ok("Read", file_path="a.txt")
    if is_edited:
        tools.ok("Edit", file_path="a.txt", old_string="early", new_string="edited")
    model.play(Reply(calls=long), Reply(calls=short[:10]), *short[10:], "Done.")
    tools.daemon.prompt("Go on.")
    assert "no longer have it" in tools.error("Write", file_path="a.txt", content="new")

    recalled = tools.ok("Recall", number=1)
    assert "an early line" in recalled and ("has changed" in recalled) == is_edited
    end = tools.call("Write", file_path="a.txt", content="new")
    assert end["status"] == ("error" if is_edited else "success")
