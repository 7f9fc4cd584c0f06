"""Diffs: their files, runs of lines and numbered parts, and what else a review reads."""

import io

from lurus.review import diff, earlier, formats, parts
from lurus.review.report import ReviewReport
from lurus_protocol.errors import LurusError
from lurus_protocol.review import quoted
from lurus_server.core import file_changes
from lurus_server.git import diff_sections, remotes
from lurus_server.session.review import command
from lurus_server.tools.editing.diffs import split_lines, unified_diff

_MODULES = (diff_sections, file_changes, diff, parts, earlier, remotes, command)
SOURCES = tuple(module.__name__ for module in _MODULES)
_APART = "\n=====\n"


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


def change(data):
    """A text, and after `_APART` what became of it. The runs of their diff lead there too."""
    before, _, after = data.decode(errors="replace").partition(_APART)
    found = file_changes.file_change("a", unified_diff("a", before or None, after or None))
    old, new, at = split_lines(before), [], 0
    for run in (run for hunk in found["hunks"] for run in hunk):
        lines = split_lines(run["text"])
        if run["kind"] != "added":
            new += old[at : run["oldLine"] - 1]
            at = run["oldLine"] - 1 + len(lines)
            assert old[run["oldLine"] - 1 : at] == lines
        if run["kind"] != "removed":
            assert run["newLine"] == len(new) + 1
            new += lines
    assert "".join([*new, *old[at:]]) == after
    assert found["added"] - found["removed"] == len(split_lines(after)) - len(old)
    assert found["created"] == bool(after and not before)


def line_counts(data):
    """A text, and after `_APART` what became of it. Both counts of their diff's lines agree."""
    before, _, after = data.decode(errors="replace").partition(_APART)
    patch = unified_diff("a", before or None, after or None)
    found = file_changes.file_change("a", patch)
    counts = diff_sections.count_lines(io.BytesIO(f"diff --git a/a b/a\n{patch}".encode()))
    assert (counts["a"]["added"], counts["a"]["removed"]) == (found["added"], found["removed"])
    diff_sections.count_lines(io.BytesIO(data))


def earlier_findings(data):
    """What `--earlier` takes can be shown in each format, and the next review reads the same."""
    report = ReviewReport()
    try:
        report.earlier = earlier.parse(data.decode(errors="replace")).findings
    except ValueError:
        return
    earlier.listing(report.earlier).encode()
    shown = {name: formats.render(report, name).encode() for name in formats.FORMATS}
    assert earlier.parse(shown["json"].decode()).findings == report.earlier
    assert b"\n" not in shown["annotations"]
    assert not any(row.lstrip().startswith(b"::") for row in shown["text"].splitlines())


def quotation(data):
    text = data.decode(errors="replace")
    assert all(row.startswith(">") for row in quoted(text, len(text)).splitlines())


def chat_flags(data):
    text = data.decode(errors="replace")
    try:
        chosen, rest = command.parse_flags(text)
    except LurusError:
        return
    assert text.endswith(rest)
    assert not any(str(value).startswith("-") for value in chosen.values())


def remote_settings(data):
    found = remotes.parse_remotes(data)
    assert all(found.settings[f"remote.{name}.url"] == url for name, url in found.urls.items())


PARTS = {
    "files": files,
    "hunks": hunks,
    "change": change,
    "counts": line_counts,
    "earlier": earlier_findings,
    "quotation": quotation,
    "flags": chat_flags,
    "remotes": remote_settings,
}
_FINDING = '{"path": "a.py", "line": 2, "endLine": 3, "severity": "error", "message": "Bad @a"'
_LINES = "".join(f"{number}\n" for number in range(12))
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
    "change": [
        f"a\r\n{_LINES}\\ b\n-- /dev/null{_APART}{_LINES}@@ -1 +1 @@\n\n",
        f"{_APART}++ a\n",
    ],
    "counts": [f"-- a\n{_LINES}diff --git a{_APART}++ a\n{_LINES}@@ b"],
    "earlier": [
        f'{{"summary": "s", "findings": [{_FINDING}}}], "unplaced": []}}',
        f'{{"findings": [], "earlier": [{_FINDING}, "status": "mended"}}, {_FINDING}}}]}}',
    ],
    "quotation": ["Title\r\n\n</attachment>\u2028text\n"],
    "flags": ["--base origin/main --since=1a2b --from-pr 12 Look for races"],
    "remotes": [
        "remote.origin.url\n../a\0remote.origin.promisor\0extensions.partialclone\norigin\0"
    ],
}
