"""Small JSON files that people and several processes may change."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import orjson

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.files import make_private_folder, storing, write_atomically
from lurus_server.core.validation import ValidationError, explain, validator
from lurus_server.core.waiting import lock
from lurus_server.core.workspace import real

FORMAT_VERSION = 1
MAX_BYTES = 16 * 1024 * 1024
_LOCK_SECONDS = 10

Shape = TypeVar("Shape")


class Document(Generic[Shape]):
    """One such file. A missing or blank one is `{}`, and no `version` means 1."""

    def __init__(self, path: Path, shape: str, locks: Path, *, ours: bool = True) -> None:
        """Name the file. One that is not `ours` is shared with other programs, unversioned."""
        self.path = path
        self._shape = shape
        self._locks = locks
        self._ours = ours

    def read(self) -> Shape:
        # Not `exists`: a project could name a pipe or a device here, and reading it never ends.
        if not os.path.isfile(self.path):
            return {}  # type: ignore[return-value]
        with storing(self.path), self.path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise self._invalid(f"it is over {MAX_BYTES >> 20} MiB")
        try:
            text = data.decode("utf-8-sig").strip() or "{}"
            content = self._checked(codec.loads(text))
            json.loads(text, object_pairs_hook=self._refuse_repeats)  # orjson keeps the last
            return content
        except UnicodeDecodeError:
            raise self._invalid("it is not saved as UTF-8") from None
        except ValueError as error:
            raise self._invalid(f"it is not valid JSON ({error})") from None

    @contextlib.asynccontextmanager
    async def edit(self) -> AsyncIterator[Shape]:
        """Lock, reread, let the caller change the content, and replace the file."""
        import trio  # the settings are read before it is loaded

        with storing(self.path):
            make_private_folder(self._locks)
            with open(self._locks / f"{self._shape}.lock", "ab") as lock_file:
                if not await lock(lock_file.fileno(), _LOCK_SECONDS):
                    problem = f"Another process has been changing {self.path}"
                    problem += f" for {_LOCK_SECONDS} s. End it, then try again."
                    raise LurusError("storage_failed", problem)
                content: Any = self.read()
                yield content
                await trio.to_thread.run_sync(self._write, content)

    def _write(self, content: dict[str, Any]) -> None:
        stamp = {"version": FORMAT_VERSION} if self._ours else {}
        data = orjson.dumps(stamp | content, option=orjson.OPT_INDENT_2) + b"\n"
        make_private_folder(self.path.parent)
        write_atomically(real(self.path), data, 0o600 if self._ours else 0o666, sync=True)

    def _checked(self, content: Any) -> Shape:
        version = content.get("version") if self._ours and isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            problem = f"{self.path} was written by a newer lurus (format {version})."
            raise LurusError("storage_too_new", f"{problem} Upgrade lurus.")
        if codec.too_deep(content):
            raise self._invalid(f"it nests deeper than {codec.MAX_DEPTH} levels")
        try:
            if content != {}:
                validator(self._shape).validate_python(content, strict=True)
        except ValidationError as error:
            raise self._invalid(explain(error)) from None
        return content  # type: ignore[no-any-return]

    def _refuse_repeats(self, pairs: list[tuple[str, object]]) -> None:
        seen = set()
        for key, _ in pairs:
            if key in seen and not key.startswith(("//", "#", "_comment")):
                raise self._invalid(f"one object has the key {key[:80]!r} twice; merge the two")
            seen.add(key)

    def _invalid(self, cause: str) -> LurusError:
        return LurusError("invalid_settings", f"Cannot use {self.path}: {cause}. Correct the file.")
