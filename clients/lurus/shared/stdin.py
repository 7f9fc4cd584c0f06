"""Reads stdin as the prompt, or as an attachment beside one."""

import math
import os
import select
import time
from argparse import Namespace
from collections.abc import Callable

from lurus_protocol.errors import LurusError

WAIT_SECONDS = 3
MAX_BYTES = 16 * 1024 * 1024
_LONGEST_WAIT = 10**8  # three years; `select` refuses much more


def prompt_content(options: Namespace, warn: Callable[[str], None]) -> dict[str, object]:
    """Return the prompt's `text` and `attachments`, from the arguments and stdin."""
    if options.wait_for_stdin:
        data = read_stdin()
    elif options.prompt is None or _has_attachment(options, warn):
        data = read_stdin(options.timeout, warn)
    else:
        data = bytearray()
    if options.prompt is None:
        return {"text": _as_prompt(data)}
    text = _as_attachment(data, warn)
    attachments = [{"type": "text", "name": "stdin", "text": text}] if text.strip() else []
    return {"text": options.prompt, "attachments": attachments}


def _has_attachment(options: Namespace, warn: Callable[[str], None]) -> bool:
    if options.no_stdin or os.isatty(0):
        return False
    if arrives(WAIT_SECONDS):
        return True
    remedy = "Add `-` to wait for it, or --no-stdin to skip the wait."
    warn(f"Nothing came on stdin in {WAIT_SECONDS} s, so it is not attached. {remedy}")
    return False


def arrives(seconds: float) -> bool:
    """Return whether stdin has a byte, or ends, within `seconds`."""
    return bool(select.select([0], [], [], min(max(seconds, 0), _LONGEST_WAIT))[0])


def read_stdin(
    seconds: float | None = None, warn: Callable[[str], None] | None = None
) -> bytearray:
    """Read stdin to its end, which must come within `seconds`. `warn` hears of a long silence."""
    data, deadline = bytearray(), time.monotonic() + (seconds or math.inf)
    while len(data) <= MAX_BYTES:
        try:
            left = deadline - time.monotonic()
            if warn and left > WAIT_SECONDS and not os.isatty(0) and not arrives(WAIT_SECONDS):
                remedy = "Close it, or give the prompt as an argument with --no-stdin."
                warn(f"Stdin is still open, and nothing starts until it ends. {remedy}")
                warn = None
            # Not a bare read: whoever shares the stream may have made it non-blocking.
            if not arrives(deadline - time.monotonic()):
                remedy = "Close it, add `-` to wait for it, or skip it with --no-stdin."
                raise LurusError("timeout", f"Stdin did not end in {seconds:g} s. {remedy}")
            chunk = os.read(0, 1 << 16)
        except OSError as error:
            problem = f"Cannot read stdin: {error.strerror}."
            raise LurusError("usage", f"{problem} Pipe text to it, or add --no-stdin.") from None
        if not chunk:
            return data
        if b"\0" in chunk:
            raise LurusError("invalid_utf8", "Stdin is binary or UTF-16. Pipe UTF-8 text to it.")
        data += chunk
    problem = f"Stdin holds over {MAX_BYTES >> 20} MiB."
    raise LurusError("usage", f"{problem} Save it as a file, and name that in the prompt.")


def _as_prompt(data: bytearray) -> str:
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError as error:
        problem = f"The prompt on stdin is not UTF-8 at byte {error.start}."
        raise LurusError("invalid_utf8", f"{problem} Save it as UTF-8.") from None
    if not text:
        raise LurusError("usage", 'There is no prompt. Pipe one in, or run: lurus chat "TEXT"')
    return text


def _as_attachment(data: bytearray, warn: Callable[[str], None]) -> str:
    # One Latin-1 file in a diff or one cut character in a log is no reason to refuse the run.
    text = data.decode("utf-8-sig", errors="replace")
    if text.count("\ufffd") > data.count("\ufffd".encode()):
        warn("Some bytes on stdin are not UTF-8. The model sees U+FFFD in their place.")
    return text
