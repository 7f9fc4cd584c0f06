"""What a server and its connection share: a call's deadline and failures, and a listing."""

from __future__ import annotations

import math
from typing import NamedTuple

import trio

from lurus_server.core.conversation import Json
from lurus_server.mcp.elicitation import Ask

CALL_SECONDS = 600.0
MAY_HAVE_RUN = "The call may have taken effect: check before you repeat it."


class ServerFailure(Exception):
    """The connection is of no more use."""


class NotDelivered(ServerFailure):
    """The server certainly did not run the call."""


class ServerListing(NamedTuple):
    """What a server offers, as the protocol spells it."""

    tools: list[Json]
    prompts: list[Json]
    instructions: str
    has_resources: bool


class Caller:
    """One request's deadline, and the way to its user."""

    def __init__(self, ask: Ask | None) -> None:
        self.deadline = trio.move_on_after(CALL_SECONDS)
        self.asked = False
        self._ask = ask
        self._question = trio.CancelScope()
        self._turn = trio.Lock()

    async def ask(self, question: str, options: list[str]) -> str | None:
        """Ask the user, whose time does not count against the server."""
        async with self._turn:
            if self._ask:
                self.asked, self.deadline.deadline = True, math.inf
                try:
                    with trio.CancelScope() as self._question:
                        return await self._ask(question, options)
                finally:
                    self.deadline.deadline = trio.current_time() + CALL_SECONDS
        return None

    def leave(self) -> None:
        """Withdraw the question of a request that has ended."""
        self._ask = None
        self._question.cancel()
