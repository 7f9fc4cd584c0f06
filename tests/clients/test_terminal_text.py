"""The parts of the terminal chat that need no terminal."""

import os
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lurus.terminal import markdown, paint
from lurus.terminal.history import KEPT_ENTRIES, PromptHistory
from lurus.terminal.meter import Meter

PIECES = [
    *("\n", "\n", "\r\n", " ", "\t", "word", "日本", "**", "_", "__", "`", "```", "```py\n", "~~"),
    *("# ", "- ", "1. ", "> ", "|", "| a | b |\n", "|-|-:|\n", "[a](b)", "![a](b)", "<b>", "\\"),
    *("\x1b[2J", "\x9b", "\r", "\u202e", "&#x202e;", "&#27;", "&#10;", "[red]", "<http://a.test>"),
]


@pytest.fixture(autouse=True)
def plain_window(monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setattr(paint, "size", lambda: os.terminal_size((31, 24)))


def streamed(*fragments):
    scrollback = paint.Scrollback()
    stream = markdown.MarkdownStream(scrollback)
    for fragment in fragments:
        stream.feed(fragment)
        stream.advance()
        assert all(row.cell_len <= 30 for row in stream.tail(5))
    stream.finish()
    return scrollback.take()


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("## A *title*\n\n\n\ntext", "A title\n\ntext\n"),
        ("List<String> in __init__.py", "List<String> in __init__.py\n"),
        ("[docs](http://a.test)", "docs (http://a.test)\n"),
        ("- one two three four five six seven", "• one two three four five six \n  seven\n"),
        ("````md\n```\n# **kept**\n```\n````\n**not**", "```\n# **kept**\n```\nnot\n"),
        ("| a | b |\n|---|--:|\n| x | 10 |", "a    b\n──────\nx   10\n"),
        ("| no table", "| no table\n"),
        ("one\r\ntwo\r\n", "one\ntwo\n"),
    ],
)
def test_markdown(source, shown):
    assert streamed(source) == shown


def test_any_text_in_any_fragments_gives_the_same_harmless_lines():
    @given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
    def check(text):
        whole = streamed(text)
        assert streamed(*text) == whole
        assert all(unicodedata.category(c) not in ("Cc", "Cf") for c in whole.replace("\n", ""))

    check()


def test_what_a_frame_renders_again_is_bounded(monkeypatch):
    sizes, inline = [], markdown._inline
    monkeypatch.setattr(markdown, "_inline", lambda text: sizes.append(len(text)) or inline(text))
    assert streamed(*["word " * 200] * 20).split() == ["word"] * 4000
    assert max(sizes) <= markdown.MAX_LINE_CHARS


def test_cost_is_the_daemons_total_and_admits_what_is_unknown():
    meter, state = Meter(), {"model": "p/m", "mode": "ask", "effort": "low"}
    turn = {"type": "system", "subtype": "turn_complete", "contextTokens": 50, "contextWindow": 200}
    done = {"type": "done", "usage": {"totalTokens": 5}, "sessionCostUsd": 1.5}
    lines = []
    for event in (
        {**turn, "costUsd": 1, "sessionCostUsd": 1},
        {**done, "costUsd": 1.5},
        {**done, "costUsd": None},
    ):
        meter.update(event)
        lines.append(meter.status_line(state).plain)
    assert lines == [f"m · ask · 25% · {cost}" for cost in ("$1.00", "$1.50", "$1.50+")]
    meter.update({"type": "system", "subtype": "compacted", "tokensAfter": 20})
    meter.update({**done, "type": "result", "costUsd": 2, "sessionCostUsd": 3.5})
    assert meter.status_line(state).plain == "m · ask · 10% · $3.50+"
    assert meter.status_line(state | {"fallbackModel": "q/n"}).plain == "n · ask · 10% · $3.50+"


def test_history_is_by_project_bounded_and_survives_damage(tmp_path):
    settings, file = str(tmp_path / "settings.json"), tmp_path / "history.jsonl"
    ours, theirs = PromptHistory(settings, "/ours"), PromptHistory(settings, "/theirs")
    for _ in range(2 * KEPT_ENTRIES):
        theirs.store_string("elsewhere")
    ours.store_string("two\nlines")
    file.write_bytes(file.read_bytes() + b'{"vers\xff\n[]\n')
    for text in (" private", "caf\udce9"):
        ours.store_string(text)
    assert list(ours.load_history_strings()) == ["caf\ufffd", "two\nlines"]
    assert file.read_bytes().count(b"\n") == KEPT_ENTRIES
    assert file.stat().st_mode & 0o777 == 0o600
