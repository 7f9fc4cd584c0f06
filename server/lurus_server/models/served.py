"""What a server says of the model that it serves, asked once and only when it is of use."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from lurus_server.models.endpoint import Endpoint

_ASK_SECONDS = 5


class ServedWindow:
    """Holds the context window that a server lists for a model."""

    def __init__(
        self, model: str, reach: Callable[[], Awaitable[Endpoint]], nursery: trio.Nursery
    ) -> None:
        self.tokens: int | None = None
        self._model, self._reach, self._nursery = model, reach, nursery
        self._asked = False

    def prepare(self) -> None:
        """Start to ask, without waiting."""
        if not self._asked:
            self._asked = True
            self._nursery.start_soon(self.wait)

    async def wait(self) -> None:
        """Ask, unless the window is known. Many servers list none, which is no failure."""
        from lurus_server.models.listing import list_models

        self._asked = True
        with trio.move_on_after(_ASK_SECONDS), contextlib.suppress(LurusError):
            if not self.tokens:
                listed = (await list_models(await self._reach())).get(self._model)
                self.tokens = listed.window if listed else None


class OllamaWindow(ServedWindow):
    async def wait(self) -> None:
        """Ask, unless the window is known. Every request names it, so a failure is raised."""
        from lurus_server.models.ollama import describe

        self._asked = True
        if not self.tokens:
            listed = await describe(await self._reach(), self._model)
            self.tokens = listed.window if listed else None
