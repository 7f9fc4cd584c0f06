"""Provides `lurus.run`, which runs one prompt and blocks until it ends."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack, overload

from lurus.api.options import (
    PromptArguments,
    RunArguments,
    SessionArguments,
    check,
    pick,
    start_daemon,
)

if TYPE_CHECKING:
    from lurus.api.result import Result, Value


@overload
def run(text: str, *, output: type[Value], **arguments: Unpack[RunArguments]) -> Result[Value]: ...


@overload
def run(text: str, *, output: None = None, **arguments: Unpack[RunArguments]) -> Result[Any]: ...


def run(text: str, *, output: Any = None, **arguments: Unpack[RunArguments]) -> Result[Any]:
    """Run one prompt in a session of its own, and wait for it. Raises LurusError."""
    check(arguments, RunArguments)
    daemon = start_daemon(pick(arguments, RunArguments))
    # Only now, so that these imports run beside the daemon's.
    from anyio.from_thread import start_blocking_portal

    from lurus.api.client import Client
    from lurus.client.asynchronous import Connection

    async def converse() -> Result[Any]:
        async with Connection(daemon) as connection:
            session = await Client(connection).start_session(**pick(arguments, SessionArguments))
            return await session.prompt(text, output=output, **pick(arguments, PromptArguments))

    # On a thread of its own, this also works where a loop is running already, as in a notebook.
    with start_blocking_portal() as portal:
        return portal.call(converse)
