"""Gets one whole answer from a model: streamed to the client, retried, counted and recorded."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol.errors import LurusError
from lurus_server.agent import tracing
from lurus_server.agent.endings import joined
from lurus_server.agent.history import tokens_in
from lurus_server.agent.modest_model import first_call_only, is_modest
from lurus_server.agent.retry import allowed_retries, retry_delay
from lurus_server.core.conversation import calls_of, user_text
from lurus_server.core.logs import log
from lurus_server.models.base import ModelError

if TYPE_CHECKING:
    from lurus_protocol.common import Usage
    from lurus_protocol.events import Voice
    from lurus_server.agent.context import AgentContext
    from lurus_server.core.conversation import ToolCallBlock
    from lurus_server.models.base import Reply
    from lurus_server.storage.records import Origin

GAP = "\n\n"  # between two answers, where no call shows that the first has ended
GO_ON = (
    "Your answer was cut off. Go on exactly where it stopped, without repeating anything. "
    "No tool call in it was run."
)
_TOO_LONG = " It hit the output limit, so write large files in several smaller calls."
_OVERTHOUGHT = (
    "Your thinking hit the output limit before you answered. Think briefly, and take one step."
)
_PAUSED = "Your searches were paused. Go on from the results that you have."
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
        self._options = self._config.options
        self._wasted = 0  # answers in a row that hit the output limit and got nowhere
        self._heard = 0  # tokens of text and thinking in the current request
        self._cached = 0  # tokens that the provider's cache should hold
        self._max_turns = max_turns
        self._earlier = ""  # the text of this turn's requests that broke off
        self._answer: list[str] = []
        self._gap = ""  # to send before the next text

    @property
    def answer(self) -> str:
        """Return the text of the latest turn, joined over its retries."""
        return joined(self._earlier, "".join(self._answer))

    async def ask(self, *, again: bool = False) -> Turn:
        """Get the next turn. `again` continues one that failed, keeping the text that it sent."""
        await self.check_limits()
        if not again:
            self._earlier, self._answer = "", []
        self._options, self._wasted = self._config.options, 0
        attempts = Counter[int]()  # by how many are allowed, so that an outage uses up no others
        while True:
            try:
                return await self._request()
            except ModelError as error:
                note = error.advice or (GO_ON if self._history.partial else "")
                self._history.close_turn(self.origin)
                retries = allowed_retries(error, self._config.retries)
                attempts[retries] += 1
                if error.code != "context_overflow":
                    await self._wait_to_retry(error, attempts[retries], retries)
                if self._answer and not note.startswith(GO_ON):
                    self._gap = GAP
                if note:
                    self._history.add(user_text(note))
                if error.code == "context_overflow":  # which the caller retries, once compacted
                    raise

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
        reply = await self._stream()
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
            calls_of(reply.content),
            reply.usage,
            await self._totals.charge(model, reply.usage, reply.cost),
        )
        if reply.stop == "end":
            self._gap = "" if turn.calls else GAP if self.answer else self._gap
            return turn
        self.complete(turn)
        if reply.stop == "refusal":
            raise ModelError("model_refused", "The model declined to answer. Rephrase the prompt.")
        if reply.stop == "pause" and reply.content:
            history.add({"role": "assistant", "content": reply.content}, self.origin)
            problem = "The answer hit the provider's limit on searches. Ask for less at once."
            paused = ModelError("output_limit", problem, retryable=True, retry_after=0)
            paused.advice = _PAUSED
            raise paused
        raise self._cut_short(reply)

    async def _stream(self) -> Reply:
        """Make one request. If it breaks off, count what it is likely to be billed for."""
        model, history = self._config.model, self._history
        sent, self._heard = history.tokens, 0
        options = self._options
        if is_modest(model.acts_as) and not self.answer:  # or it would make up an answer
            options = options._replace(must_call=history.epoch.messages[-1]["role"] == "user")
        try:
            with tracing.tracer.request(self.context) as note:
                note(reply := await model.stream(history.epoch, options, self))
        except ModelError as error:
            if error.received or self._heard or error.code in _BEGUN:
                received = max(error.received // 4, self._heard)
                await self._totals.guess(model, sent, received, self._cached)
            raise
        except trio.Cancelled:
            if self._heard:
                await self._totals.guess(model, sent, self._heard, self._cached)
            raise
        if is_modest(model.acts_as):
            reply = reply._replace(content=first_call_only(reply.content))
        usage = reply.usage
        if usage["cacheReadTokens"] or usage["cacheWriteTokens"]:
            self._cached = usage["totalTokens"] - usage["outputTokens"]
        return reply

    def _cut_short(self, reply: Reply) -> ModelError:
        """Return the error for an answer at the output limit, and prepare a retry that differs."""
        problem = (
            "The answer hit the model's output limit. Ask for less at once, lower --effort, or "
            "use --max-mode."
        )
        self._wasted = 0 if self._history.partial and not reply.cut_call else self._wasted + 1
        error = ModelError("output_limit", problem, retryable=self._wasted < 2, retry_after=0)
        error.advice = GO_ON + _TOO_LONG
        if self._wasted and not reply.cut_call:
            error.advice = _OVERTHOUGHT
            self._options = self._options._replace(effort="low")
        return error

    async def _wait_to_retry(self, error: ModelError, attempt: int, retries: int) -> None:
        """Announce a retry and wait for it, or raise if there is to be none."""
        config = self._config
        delay = retry_delay(error, attempt, retries)
        log.info("model request failed", extra={"code": error.code, "retryIn": delay})
        if delay is None:
            if error.retryable and error.retry_after:
                wait = f"It asks for a wait of {error.retry_after:g} s."
                raise ModelError(error.code, f"{error} {wait}", retryable=True)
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
                "maxAttempts": retries,
                "delaySeconds": round(delay, 3),
                "error": error.failure(),
            }
        )
        await trio.sleep(delay)

    async def text(self, fragment: str) -> None:
        if fragment:
            self._heard += tokens_in(fragment) or 1
            self._answer.append(fragment)
            self._history.append_partial(fragment)
            fragment, self._gap = self._gap + fragment, ""
        if self._channel:
            self._reporter.assistant(self._channel, fragment)
            await self._reporter.drained()

    async def thinking(self, fragment: str) -> None:
        self._heard += tokens_in(fragment) or 1
        if self._channel:
            self._reporter.assistant("thinking", fragment)
            await self._reporter.drained()

    def notice(self, code: str, message: str) -> None:
        if (code, message) not in self._config.noticed:
            self._config.noticed.add((code, message))
            self._reporter.notice(code, message)

    def progress(self, label: str, completed: int, total: int | None) -> None:
        self._reporter.progress(label, completed, total)
