"""What the daemon asks of the client: approvals, answers, and calls of the client's tools."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.file_changes import file_change
from lurus_server.core.waiting import step_aside
from lurus_server.daemon.overflow import OverflowStore
from lurus_server.storage.activity import ActivityBoard
from lurus_server.tools.catalog import declaration

if TYPE_CHECKING:
    from lurus_protocol.common import Json
    from lurus_protocol.events import Address, Approval, Resolver
    from lurus_protocol.requests import ApprovalResponse, ClientToolResponse, Response
    from lurus_server.core.client import Sink

UNANSWERED = {
    "timeout": "Nobody answered the approval request in time.",
    "end_of_input": "Nobody is there to approve it.",
}


class _OpenRequest:
    """A request to the client, and its response once that has come."""

    def __init__(self, event: Json, response_type: str) -> None:
        self.event, self.response_type = event, response_type
        self.response: Any = None
        self.resolved = trio.Event()


def _with_checked_hunks(response: ApprovalResponse, request: Json) -> ApprovalResponse:
    """Raise unless the request has these hunks. To choose all of them is to amend nothing."""
    count = sum(len(change["hunks"]) for change in request.get("changes", ()))
    if "input" in response:
        raise LurusError("invalid_request", "Give either `input` or `hunks`.")
    if max(response["hunks"]) >= count:
        problem = f"The request has no hunk {max(response['hunks'])}."
        raise LurusError("invalid_request", f"{problem} Count those of its `changes` from 0.")
    if len(set(response["hunks"])) == count:
        del response["hunks"]
    return response


class PipeClient:
    """The `Client` at the other end of the pipe."""

    def __init__(
        self, sink: Sink, overflow: OverflowStore, board: ActivityBoard, timeout: float | None
    ) -> None:
        """Let a person stay silent for `timeout` seconds, or for ever."""
        self.emit, self.drained = sink.emit, sink.drained
        self.overflow, self.board = overflow, board
        self._timeout = timeout or math.inf
        self._numbers = itertools.count(1)
        self._open: dict[str, _OpenRequest] = {}
        self._input_ended = False

    def respond(self, response: Response) -> None:
        asked = self._open.get(response["requestId"])
        if not asked or asked.response_type != response["type"] or asked.resolved.is_set():
            problem = f"Nothing awaits this {response['type']} for {response['requestId']!r}."
            raise LurusError("not_found", f"{problem} It may have been resolved already.")
        if response["type"] == "approval_response" and "hunks" in response:
            response = _with_checked_hunks(response, asked.event)
        asked.response = response
        asked.resolved.set()

    @property
    def is_watched(self) -> bool:
        return True

    @property
    def is_asking(self) -> bool:
        return bool(self._open)

    def end_input(self) -> None:
        """Resolve all that is asked, now and later, without a response."""
        self._input_ended = True
        for asked in self._open.values():
            asked.resolved.set()

    async def approve(
        self, address: Address, approval: Approval, texts: Mapping[str, str] | None = None
    ) -> ApprovalResponse:
        id_ = self._new_id("a")
        handles = {name: self.overflow.pin(text) for name, text in (texts or {}).items()}
        fields = {"requestId": id_, **approval}
        if "tool" in approval:
            fields["kind"] = declaration(approval["tool"]).kind
        if "diff" in approval:
            fields["changes"] = [file_change(approval["path"], approval["diff"])]
        response: ApprovalResponse = {
            "type": "approval_response",
            "requestId": id_,
            "decision": "deny",
        }
        by: Resolver = "cancel"
        try:
            if given := await self._ask_person("approval", address, fields | handles):
                by, response = "client", given
            else:
                by = "end_of_input" if self._input_ended else "timeout"
                response["message"] = UNANSWERED[by]
            offered = [scope["decision"] for scope in approval["scopes"]]
            is_amended = "input" in response or "hunks" in response
            may_last = response["decision"] in offered and not is_amended
            if response["decision"] == "deny_session":
                response["decision"] = "deny_session" if "deny_session" in offered else "deny"
            elif response["decision"] != "deny" and not may_last:
                response["decision"] = "allow_once"
            return response
        finally:
            for handle in handles.values():
                self.overflow.drop(handle)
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
        id_, answer = self._new_id("q"), None
        fields = {"requestId": id_, "toolUseId": call_id, "question": question, "options": options}
        try:
            if response := await self._ask_person("question", address, fields):
                answer = response["answer"]
            return answer
        finally:
            self._close_question(address, id_, answer)

    async def call_tool(
        self, address: Address, call_id: str, name: str, input_: Json
    ) -> ClientToolResponse | None:
        fields = {"toolUseId": call_id, "name": name, "input": input_}
        response: ClientToolResponse | None = await self._ask("client_tool", address, fields)
        return response

    async def unsaved_text(
        self, address: Address, call_id: str | None, path: Path, *, save: bool
    ) -> str | None:
        fields = {"toolUseId": call_id, "path": str(path), "save": save}
        response = await self._ask("buffer", address, fields)
        if not response:  # the client has gone, and saved nothing
            return "" if save else None
        text: str | None = response.get("text")
        return text

    def _close_question(self, address: Address, id_: str, answer: str | None) -> None:
        """Tell the other clients that a question has ended. A pipe has no others."""

    def _new_id(self, letter: str) -> str:
        return f"{letter}{next(self._numbers)}{self.overflow.tag}"

    async def _ask_person(self, kind: str, address: Address, fields: Json) -> Any:
        with self.board.waiting(address["sessionId"]):
            return await self._ask(kind, address, fields, self._timeout)

    async def _ask(
        self,
        kind: str,
        address: Address,
        fields: Json,
        seconds: float = math.inf,
        send: Callable[[Any], None] | None = None,
    ) -> Any:
        """Send a `KIND_request`, and return its `KIND_response`, or None if none comes."""
        id_ = fields.get("requestId") or self._new_id("q")
        event: Any = {"type": f"{kind}_request", **address, "requestId": id_, **fields}
        asked = self._open[id_] = _OpenRequest(event, f"{kind}_response")
        try:
            (send or self.emit)(event)
            if not self._input_ended:
                step_aside()
                with trio.move_on_after(seconds):
                    await asked.resolved.wait()
            return asked.response
        finally:
            del self._open[id_]
