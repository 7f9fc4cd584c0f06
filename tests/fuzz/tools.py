"""Patches, edits in other encodings, notebooks and terminal output."""

import json

from fuzz import chunks
from lurus_server.core.errors import ToolError
from lurus_server.environment.shell.escapes import EscapeFilter, OverwriteFilter, plain_text
from lurus_server.tools.editing.encodings import refuse_new_characters
from lurus_server.tools.editing.hunks import apply_hunks
from lurus_server.tools.editing.matching import replace
from lurus_server.tools.editing.nearest import nearest_line
from lurus_server.tools.editing.patch_format import BEGIN, END, parse_patch
from lurus_server.tools.file_tools import ApplyPatch
from lurus_server.tools.files.notebooks import Notebook

SOURCES = (
    "lurus_server.tools.editing.patch_format",
    "lurus_server.tools.editing.hunks",
    "lurus_server.tools.editing.placing",
    "lurus_server.tools.files.notebooks",
    "lurus_server.environment.shell.escapes",
)
_APART = "\n=====\n"
_ENCODINGS = ("cp932", "gb18030", "cp950", "cp949", "iso2022_jp", "latin-1")


def patch(data):
    """A patch, and after `_APART` the text that it is applied to."""
    source, _, text = data.decode(errors="replace").partition(_APART)
    try:
        sections = parse_patch(source)
        ApplyPatch().parts({"input": source}, environment=None)
    except ToolError:
        return
    for section in sections:
        # Each file's section is parsed again by itself.
        assert parse_patch(f"{BEGIN}\n{section.text}\n{END}") == [section]
        try:
            new, _ = apply_hunks(text, section.hunks)
        except ToolError as error:
            nearest_line(text.split("\n"), getattr(error, "wanted", "").split("\n"))
            continue
        signs = [sign for hunk in section.hunks for sign, _ in hunk.lines]
        if text.endswith("\n"):
            assert new.count("\n") - text.count("\n") == signs.count("+") - signs.count("-")
        assert new == text or {"+", "-"} & set(signs)


def edit(data):
    """An encoding, what to replace, its replacement and a file's text, each on its own line."""
    encoding, old, new, text = (*data.decode(errors="replace").split("\n", 3), "", "", "")[:4]
    if encoding not in _ENCODINGS or not old.strip() or not f"{old}{new}".isascii():
        return
    stored = text.encode(encoding, "ignore")
    before = stored.decode(errors="surrogateescape")
    try:
        after, _ = replace(before, old, new, everywhere=True)
        refuse_new_characters(before, after)
    except ToolError:
        return
    if not before.isascii() and stored.decode(errors="ignore") == before:
        return  # it is UTF-8 by chance
    was, now = (
        each.decode(encoding, "replace")
        for each in (stored, after.encode(errors="surrogateescape"))
    )
    assert {each for each in now if not each.isascii()} <= set(was), "a character is damaged"


def notebook(data):
    """A notebook, and after `_APART` its new cells."""
    text, _, view = data.decode(errors="replace").partition(_APART)
    if not (parsed := Notebook.parse(text)):
        return
    assert parsed.with_view(parsed.view()) == text
    try:
        new = parsed.with_view(view)
    except ToolError:
        return
    assert isinstance(json.loads(new.removeprefix("\ufeff").encode())["cells"], list)


def output(data):
    pieces = [piece.decode("latin-1") for piece in chunks(data)]
    escapes, overwrites = EscapeFilter(), OverwriteFilter()
    text = "".join(overwrites.feed(escapes.feed(piece)) for piece in pieces)
    text += overwrites.feed(escapes.flush()) + overwrites.flush()
    assert text == plain_text("".join(pieces)) and text.count("\n") == data.count(b"\n")


_CELLS = [
    {"cell_type": "markdown", "id": "a", "metadata": {}, "source": "# A"},
    {"cell_type": "code", "metadata": {}, "outputs": [], "source": ["x\n", "y"]},
]
PARTS = {"patch": patch, "edit": edit, "notebook": notebook, "output": output}
SEEDS = {
    "patch": [
        f"{BEGIN}\n*** Update File: a\n*** Move to: b\n@@ def f():\n x\n-y\n+z\n\n@@\n-w\n"
        f"*** End of File\n*** Add File: c\n+1\n*** Delete File: d\n{END}"
        f"{_APART}def f():\r\n  x \ny\nw\n",
        f"{BEGIN}\n*** Update File: a\n@@ class B:\n@@ def f():\n-    x\n+    y\n@@\n-    x\n{END}"
        f"{_APART}class A:\n  def f():\n    x\nclass B:\n  def f():\n    x\n  # c\n\n    x\n",
        f"<<'EOF'\n{BEGIN}\n*** Update File: a\n-\u201cq\u201d\n+r\n{END}\nEOF{_APART}\"q\"",
    ],
    "edit": [f"{name}\nA\nb\nA = 'ア表示功 한é'\r\nA\\\n" for name in _ENCODINGS],
    "notebook": [
        json.dumps({"cells": _CELLS, "nbformat_minor": 5}, indent=1)
        + f"{_APART}# %% code id=a\n1\n# %% raw\n2\n"
    ],
    "output": ["\x1b[1;31ma\x1b[0m\r\n1%\r2%\x1b[1G3\n\x1b]8;;u\x1b\\l\x1b]8;;\x07\x1b(B"],
}
