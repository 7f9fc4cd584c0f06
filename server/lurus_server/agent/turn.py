"""Gets one whole answer from a model: streamed to the client, retried, counted and recorded."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol.errors import LurusError
from lurus_server.agent.history import tokens_in
from lurus_server.agent.retry import retry_delay
from lurus_server.core.conversation import calls_of, user_text
from lurus_server.core.logs import log
from lurus_server.models.base import ModelError

if TYPE_CHECKING:
    from lurus_protocol.common import ContextSize, Usage
    from lurus_protocol.events import Voice
    from lurus_server.agent.history import History
    from lurus_server.agent.retry import Backoff
    from lurus_server.agent.totals import PromptTotals
    from lurus_server.core.conversation import ToolCallBlock
    from lurus_server.core.reporter import Reporter
    from lurus_server.models.base import Model, Options
    from lurus_server.storage.records import Origin

_GO_ON = (
    "Your answer was cut off. Go on exactly where it stopped, without repeating anything. "
    "No tool call in it was run."
)
_TOO_LONG = " It hit the output limit, so write large files in several smaller calls."
_BEGUN = ("stream_broken", "stream_stalled")


class Line(NamedTuple):
    """How a session reaches a model."""

    model: Model
    options: Options
    backoff: Backoff
    retries: int
    noticed: set[tuple[str, str]]  # the notices that the session has had

    def context_size(self, history: History) -> ContextSize:
        window = self.model.context_window(self.options)
        return {"contextTokens": history.tokens, "contextWindow": window}


class Turn(NamedTuple):
    calls: list[ToolCallBlock]
    usage: Usage
    cost: float | None


class TurnRunner:
    """Also the model's `Listener`. With no `voice`, the client sees only notices and retries."""

    def __init__(
        self,
        line: Line,
        history: History,
        totals: PromptTotals,
        reporter: Reporter,
        voice: Voice | None,
        max_turns: int | None = None,
    ) -> None:
        self.line = line
        self.history = history
        self.totals = totals
        self.reporter = reporter
        self.turns = 0
        self.origin: Origin | None = "draft" if voice == "draft" else None
        self._voice = voice
        self._max_turns = max_turns
        self._answer: list[str] = []

    @property
    def answer(self) -> str:
        """The text of the latest turn, joined over its retries."""
        return "".join(self._answer)

    @property
    def window(self) -> int:
        return self.line.model.context_window(self.line.options)

    async def ask(self, *, again: bool = False) -> Turn:
        """`again` goes on with a turn that failed, which may have said something already."""
        await self.check_limits()
        if not again:
            self._answer = []
        for attempt in itertools.count(1):
            try:
                return await self._request()
            except ModelError as error:
                broke_off = bool(self.history.said) or error.code == "output_limit"
                sent, received = self.history.tokens, tokens_in(self.history.said)
                self.history.settle(self.origin)
                if error.code != "output_limit" and (broke_off or error.code in _BEGUN):
                    await self.totals.guess(self.line.model, sent, received)
                await self._wait_to_retry(error, attempt)
                if broke_off:
                    advice = _TOO_LONG if error.code == "output_limit" else ""
                    self.history.add(user_text(_GO_ON + advice))
        raise AssertionError("unreachable")

    async def check_limits(self) -> None:
        if self._max_turns is not None and self.turns >= self._max_turns:
            problem = f"The limit of {self._max_turns} model requests was reached."
            raise LurusError("max_turns", f"{problem} Raise it, or resume the session to go on.")
        await self.totals.check_cost(self.line.model)

    def complete(self, turn: Turn) -> None:
        if self._voice:
            self.reporter.emit(
                {
                    "type": "system",
                    "subtype": "turn_complete",
                    **self.reporter.address,
                    "turn": self.turns,
                    "usage": turn.usage,
                    "costUsd": turn.cost,
                    **self.line.context_size(self.history),
                }
            )

    async def _request(self) -> Turn:
        model, history = self.line.model, self.history
        await self.reporter.drained()
        await self.line.backoff.wait(model.provider)
        self.turns += 1
        reply = await model.stream(history.epoch, self.line.options, self)
        sent = history.tokens
        if reply.stop == "end":
            history.add_answer(reply.content, self.origin, reply.usage["totalTokens"])
        if not reply.usage["totalTokens"]:
            await self.totals.guess(model, sent, history.tokens - sent + tokens_in(history.said))
        turn = Turn(
            calls_of(reply.content), reply.usage, await self.totals.charge(model, reply.usage)
        )
        if reply.stop == "end":
            return turn
        self.complete(turn)
        if reply.stop == "refusal":
            raise ModelError("model_refused", "The model declined to answer. Rephrase the prompt.")
        problem = (
            "The answer hit the model's output limit. Ask for less at once, or use --max-mode."
        )
        raise ModelError("output_limit", problem, retryable=True, retry_after=0)

    async def _wait_to_retry(self, error: ModelError, attempt: int) -> None:
        """Raises where there is to be no retry."""
        line = self.line
        delay = retry_delay(error, attempt, line.retries)
        log.info("model request failed", extra={"code": error.code, "retryIn": delay})
        if delay is None:
            raise error
        if error.code == "rate_limited":
            line.backoff.hold(line.model.provider, delay)
        try:
            await self.check_limits()
        except LurusError as limit:
            raise LurusError(limit.code, f"{limit} The last request failed: {error}") from None
        self.reporter.emit(
            {
                "type": "system",
                "subtype": "retry",
                **self.reporter.address,
                "attempt": attempt,
                "maxAttempts": line.retries,
                "delaySeconds": round(delay, 3),
                "error": error.failure(),
            }
        )
        await trio.sleep(delay)

    async def text(self, fragment: str) -> None:
        if fragment:
            self._answer.append(fragment)
            self.history.hear(fragment)
        if self._voice:
            self.reporter.say(self._voice, fragment)
            await self.reporter.drained()

    async def thinking(self, fragment: str) -> None:
        if self._voice:
            self.reporter.say("thinking", fragment)
            await self.reporter.drained()

    def notice(self, code: str, message: str) -> None:
        if (code, message) not in self.line.noticed:
            self.line.noticed.add((code, message))
            self.reporter.notice(code, message)

    def progress(self, label: str, completed: int, total: int | None) -> None:
        self.reporter.progress(label, completed, total)
