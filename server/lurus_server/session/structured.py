"""Holds an answer to a JSON Schema."""

from __future__ import annotations

import itertools
import json
import re
from typing import Any, NoReturn

import jsonschema_rs

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.conversation import Json
from lurus_server.core.text import clip

_SHOWN_VIOLATIONS = 10
# A fence that is never closed takes the rest, which each later one would otherwise search again.
_FENCED = re.compile(r"(?ms)^[ \t]*+```[\w-]*+[ \t\r]*+\n?+(?:(.*?)```[ \t\r]*+$|.*)")
# Draft 7 would pass over these, and check too little.
_NEWER_KEYWORDS = re.compile(
    r'"(prefixItems|unevaluated\w+|dependent(Required|Schemas)|m(in|ax)Contains|\$dynamicRef)":'
)


class AnswerSchema:
    """A schema for answers. Once `violations` finds none, `value` and `text` hold the answer."""

    def __init__(self, schema: Json | bool) -> None:
        self.value: Any = None
        self.text = ""
        self._validator = _compiled(schema)

    def violations(self, answer: str) -> str:
        try:
            text = _json_in(answer)
        except (ValueError, RecursionError) as error:
            return f"- It is not JSON: {error}"
        value = json.loads(text)
        errors = itertools.islice(self._validator.iter_errors(value), _SHOWN_VIOLATIONS)
        lines = [
            f"- at /{clip('/'.join(map(str, error.instance_path)), 300)}: "
            f"{clip(error.message, 300)}"
            for error in errors
        ]
        if not lines:
            self.value, self.text = value, text
        return "\n".join(lines)


def _compiled(schema: Json | bool) -> jsonschema_rs.Validator:
    """Compile a schema. One that names no draft is of 2020-12 or, failing that, of draft 7."""
    unnamed = isinstance(schema, dict) and "$schema" not in schema
    builders: list[Any] = [jsonschema_rs.validator_for]
    if unnamed and not _NEWER_KEYWORDS.search(json.dumps(schema)):
        builders.append(jsonschema_rs.Draft7Validator)
    errors = []
    for build in builders:
        try:
            return build(schema, retriever=_refuse_fetch, validate_formats=True)  # type: ignore[no-any-return]
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            errors.append(error)
    cause = clip(getattr(errors[0], "message", str(errors[0])), 1000)
    if place := "/".join(map(str, getattr(errors[0], "instance_path", ()))):
        cause = f"at /{clip(place, 500)}, {cause}"
    remedy = (
        "Correct it, name its draft in $schema, and keep all that it refers to in the one file."
    )
    raise LurusError("invalid_schema", f"The JSON Schema is not valid: {cause}. {remedy}")


def _json_in(answer: str) -> str:
    """Extract the JSON and write it anew, so that every reader sees the value we validate."""
    try:
        value = json.loads(answer)
    except ValueError:
        if not (blocks := list(filter(None, _FENCED.findall(answer)))):
            raise
        value = json.loads(blocks[-1])
    text = codec.clean(json.dumps(value, ensure_ascii=False, allow_nan=False))
    if codec.too_deep(carried := codec.loads(text)):
        raise ValueError(f"it nests deeper than {codec.MAX_DEPTH} levels")
    if carried != json.loads(text):
        raise ValueError("it holds an integer of over 64 bits, which readers would round")
    return text


def _refuse_fetch(uri: str) -> NoReturn:
    raise ValueError("lurus fetches no $ref")
