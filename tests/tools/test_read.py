import base64
import os
import re

import pytest

from lurus_server.secrets.masking import MASK
from support.platforms import ODD_NAME

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(17) + b"IEND\xaeB`\x82"


def test_text_reads_the_same_however_it_was_saved(scratch, tools):
    for data in (b"a\n\nb\n", b"a\n\nb", b"\xef\xbb\xbfa\r\n\r\nb\r\n"):
        scratch.write("f.txt", data)
        assert tools.ok("Read", file_path="f.txt") == "1\ta\n2\t\n3\tb"
    scratch.write("odd.txt", b"caf\xe9\xbb\x0c\xe2\x80\xa8\n")
    assert tools.ok("Read", file_path="odd.txt") == "1\tcaf\ufffd\ufffd\f\u2028"
    scratch.write("empty", "")
    assert tools.ok("Read", file_path="empty") == "[empty is empty.]"


def test_following_the_notes_reads_every_line_once(scratch, tools):
    lines = [f"line {n} " + "é" * (n % 50) for n in range(2500)]
    scratch.write("f.txt", "\n".join(lines))
    seen, offset = [], 0
    while offset is not None:
        page = tools.ok("Read", file_path="f.txt", offset=offset)
        assert len(page) <= 30_000
        more = re.search(r"\n\[Showed lines .* of 2,500\. Go on with offset=(\d+)\.\]$", page)
        seen += (page[: more.start()] if more else page).split("\n")
        offset = int(more[1]) if more else None
    assert seen == [f"{n}\t{line}" for n, line in enumerate(lines, 1)]
    assert "2,500" in tools.error("Read", file_path="f.txt", offset=2501)


def test_slices_of_a_large_file(scratch, tools):
    # Eight bytes a line, so that line 32,769 starts just where a chunk does.
    scratch.write("big", "".join(f"{n:07}\n" for n in range(1, 100_001)))
    for first in (1, 32_768, 32_769, 32_770, 99_998):
        page = tools.ok("Read", file_path="big", offset=first, limit=2).split("\n")
        assert page[:2] == [f"{n}\t{n:07}" for n in (first, first + 1)]
        assert f"offset={first + 2}" in page[2]
    assert tools.ok("Read", file_path="big", offset=100_000) == "100000\t0100000"
    for beyond in (100_001, 10**18):
        assert "is 100,000" in tools.error("Read", file_path="big", offset=beyond)


def test_long_lines_are_cut_but_never_inside_a_secret(secret, scratch, tools):
    scratch.write("f", "x" * 1985 + secret + "y" * 600_000 + "\nnext\n")
    first, second = tools.ok("Read", file_path="f").split("\n")
    assert first == f"1\t{'x' * 1985}{MASK}… [line cut; limit=1 shows more]"
    assert second == "2\tnext"
    assert "y" * 20_000 in tools.ok("Read", file_path="f", limit=1)


def test_folders_and_images(scratch, tools, model):
    for name in ("d/b.txt", "d/a/x", "d/new\nline"):
        scratch.write(name, "")
    assert tools.ok("Read", file_path="d") == 'a/\nb.txt\n"new\\012line"'
    scratch.write("shot", PNG)
    assert "image/png" in tools.ok("Read", file_path="shot")
    assert model.requests[-1].images == [base64.b64encode(PNG).decode()]
    scratch.write("huge.png", PNG + bytes(4_000_000))
    assert "damaged" in tools.error("Read", file_path="huge.png")


def test_what_cannot_be_read_is_refused_with_a_next_step(scratch, tools):
    scratch.write("src/Parser.py", "")
    scratch.write("a.out", b"\x7fELF\0")
    os.mkfifo(scratch.project / "fifo")
    os.symlink("loop", scratch.project / "loop")
    for path, message in {
        "src/parser.js": "Did you mean src/Parser.py?",
        "srcs/Parser.py": "Did you mean src/Parser.py?",
        "a.out/x/y": "does not exist",
        "zzz": "Search for it",
        "a.out": "binary",
        "fifo": "pipe",
        "/dev/zero": "device",
        "loop": "symbolic links",
        "a\0b": "NUL",
        "": "empty",
    }.items():
        assert message in tools.error("Read", file_path=path)


@pytest.mark.parametrize("name", ["a\nb.txt", 'é"\t.txt', f"{ODD_NAME}.txt"])
def test_a_name_opens_in_the_quoted_form_that_grep_prints(scratch, tools, name):
    path = scratch.write(f"src/{name}", "needle")
    quoted = tools.ok("Grep", pattern="needle", output_mode="files_with_matches")
    assert tools.ok("Read", file_path=quoted) == "1\tneedle"
    tools.ok("Edit", file_path=quoted, old_string="needle", new_string="thread")
    assert path.read_text() == "thread"
