"""Reads and checks a prompt file."""

from __future__ import annotations

import io
import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lurus.shared.options import MAX_ATTEMPTS
from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import SESSION_FLAGS

MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_PROMPTS = 100_000

_Check = tuple[str, Callable[[Any], object]]
_SWITCH: _Check = ("true or false", lambda v: isinstance(v, bool))
_TEXT: _Check = ("text that is not blank", lambda v: isinstance(v, str) and v.strip())
_AMOUNT: _Check = ("a number above 0", lambda v: type(v) in (int, float) and v > 0)


def _choice(flag: str) -> _Check:
    choices = SESSION_FLAGS[flag]["choices"]
    return f"one of {', '.join(choices)}", lambda value: value in choices


def _whole_number(least: int) -> _Check:
    return (
        f"a whole number from {least} up",
        lambda v: type(v) in (int, float) and least <= v < 2**53 and v % 1 == 0,
    )


# Checked here, and not only by the daemon, so that a slip on the last line costs nothing.
_SETTINGS: dict[str, _Check] = {
    "model": _TEXT,
    "mode": _choice("--mode"),
    "thinkingMode": _choice("--thinking-mode"),
    "effort": _choice("--effort"),
    "maxMode": _SWITCH,
}
_FIELDS: dict[str, _Check] = {
    "id": ("text or a whole number", lambda v: _TEXT[1](v) or (type(v) is int and abs(v) < 2**53)),
    "prompt": _TEXT,
    "literal": _SWITCH,
    "attempts": (
        f"a whole number from 1 to {MAX_ATTEMPTS}",
        lambda v: _AMOUNT[1](v) and v % 1 == 0 and v <= MAX_ATTEMPTS,
    ),
    "cwd": _TEXT,
    "settings": ("an object", lambda v: isinstance(v, dict)),
    "verify": _TEXT,
    "verifyTries": _whole_number(0),
    "maxTurns": _whole_number(1),
    "timeoutSeconds": _AMOUNT,
    "maxCostUsd": _AMOUNT,
    "jsonSchema": ("a schema, not its file name", lambda v: isinstance(v, dict | bool)),
}


class BatchPrompt(NamedTuple):
    """One prompt of the file, with what its line sets."""

    number: int  # its place among the file's prompts, from 1
    line: int
    text: str
    cwd: str
    settings: dict[str, Any]
    fields: dict[str, Any]  # of the `prompt` request
    repeat: int  # how many prompts before it ask for the very same
    id: str | int | None = None
    attempts: int | None = None


def read_prompts(path: str) -> list[BatchPrompt]:
    lines = _lines(path)
    is_jsonl = path.lower().endswith((".jsonl", ".ndjson", ".json"))
    prompts: list[BatchPrompt] = []
    seen: Counter[str] = Counter()
    ids: dict[str | int, int] = {}  # with their lines
    for line, entry in _entries(path, lines) if is_jsonl else _blocks(lines):
        if len(prompts) == MAX_PROMPTS:
            raise LurusError("usage", f"{path} holds over {MAX_PROMPTS:,} prompts. Split it.")
        text, cwd, settings = entry.pop("prompt"), entry.pop("cwd", "."), entry.pop("settings", {})
        id_, attempts = entry.pop("id", None), entry.pop("attempts", None)
        if id_ is not None and ids.setdefault(id_, line) != line:
            problem = f"{path}, line {line}: line {ids[id_]} has the id {id_!r} too."
            raise LurusError("usage", f"{problem} Give each its own.")
        asked = json.dumps([text, cwd, settings, task_of(entry)], sort_keys=True)
        number, repeat = len(prompts) + 1, seen[asked]
        prompts.append(
            BatchPrompt(
                number, line, text, cwd, settings, entry, repeat, id_, attempts and int(attempts)
            )
        )
        seen[asked] += 1
    return prompts


def task_of(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that define the task. Limits only say when to give up."""
    names = ("literal", "verify", "jsonSchema", "schemaMode")
    return {name: fields[name] for name in names if name in fields}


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
    for name in entry.keys() & {"maxTurns", "verifyTries"}:
        entry[name] = int(entry[name])  # data frames write 20.0 in a column that has gaps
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
