"""The one way to a tool: hooks, rules, approval, the run itself, and masking of its secrets."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.agent import tracing
from lurus_server.agent.agent_context import AgentContext
from lurus_server.agent.context.history import UNKNOWN_OUTCOME
from lurus_server.agent.grants import CallGrants
from lurus_server.agent.permission import Denied, Permission
from lurus_server.core.conversation import Json, unwrapped
from lurus_server.core.errors import ToolError, log, to_lurus_error
from lurus_server.core.text import MAX_OUTPUT_CHARS, clip, one_line
from lurus_server.environment.own_writes import accept_change
from lurus_server.tools.base import Call, Change, Delegate, Part, Tool, ToolResult
from lurus_server.tools.catalog import describe
from lurus_server.tools.files.buffers import Buffers
from lurus_server.tools.files.seen import without_rows
from lurus_server.tools.files.view import Files

if TYPE_CHECKING:
    from lurus_protocol.events import ToolStatus
    from lurus_server.config.formats import HookEvent
    from lurus_server.core.messages import (
        FileEdit,
        ImageBlock,
        ShownEdit,
        Sighting,
        ToolCallBlock,
        ToolResultBlock,
    )

# Built-in tools bound their own output and say how to get more; this is for all the others.
_LAST_RESORT_CHARS = 4 * MAX_OUTPUT_CHARS


class ToolOutcome(NamedTuple):
    """How a call ended, with secrets masked."""

    status: ToolStatus
    text: str
    images: tuple[ImageBlock, ...] = ()
    edit: ShownEdit | None = None
    partial: bool = False
    seen: tuple[Sighting, ...] = ()
    has_user_note: bool = False
    reason: str = ""  # of a denial, for the user: `text` goes on to advise the model


class Gate:
    """The way from one agent's calls to their results. Nothing runs a tool but this."""

    def __init__(self, context: AgentContext, delegate: Delegate | None = None) -> None:
        self._context, self._environment = context, context.environment
        self._delegate = delegate
        self._totals, self._reporter = context.totals, context.reporter
        self._permission = Permission(context)
        self._measures: dict[str, dict[str, int]] = {}  # by call, until its result is saved

    async def serve(self, call: ToolCallBlock, tools: Mapping[str, Tool]) -> ToolResultBlock:
        """Announce one of the model's calls, run it if it may, and save and report its result."""
        with tracing.tracer.call(self._context, call := unwrapped(call)) as note:
            note(result := await self._serve(call, tools))
        return result

    async def _serve(self, call: ToolCallBlock, tools: Mapping[str, Tool]) -> ToolResultBlock:
        offered = self._context.toolbox.for_model(tools, self._context.model_config.model)
        tools = {**tools, **offered}  # after a change of model, history still invites Edit
        self._reporter.tool_begin(call, describe(call, self._environment.workspace.cwd))
        outcome = ToolOutcome("cancelled", UNKNOWN_OUTCOME)
        try:
            if call["name"] not in tools:
                problem = f"There is no tool {one_line(call['name'])!r}."
                names = ", ".join(name for name, tool in offered.items() if tool.listed)
                outcome = ToolOutcome("error", f"{problem} Use one of: {names}.")
            elif "malformed" in call:
                problem = f"The arguments were not a JSON object: {call['malformed']}"
                outcome = ToolOutcome("error", f"{problem}\nSend the call again with valid JSON.")
            else:
                outcome = await self.use(tools[call["name"]], call["input"], call["id"])
        finally:
            result: ToolResultBlock = {
                "type": "tool_result",
                "id": call["id"],
                "status": outcome.status,
                "text": outcome.text,
            }
            result.update(self._measures.pop(call["id"], {}))  # type: ignore[typeddict-item]
            if outcome.images:
                result["images"] = list(outcome.images)
            if outcome.seen:
                result["seen"] = list(outcome.seen)
            if outcome.has_user_note:
                result["hasUserNote"] = True
            try:
                self._context.recorder.add({"role": "tool", "result": result}, edit=outcome.edit)
            finally:
                self._reporter.tool_end(result, outcome.edit)
        log.debug("tool call", extra={"tool": call["name"], "status": outcome.status})
        return result

    async def use(self, tool: Tool, input_: Json, call_id: str | None) -> ToolOutcome:
        """Run a tool if it may. `call_id` is None where the user asked, as for an attachment."""
        try:
            outcome = await self._run(tool, input_, call_id)
        except Denied as denied:
            self._totals.denials.append(denied.denial)
            outcome = ToolOutcome("denied", str(denied), reason=denied.denial["reason"])
        except ToolError as error:
            outcome = ToolOutcome("error", str(error))
        except OSError as error:
            outcome = ToolOutcome("error", f"{error}. Check the path, or try another way.")
        except Exception as error:
            # A LurusError ends the prompt. A bug in one tool should not: others may still work.
            if (failure := to_lurus_error(error)).code != "internal":
                raise failure from None
            outcome = ToolOutcome("error", failure.message)
        return self._fitted(outcome)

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

    def grants(self, tool: Tool, name: str, input_: Json, call_id: str | None) -> CallGrants:
        return CallGrants(self._context, self._permission, tool, name, input_, call_id)

    def check_stop(self) -> None:
        """Raise if a hook asked to end the prompt."""
        if self._permission.stop is not None:
            raise LurusError("hook_blocked", f"A hook stopped the prompt: {self._permission.stop}")

    async def _run(self, tool: Tool, input_: Json, call_id: str | None) -> ToolOutcome:
        name, id_ = tool.spec["name"], call_id or ""
        context, environment = self._context, self._environment
        await environment.secrets.scanned()
        buffers = Buffers(environment.editor, context.reporter.address, call_id)
        files = Files(environment, context.history.seen, buffers)
        mode = context.mode
        grant = await self._permission.obtain(tool, input_, call_id, files)
        if mode == "agent" and context.mode != mode:  # the user switched while it waited
            grant = await self._permission.obtain(tool, grant.input, call_id, files)
        call = Call(
            id=id_,
            input=grant.input,
            mode=context.mode,
            files=files,
            environment=environment,
            reporter=context.reporter,
            grants=self.grants(tool, name, grant.input, call_id),
            delegate=self._delegate,
            approved=grant.approved,
            granted=grant.category,
            parts=grant.parts,
        )
        async with contextlib.AsyncExitStack() as running:
            for part in call.parts or [Part(tool, call.input, granted=call.granted)]:
                access = part.tool.access(part.input)
                if access.kind == "write":
                    path = environment.workspace.resolve(access.target)
                    await buffers.save(path, files.name(path))
                running.enter_context(environment.policy.running(access, part.granted))
                # Bash sees to this itself, but not for a command that is typed to a job.
                if part.granted == "protected" and (access.kind == "write" or call.parts):
                    await running.enter_async_context(environment.shell.protected.approving())
            around = environment.checkpoints.around(tool.effect(call))
            await running.enter_async_context(around)
            result = await self._measured(tool, call)
        if result.next_mode:
            context.settings.change({"mode": result.next_mode}, context.reporter)
            context.mode_switch.mode = result.next_mode
        if result.todos is not None:
            prompt = context.history.prompt
            context.recorder.record({"kind": "todos", "prompt": prompt, "todos": result.todos})
            self._reporter.todos(result.todos)
        edit = _joined([self._note_change(change) for change in result.changes])
        self.report_undone(result.undone, name, call_id)
        text = result.text
        if grant.amended and edit:
            text += f"\nThe user changed your edit. Only this was applied:\n{edit['diff']}"
        notes = await self._after(name, call, text, failed=result.failed)
        text = "\n\n".join(filter(None, [text, *result.undone, *grant.notes, *notes]))
        status: ToolStatus = "error" if result.failed else "success"
        return ToolOutcome(
            status, text, result.images, edit, result.partial, result.seen, grant.has_user_note
        )

    async def _after(self, name: str, call: Call, text: str, *, failed: bool) -> list[str]:
        """Run the hooks that follow a call, and return what they add for the model."""
        event: HookEvent = "PostToolUseFailure" if failed else "PostToolUse"
        if not self._environment.hooks.has(event):
            return []
        text = self._environment.mask(text)
        fields = {"error": text, "is_interrupt": False} if failed else {"tool_response": text}
        parts = [(part.tool.spec["name"], part.input) for part in call.parts]
        notes = []
        for tool, input_ in [*parts, (name, call.input)]:
            after = await self._context.run_hooks(
                event, tool, tool_name=tool, tool_input=input_, tool_use_id=call.id, **fields
            )
            if after.stop is not None:
                self._permission.stop = after.stop
            notes += [after.blocked, after.context]
        return list(dict.fromkeys(filter(None, notes)))

    async def _measured(self, tool: Tool, call: Call) -> ToolResult:
        """Run a tool, and note how long it took."""
        start = trio.current_time()
        measures = self._measures[call.id] = {}
        try:
            result = await tool.run(call)
        except (ToolError, OSError) as error:
            if notes := await self._after(tool.spec["name"], call, str(error), failed=True):
                raise ToolError("\n\n".join([str(error), *notes])) from None
            raise
        finally:
            measures["durationMs"] = round((trio.current_time() - start) * 1000)
        if result.exit_code is not None:
            measures["exitCode"] = result.exit_code
        return result

    def _note_change(self, change: Change) -> FileEdit:
        accept_change(change.path)
        self._environment.secrets.learn(change.path)
        return {"path": str(change.path), "diff": self._environment.mask(change.diff)}

    def _fitted(self, outcome: ToolOutcome) -> ToolOutcome:
        """Mask an outcome's text, and cut it to what the model can take."""
        text = codec.clean(self._environment.mask(outcome.text)) or "(no output)"
        limit = self._context.model_config.model.abilities.max_result_chars
        if len(text) <= (limit or _LAST_RESORT_CHARS):
            return outcome._replace(text=text)
        text = clip(text, limit) if limit else self._environment.spills.shorten(text)
        return outcome._replace(text=text, seen=tuple(without_rows(outcome.seen)))


def _joined(edits: list[FileEdit]) -> ShownEdit | None:
    if len(edits) < 2:
        return {"path": edits[0]["path"], "diff": edits[0]["diff"]} if edits else None
    # git would take the next file's `---` line for a part of an empty file's header.
    diffs = sorted((edit["diff"] for edit in edits), key=lambda diff: diff.startswith("diff"))
    return {"path": edits[0]["path"], "diff": "".join(diffs), "edits": edits}
