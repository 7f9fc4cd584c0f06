"""Opens the files that a batch writes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from lurus_protocol.errors import LurusError


@contextlib.contextmanager
def writing(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"Cannot write {path}: {error.strerror or error}."
        raise LurusError("storage_failed", f"{problem} Check the path and the disk.") from None


def open_output(path: str, *, keep: bool) -> BinaryIO:
    """Open a file for unbuffered writing, and make its folder if need be."""
    with writing(path):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        return open(path, "a+b" if keep else "wb", buffering=0)
