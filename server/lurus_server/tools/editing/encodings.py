"""Keeps edits from damaging a file that is not UTF-8.

The model sees such a file byte by byte. In Shift JIS, GBK, Big5 and their like, the second byte of
a character can be an ASCII letter. A file does not name its encoding, so an edit must be safe in
each of these in which the file makes sense. In Latin-1, every change of ASCII text is.
"""

from __future__ import annotations

import codecs
import re
from collections import Counter
from collections.abc import Iterator

from lurus_server.core.errors import ToolError
from lurus_server.tools.files.view import UNDECODABLE

_MULTIBYTE = ("cp932", "gb18030", "cp950", "cp949")
_JIS_SHIFT = "\x1b$B"  # ISO-2022-JP, whose bytes are all ASCII
_LOWEST_LATER_BYTE = b"0"
_CHARACTERS_PER_FLAW = 10  # so that a stray byte does not hide the encoding


def refuse_new_characters(old: str, new: str) -> None:
    """Refuse a new text that has characters in it which nobody can have meant."""
    # Counted, since some bytes of a file in GBK or Shift JIS are valid UTF-8 by chance.
    if _is_undecodable(old) and _non_ascii(new) - _non_ascii(old):
        raise ToolError(
            "The file is not UTF-8, so writing \ufffd or other non-ASCII characters would "
            "damage it. Change only ASCII text, or convert the file with iconv and back."
        )
    for encoding in _possible_encodings(old):
        before, after = (_bytes(text).decode(encoding, "replace") for text in (old, new))
        if _non_ascii(after) - _non_ascii(before):
            raise _split_character()


def refuse_unsafe_matches(text: str, spans: list[tuple[int, int]]) -> None:
    """Refuse matches that begin inside a character, or that only look alike to the model."""
    if _is_undecodable(text):
        hidden = {tuple(re.findall(UNDECODABLE, text[start:end])) for start, end in spans}
        if len(hidden) > 1:
            raise ToolError(
                "The file is not UTF-8, and \ufffd stands for other characters in each place that "
                "matches. Edit them one by one, or convert the file with iconv and back."
            )
    for encoding in _possible_encodings(text):
        decoder, at = codecs.getincrementaldecoder(encoding)("replace"), 0
        for start, _ in spans:
            decoder.decode(_bytes(text[at:start]))
            at, (pending, _) = start, decoder.getstate()
            if pending and _bytes(text[start : start + 1]) >= _LOWEST_LATER_BYTE:
                raise _split_character()


def _possible_encodings(text: str) -> Iterator[str]:
    if _is_undecodable(text):
        data = _bytes(text)
        for encoding in _MULTIBYTE:
            decoded = data.decode(encoding, "replace")
            characters = len(decoded) - len(decoded.encode("ascii", "ignore"))
            flaws = len(decoded) - len(data.decode(encoding, "ignore"))  # GB18030 can spell U+FFFD
            if flaws * _CHARACTERS_PER_FLAW <= characters:
                yield encoding
    elif text.isascii() and "\x1b" in text and _JIS_SHIFT in text:  # one character is found fast
        yield "iso2022_jp"


def _split_character() -> ToolError:
    return ToolError(
        "The file is not UTF-8, and this may change a byte inside a character, as of Shift JIS or "
        "GBK. Leave alone what directly follows \ufffd, or convert the file with iconv and back."
    )


def _is_undecodable(text: str) -> bool:
    return not text.isascii() and re.search(UNDECODABLE, text) is not None


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _non_ascii(text: str) -> Counter[str]:
    return Counter(re.sub("[\0-\x7f\udc80-\udcff]+", "", text))
