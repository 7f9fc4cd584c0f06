"""The interface through which the server reaches whoever drives it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from lurus_protocol.common import Json
    from lurus_protocol.events import Address, Approval
    from lurus_protocol.requests import ApprovalResponse, ClientToolResponse
    from lurus_protocol.results import Output


class Sink(Protocol):
    """A receiver of events."""

    def emit(self, event: Output) -> None:
        """Send an event. It never waits, so cancelled code can close what it opened."""

    async def drained(self) -> None:
        """Wait while the client is behind with reading."""


class Client(Sink, Protocol):
    """A receiver of events that also answers approvals, questions and calls of its own tools."""

    @property
    def is_watched(self) -> bool:
        """Tell whether a client that shows things to a person may be there."""

    async def approve(
        self, address: Address, approval: Approval, texts: Mapping[str, str] | None = None
    ) -> ApprovalResponse:
        """Ask for a decision; silence is a denial. `texts` become fields that hold handles."""

    async def ask(
        self, address: Address, call_id: str, question: str, options: list[str]
    ) -> str | None:
        """Put the model's question to the user. Return None if nobody answers."""

    async def call_tool(
        self, address: Address, call_id: str, name: str, input_: Json
    ) -> ClientToolResponse | None:
        """Have the client run one of its tools. Return None if it has gone."""

    async def unsaved_text(
        self, address: Address, call_id: str | None, path: Path, *, save: bool
    ) -> str | None:
        """Return the text of a file that is unsaved in the client, after it has tried to `save`."""
