"""A Jupyter notebook as text: each cell's source under a line that names the cell.

The editing tools change that text as they would any file's, so notebooks need no tool of their
own, which every request would pay for.
"""

from __future__ import annotations

import json
import re
import zlib
from typing import Any

from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.tools.files.view import BOM

HOW_TO_EDIT = (
    "[Edit cells as the text shown, less the outputs. A line `# %% code` or `# %% markdown` "
    "starts a new cell; removing a cell's line and source deletes it.]"
)
EMPTY = '{\n "cells": [],\n "metadata": {},\n "nbformat": 4,\n "nbformat_minor": 5\n}\n'
_HEADER = re.compile(r"^# %% (code|markdown|raw)(?: id=(\S+))?[ \t]*(?:\n|\Z)", re.MULTILINE)


class Notebook:
    """A parsed notebook, with the text that it came from."""

    def __init__(self, text: str, document: Json) -> None:
        self._text, self._document = text, document
        self.cells: list[Json] = document["cells"]
        self.sources = [joined(cell["source"]) for cell in self.cells]
        self.ids: dict[str, int] = {}
        for index, cell in enumerate(self.cells):
            # Older cells have no id. Their place would name another cell after an insertion.
            id_ = "".join(str(cell.get("id", "")).split()) or _checksum(self.sources[index])
            self.ids[f"{id_}-{index}" if id_ in self.ids else id_] = index
        self.headers = [
            f"# %% {self.cells[i]['cell_type']} id={id_}" for id_, i in self.ids.items()
        ]

    @classmethod
    def parse(cls, text: str) -> Notebook | None:
        """Return None for anything but a version 4 notebook that can be shown as cells."""
        try:
            notebook = cls(text, json.loads(text.removeprefix(BOM)))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return None
        headers = [found[0].rstrip("\n") for found in _HEADER.finditer(notebook.view())]
        whole = isinstance(notebook.cells, list) and len(headers) == len(notebook.cells)
        return notebook if whole and headers == notebook.headers else None

    def view(self) -> str:
        return "".join(f"{a}\n{b}\n" for a, b in zip(self.headers, self.sources, strict=False))

    def with_view(self, view: str) -> str:
        """Return the file's text with the cells of `view`. Cells keep all but their source."""
        lead, *fields = _HEADER.split(view)
        if lead.strip():
            raise ToolError("The text before the first cell needs a line such as `# %% code`.")
        unused, taken = dict(self.ids), set(self.ids)
        cells = []
        for kind, id_, body in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
            source, index = body.removesuffix("\n"), unused.pop(id_, None)
            cell = self._new_cell(source, taken) if index is None else dict(self.cells[index])
            if index is None or source != self.sources[index]:
                lines = re.findall(r"[^\n]*\n|[^\n]+", source)
                cell["source"] = source if isinstance(cell["source"], str) else lines
            cells.append(cell if cell.get("cell_type") == kind else _as_kind(cell, kind))
        return self._text if cells == self.cells else self._dump(self._document | {"cells": cells})

    def _new_cell(self, source: str, taken: set[str]) -> Json:
        if self._document.get("nbformat_minor") in range(5):  # ids came with 4.5
            return {"metadata": {}, "source": []}
        # Not random: the change that is written must be the one that was approved.
        id_ = _checksum(f"{len(taken)} {source}")
        while id_ in taken:
            id_ = _checksum(id_)
        taken.add(id_)
        return {"id": id_, "metadata": {}, "source": []}

    def _dump(self, document: Json) -> str:
        """Write JSON in the file's own layout, so that the diff shows the change alone."""
        old = self._text
        indent = re.match(r"\ufeff?\{\r?\n([ \t]*)", old)
        text = json.dumps(
            document,
            indent=indent[1] if indent else None,
            separators=(",", ": " if indent else ":"),
            ensure_ascii=old.isascii() and bool(re.search(r"(?<!\\)\\u(?!00[0-7])", old)),
        )
        text = text.replace("\n", "\r\n") if "\r\n" in old else text
        text = re.sub("[\ud800-\udfff]", lambda half: f"\\u{ord(half[0]):04x}", text)
        bom = BOM if old.startswith(BOM) else ""
        return bom + text + old[len(old.rstrip()) :]


def is_view(text: str) -> bool:
    return bool(_HEADER.match(text.lstrip()))


def joined(value: Any) -> str:
    """Return a text that a notebook stores whole or as a list of lines."""
    return value if isinstance(value, str) else "".join(value)


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _as_kind(cell: Json, kind: str) -> Json:
    if kind == "code":
        dropped, added = ["attachments"], {"execution_count": None, "outputs": []}  # type: ignore[var-annotated]
    else:
        dropped, added = ["execution_count", "outputs"], {}
    fields = cell | added | {"cell_type": kind}
    return {key: fields[key] for key in sorted(fields) if key not in dropped}
