import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lurus_server.core.errors import ToolError
from lurus_server.tools.editing.matching import replace, rewrite
from lurus_server.tools.files.view import decode, readable

BOM = b"\xef\xbb\xbf"


def on_bytes(change, data):
    return change(decode(data)).encode(errors="surrogateescape")


def edit(data, old, new, **options):
    return on_bytes(lambda text: replace(text, old, new, **options)[0], data)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"caf\xe9\nx = 1\n", "x = 1", "x = 2", b"caf\xe9\nx = 2\n"),
        (b"caf\xe9 = 1\n", "caf\ufffd = 1", "caf\ufffd = 2", b"caf\xe9 = 2\n"),
        (b"1 \xe9 2\n", "1 \ufffd 2", "3 \ufffd 4", b"3 \xe9 4\n"),
        (b"\xe9\xbb = 1\n", "\ufffd\ufffd = 1", "\ufffd\ufffd = 2", b"\xe9\xbb = 2\n"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "a\nnew\nb", b"a\r\nnew\r\nb\r\nc\r\n"),
        (b"a\r\nb\r\n", "a", "a\nz", b"a\r\nz\r\nb\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\nb\n", "a\r\nb", "a\r\nc", b"a\nc\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "a\nB\nC\n", b"a\r\nB\nC\r\nd\n"),
        (BOM + b"a\nb", "a", "z", BOM + b"z\nb"),
        (BOM + b"a\nb", "\ufeffa", "z", BOM + b"z\nb"),
        (b"a\nb", "b", "c", b"a\nc"),
        (b"a\r\nb", "b\n", "b\nc\n", b"a\r\nb\r\nc"),
        (b"a  \nb\t\nc \n", "a\nb\n", "a\nB\n", b"a  \nB\t\nc \n"),
        (b"a\nb\n", "a  \nb ", "a  \nc", b"a\nc\n"),
        (b"x = 12\nx = 1\n", "x = 1 ", "y", b"x = 12\ny\n"),
        (b"a  \n", "a  \n", "a\n", b"a\n"),
        (
            "f(\u201chi\u201d, 1)".encode(),
            'f("hi", 1)',
            'f("hi", 2)',
            "f(\u201chi\u201d, 2)".encode(),
        ),
        ("f(\u201chi\u201d)".encode(), 'f("hi")', 'g("hi");', "g(\u201chi\u201d);".encode()),
        (b"f('a', 1)", "f(\u2018a\u2019, 1)", "f(\u2018a\u2019, 2)", b"f('a', 2)"),
        ("\u2018a\u2019 'a'".encode(), "'a'", "b", "\u2018a\u2019 b".encode()),
        (b"a\x0cb\rc\n", "c", "\\1$&", b"a\x0cb\r\\1$&\n"),
    ],
)
def test_edit_writes_exactly(before, old, new, after):
    assert edit(before, old, new) == after


def test_replace_all_gives_each_place_its_own_endings():
    assert edit(b"a\r\nb\r\na\nb\n", "a\nb", "a\nc", everywhere=True) == b"a\r\nc\r\na\nc\n"


@pytest.mark.parametrize(
    ("before", "old", "message"),
    [
        (b"x\ny\nx\n", "x", "2 places, at lines 1, 3"),
        (b"a\nb\na\r\nb\r\n", "a\nb", "2 places, at lines 1, 3"),
        (b"x\nx\nx\n", "x\nx", "2 places, at lines 1, 2"),
        (b"x\n" * 5000, "x", "5,000 places, at lines 1, 2, .* 10 and later"),
        (b"if a:\n\tb\n", "if a:\n    b", "differs in indentation from the text at line 1"),
        (b"a\nb\nc\n", "b\nd", "first line, but not all the rest, is at line 2"),
        (b"a\nb\n", "1\ta\n2\tb", "line numbers"),
        (b"a\nb\n", "  ", "not found. Read"),
        (b"a", "\n", "not found"),
    ],
    ids=range(9),
)
def test_a_failed_match_says_what_to_do(before, old, message):
    with pytest.raises(ToolError, match=message):
        edit(before, old, "new")


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (BOM + b"a\r\nb\r\n", "a\nc\nd\n", BOM + b"a\r\nc\r\nd\r\n"),
        (b"a\nb\n", "c\r\n", b"c\n"),
        (b"a\r\nb\nc\r\n", "new\na\nb\nc\n", b"new\r\na\r\nb\nc\r\n"),
        (b"caf\xe9\nb\n", "caf\ufffd\nc\n", b"caf\xe9\nc\n"),
        (b"a", "b\r\n", b"b\r\n"),
        (b"a\n", "", b""),
    ],
)
def test_rewrite_keeps_the_files_form(before, content, after):
    assert on_bytes(lambda text: rewrite(text, content), before) == after


WORDS = [b"a", b"b ", b"\t", b"\xe9", b"\xe9\xbb", b"'", "\u2019".encode(), "\u2028".encode()]
LINES = st.lists(
    st.tuples(
        st.lists(st.sampled_from(WORDS), max_size=4).map(b"".join),
        st.sampled_from([b"\n", b"\r\n", b"  \n", b"\t\r\n"]),
    ).map(b"".join),
    max_size=5,
).map(b"".join)


@settings(max_examples=300)
@given(st.sampled_from([b"", BOM]), LINES, LINES, LINES, LINES, st.booleans())
def test_every_byte_but_the_changed_word_survives(bom, above, lead, trail, below, sloppy):
    """The model quotes lines around one word as Read showed them, or less carefully."""
    old = readable(decode(lead + b"OLD" + trail)).replace("\r\n", "\n")
    if sloppy:
        old = "\n".join(line.rstrip(" \t") for line in old.replace("\u2019", "'").split("\n"))
    before = bom + above + lead + b"OLD" + trail + below + b"end"
    after = edit(before, old, old.replace("OLD", "NEW"))
    assert after == before.replace(b"OLD", b"NEW")
