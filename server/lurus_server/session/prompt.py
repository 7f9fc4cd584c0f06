"""One prompt, from its turn in the session's queue to its `done`."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.agent import tracing
from lurus_server.agent.agent_context import AgentContext
from lurus_server.agent.budget import RESOURCES, Budget, Limits
from lurus_server.agent.context import budget_notes
from lurus_server.agent.context.clearing import clear_and_offer
from lurus_server.agent.context.system_prompt import refresh_epoch
from lurus_server.agent.endings import StopHooks
from lurus_server.agent.gate import Gate
from lurus_server.agent.loop import run_agent
from lurus_server.agent.subagent import run_subagent
from lurus_server.agent.turn import TurnRunner
from lurus_server.core.conversation import text_blocks, user_text
from lurus_server.core.errors import log, to_lurus_error
from lurus_server.session.checks import Checks
from lurus_server.session.pending import PendingPrompt, as_shown
from lurus_server.session.user_command import check_command, run_command
from lurus_server.storage.notes import read_note
from lurus_server.tools.base import Tool

if TYPE_CHECKING:
    from lurus_protocol.common import SkippedFile
    from lurus_protocol.events import Outcome
    from lurus_protocol.requests import Prompt, Steer
    from lurus_server.core.messages import UserMessage


class Preface:
    """What the SessionStart hooks tell the model, with the first prompt that follows them."""

    def __init__(self) -> None:
        self.text = ""
        self.ready = trio.Event()  # the hooks have ended
        self.sent_with: int | None = None  # that prompt's number


class PromptRun:
    """The life of one accepted prompt.

    It waits for the SessionStart hooks, adds the user's message with its attachments, and runs the
    agent until an answer passes the checks. However that ends, by an error, a limit or a cancel, it
    then closes the turn, journals the outcome and sends the one `done`.
    """

    def __init__(
        self, context: AgentContext, prompt: PendingPrompt, number: int, preface: Preface
    ) -> None:
        """Prepare the run, or raise for a prompt that must be refused."""
        request = prompt.request
        if request.get("shell"):
            check_command(request)
        self._context, self._prompt, self._number, self._preface = context, prompt, number, preface
        enforced = "jsonSchema" in request and request.get("schemaMode") != "guide"
        self._runner = TurnRunner(context, "draft" if enforced else "text", request.get("maxTurns"))
        self._limits = Limits(
            request.get("maxTurns", math.inf),
            request.get("maxCostUsd", math.inf),
            request.get("timeoutSeconds", math.inf),
        )
        self._runner.before_request.append(self._add_steers)  # as those sent during a long wait
        self._budget = Budget(self._runner, self._limits)
        self._gate = Gate(context, functools.partial(run_subagent, context, self._budget))
        self._stop_hooks = StopHooks(context, "Stop")
        self._checks = Checks(request, context, self._gate, enforced=enforced)
        self._answer = ""
        self._changed_files: list[str] = []
        self._uncertain: list[SkippedFile] = []

    async def run(self) -> None:
        with tracing.tracer.agent(self._context, "lurus") as note:
            note(await self._run())

    async def _run(self) -> Outcome:
        self._context.history.prompt = self._number
        answered, failure = False, None
        environment = self._context.environment
        with environment.jobs.reporting_to(self._context.reporter, are_kept=environment.keeps_jobs):
            try:
                with self._prompt.scope:
                    await self._work_in_time()
                    answered = True
            except Exception as error:
                failure = to_lurus_error(error)
            self._changed_files, self._uncertain = await environment.checkpoints.finish()
        environment.scan_secrets()
        return self._conclude(answered, failure)

    async def _work_in_time(self) -> None:
        seconds, budget = self._limits.seconds, self._budget
        budget.deadline = trio.current_time() + seconds
        with trio.move_on_at(budget.deadline):
            await self._preface.ready.wait()
            await self._context.environment.checkpoints.begin(self._number, self._prompt.reporter)
            self._context.recorder.close_turn()  # in case a full disk kept the last prompt from it
            if self._prompt.request.get("shell"):
                await run_command(self._context, self._prompt.request["text"])
                return
            await self._add_prompt()
            self._answer = await run_agent(
                self._runner, self._gate, budget, self._begin_turn, self._answer_stands
            )
            return
        problem = f"The prompt did not finish in {seconds:g} s."
        raise LurusError("timeout", f"{problem} Allow more time, or resume the session to go on.")

    async def _add_prompt(self) -> None:
        preface, request = self._preface, self._prompt.request
        message, text = await self._lead_in(request)
        message["content"] = [
            *text_blocks(self._unsent_pull_request(), "" if preface.sent_with else preface.text),
            *text_blocks(budget_notes.withdrawal(self._context.history)),
            *message["content"],
            *text_blocks(text + self._checks.requirements),
        ]
        self._context.recorder.add(message, "prompt")
        preface.sent_with = preface.sent_with or self._number

    def _unsent_pull_request(self) -> str:
        """Return the session's pull request, unless the conversation has had it."""
        note = read_note(self._context.environment.journal, "pullRequest")
        return note["text"] if note and note["text"] != self._context.history.pull_request else ""

    async def _lead_in(self, request: Prompt | Steer) -> tuple[UserMessage, str]:
        """Return a message with what goes before a user's text, and that text as expanded."""
        text, attachments = request["text"], request.get("attachments", [])
        is_literal = request.get("literal", self._prompt.request.get("literal"))
        outcome = await self._context.run_hooks("UserPromptSubmit", prompt=text)
        if (reason := outcome.blocked or outcome.stop) is not None:
            raise LurusError("hook_blocked", f"A hook blocked the message: {reason}")
        message, written = user_text(outcome.context), "" if is_literal else text
        if written.startswith("/"):
            from lurus_server.session.commands import expand

            expansion = await expand(self._context, self._gate, text)
            text, written = expansion.request, expansion.written
            attachments = [*attachments, *expansion.attachments]
            message["content"] += text_blocks(expansion.skill)
            if expansion.is_read_only and request["type"] == "prompt":  # a steer joins other work
                self._context.mode_switch.mode = "ask"
        if "@" in written or attachments:
            from lurus_server.session.attachments import Attacher

            await Attacher(self._context, self._gate, message).attach(written, attachments)
        return message, text

    async def _begin_turn(self) -> Mapping[str, Tool]:
        tools = clear_and_offer(self._context, await self._context.toolbox.all())
        if self._context.history.orientation is None:
            self._context.history.orientation = await self._context.briefing.describe_project()
        await self._add_steers()
        refresh_epoch(self._context, tools)
        return tools

    async def _add_steers(self) -> None:
        steers, reporter = self._prompt.steers, self._prompt.reporter
        while steers:
            await self._runner.check_limits()  # or it would count as seen by a turn that never is
            typed = steers[0]["text"]
            try:
                message, text = await self._lead_in(steers[0])
                # A replay shows the last block, so that is the message as it was typed.
                message["content"] += text_blocks(*dict.fromkeys([text, typed]))
            except LurusError as blocked:
                reporter.steer_dropped(typed, blocked.message)
            else:
                self._context.recorder.add(message, "steer")
                reporter.user_message(self._number, steer=True, **as_shown(steers[0]))
                self._budget.has_finished = False
            del steers[0]

    async def _answer_stands(self, answer: str) -> bool:
        if self._prompt.steers:
            return False
        if feedback := await self._stop_hooks.feedback(answer):
            self._budget.has_finished = False
        if feedback := feedback or await self._checks.feedback(answer):
            self._context.recorder.add(user_text(feedback))
        return not feedback and not self._prompt.steers

    def _conclude(self, answered: bool, failure: LurusError | None) -> Outcome:
        recorder = self._context.recorder
        self._gate.report_undone(self._context.environment.take_undone(), "Bash", None)
        outcome = self._outcome(answered, failure)
        try:
            recorder.close_turn(self._runner.origin)
            recorder.record({"kind": "done", "prompt": self._number, "outcome": outcome})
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
        is_cut_short = failure is not None and failure.code in RESOURCES
        handed_back = self._budget.handed_back if failure else ""
        text, value = self._answer or handed_back or self._runner.answer, None
        if is_cut_short:
            text = handed_back or self._budget.last_words
        if schema := self._checks.schema:
            fits = answered or (is_cut_short and handed_back and not schema.violations(text))
            text, value = (schema.text, schema.value) if fits else ("", None)
        outcome: Outcome = {
            "status": "success" if answered else "cancelled",
            "text": text,
            "turns": self._runner.turns,
            "usage": self._context.totals.usage,
            "costUsd": self._context.totals.cost,
            "sessionCostUsd": self._context.totals.session_cost,
            "deniedActions": self._context.totals.denials,
            "changedFiles": self._changed_files,
            "structuredOutput": value,
            "error": None,
            "cancelledBy": None,
        }
        if failure:
            outcome["status"], outcome["error"] = "error", failure.failure()
        elif not answered:
            outcome["cancelledBy"] = self._prompt.cancelled_by
        if is_cut_short and handed_back and text:
            outcome["handedBack"] = True
        if self._uncertain:
            outcome["uncertainChanges"] = self._uncertain
        if side_model := self._context.totals.of_side_model(self._context.model_config):
            outcome["sideModel"] = side_model
        if self._context.totals.estimated:
            outcome["costEstimated"] = True
        return outcome
