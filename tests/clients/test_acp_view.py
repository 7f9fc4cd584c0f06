"""What an editor is shown, where no process is needed to see it."""

import asyncio
import json

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from lurus.acp import buffers
from lurus.acp.calls import escaped, hunks
from lurus.acp.editor import Answer, Editor
from lurus.acp.view import View
from lurus_server.core.file_changes import file_change
from lurus_server.tools.editing.diffs import unified_diff
from support.editor import needs_node_modules, official

LINES = st.sampled_from(["a\n", "a\r\n", "\n", "-- b\n", "+c\n", "@@ d\n", "\\ e\n", "f\u2028g\n"])
# So short that a diff has one hunk, which holds all of both texts.
TEXTS = st.tuples(st.lists(LINES, max_size=2).map("".join), st.sampled_from(["", "z"])).map("".join)


@given(st.none() | TEXTS, TEXTS)
def test_a_hunk_gives_back_both_texts(before, after):
    found = hunks(file_change("/f", unified_diff("f", before, after)))
    assert before == after or [(d["oldText"], d["newText"]) for d in found] == [(before, after)]


def test_a_silent_editor_stops_an_edit_but_not_a_read(tmp_path, monkeypatch):
    monkeypatch.setattr(buffers, "_ANSWER_SECONDS", 0)
    (path := tmp_path / "a").write_text("saved")

    async def ask(save):
        held = buffers.EditorBuffers(Editor(), None, "s", str(tmp_path), print)
        return await held.unsaved_text({"path": str(path), "save": save}, Answer())

    assert (asyncio.run(ask(False)), asyncio.run(ask(True))) == (None, "")


@given(st.text("a_*`[]()!<>&#\\~-+=:1", min_size=1))
def test_an_escaped_word_is_shown_as_it_is(word):
    tokens = MarkdownIt().parseInline(escaped(word))[0].children
    assert [(token.type, token.content) for token in tokens] == [("text", word)]


@needs_node_modules
def test_a_download_is_one_call_that_changes_with_each_percent():
    editor = Editor()
    view = View(editor, "s", "/")
    for completed in (0, 1, 500, 1000):
        event = {"type": "system", "subtype": "progress", "label": "Fetching", "total": 1000}
        view.show(event | {"completed": completed})
    view.end_prompt()
    sent = [json.loads(line)["params"] for line in editor.outgoing.splitlines()]
    assert all(map(official("session/update", "Notification").is_valid, sent))
    updates = [params["update"] for params in sent]
    assert len({update["toolCallId"] for update in updates}) == 1
    assert [(u["sessionUpdate"], u["title"], u["status"]) for u in updates] == [
        ("tool_call", "Fetching: 0%", "in_progress"),
        ("tool_call_update", "Fetching: 50%", "in_progress"),
        ("tool_call_update", "Fetching: 100%", "completed"),
    ]
