import pytest
from hypothesis import given
from hypothesis import strategies as st

from lurus_server.environment.shell.escapes import EscapeFilter, OverwriteFilter, plain_text
from support.daemon import of_kind
from support.model_server import Call


@pytest.mark.parametrize(
    ("raw", "plain"),
    [
        ("\x1b[1;31mred\x1b[0m\x1b(B\x1b[K", "red"),
        ("\x1b]8;;http://a\x1b\\link\x1b]8;;\x07 \x1b[?25l", "link "),
        ("10%\r50%\r100%\ndone", "100%\ndone"),
        ("-\x1b[1G\x1b[0K|\x1b[1G\x1b[0Kadded 1\n", "added 1\n"),
        ("a\r\nb\r\r\n1\r2\r\nlast\r", "a\r\nb\r\r\n2\r\nlast\r"),
        ("\x1b]a\x1b[Gb\x07", "b\x07"),
        ("\x1b] never ends\nbut this stays", "\x1b] never ends\nbut this stays"),
    ],
)
def test_what_stays(raw, plain):
    assert plain_text(raw) == plain


@given(st.lists(st.text("\x1b[]\\\x07\r\n1Gma(", max_size=6), max_size=8))
def test_the_cuts_between_pieces_make_no_difference(pieces):
    escapes, overwrites = EscapeFilter(), OverwriteFilter()
    text = "".join(overwrites.feed(escapes.feed(piece)) for piece in pieces)
    text += overwrites.feed(escapes.flush()) + overwrites.flush()
    assert text == plain_text("".join(pieces))


def test_a_secret_with_colour_inside_is_masked_and_progress_is_only_live(scratch, model):
    scratch.write(".env", "API_TOKEN=tok_9fK2mQ7xLp4Zr8Vw1Bn6\n")
    scratch.write("out", "10%\r100%\ntok_\x1b[01;31m9fK2\x1b[mmQ7xLp4Zr8Vw1Bn6\n")
    model.play(Call("Bash", {"command": "cat out"}), "done")
    events = scratch.daemon().prompt("go", approve="allow_once")
    [end] = of_kind(events, "tool_use_end")
    assert end["output"].split("\n")[1:3] == ["100%", "[masked secret]"]
    assert "overwritten" in end["output"] and "10%" not in end["output"]
    live = "".join(event["text"] for event in of_kind(events, "tool_output"))
    assert live == "10%\r100%\n[masked secret]\n"
