"""Reads and checks a prompt file."""

from __future__ import annotations

import io
import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import SESSION_FLAGS

MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_PROMPTS = 100_000

_Check = tuple[str, Callable[[Any], object]]
_TEXT: _Check = ("text that is not blank", lambda v: isinstance(v, str) and v.strip())
_AMOUNT: _Check = ("a number above 0", lambda v: type(v) in (int, float) and v > 0)


def _choice(flag: str) -> _Check:
    choices = SESSION_FLAGS[flag]["choices"]
    return f"one of {', '.join(choices)}", lambda value: value in choices


# Checked here, and not only by the daemon, so that a slip on the last line costs nothing.
_SETTINGS: dict[str, _Check] = {
    "model": _TEXT,
    "mode": _choice("--mode"),
    "thinkingMode": _choice("--thinking-mode"),
    "effort": _choice("--effort"),
    "maxMode": ("true or false", lambda v: isinstance(v, bool)),
}
_FIELDS: dict[str, _Check] = {
    "prompt": _TEXT,
    "cwd": _TEXT,
    "settings": ("an object", lambda v: isinstance(v, dict)),
    "verify": _TEXT,
    "maxTurns": ("a whole number above 0", lambda v: _AMOUNT[1](v) and v % 1 == 0 and v < 2**53),
    "timeoutSeconds": _AMOUNT,
    "maxCostUsd": _AMOUNT,
    "jsonSchema": ("a schema, not its file name", lambda v: isinstance(v, dict | bool)),
}


class Prompt(NamedTuple):
    number: int  # its place among the file's prompts, from 1
    line: int
    text: str
    cwd: str
    settings: dict[str, Any]
    fields: dict[str, Any]  # of the `prompt` request
    repeat: int  # how many prompts before it ask for the very same


def read_prompts(path: str) -> list[Prompt]:
    lines = _lines(path)
    is_jsonl = path.lower().endswith((".jsonl", ".ndjson", ".json"))
    prompts: list[Prompt] = []
    seen: Counter[str] = Counter()
    for line, entry in _entries(path, lines) if is_jsonl else _blocks(lines):
        if len(prompts) == MAX_PROMPTS:
            raise LurusError("usage", f"{path} holds over {MAX_PROMPTS:,} prompts. Split it.")
        text, cwd, settings = entry.pop("prompt"), entry.pop("cwd", "."), entry.pop("settings", {})
        asked = json.dumps([text, cwd, settings, task_of(entry)], sort_keys=True)
        prompts.append(Prompt(len(prompts) + 1, line, text, cwd, settings, entry, seen[asked]))
        seen[asked] += 1
    return prompts


def task_of(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that define a success. Limits only say when to give up."""
    return {name: fields[name] for name in ("verify", "jsonSchema", "schemaMode") if name in fields}


def _lines(path: str) -> list[str]:
    def unusable(cause: str) -> LurusError:
        return LurusError("usage", f"Cannot read the prompts in {path}: {cause}.")

    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise unusable(f"{error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise unusable(f"it is over {MAX_FILE_BYTES >> 20} MiB. Split it")
    if b"\0" in data:
        raise unusable("it is binary or UTF-16. Save it as UTF-8")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise unusable(f"line {line} is not UTF-8. Save it as UTF-8") from None
    # Not `splitlines`, which also splits at U+2028 inside a JSON string.
    # Joining two files leaves a BOM at the start of a later line.
    return [line.removeprefix("\ufeff").rstrip() for line in io.StringIO(text, newline=None)]


def _blocks(lines: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    runs = itertools.groupby(enumerate(lines, 1), lambda row: row[1].lstrip() == "---")
    for is_separator, run in runs:
        rows = list(itertools.dropwhile(lambda row: not row[1], run))
        if rows and not is_separator:
            yield rows[0][0], {"prompt": "\n".join(line for _, line in rows).strip()}


def _entries(path: str, lines: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, 1):
        try:
            if line:
                yield number, _entry(line)
        except ValueError as error:
            raise LurusError("usage", f"{path}, line {number}: {error}.") from None


def _entry(line: str) -> dict[str, Any]:
    example = 'Write one object on each line, such as {"prompt": "Explain main.py"}'
    try:
        parsed = codec.loads(line)
    except ValueError as error:
        raise ValueError(f"it is not JSON ({getattr(error, 'msg', error)}). {example}") from None
    if not isinstance(parsed, dict):
        raise ValueError(f"it is not an object. {example}")
    if codec.too_deep(parsed):
        raise ValueError(f"it nests deeper than {codec.MAX_DEPTH} levels")
    entry = _checked(parsed, _FIELDS | _SETTINGS)
    if "prompt" not in entry:
        raise ValueError(f"it has no prompt. {example}")
    if "maxTurns" in entry:  # data frames write 20.0 in a column that has gaps
        entry["maxTurns"] = int(entry["maxTurns"])
    nested = _checked(entry.get("settings", {}), _SETTINGS)
    beside = {name: entry.pop(name) for name in _SETTINGS if name in entry}
    if twice := beside.keys() & nested.keys():
        raise ValueError(f"{min(twice)!r} is both in and beside 'settings'. Give it once")
    return entry | {"settings": nested | beside}


def _checked(given: dict[str, Any], checks: dict[str, _Check]) -> dict[str, Any]:
    """Check the given fields and drop the nulls, which programs write for what is not set."""
    for name, value in given.items():
        if name not in checks:
            raise ValueError(f"{name!r} is not one of {', '.join(checks)}")
        expected, fits = checks[name]
        if value is not None and not fits(value):
            raise ValueError(f"{name!r} must be {expected}")
    return {name: value for name, value in given.items() if value is not None}
