"""Provides `lurus.run`, which runs one prompt and blocks until it ends."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack, overload

from lurus.api import options
from lurus.api.options import PromptArguments, RunArguments, SessionArguments, checked, pick

if TYPE_CHECKING:  # `dataclasses` would delay the daemon's start
    from lurus.api.result import Result, Value


@overload
def run(text: str, *, output: type[Value], **arguments: Unpack[RunArguments]) -> Result[Value]: ...


@overload
def run(text: str, *, output: None = None, **arguments: Unpack[RunArguments]) -> Result[Any]: ...


def run(text: str, *, output: Any = None, **arguments: Unpack[RunArguments]) -> Result[Any]:
    """Run one prompt in a session of its own, and wait for it. Raises LurusError."""
    daemon = options.start_daemon(checked(arguments, RunArguments))
    # Only now, so that these imports run beside the daemon's.
    from anyio.from_thread import start_blocking_portal

    from lurus.api.client import Client
    from lurus.api.router import open_router

    async def converse() -> Result[Any]:
        async with open_router(daemon) as router:
            session = await Client(router).start_session(**pick(arguments, SessionArguments))
            return await session.prompt(text, output=output, **pick(arguments, PromptArguments))

    # On a thread of its own, this also works where a loop is running already, as in a notebook.
    with start_blocking_portal() as portal:
        return portal.call(converse)
