"""Gets one whole answer from a model: streamed to the client, retried, counted and recorded."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol.errors import LurusError
from lurus_server.agent.endings import joined
from lurus_server.agent.history import tokens_in
from lurus_server.agent.retry import retry_delay
from lurus_server.core.conversation import calls_of, user_text
from lurus_server.core.logs import log
from lurus_server.models.base import ModelError

if TYPE_CHECKING:
    from lurus_protocol.common import Usage
    from lurus_protocol.events import Voice
    from lurus_server.agent.context import AgentContext
    from lurus_server.core.conversation import ToolCallBlock
    from lurus_server.storage.records import Origin

_GO_ON = (
    "Your answer was cut off. Go on exactly where it stopped, without repeating anything. "
    "No tool call in it was run."
)
_TOO_LONG = " It hit the output limit, so write large files in several smaller calls."
_BEGUN = ("stream_broken", "stream_stalled")


class Turn(NamedTuple):
    calls: list[ToolCallBlock]
    usage: Usage
    cost: float | None


class TurnRunner:
    """Asks an agent's model for its turns, and is that model's `Listener`."""

    def __init__(self, context: AgentContext, channel: Voice | None, max_turns: int | None = None):
        """Stream answers as `channel`. With none, the client sees only notices and retries."""
        self.context = context
        self._config, self._history = context.model_config, context.history
        self._totals, self._reporter = context.totals, context.reporter
        self.turns = 0
        self.origin: Origin | None = "draft" if channel == "draft" else None
        self._channel = channel
        self._max_turns = max_turns
        self._earlier = ""  # the text of this turn's requests that broke off
        self._answer: list[str] = []

    @property
    def answer(self) -> str:
        """Return the text of the latest turn, joined over its retries."""
        return joined(self._earlier, "".join(self._answer))

    async def ask(self, *, again: bool = False) -> Turn:
        """Get the next turn. `again` continues one that failed, keeping the text that it sent."""
        await self.check_limits()
        if not again:
            self._earlier, self._answer = "", []
        for attempt in itertools.count(1):
            try:
                return await self._request()
            except ModelError as error:
                broke_off = bool(self._history.partial) or error.code == "output_limit"
                sent, received = self._history.tokens, tokens_in(self._history.partial)
                self._history.close_turn(self.origin)
                if error.code != "output_limit" and (broke_off or error.code in _BEGUN):
                    await self._totals.guess(self._config.model, sent, received)
                await self._wait_to_retry(error, attempt)
                if broke_off:
                    advice = _TOO_LONG if error.code == "output_limit" else ""
                    self._history.add(user_text(_GO_ON + advice))
        raise AssertionError("unreachable")

    async def check_limits(self) -> None:
        if self._max_turns is not None and self.turns >= self._max_turns:
            problem = f"The limit of {self._max_turns} model requests was reached."
            raise LurusError("max_turns", f"{problem} Raise it, or resume the session to go on.")
        await self._totals.check_cost(self._config.model)

    def complete(self, turn: Turn) -> None:
        if self._channel:
            self._reporter.emit(
                {
                    "type": "system",
                    "subtype": "turn_complete",
                    **self._reporter.address,
                    "turn": self.turns,
                    "usage": turn.usage,
                    "costUsd": turn.cost,
                    **self.context.size(),
                }
            )

    async def _request(self) -> Turn:
        model, history = self._config.model, self._history
        await self._reporter.drained()
        await self._config.backoff.wait(model.provider)
        self.turns += 1
        self._earlier, self._answer = self.answer, []
        reply = await model.stream(history.epoch, self._config.options, self)
        sent = history.tokens
        if history.cleared_tokens:
            reply = reply._replace(usage={**reply.usage, "clearedTokens": history.cleared_tokens})
        if reply.stop == "end":
            history.add_answer(reply.content, self.origin, reply.usage["totalTokens"])
        if not reply.usage["totalTokens"]:
            await self._totals.guess(
                model, sent, history.tokens - sent + tokens_in(history.partial)
            )
        turn = Turn(
            calls_of(reply.content), reply.usage, await self._totals.charge(model, reply.usage)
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
        """Announce a retry and wait for it, or raise if there is to be none."""
        config = self._config
        delay = retry_delay(error, attempt, config.retries)
        log.info("model request failed", extra={"code": error.code, "retryIn": delay})
        if delay is None:
            raise error
        if error.code == "rate_limited":
            config.backoff.hold(config.model.provider, delay)
        try:
            await self.check_limits()
        except LurusError as limit:
            raise LurusError(limit.code, f"{limit} The last request failed: {error}") from None
        self._reporter.emit(
            {
                "type": "system",
                "subtype": "retry",
                **self._reporter.address,
                "attempt": attempt,
                "maxAttempts": config.retries,
                "delaySeconds": round(delay, 3),
                "error": error.failure(),
            }
        )
        await trio.sleep(delay)

    async def text(self, fragment: str) -> None:
        if fragment:
            self._answer.append(fragment)
            self._history.append_partial(fragment)
        if self._channel:
            self._reporter.assistant(self._channel, fragment)
            await self._reporter.drained()

    async def thinking(self, fragment: str) -> None:
        if self._channel:
            self._reporter.assistant("thinking", fragment)
            await self._reporter.drained()

    def notice(self, code: str, message: str) -> None:
        if (code, message) not in self._config.noticed:
            self._config.noticed.add((code, message))
            self._reporter.notice(code, message)

    def progress(self, label: str, completed: int, total: int | None) -> None:
        self._reporter.progress(label, completed, total)
