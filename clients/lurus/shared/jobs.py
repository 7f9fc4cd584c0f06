"""Reads the words after `/jobs`, for every client that has that command."""

import re
from typing import Any

from lurus_protocol.errors import LurusError

HINT = "[stop|show N | type N TEXT | press N KEYS]"
_KEYS = {
    "enter": "\n", "tab": "\t", "space": " ", "esc": "\x1b", "backspace": "\x7f",
    "up": "\x1b[A", "down": "\x1b[B", "right": "\x1b[C", "left": "\x1b[D",
    **{f"ctrl+{chr(96 + number)}": chr(number) for number in range(1, 27)},
}  # fmt: skip


def job_request(words: str) -> tuple[str, dict[str, Any]]:
    """Return the type and the fields of the request that the words stand for."""
    if not words:
        return "job_list", {}
    found = re.fullmatch(r"(stop|show|type|press) +([1-9][0-9]{0,8})(?: (.*))?", words, re.S)
    if not found or (found[1] in ("stop", "show") and found[3]):
        problem = "/jobs takes `stop N`, `show N`, `type N TEXT`, `press N KEYS`, or nothing."
        raise LurusError("invalid_request", problem)
    verb, number, rest = found[1], int(found[2]), found[3] or ""
    if verb == "stop":
        return "job_stop", {"job": number}
    text = f"{rest}\n" if verb == "type" else "".join(map(_key, rest.split()))
    return "job_input", {"job": number, "text": text}


def _key(name: str) -> str:
    if len(name) > 1 and name.lower() not in _KEYS:
        known = "enter, tab, space, esc, backspace, up, down, left, right, ctrl+c, or one character"
        raise LurusError("invalid_request", f"{name[:40]!r} is no key. Name {known}.")
    return _KEYS.get(name.lower(), name)
