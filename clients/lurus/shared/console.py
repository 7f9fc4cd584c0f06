"""Writes to stdout and stderr: UTF-8 whatever the locale, and never a control sequence."""

from __future__ import annotations

import os
import select

from lurus_protocol.errors import LurusError

STDOUT, STDERR = 1, 2

# C0 and C1 controls, and the marks that reorder text, with which a command can look like another.
_UNSAFE = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _UNSAFE}
_ESCAPES_IN_PROSE = {code: text for code, text in _ESCAPES.items() if chr(code) not in "\n\t"}


def safe_text(text: str, *, one_line: bool = False) -> str:
    """Spell out whatever in `text` a terminal would act on, as in `\\x1b`.

    Line ends and tabs stay, unless it is `one_line`: use that for names, paths and table cells.
    """
    if one_line:
        return text.translate(_ESCAPES)
    return text.replace("\r\n", "\n").translate(_ESCAPES_IN_PROSE)


def write(descriptor: int, data: bytes) -> None:
    """Write all of `data`, unbuffered. Raises OSError."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # another program made the stream non-blocking
            select.select([], [descriptor], [])


def write_stdout(data: bytes) -> None:
    """Write to stdout. Raises BrokenPipeError if the reader has left, which `cli` ends quietly."""
    try:
        write(STDOUT, data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise LurusError("storage_failed", f"Cannot write to stdout: {error.strerror}.") from None


def write_stderr(text: str) -> None:
    """Write `text` to stderr unescaped, ignoring a stderr that is closed or full."""
    try:  # noqa: SIM105 (`contextlib` is too slow for the start-up path)
        write(STDERR, text.encode(errors="replace"))
    except OSError:
        pass


def out(text: str) -> None:
    """Print a result and a newline on stdout: escaped at a terminal, and exact anywhere else."""
    out_part(text if text.endswith("\n") else f"{text}\n")


def out_part(text: str) -> None:
    """Print a part of a result as `out` does, but with no newline."""
    write_stdout((safe_text(text) if os.isatty(STDOUT) else text).encode(errors="replace"))


def out_json(*values: object) -> None:
    """Print each value as a line of JSON on stdout."""
    write_stdout(b"".join(map(json_line, values)))


def json_line(value: object) -> bytes:
    """Encode a line of JSON for stdout."""
    if os.isatty(STDOUT):
        import json

        # JSON may hold C1 controls and reordering marks raw.
        return json.dumps(value, separators=(",", ":")).encode() + b"\n"
    from lurus_protocol import codec

    return codec.encode(value)


def note(text: str) -> None:
    """Print a line for a person on stderr."""
    write_stderr(f"{safe_text(text)}\n")


def report(error: LurusError) -> None:
    note(f"lurus: {error.message} [{error.code}]")
