"""A server's request for input, put to the user as one question for each field."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from typing import Any

from lurus_server.core.conversation import Json

Ask = Callable[[str, list[str]], Awaitable[str | None]]  # takes a question and its options

MAX_FIELDS = 50
_TRIES = 3
_DECLINE, _SKIP, _ACCEPT = "Decline to answer", "Leave this out", "Go ahead"
_DEFAULT = "Use the default"
_BOOLEANS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


async def elicit(server: str, request: Json, ask: Ask) -> Json:
    """Return the user's response, as the protocol spells it."""
    lead = f"The MCP server {server} asks: {request['message']}"
    schema = request.get("requestedSchema", {})
    fields, required = schema.get("properties") or {}, schema.get("required") or ()
    if len(fields) > MAX_FIELDS:
        return {"action": "cancel"}
    if not fields:
        visit = f"\nOpen this address yourself: {request['url']}" if "url" in request else ""
        if not (answer := await ask(lead + visit, [_ACCEPT, _DECLINE])):
            return {"action": "cancel"}
        if answer != _ACCEPT and not _BOOLEANS.get(answer.strip().lower()):
            return {"action": "decline"}
        return {"action": "accept"} if visit else {"action": "accept", "content": {}}
    content = {}
    for name, field in fields.items():
        optional = name not in required
        options = _options(field, optional)
        problem = ""
        for _ in range(_TRIES):
            answer = await ask(f"{lead}\n{problem}{_label(name, field)}", options)
            # An empty answer is how clients dismiss a question, so it never takes the default.
            if not answer or answer == _DECLINE:
                return {"action": "decline" if answer else "cancel"}
            if answer == _DEFAULT and "default" in field:
                content[name] = field["default"]
                break
            if optional and answer == _SKIP:
                break
            try:
                content[name] = _value(answer, field)
                break
            except ValueError as error:
                problem = f"{error} "
        else:
            return {"action": "cancel"}
    return {"action": "accept", "content": content}


def _options(field: Json, optional: bool) -> list[str]:
    options = list(_choices(field))
    if "default" in field:
        options.append(_DEFAULT)
    if optional:
        options.append(_SKIP)
    return [*options, _DECLINE]


def _label(name: str, field: Json) -> str:
    hints = [
        field.get("description"),
        "several, with commas between" if field.get("type") == "array" else "",
        f"default: {field['default']}" if "default" in field else "",
    ]
    hint = "; ".join(map(str, filter(None, hints)))
    title = str(field.get("title") or name)
    return f"{title} ({hint})" if hint else title


def _choices(field: Json) -> dict[str, Any]:
    """Return the values on offer by their titles."""
    if field.get("type") == "boolean":
        return {"Yes": True, "No": False}
    field = field.get("items", field)
    if titled := field.get("oneOf") or field.get("anyOf"):
        return {str(each.get("title") or each["const"]): each["const"] for each in titled}
    values = field.get("enum", [])
    return dict(zip(map(str, field.get("enumNames") or values), values, strict=False))


def _value(answer: str, field: Json) -> Any:
    """Read an answer, or raise ValueError with a sentence for the user."""
    kind, choices = field.get("type"), _choices(field)
    if kind == "array":
        picked = [answer] if answer in choices else filter(str.strip, answer.split(","))
        values = [_chosen(each, choices) if choices else each.strip() for each in picked]
        _check(len(values), field, "minItems", "maxItems", "The number of choices")
        return values
    if choices:
        return _chosen(answer, choices | _BOOLEANS if kind == "boolean" else choices)
    if kind in ("number", "integer"):
        try:
            number = float(answer)
        except ValueError:
            number = math.nan
        if not abs(number) <= 2**53 or (kind == "integer" and not number.is_integer()):
            raise ValueError(f"Give a {'whole ' if kind == 'integer' else ''}number.")
        _check(number, field, "minimum", "maximum", "The number")
        return int(number) if number.is_integer() else number
    _check(len(answer), {"minLength": 1} | field, "minLength", "maxLength", "The length")
    return answer


def _chosen(answer: str, choices: dict[str, Any]) -> Any:
    if answer in choices:
        return choices[answer]
    for title, value in choices.items():
        if answer.strip().lower() in (title.lower(), str(value).lower()):
            return value
    raise ValueError("Pick from the options.")


def _check(size: float, field: Json, least: str, most: str, what: str) -> None:
    if size < field.get(least, size):
        raise ValueError(f"{what} must be at least {field[least]}.")
    if size > field.get(most, size):
        raise ValueError(f"{what} must be at most {field[most]}.")
