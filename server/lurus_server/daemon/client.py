"""What the daemon asks of the client: approvals, answers, and calls of the client's tools."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from collections.abc import Mapping

    from lurus_protocol.common import Json
    from lurus_protocol.events import Approval, Resolver
    from lurus_protocol.requests import ApprovalResponse, ClientToolResponse, Response
    from lurus_server.core.reporter import Reporter
    from lurus_server.daemon.overflow import OverflowStore

_UNANSWERED = {
    "timeout": "Nobody answered the approval request in time.",
    "end_of_input": "Nobody is there to approve it.",
}


class _Open:
    def __init__(self, response_type: str) -> None:
        self.response_type = response_type
        self.response: Any = None
        self.settled = trio.Event()


class Asker:
    def __init__(self, values: OverflowStore, patience: float | None) -> None:
        """`patience` is how long a person may stay silent, in seconds."""
        self._values = values
        self._patience = patience or math.inf
        self._numbers = itertools.count(1)
        self._open: dict[str, _Open] = {}
        self._input_ended = False

    @property
    def is_waiting(self) -> bool:
        return bool(self._open)

    def respond(self, response: Response) -> None:
        asked = self._open.get(response["requestId"])
        if not asked or asked.response_type != response["type"] or asked.settled.is_set():
            problem = f"Nothing awaits this {response['type']} for {response['requestId']!r}."
            raise LurusError("not_found", f"{problem} It may have been resolved already.")
        asked.response = response
        asked.settled.set()

    def end_input(self) -> None:
        self._input_ended = True
        for asked in self._open.values():
            asked.settled.set()

    async def approval(
        self, reporter: Reporter, approval: Approval, texts: Mapping[str, str] | None = None
    ) -> ApprovalResponse:
        """`texts` become fields that hold handles, valid until the request is resolved."""
        id_ = f"a{next(self._numbers)}"
        handles = {name: self._values.pin(text) for name, text in (texts or {}).items()}
        event = {"type": "approval_request", **reporter.address, "requestId": id_, **approval}
        response: ApprovalResponse = {
            "type": "approval_response",
            "requestId": id_,
            "decision": "deny",
        }
        by: Resolver = "cancel"
        try:
            given = await self._ask(reporter, event | handles, "approval_response", self._patience)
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
                self._values.drop(handle)
            reporter.emit(
                {
                    "type": "approval_resolved",
                    **reporter.address,
                    "requestId": id_,
                    "decision": response["decision"],
                    "by": by,
                }
            )

    async def question(
        self, reporter: Reporter, tool_use_id: str, question: str, options: list[str]
    ) -> str | None:
        """None where nobody answered."""
        event = self._of_tool("question_request", reporter, tool_use_id)
        event |= {"question": question, "options": options}
        response = await self._ask(reporter, event, "question_response", self._patience)
        return response["answer"] if response else None

    async def client_tool(
        self, reporter: Reporter, tool_use_id: str, name: str, input_: Json
    ) -> ClientToolResponse | None:
        """None where stdin ended first."""
        event = self._of_tool("client_tool_request", reporter, tool_use_id)
        event |= {"name": name, "input": input_}
        response: ClientToolResponse | None = await self._ask(
            reporter, event, "client_tool_response", math.inf
        )
        return response

    def _of_tool(self, type_: str, reporter: Reporter, tool_use_id: str) -> Json:
        id_ = f"q{next(self._numbers)}"
        return {"type": type_, **reporter.address, "requestId": id_, "toolUseId": tool_use_id}

    async def _ask(self, reporter: Reporter, event: Any, response_type: str, seconds: float) -> Any:
        asked = self._open[event["requestId"]] = _Open(response_type)
        try:
            reporter.emit(event)
            if not self._input_ended:
                with trio.move_on_after(seconds):
                    await asked.settled.wait()
            return asked.response
        finally:
            del self._open[event["requestId"]]
