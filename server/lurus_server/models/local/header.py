"""Reads the metadata of a GGUF file. `gguf.GGUFReader` needs many seconds for a vocabulary."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any, BinaryIO

from lurus_server.models.local.names import CHOICES, failure

# By the number of the type in the format.
_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9


def read_metadata(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            magic, _version, _tensors, count = struct.unpack("<4sIQQ", file.read(24))
            if magic != b"GGUF":
                raise failure(f"{path} is no GGUF file. {CHOICES}")
            return {_value(file, _STRING): _value(file, _number(file, "I")) for _ in range(count)}
        except (struct.error, KeyError, MemoryError, OverflowError, RecursionError):
            problem = f"{path} is cut short or damaged."
            raise failure(f"{problem} Delete it and fetch it again.") from None


def _number(file: BinaryIO, code: str) -> Any:
    return struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0]


def _value(file: BinaryIO, type_: int) -> Any:
    if type_ == _STRING:
        return file.read(_number(file, "Q")).decode(errors="replace")
    if type_ == _ARRAY:
        item_type = _number(file, "I")
        return [_value(file, item_type) for _ in range(_number(file, "Q"))]
    return _number(file, _NUMBERS[type_])
