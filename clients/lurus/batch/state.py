"""Reads and writes the state file: a header, then a line for each result.

The last line with a key counts. Lines are only appended, so a kill can damage no more than the one
being written.
"""

from __future__ import annotations

import fcntl
import functools
from typing import TYPE_CHECKING, Any, BinaryIO

from lurus.batch.files import open_output, writing
from lurus.batch.long_patches import expanded
from lurus.batch.results import PromptResult
from lurus.shared import console
from lurus_protocol import codec
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_FORMAT, _VERSION = "lurus-batch-state", 1
_HEADER = codec.encode({"format": _FORMAT, "version": _VERSION})
# The fields that an older result lacks.
_LATER: dict[str, Any] = {
    "uncertainChanges": [],
    "id": None,
    "changedFiles": [],
    "attempts": None,
    "sideModel": None,
}


class StateFile:
    """The results that `--state` keeps between runs. With no path, it keeps nothing."""

    def __init__(self, path: str | None) -> None:
        self._path = path or ""
        self._file: BinaryIO | None = None
        self._results: dict[str, PromptResult] = {}

    def __enter__(self) -> StateFile:
        if self._path:
            self._file = open_output(self._path, keep=True)
            with writing(self._path):
                self._load(self._file)
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def success(self, key: str) -> PromptResult | None:
        result = self._results.get(key)
        return result if result and result["status"] == "success" else None

    def record(self, key: str, result: PromptResult) -> None:
        if self._file:
            with writing(self._path):
                try:
                    line = codec.encode({"key": key, "result": result})
                    for piece in expanded(line, [result["patch"]]):
                        console.write(self._file.fileno(), piece)
                except OSError:  # half a line may be there, and nothing must follow it
                    self._file.close()
                    self._file = None
                    raise

    def _load(self, file: BinaryIO) -> None:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            problem = f"Another batch is using {self._path}. Give each its own state file."
            raise LurusError("busy", problem, retryable=True) from None
        file.seek(0)
        data = file.read()
        if _HEADER.startswith(data):
            console.write(file.fileno(), _HEADER[len(data) :])
            return
        *lines, torn = data.split(b"\n")
        self._check_header(_parsed(lines[0]) if lines else {})
        for number, line in enumerate(lines[1:], 2):
            match _parsed(line):
                case {"key": str(key), "result": dict(result)} if _is_result(_LATER | result):
                    self._results[key] = _LATER | result  # type: ignore[assignment]
                case _ if line.strip():
                    problem = f"Line {number} of {self._path} is damaged."
                    remedy = "Delete that line, and its prompt will run again."
                    raise LurusError("storage_corrupt", f"{problem} {remedy}")
        file.truncate(len(data) - len(torn))

    def _check_header(self, header: dict[str, Any]) -> None:
        if header.get("format") != _FORMAT:
            problem = f"{self._path} is not a batch's state file, and was left as it is."
            raise LurusError("usage", f"{problem} Give --state a new file.")
        if header.get("version") != _VERSION:
            raise LurusError("storage_too_new", f"A newer lurus wrote {self._path}. Upgrade lurus.")


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        value = codec.loads(line.decode("utf-8-sig"))
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _is_result(value: dict[str, Any]) -> bool:
    try:
        _result_type().validate_python(value, strict=True)
    except ValueError:
        return False
    has_all_fields = value.keys() == PromptResult.__annotations__.keys()
    return has_all_fields and not codec.too_deep(value, codec.MAX_DEPTH + 1)


@functools.cache
def _result_type() -> TypeAdapter[PromptResult]:
    """Build the validator of results on first use, since a fresh batch needs no pydantic."""
    from pydantic import TypeAdapter

    from lurus_protocol import common

    adapter = TypeAdapter(PromptResult)
    adapter.rebuild(_types_namespace=vars(common))
    return adapter
