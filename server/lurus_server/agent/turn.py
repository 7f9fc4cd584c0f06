"""Gets one whole answer from a model: streamed to the client, retried, counted and recorded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol.display import duration
from lurus_protocol.errors import LurusError
from lurus_server.agent import tracing
from lurus_server.agent.agent_context import AgentContext
from lurus_server.agent.context.budget_notes import is_budget_note
from lurus_server.agent.context.history import tokens_in
from lurus_server.agent.failover import Failover
from lurus_server.core.conversation import calls_of, first_call_only, user_text
from lurus_server.models.base import Model, ModelError, Reply

if TYPE_CHECKING:
    from lurus_protocol.common import Usage
    from lurus_protocol.events import RateLimit, Voice
    from lurus_server.core.messages import ToolCallBlock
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
_SAME_CHARS = 20  # two texts that share this many are not alike by chance
_BEGUN = ("stream_broken", "stream_stalled")


class ModelChanged(Exception):
    """Another model is to answer, which needs its own instructions, tools and window."""


class Turn(NamedTuple):
    calls: list[ToolCallBlock]
    usage: Usage
    cost: float | None


class TurnRunner:
    """The source of an agent's turns, and its model's `Listener`.

    One turn may take several requests. When one breaks off, what it said joins the history, the
    model is told to go on, and `answer` joins the pieces. Every request counts towards the limits.
    """

    def __init__(self, context: AgentContext, channel: Voice | None, max_turns: int | None = None):
        """Stream answers as `channel`. An aside has none, and shows only notices and retries."""
        self.context = context
        self._config, self._history = context.model_config, context.history
        self._totals, self._reporter = context.totals, context.reporter
        self.turns = 0
        self.origin: Origin | None = "draft" if channel == "draft" else None
        self.before_request: list[Callable[[], Awaitable[None]]] = []  # may add to the history
        self._channel = channel
        self._failover: Failover | None = None  # of the turn under way
        self._has_failed = False  # a request of this turn
        self._is_brief = False  # the model has overthought this turn, so its effort is lowered
        self._wasted = 0  # answers in a row that hit the output limit and got nowhere
        self._heard = 0  # tokens of text and thinking in the current request
        self._cached = Counter[Model]()  # tokens that each one's cache should hold
        self._max_turns = max_turns
        self._earlier = ""  # the text of this turn's requests that broke off
        self._answer: list[str] = []
        self._gap = ""  # to send before the next text

    @property
    def answer(self) -> str:
        """Return the text of the latest turn, joined over its retries."""
        return joined(self._earlier, "".join(self._answer))

    async def choose_model(self) -> Failover:
        """Put the next turn's model in use, unless that turn has begun."""
        if not self._failover:
            self._failover, self._has_failed = Failover(self.context), False
            self._wasted, self._is_brief = 0, False
            await self._failover.choose()
        return self._failover

    async def ask(self) -> Turn:
        """Get the next turn. After an exception, this continues the same turn and keeps its text.

        Raises ModelChanged if the history must first be prepared for another model.
        """
        failover = await self.choose_model()
        await self.check_limits()
        if not self._has_failed:
            self._earlier, self._answer = "", []
        await failover.wait()
        while True:
            self._follow_model()
            try:
                turn = await self._request()
            except ModelError as error:
                self._has_failed = True
                note = error.advice or (GO_ON if self._history.partial else "")
                self.context.recorder.close_turn(self.origin)
                if error.code != "context_overflow":
                    await self._wait_to_retry(failover, error)
                if self._answer and not note.startswith(GO_ON):
                    self._gap = GAP
                if note:
                    self.context.recorder.add(user_text(note))
                if error.code == "context_overflow":  # which the caller retries, once compacted
                    raise
            else:
                self._failover = None
                return turn

    def _follow_model(self) -> None:
        """See that the history's epoch is one for the model in use."""
        epoch, name = self._history.epoch_record, self._config.model.name
        if epoch and epoch["model"] != name:
            if self._channel:
                raise ModelChanged
            # The instructions of an aside suit any model.
            self.context.recorder.begin_epoch(name, "", epoch["system"], epoch["tools"])

    async def check_limits(self) -> None:
        if self._max_turns is not None and self.turns >= self._max_turns:
            problem = f"The limit of {self._max_turns} model requests was reached."
            raise LurusError("max_turns", f"{problem} Raise it, or resume the session to go on.")
        await self._totals.check_cost(self._config.model)

    def complete(self, turn: Turn) -> None:
        if self._channel:
            self._reporter.system(
                "turn_complete",
                turn=self.turns,
                model=self._config.model.name,
                usage=turn.usage,
                costUsd=turn.cost,
                sessionCostUsd=self._totals.session_cost,
                **self.context.size(),
            )

    async def _request(self) -> Turn:
        model, history = self._config.model, self._history
        await self._reporter.drained()
        # Nothing may come between the pieces of an answer that broke off.
        for prepare in () if self.answer else self.before_request:
            await prepare()
        self.turns += 1
        self._earlier, self._answer = self.answer, []
        reply = await self._stream()
        self._config.source.backoff.end_outage(model)
        sent = history.tokens
        if history.cleared_tokens:
            reply = reply._replace(usage={**reply.usage, "clearedTokens": history.cleared_tokens})
        if reply.stop == "end":
            self.context.recorder.add_answer(reply.content, self.origin, reply.usage["totalTokens"])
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
            if turn.calls:
                self._gap = ""
            elif self.answer:
                self._gap = GAP
            return turn
        self.complete(turn)
        if reply.stop == "refusal":
            raise ModelError("model_refused", "The model declined to answer. Rephrase the prompt.")
        if reply.stop == "pause" and reply.content:
            self.context.recorder.add({"role": "assistant", "content": reply.content}, self.origin)
            problem = "The answer hit the provider's limit on searches. Ask for less at once."
            paused = ModelError("output_limit", problem, retryable=True, retry_after=0)
            paused.advice = _PAUSED
            raise paused
        raise self._cut_short(reply)

    async def _stream(self) -> Reply:
        """Make one request. If it breaks off, count what it is likely to be billed for."""
        model, history = self._config.model, self._history
        sent, self._heard = history.tokens, 0
        options = self._config.options
        if self._is_brief:
            options = options._replace(effort="low")
        if model.abilities.must_call_first and not self.answer:  # or it would make up an answer
            last = history.epoch.messages[-1]
            must_call = last["role"] == "user" and not is_budget_note(last)
            options = options._replace(must_call=must_call)
        try:
            with tracing.tracer.request(self.context) as note:
                note(reply := await model.stream(history.epoch, options, self))
        except ModelError as error:
            if error.received or self._heard or error.code in _BEGUN:
                received = max(error.received // 4, self._heard)
                await self._totals.guess(model, sent, received, self._cached[model])
            raise
        except trio.Cancelled:
            if self._heard:
                await self._totals.guess(model, sent, self._heard, self._cached[model])
            raise
        if model.abilities.one_call_a_turn:
            reply = reply._replace(content=first_call_only(reply.content))
        usage = reply.usage
        if usage["cacheReadTokens"] or usage["cacheWriteTokens"]:
            self._cached[model] = usage["totalTokens"] - usage["outputTokens"]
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
            error.advice, self._is_brief = _OVERTHOUGHT, True
        return error

    async def _wait_to_retry(self, failover: Failover, error: ModelError) -> None:
        """Choose the model for a retry and wait for it, or raise if there is to be none."""
        await failover.note_failure(error)
        try:
            await self.check_limits()
        except LurusError as limit:
            problem = f"{limit} The last request failed: {error}"
            raise LurusError(
                limit.code, problem, cause={"code": error.code, "message": error.message}
            ) from None
        model = self._config.model
        await failover.wait()
        if self._config.model is not model:  # the user's new choice may have no price
            await self.check_limits()

    async def text(self, fragment: str) -> None:
        if fragment:
            self._heard += tokens_in(fragment) or 1
            self._answer.append(fragment)
            self.context.recorder.add_fragment(fragment)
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
        self._config.session.notice_once(self._reporter, code, message)

    def progress(self, label: str, completed: int, total: int | None) -> None:
        self._reporter.progress(label, completed, total)

    def rate_limits(self, limits: Sequence[RateLimit]) -> None:
        if limits:
            self._reporter.system("rate_limit", model=self._config.model.name, limits=limits)

    def silent(self, seconds: float) -> None:
        if self._failover:
            self._failover.heed_choice()
        message = f"{self._config.model.name} has sent nothing for {duration(seconds)}."
        self._reporter.notice("model_silent", f"{message} It may be thinking, or have stalled.")


def joined(before: str, after: str) -> str:
    """Join an answer that broke off to what the model said when it was asked to go on.

    Some models start over, or go back to the start of the sentence. Text that recurs in `before`,
    such as the start of a table's rows, shows neither.
    """
    opening = before.strip()[:_SAME_CHARS]
    if " " in opening and after.lstrip().startswith(opening) and before.count(opening) == 1:
        return after
    resumed = after.lstrip()[:_SAME_CHARS]
    if len(resumed) == _SAME_CHARS and before.count(resumed) == 1:
        start = before.index(resumed)
        if after.lstrip().startswith(before[start:]):
            return before[:start] + after.lstrip()
    return before + after
