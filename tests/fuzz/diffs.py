"""A review's diff: the daemon's split into files, and the client's numbered lines and parts."""

from lurus.review import diff, parts
from lurus_protocol.errors import LurusError
from lurus_server.session import diff_sections

SOURCES = tuple(module.__name__ for module in (diff_sections, diff, parts))


def files(data):
    sections = diff_sections.split_diff(data)
    assert b"".join(each.header + each.hunks for each in sections) == data
    for section in sections:
        assert section.names
        hunks(section.hunks)


def hunks(data):
    try:
        file = diff.FileDiff("a", "", data.decode(errors="replace"))
    except LurusError:
        return
    for first, last in file.ranges():
        assert [file.number(line) for line in file.span(first, last)] == [*range(first, last + 1)]
    rows = "".join(part.text for part in parts.split([file], 200)).split("\n")
    assert sum(row[:1].isdigit() for row in rows) == len(file.numbered)


PARTS = {"files": files, "hunks": hunks}
_HUNKS = (
    "@@ -1,3 +1,3 @@ def f():\n a\r\n-b\n+c\n\n@@ -9 +9,2 @@\n-d\n+e\n+f\n\\ No newline\n",
    "@@ -1,2 +0,0 @@\n-a\n-b\n@@ -0,0 +1 @@\n+link\n",
)
SEEDS = {
    "files": [
        f'diff --git "a/\\303\\t" "b/\\303\\t"\n--- a\n+++ b\n{_HUNKS[0]}',
        f"diff --git a/a b b/c\nrename from a b\nrename to c\ndiff --git a/d b/d\n{_HUNKS[1]}",
    ],
    "hunks": _HUNKS,
}
