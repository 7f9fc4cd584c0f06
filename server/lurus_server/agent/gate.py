"""The one way to a tool: hooks, rules, approval, the run itself, and masking of its secrets."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.agent.history import UNKNOWN_OUTCOME
from lurus_server.agent.permission import Denied, Permission
from lurus_server.core.errors import ToolError, to_lurus_error
from lurus_server.core.logs import log
from lurus_server.core.text import MAX_OUTPUT_CHARS, clip, one_line
from lurus_server.tools.base import Call

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from lurus_protocol.events import ToolStatus
    from lurus_server.agent.turn import TurnRunner
    from lurus_server.core.conversation import (
        ImageBlock,
        Json,
        ShownEdit,
        ToolCallBlock,
        ToolResultBlock,
    )
    from lurus_server.session.equipment import Equipment
    from lurus_server.tools.base import Change, Tool

# Built-in tools bound their own output and say how to get more; this is for all the others.
_LAST_RESORT_CHARS = 4 * MAX_OUTPUT_CHARS
_SMALL_MODEL_CHARS = 6000  # more makes it ramble, and it cannot write a usable summary


class ToolOutcome(NamedTuple):
    """How a call ended, with secrets masked."""

    status: ToolStatus
    text: str
    images: tuple[ImageBlock, ...] = ()
    edit: ShownEdit | None = None
    partial: bool = False
    reason: str = ""  # of a denial, for the user: `text` goes on to advise the model


class Gate:
    def __init__(self, equipment: Equipment, caller: TurnRunner) -> None:
        self.hooks = equipment.hooks
        self._equipment = equipment
        self._caller = caller
        self._totals = caller.totals
        self._reporter = caller.reporter
        self._permission = Permission(equipment, caller.reporter)

    async def serve(self, call: ToolCallBlock, tools: Mapping[str, Tool]) -> ToolResultBlock:
        """A call of the model's: announced, passed through the gate, saved and concluded."""
        self._reporter.tool_begin(call)
        passage = ToolOutcome("cancelled", UNKNOWN_OUTCOME)
        try:
            if call["name"] not in tools:
                problem = f"There is no tool {one_line(call['name'])!r}."
                passage = ToolOutcome("error", f"{problem} Use one of: {', '.join(tools)}.")
            elif "malformed" in call:
                problem = f"The arguments were not a JSON object: {call['malformed']}"
                passage = ToolOutcome("error", f"{problem}\nSend the call again with valid JSON.")
            else:
                passage = await self.use(tools[call["name"]], call["input"], call["id"])
        finally:
            result: ToolResultBlock = {
                "type": "tool_result",
                "id": call["id"],
                "status": passage.status,
                "text": passage.text,
            }
            if passage.images:
                result["images"] = list(passage.images)
            try:
                self._caller.history.add({"role": "tool", "result": result}, edit=passage.edit)
            finally:
                self._reporter.tool_end(result, passage.edit)
        log.debug("tool call", extra={"tool": call["name"], "status": passage.status})
        return result

    async def use(self, tool: Tool, input_: Json, call_id: str | None) -> ToolOutcome:
        """`call_id` is None where the user asked, as for an attachment."""
        try:
            passage = await self._run(tool, input_, call_id)
        except Denied as denied:
            self._totals.denials.append(denied.denial)
            passage = ToolOutcome("denied", str(denied), reason=denied.denial["reason"])
        except ToolError as error:
            passage = ToolOutcome("error", str(error))
        except OSError as error:
            passage = ToolOutcome("error", f"{error}. Check the path, or try another way.")
        except Exception as error:
            # Ours end the prompt; a fault in one tool leaves the model the others.
            if (failure := to_lurus_error(error)).code != "internal":
                raise failure from None
            passage = ToolOutcome("error", failure.message)
        return passage._replace(text=self._fitted(self._equipment.mask(passage.text)))

    def report_undone(self, undone: Iterable[str], tool: str, call_id: str | None) -> None:
        for sentence in undone:
            self._totals.denials.append(
                {
                    "toolUseId": call_id,
                    "tool": tool,
                    "category": "protected",
                    "summary": "Change a protected file",
                    "reason": sentence,
                }
            )

    def check_stop(self) -> None:
        """Raises if a hook asked to end the prompt."""
        if self._permission.stop is not None:
            raise LurusError("hook_blocked", f"A hook stopped the prompt: {self._permission.stop}")

    async def _run(self, tool: Tool, input_: Json, call_id: str | None) -> ToolOutcome:
        name, id_ = tool.spec["name"], call_id or ""
        await self._equipment.know_secrets()
        grant = await self._permission.obtain(tool, input_, call_id)
        result = await tool.run(
            Call(id_, grant.input, self._reporter, grant.approved, grant.category)
        )
        edit = self._note_change(result.change) if result.change else None
        self.report_undone(result.undone, name, call_id)
        text = self._equipment.mask(result.text)
        after = await self.hooks.run(
            "PostToolUse",
            name,
            tool_name=name,
            tool_input=grant.input,
            tool_use_id=id_,
            tool_response=text,
        )
        if after.stop is not None:
            self._permission.stop = after.stop
        text = "\n\n".join(filter(None, [text, *grant.notes, after.blocked, after.context]))
        status: ToolStatus = "error" if result.failed else "success"
        return ToolOutcome(status, text, result.images, edit, result.partial)

    def _note_change(self, change: Change) -> ShownEdit:
        equipment = self._equipment
        equipment.shell.accept_change(change.path)
        equipment.secrets.learn(change.path)
        self._totals.changed_files[equipment.workspace.display(change.path)] = None
        return {"path": str(change.path), "diff": equipment.mask(change.diff)}

    def _fitted(self, text: str) -> str:
        text = codec.clean(text) or "(no output)"
        if self._caller.line.model.small:
            return clip(text, _SMALL_MODEL_CHARS)
        if len(text) <= _LAST_RESORT_CHARS:
            return text
        return clip(text, where=self._equipment.spill(text))
