"""Which of a kept session's clients is asked what, and what happens while none is there."""

from __future__ import annotations

import functools
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lurus_server.core.reporter import Reporter
from lurus_server.daemon.client import PipeClient
from lurus_server.daemon.kept.audience import Attachment, Audience
from lurus_server.daemon.overflow import OverflowStore
from lurus_server.storage.activity import ActivityBoard

if TYPE_CHECKING:
    from lurus_protocol.common import Json
    from lurus_protocol.events import Address
    from lurus_protocol.requests import ClientTool, ClientToolResponse

BUFFER_SECONDS = 30


class AttachedClients(PipeClient):
    """The `Client` of a kept session.

    Approvals and questions go to all who are attached, and stay open for those who come later.
    A call of a client's tool, or a request for a buffer, goes to one that has offered it.
    """

    def __init__(
        self,
        audience: Audience,
        overflow: OverflowStore,
        board: ActivityBoard,
        timeout: float | None,
    ) -> None:
        super().__init__(audience, overflow, board, timeout)
        self._audience = audience
        self._tools: dict[str, ClientTool] = {}  # with those of clients that have left
        self._waits: dict[str, tuple[str, Any]] = {}  # each waiting call's tool and notice

    @property
    def is_watched(self) -> bool:
        return any(client.is_attended for client in self._audience.clients)

    def open_questions(self) -> list[Json]:
        events = (each.event for each in self._open.values() if not each.resolved.is_set())
        return [each for each in events if each["type"] in ("approval_request", "question_request")]

    def tool_waits(self, client: Attachment) -> list[Json]:
        """Return the notice of each call that waits for a tool which this client lacks."""
        offered = {tool["name"] for tool in client.tools}
        return [notice for name, notice in self._waits.values() if name not in offered]

    def tools_with(self, client: Attachment, tools: list[ClientTool]) -> list[ClientTool]:
        """Return what would be on offer if the client's tools were these."""
        others = [each for each in self._audience.clients if each is not client]
        names = {tool["name"] for tool in tools}
        theirs = {tool["name"]: tool for each in others for tool in each.tools}
        if tools and all(tool.get("optional") for tool in tools):  # as of an editor that looks in
            theirs = {name: tool for name, tool in self._tools.items() if tool not in client.tools}
        return [*(tool for name, tool in theirs.items() if name not in names), *tools]

    def offer(self, client: Attachment, tools: list[ClientTool]) -> None:
        self._tools = {tool["name"]: tool for tool in self.tools_with(client, tools)}
        client.tools = tools
        self.board.changed.unpark_all()

    async def call_tool(
        self, address: Address, call_id: str, name: str, input_: Json
    ) -> ClientToolResponse | None:
        fields: Json = {"toolUseId": call_id, "name": name, "input": input_}
        while client := await self._wait_for_tool(address, call_id, name):
            with client.until_it_leaves():
                response: ClientToolResponse = await self._ask_one(
                    client, "client_tool", address, fields
                )
                return response
            fields["repeated"] = True
        return None

    async def unsaved_text(
        self, address: Address, call_id: str | None, path: Path, *, save: bool
    ) -> str | None:
        fields = {"toolUseId": call_id, "path": str(path), "save": save}
        for client in self._audience.clients[::-1]:
            if client.has_buffers and not client.has_left:
                with client.until_it_leaves():
                    answer = await self._ask_one(client, "buffer", address, fields, BUFFER_SECONDS)
                    if not answer:  # as behind a dead link, which would hold up every read
                        cause = f"You did not answer a `buffer_request` in {BUFFER_SECONDS} s."
                        self._audience.dismiss(client, "behind", cause)
                        return "" if save else None
                    if "text" in answer:
                        return str(answer["text"])
        return None

    def _close_question(self, address: Address, id_: str, answer: str | None) -> None:
        Reporter(self, address).send("question_resolved", requestId=id_, answer=answer)

    async def _wait_for_tool(self, address: Address, call_id: str, name: str) -> Attachment | None:
        """Return the client that is to run a tool, or None if there is to be no wait for one."""
        if (client := self._offering(name)) or name not in self._tools:
            return client
        if self._tools[name].get("optional"):
            return None
        message = f"{name} waits for a client that offers it. Attach that one, or cancel."
        fields = {"code": "tool_waits", "message": message, "toolUseId": call_id}
        notice: Any = {"type": "system", "subtype": "notice", **address, **fields}
        self.emit(notice)
        self._waits[call_id] = name, notice
        try:
            with self.board.waiting(address["sessionId"]):
                while not (client := self._offering(name)) and name in self._tools:
                    await self.board.changed.park()
        finally:
            self._waits.pop(call_id, None)
        return client

    def _offering(self, name: str) -> Attachment | None:
        for client in reversed(self._audience.clients):
            if any(tool["name"] == name for tool in client.tools):
                return client
        return None

    async def _ask_one(
        self,
        client: Attachment,
        kind: str,
        address: Address,
        fields: Json,
        seconds: float = math.inf,
    ) -> Any:
        send = functools.partial(self._audience.send_to, client)
        return await self._ask(kind, address, fields, seconds, send)
