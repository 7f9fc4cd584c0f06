"""One prompt, from its turn in the session's queue to its `done`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.agent import tracing
from lurus_server.agent.clearing import clear_and_offer
from lurus_server.agent.gate import Gate
from lurus_server.agent.loop import run_agent
from lurus_server.agent.system_prompt import refresh_epoch
from lurus_server.agent.turn import TurnRunner
from lurus_server.core.conversation import text_blocks
from lurus_server.core.errors import to_lurus_error
from lurus_server.core.logs import log
from lurus_server.session.checks import Checks

if TYPE_CHECKING:
    from collections.abc import Mapping

    from lurus_protocol.events import Outcome
    from lurus_protocol.requests import Attachment
    from lurus_server.agent.context import AgentContext
    from lurus_server.core.conversation import UserBlock
    from lurus_server.session.pending import PendingPrompt
    from lurus_server.tools.base import Tool, ToolResult


class Preface:
    """Holds what the model gets once, with the first prompt since the session was opened."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.ready = trio.Event()  # the SessionStart hooks have added theirs
        self.sent_with: int | None = None  # that prompt's number


class PromptRun:
    def __init__(
        self, context: AgentContext, prompt: PendingPrompt, number: int, preface: Preface
    ) -> None:
        """Prepare the run, or raise for a prompt that must be refused."""
        request = prompt.request
        if request.get("shell"):
            from lurus_server.session.user_command import check_command

            check_command(request)
        self._context, self._prompt, self._number, self._preface = context, prompt, number, preface
        enforced = "jsonSchema" in request and request.get("schemaMode") != "guide"
        self._runner = TurnRunner(context, "draft" if enforced else "text", request.get("maxTurns"))
        self._gate = Gate(context, self._delegate)
        self._checks = Checks(request, context, self._gate, enforced=enforced)
        self._changed_files: list[str] = []

    async def run(self) -> None:
        with tracing.tracer.agent(self._context, "lurus") as note:
            note(await self._run())

    async def _run(self) -> Outcome:
        self._context.history.prompt = self._number
        answered, failure = False, None
        jobs = self._context.shell.jobs
        between_prompts, jobs.reporter = jobs.reporter, self._context.reporter
        try:
            with self._prompt.scope:
                await self._work_in_time()
                answered = True
        except Exception as error:
            failure = to_lurus_error(error)
        self._changed_files = await self._context.checkpoints.finish()
        jobs.announce_running(self._context.reporter)
        jobs.reporter = between_prompts
        return self._conclude(answered, failure)

    async def _delegate(self, name: str, task: str, call_id: str) -> ToolResult:
        from lurus_server.agent.subagent import run_subagent

        return await run_subagent(self._context, name, task, call_id)

    async def _work_in_time(self) -> None:
        seconds = self._prompt.request.get("timeoutSeconds", math.inf)
        with trio.move_on_after(seconds):
            await self._preface.ready.wait()
            await self._context.checkpoints.begin(self._number, self._prompt.reporter.notice)
            self._context.history.close_turn()  # in case a full disk kept the last prompt from it
            if self._prompt.request.get("shell"):
                from lurus_server.session.user_command import run_command

                await run_command(self._context, self._prompt.request["text"])
                return
            await self._add_prompt()
            await run_agent(self._runner, self._gate, self._prepare, self._accept)
            return
        problem = f"The prompt did not finish in {seconds:g} s."
        raise LurusError("timeout", f"{problem} Allow more time, or resume the session to go on.")

    async def _add_prompt(self) -> None:
        preface, request = self._preface, self._prompt.request
        lead_in, text = await self._lead_in(request["text"], request.get("attachments", []))
        content = [
            *text_blocks(*(() if preface.sent_with else preface.texts)),
            *lead_in,
            *text_blocks(text + self._checks.requirements),
        ]
        self._context.history.add({"role": "user", "content": content}, "prompt")
        preface.sent_with = preface.sent_with or self._number

    async def _lead_in(
        self, text: str, attachments: list[Attachment]
    ) -> tuple[list[UserBlock], str]:
        """Return what goes before a user's message, and the message with its command expanded."""
        outcome = await self._context.run_hooks("UserPromptSubmit", prompt=text)
        if (reason := outcome.blocked or outcome.stop) is not None:
            raise LurusError("hook_blocked", f"A hook blocked the message: {reason}")
        blocks, written = text_blocks(outcome.context), text
        if text.startswith("/"):
            from lurus_server.session.commands import expand

            text, written, skill = await expand(self._context, self._gate, text)
            blocks += text_blocks(skill)
        if "@" in written or attachments:
            from lurus_server.session.attachments import Attacher

            attacher = Attacher(self._context, self._gate)
            blocks += await attacher.attach(written, attachments)
        return blocks, text

    async def _prepare(self) -> Mapping[str, Tool]:
        tools = clear_and_offer(self._context, await self._context.toolbox.all())
        if self._context.history.orientation is None:
            self._context.history.orientation = await self._context.describe_project()
        await self._add_steers()
        refresh_epoch(self._context, tools)
        return tools

    async def _add_steers(self) -> None:
        steers, reporter = self._prompt.steers, self._prompt.reporter
        while steers:
            await self._runner.check_limits()  # or it would count as seen by a turn that never is
            try:
                content, text = await self._lead_in(steers[0], [])
                # A replay shows the last block, so that is the message as it was typed.
                content += text_blocks(*dict.fromkeys([text, steers[0]]))
            except LurusError as blocked:
                reporter.notice("steer_dropped", blocked.message)
            else:
                self._context.history.add({"role": "user", "content": content}, "steer")
                reporter.user_message(self._number, steers[0], steer=True)
            del steers[0]

    async def _accept(self, answer: str) -> bool:
        if self._prompt.steers:
            return False
        if objection := await self._checks.objection(answer):
            self._context.history.add({"role": "user", "content": text_blocks(objection)})
        return not objection and not self._prompt.steers

    def _conclude(self, answered: bool, failure: LurusError | None) -> Outcome:
        history = self._context.history
        self._gate.report_undone(self._context.shell.take_undone(), "Bash", None)
        outcome = self._outcome(answered, failure)
        try:
            history.close_turn(self._runner.origin)
            history.record({"kind": "done", "prompt": self._number, "outcome": outcome})
        except LurusError as unsaved:
            outcome = self._outcome(False, failure or unsaved)
        if self._checks.schema:
            self._prompt.reporter.assistant("text", outcome["text"])
        log.info(
            "prompt ended", extra={"id": self._prompt.request["id"], "status": outcome["status"]}
        )
        self._prompt.finish(outcome)
        return outcome

    def _outcome(self, answered: bool, failure: LurusError | None) -> Outcome:
        text, value = self._runner.answer, None
        if schema := self._checks.schema:
            text, value = (schema.text, schema.value) if answered else ("", None)
        outcome: Outcome = {
            "status": "error" if failure else "success" if answered else "cancelled",
            "text": text,
            "turns": self._runner.turns,
            "usage": self._context.totals.usage,
            "costUsd": self._context.totals.cost,
            "deniedActions": self._context.totals.denials,
            "changedFiles": self._changed_files,
            "structuredOutput": value,
            "error": failure.failure() if failure else None,
        }
        if self._context.totals.estimated:
            outcome["costEstimated"] = True
        return outcome
