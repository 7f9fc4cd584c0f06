"""Extracts the text of a PDF's pages, with what was filled in or noted on them."""

import io
import unicodedata
from typing import Any

from pypdf import PageObject, PdfReader
from pypdf.constants import AnnotationFlag, FieldDictionaryAttributes
from pypdf.generic import ArrayObject, DictionaryObject, StreamObject, create_string_object

_FIELD_FLAGS = FieldDictionaryAttributes.FfBits
_UNSEEN = AnnotationFlag.HIDDEN | AnnotationFlag.NO_VIEW
# A search for "file" should find the "ﬁle" that a typesetter made of it.
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


def convert(data: bytes, options: dict[str, Any]) -> dict[str, Any]:
    """Return the number of pages, and up to `limit` from `first` on, until `chars` are passed."""
    reader = PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise ValueError("it needs a password")
    pages: list[str] = []
    start, room = options["first"] - 1, options["chars"]
    for index in range(start, min(len(reader.pages), start + options["limit"])):
        pages.append(_page_text(reader.pages[index]))
        if (room := room - len(pages[-1])) < 0:
            break
    return {"total": len(reader.pages), "pages": pages}


def _page_text(page: PageObject) -> str:
    lines = [page.extract_text().translate(_LIGATURES).strip()]
    annotations = page.annotations
    for reference in annotations if isinstance(annotations, ArrayObject) else ():
        annotation = reference.get_object()
        if not isinstance(annotation, DictionaryObject) or _number(annotation, "/F") & _UNSEEN:
            continue
        if annotation.get("/Subtype") == "/Widget":
            lines.append(_field(annotation))
        elif annotation.get("/Subtype") not in ("/Link", "/Popup"):
            note = _text(annotation.get("/Contents"))
            lines.append(f"[Note] {note}" if note else "")
    return "\n".join(filter(None, lines))


def _field(widget: DictionaryObject) -> str:
    """Return a line for a form field that is filled in, or else nothing."""
    flags, value = _number(widget, "/Ff"), _text(widget.get_inherited("/V"))
    kind = widget.get_inherited("/FT")
    if kind == "/Btn":  # each button of a group has the group's value, and a state of its own
        state = _text(widget.get("/AS")) or value
        if state in ("", "/Off"):
            return ""
        value = f"chosen ({state[1:]})" if flags & _FIELD_FLAGS.Radio else "checked"
    elif kind == "/Ch":  # an option may be a pair of what is stored and what is shown
        options = (each.get_object() for each in widget.get_inherited("/Opt") or ())
        pairs = (each for each in options if isinstance(each, ArrayObject) and each)
        value = {_text(pair[0]): _text(pair[-1]) for pair in pairs}.get(value, value)
    elif kind == "/Sig":
        value = "signed" if widget.get_inherited("/V") else ""
    elif flags & _FIELD_FLAGS.Password:
        return ""
    name, hint = _text(widget.get_inherited("/T")), _text(widget.get_inherited("/TU"))
    label = f"{name} ({hint})" if hint and hint != name else name
    return f"[Field] {label}: {value}" if value else ""


def _number(annotation: DictionaryObject, key: str) -> int:
    value = annotation.get_inherited(key)
    return value if isinstance(value, int) else 0


def _text(value: Any) -> str:
    value = value.get_object() if value is not None else None
    if isinstance(value, ArrayObject):
        return ", ".join(map(_text, value))
    if isinstance(value, StreamObject):
        value = create_string_object(value.get_data())
    return "\n".join(value.strip().splitlines()) if isinstance(value, str) else ""
