"""Extracts the text of a PDF's pages."""

import io
from typing import Any

from pypdf import PdfReader


def convert(data: bytes, options: dict[str, Any]) -> dict[str, Any]:
    """Return the number of pages, and up to `limit` from `first` on, until `chars` are passed."""
    reader = PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise ValueError("it needs a password")
    pages: list[str] = []
    start, room = options["first"] - 1, options["chars"]
    for index in range(start, min(len(reader.pages), start + options["limit"])):
        pages.append(reader.pages[index].extract_text().strip())
        if (room := room - len(pages[-1])) < 0:
            break
    return {"total": len(reader.pages), "pages": pages}
