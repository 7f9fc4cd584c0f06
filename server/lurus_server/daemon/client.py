"""What the daemon asks of the client: approvals, answers, and calls of the client's tools."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.waiting import step_aside

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from lurus_protocol.common import Json
    from lurus_protocol.events import Address, Approval, Resolver
    from lurus_protocol.requests import ApprovalResponse, ClientToolResponse, Response
    from lurus_server.daemon.pipe import Pipe

_UNANSWERED = {
    "timeout": "Nobody answered the approval request in time.",
    "end_of_input": "Nobody is there to approve it.",
}


class _OpenRequest:
    def __init__(self, response_type: str) -> None:
        self.response_type = response_type
        self.response: Any = None
        self.resolved = trio.Event()


class PipeClient:
    """Is the `Client` at the other end of the pipe."""

    def __init__(self, pipe: Pipe, timeout: float | None) -> None:
        """Let a person stay silent for `timeout` seconds, or for ever."""
        self.emit, self.drained = pipe.emit, pipe.drained
        self._overflow = pipe.overflow
        self._timeout = timeout or math.inf
        self._numbers = itertools.count(1)
        self._open: dict[str, _OpenRequest] = {}
        self._input_ended = False

    def respond(self, response: Response) -> None:
        asked = self._open.get(response["requestId"])
        if not asked or asked.response_type != response["type"] or asked.resolved.is_set():
            problem = f"Nothing awaits this {response['type']} for {response['requestId']!r}."
            raise LurusError("not_found", f"{problem} It may have been resolved already.")
        asked.response = response
        asked.resolved.set()

    @property
    def is_asking(self) -> bool:
        return bool(self._open)

    def end_input(self) -> None:
        self._input_ended = True
        for asked in self._open.values():
            asked.resolved.set()

    async def approve(
        self, address: Address, approval: Approval, texts: Mapping[str, str] | None = None
    ) -> ApprovalResponse:
        id_ = f"a{next(self._numbers)}"
        handles = {name: self._overflow.pin(text) for name, text in (texts or {}).items()}
        event = {"type": "approval_request", **address, "requestId": id_, **approval}
        response: ApprovalResponse = {
            "type": "approval_response",
            "requestId": id_,
            "decision": "deny",
        }
        by: Resolver = "cancel"
        try:
            given = await self._ask(event | handles, "approval_response", self._timeout)
            by = "client" if given else "end_of_input" if self._input_ended else "timeout"
            if given:
                response = given
            else:
                response["message"] = _UNANSWERED[by]
            offered = [scope["decision"] for scope in approval["scopes"]]
            if response["decision"] != "deny" and (
                response["decision"] not in offered or "input" in response
            ):
                response["decision"] = "allow_once"
            return response
        finally:
            for handle in handles.values():
                self._overflow.drop(handle)
            self.emit(
                {
                    "type": "approval_resolved",
                    **address,
                    "requestId": id_,
                    "decision": response["decision"],
                    "by": by,
                }
            )

    async def ask(
        self, address: Address, call_id: str, question: str, options: list[str]
    ) -> str | None:
        event = self._of_tool("question_request", address, call_id)
        event |= {"question": question, "options": options}
        response = await self._ask(event, "question_response", self._timeout)
        return response["answer"] if response else None

    async def call_tool(
        self, address: Address, call_id: str, name: str, input_: Json
    ) -> ClientToolResponse | None:
        event = self._of_tool("client_tool_request", address, call_id)
        event |= {"name": name, "input": input_}
        response: ClientToolResponse | None = await self._ask(
            event, "client_tool_response", math.inf
        )
        return response

    async def unsaved_text(
        self, address: Address, call_id: str | None, path: Path, *, save: bool
    ) -> str | None:
        event = self._of_tool("buffer_request", address, call_id)
        event |= {"path": str(path), "save": save}
        response = await self._ask(event, "buffer_response", math.inf)
        if not response:  # the client has gone, and saved nothing
            return "" if save else None
        text: str | None = response.get("text")
        return text

    def _of_tool(self, type_: str, address: Address, call_id: str | None) -> Json:
        id_ = f"q{next(self._numbers)}"
        return {"type": type_, **address, "requestId": id_, "toolUseId": call_id}

    async def _ask(self, event: Any, response_type: str, seconds: float) -> Any:
        asked = self._open[event["requestId"]] = _OpenRequest(response_type)
        try:
            self.emit(event)
            if not self._input_ended:
                step_aside()
                with trio.move_on_after(seconds):
                    await asked.resolved.wait()
            return asked.response
        finally:
            del self._open[event["requestId"]]
