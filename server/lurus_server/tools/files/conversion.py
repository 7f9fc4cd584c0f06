"""Runs one of the `converters` in a child process."""

from __future__ import annotations

import trio

from lurus_protocol import codec
from lurus_protocol.launching import python_module
from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.text import one_line
from lurus_server.process.children import run
from lurus_server.process.environment import child_environment

MAX_INPUT_BYTES = 64 << 20
TIMEOUT_SECONDS = 60
_MAX_OUTPUT_BYTES = 64 << 20
_running = trio.CapacityLimiter(4)  # each may take hundreds of megabytes


async def convert(converter: str, name: str, data: bytes, **options: object) -> Json:
    """Return what the converter makes of `data`, or raise a ToolError that begins with `name`."""
    if len(data) > MAX_INPUT_BYTES:
        raise ToolError(f"{name} is over {MAX_INPUT_BYTES >> 20} MiB. Shrink or split it.")
    module = "lurus_server.tools.converters"
    async with _running:
        ran = await run(
            [*python_module(module), converter, codec.dumps(options).decode()],
            cwd="/",
            env=child_environment(None),
            stdin=data,
            timeout=TIMEOUT_SECONDS,
            limit=_MAX_OUTPUT_BYTES,
        )
    if ran.code is None:
        problem = f"it took over {TIMEOUT_SECONDS} s"
    elif ran.code or ran.truncated:
        last = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        problem = f"the converter failed ({last or 'it is too large'})"
    else:
        result: Json = codec.loads(ran.stdout)
        if not (problem := result.get("error", "")):
            return result
    raise ToolError(f"{name} cannot be read: {one_line(problem).rstrip('.')}. Use another copy.")
