"""Turns a line into a valid request, or into the reason why it is none."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from typing import TYPE_CHECKING, NamedTuple

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.text import one_line
from lurus_server.core.validation import ValidationError, explain, validator

if TYPE_CHECKING:
    from lurus_protocol.common import Failure, Json

MAX_ID_CHARS = 256


class Rejected(NamedTuple):
    """A line that is no valid request. It keeps no exception, which would hold its frames."""

    failure: Failure
    type: str | None = None
    id: str | None = None  # only a usable, unused one


class RequestParser:
    """The judge of lines, which remembers every id that the client has used."""

    def __init__(self) -> None:
        # Sorted 64-bit hashes: a set of the ids would cost a long-lived daemon 20 times as much.
        self._used_ids = array("q")

    def parse(self, line: bytes) -> Json | Rejected:
        type_ = id_ = None
        try:
            message = codec.decode(line)
            type_ = name[:80] if isinstance(name := message.get("type"), str) else None
            id_ = self._claim_id(message)
            return _validated(message)
        except LurusError as error:
            return Rejected(error.failure(), type_, id_)

    def _claim_id(self, message: Json) -> str | None:
        if "id" not in message:
            return None
        id_ = message["id"]
        if not (isinstance(id_, str) and 0 < len(id_) <= MAX_ID_CHARS):
            raise LurusError(
                "invalid_id", f"`id` must be a string of 1 to {MAX_ID_CHARS} characters."
            )
        place = bisect_left(self._used_ids, hash(id_))
        if hash(id_) in self._used_ids[place : place + 1]:
            raise LurusError("duplicate_id", f"The id {id_!r} was used before. Choose a new one.")
        self._used_ids.insert(place, hash(id_))
        return id_


def _validated(message: Json) -> Json:
    if codec.too_deep(message):
        problem = f"The request nests deeper than {codec.MAX_DEPTH} levels. Flatten it."
        raise LurusError("invalid_request", problem)
    try:
        request: Json = validator("request").validate_python(message, strict=True)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        if first["loc"]:
            problem = f"Bad {message['type']} request: {explain(error, skip=1)}."
            raise LurusError("invalid_request", f"{problem} Correct it.") from None
        if "type" not in message:
            raise LurusError("invalid_request", 'A request needs a "type".') from None
        problem = f"There is no request {one_line(repr(message['type']), 80)}."
        known = first["ctx"]["expected_tags"]
        raise LurusError("unknown_type", f"{problem} Use one of {known}.") from None
    return request
