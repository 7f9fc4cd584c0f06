"""One prompt, from its turn in the session's queue to its `done`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.agent.gate import Gate
from lurus_server.agent.loop import Agent, run_agent
from lurus_server.agent.system_prompt import brief
from lurus_server.agent.totals import PromptTotals
from lurus_server.agent.turn import TurnRunner
from lurus_server.core.conversation import text_blocks
from lurus_server.core.errors import to_lurus_error
from lurus_server.core.logs import log
from lurus_server.session.checks import Checks

if TYPE_CHECKING:
    from collections.abc import Mapping

    from lurus_protocol.events import Outcome, Voice
    from lurus_protocol.requests import Attachment
    from lurus_server.core.conversation import UserBlock
    from lurus_server.session.pending import PendingPrompt
    from lurus_server.session.session import Session
    from lurus_server.tools.base import Tool


class PromptRun:
    def __init__(self, session: Session, ticket: PendingPrompt, number: int) -> None:
        """Raises for a prompt that must be refused."""
        request, reporter = ticket.request, ticket.reporter
        self.session = session
        self.totals = PromptTotals(request.get("maxCostUsd"))
        self._ticket = ticket
        self._number = number
        self._mode = session.settings["mode"]
        enforced = "jsonSchema" in request and request.get("schemaMode") != "guide"
        voice: Voice = "draft" if enforced else "text"
        line, turns = session.line(), request.get("maxTurns")
        self.caller = TurnRunner(line, session.history, self.totals, reporter, voice, turns)
        self._gate = Gate(session.equipment, self.caller)
        self._checks = Checks(request, session.equipment, self._gate, reporter, enforced=enforced)

    async def run(self) -> None:
        session = self.session
        session.running, session.history.prompt = self, self._number
        session.equipment.set_mode(self._mode)
        answered, failure = False, None
        try:
            with self._ticket.scope:
                await self._work_in_time()
                answered = True
        except Exception as error:
            failure = to_lurus_error(error)
        session.running = None
        self._conclude(answered, failure)

    def leave_plan_mode(self) -> None:
        self.session.update_settings({"mode": "agent"}, self._ticket.reporter)
        self.session.equipment.set_mode("agent")

    async def _work_in_time(self) -> None:
        seconds = self._ticket.request.get("timeoutSeconds", math.inf)
        with trio.move_on_after(seconds):
            await self.session.started.wait()
            self.session.history.settle()  # in case a full disk kept the last prompt from it
            await self._add_prompt()
            await run_agent(Agent(self.caller, self._gate, self._prepare, self._accept))
            return
        problem = f"The prompt did not finish in {seconds:g} s."
        raise LurusError("timeout", f"{problem} Allow more time, or resume the session to go on.")

    async def _add_prompt(self) -> None:
        session, request = self.session, self._ticket.request
        content = [
            *text_blocks(*(() if session.context_prompt else session.context)),
            *await self._lead_in(request["text"], request.get("attachments", [])),
            *text_blocks(request["text"] + self._checks.requirements),
        ]
        session.history.add({"role": "user", "content": content}, "prompt")
        session.context_prompt = session.context_prompt or self._number

    async def _lead_in(self, text: str, attachments: list[Attachment]) -> list[UserBlock]:
        """What hooks and attachments put before a message of the user's. A hook may block it."""
        outcome = await self.session.equipment.hooks.run("UserPromptSubmit", prompt=text)
        if (reason := outcome.blocked or outcome.stop) is not None:
            raise LurusError("hook_blocked", f"A hook blocked the message: {reason}")
        blocks = text_blocks(outcome.context)
        if "@" in text or attachments:
            from lurus_server.session.attachments import Attacher

            attacher = Attacher(self.session, self._gate, self._ticket.reporter, self.caller.window)
            blocks += await attacher.attach(text, attachments)
        return blocks

    async def _prepare(self) -> Mapping[str, Tool]:
        session = self.session
        tools = await session.toolbox.all()
        await self._add_steers()
        brief(self.caller, session.equipment, session.toolbox, tools)
        return tools

    async def _add_steers(self) -> None:
        steers, reporter = self._ticket.steers, self._ticket.reporter
        while steers:
            await self.caller.check_limits()  # or it would count as seen by a turn that never is
            try:
                content = await self._lead_in(steers[0], []) + text_blocks(steers[0])
            except LurusError as blocked:
                reporter.notice("steer_dropped", blocked.message)
            else:
                self.session.history.add({"role": "user", "content": content}, "steer")
                reporter.user_message(self._number, steers[0], steer=True)
            del steers[0]

    async def _accept(self, answer: str) -> bool:
        if self._ticket.steers:
            return False
        if objection := await self._checks.objection(answer):
            self.session.history.add({"role": "user", "content": text_blocks(objection)})
        return not objection and not self._ticket.steers

    def _conclude(self, answered: bool, failure: LurusError | None) -> None:
        history = self.session.history
        self._gate.report_undone(self.session.equipment.shell.take_undone(), "Bash", None)
        outcome = self._outcome(answered, failure)
        try:
            history.settle(self.caller.origin)
            history.record({"kind": "done", "prompt": self._number, "outcome": outcome})
        except LurusError as unsaved:
            outcome = self._outcome(False, failure or unsaved)
        if self._checks.schema:
            self._ticket.reporter.say("text", outcome["text"])
        log.info(
            "prompt ended", extra={"id": self._ticket.request["id"], "status": outcome["status"]}
        )
        self._ticket.finish(outcome)

    def _outcome(self, answered: bool, failure: LurusError | None) -> Outcome:
        text, value = self.caller.answer, None
        if schema := self._checks.schema:
            text, value = (schema.text, schema.value) if answered else ("", None)
        return {
            "status": "error" if failure else "success" if answered else "cancelled",
            "text": text,
            "turns": self.caller.turns,
            "usage": self.totals.usage,
            "costUsd": self.totals.cost,
            "deniedActions": self.totals.denials,
            "changedFiles": list(self.totals.changed_files),
            "structuredOutput": value,
            "error": failure.failure() if failure else None,
        }
