"""Decides which model a turn's next request goes to, and when.

Each model has its own retries in a turn. A failure *lasts* if it cannot be retried, has outlived
the usual retries, asks for a long wait, or follows an outage with no answer between. The model is
then set aside for all of the daemon's sessions.

A request goes to the first of the chosen model and its fallbacks that is not set aside. If all are,
it goes to the one that may be retried soonest, so a fallback never shortens the patience with the
chosen model. Nor does one whose key is refused, which is skipped like one that has no key. The turn
fails when no retry is left, or the soonest is too far off.

A side model gets one quick retry. After any further failure the main model takes its place.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

import trio

from lurus_protocol.display import duration
from lurus_protocol.errors import LurusError
from lurus_server.agent.agent_context import AgentContext
from lurus_server.core.errors import log
from lurus_server.models.base import Model, ModelError
from lurus_server.models.retry import (
    MAX_DELAY,
    USUAL_RETRIES,
    allowed_retries,
    is_unavailable,
    retry_delay,
)

MAX_WAIT = 24 * 3600  # which a daily quota needs
MAX_UNATTENDED_WAIT = 15 * 60
_LOGIN_CHECK_SECONDS = 2
_MAX_SIDE_DELAY = 5  # before a side model's one retry
_WAIT_REMEDY = "Give a --fallback-model, or a --timeout that leaves room for the wait."


class _Failure(NamedTuple):
    """A model's latest failure in this turn."""

    error: ModelError
    attempt: int
    retries: int
    retry_at: float  # infinite if no retry is left
    lasts: bool


class Failover:
    """The requests of one turn: how they failed, and from that the model in use."""

    def __init__(self, context: AgentContext) -> None:
        self._context, self._config = context, context.model_config
        self._session, self._backoff = self._config.session, self._config.source.backoff
        self._failures: dict[Model, _Failure] = {}
        # By how many retries are allowed, so that an outage uses up no others.
        self._counts = Counter[tuple[Model, int]]()
        self._choice: trio.Event | None = None
        self._unannounced: _Failure | None = None  # whose retry is next

    def heed_choice(self) -> trio.Event:
        """Use the model that the user chooses from now on, since this turn is held up.

        Otherwise a prompt keeps the model that it was accepted with.
        """
        if self._choice is None:
            self._choice = self._session.next_choice
        return self._choice

    async def choose(self) -> None:
        """Put the model for the next request in use, or raise if there is to be none."""
        config = self._config
        if self._user_has_chosen or self._backoff.is_set_aside(config.choice.model):
            config.choice.use_backup()
        if self._user_has_chosen:
            config.choice.model = self._context.settings.model_config.choice.model
            self._failures.clear()
            self._counts.clear()
            self._choice = self._session.next_choice
        config.choice.model = config.source.renewed(config.choice.model)
        model, wait = await self._best_model(), 0.0
        if failure := self._failures.get(model):
            wait = failure.retry_at - trio.current_time()
            if wait > self._patience():
                raise _with_wait(failure.error, _WAIT_REMEDY if wait < MAX_WAIT else "")
        is_retry = failure and (model is config.model or wait > 0)
        self._unannounced = failure if is_retry else None
        self._use(model)

    async def note_failure(self, error: ModelError) -> None:
        """Count a failure of the model in use, and `choose`."""
        model, retries = self._config.model, allowed_retries(error, self._session.retries)
        self.heed_choice()
        self._counts[model, retries] += 1
        attempt = self._counts[model, retries]
        delay = retry_delay(error, attempt, retries)
        log.info("model request failed", extra={"code": error.code, "retryIn": delay})
        if self._config.choice.backup and (attempt > 1 or delay is None or delay > _MAX_SIDE_DELAY):
            self._session.pass_over_side_model(self._context.reporter, str(error))
            self._config.choice.use_backup()
            await self.choose()
            return
        if error.code == "auth_failed" and model is not self._config.choice.model:
            self._session.bad_logins.add(model)
            self._skip_fallback(model.name, error)
            await self.choose()
            return
        if delay is None and not is_unavailable(error) and not self._user_has_chosen:
            raise error
        delay = math.inf if delay is None else delay
        is_brief = delay <= min(MAX_DELAY, self._patience())
        is_new = attempt <= USUAL_RETRIES and model not in self._backoff.outages
        if lasts := is_unavailable(error) and not (is_brief and is_new):
            self._backoff.set_aside(model, error)
        if is_brief and error.code == "rate_limited":
            self._backoff.hold(model, delay)
        self._failures[model] = _Failure(
            error, attempt, retries, trio.current_time() + delay, lasts
        )
        await self.choose()

    async def wait(self) -> None:
        """Announce a retry, and wait until it is due. A new choice or login ends the wait."""
        config = self._config
        while True:
            if failure := self._unannounced:
                self._announce(failure)
            own = self._failures.get(config.model)
            due = max(self._backoff.held_until(config.model), own.retry_at if own else -math.inf)
            if due <= trio.current_time():
                return
            choice = self.heed_choice()
            with trio.move_on_at(min(due, trio.current_time() + _LOGIN_CHECK_SECONDS)):
                await choice.wait()
            if choice.is_set() or config.source.renewed(config.model) is not config.model:
                await self.choose()

    @property
    def _user_has_chosen(self) -> bool:
        return self._choice is not None and self._choice.is_set()

    async def _best_model(self) -> Model:
        chosen = self._config.choice.model
        if not self._is_set_aside(chosen):
            return chosen
        models = [chosen]
        # A replay must ask no real model.
        for name in () if chosen.provider == "replay" else self._session.fallbacks:
            if model := await self._fallback(name):
                if not self._is_set_aside(model):
                    return model
                models.append(model)
        # Among those with no retry left, the one in use has the latest error.
        return min(models, key=lambda each: (self._retry_at(each), each is not self._config.model))

    def _is_set_aside(self, model: Model) -> bool:
        failure = self._failures.get(model)
        return failure.lasts if failure else self._backoff.is_set_aside(model)

    def _retry_at(self, model: Model) -> float:
        return self._failures[model].retry_at if model in self._failures else -math.inf

    async def _fallback(self, name: str) -> Model | None:
        """Open a fallback, or say why it is passed over."""
        try:
            model = self._config.source.open(name)
            await self._context.totals.require_price(model)
        except LurusError as error:
            self._skip_fallback(name, error)
            return None
        return None if model in self._session.bad_logins else model

    def _skip_fallback(self, name: str, error: LurusError) -> None:
        message = f"The fallback {name} cannot be used. {error}"
        self._session.notice_once(self._context.reporter, "fallback_skipped", message)

    def _patience(self) -> float:
        """Return the longest wait that is worth beginning."""
        environment = self._context.environment
        # A wait that outlasts the prompt's time limit would only hide the cause behind `timeout`.
        left = trio.current_effective_deadline() - trio.current_time()
        is_kept = environment.config.options.get("keepAlive")
        if left == math.inf and environment.unattended and not is_kept:
            return MAX_UNATTENDED_WAIT
        return min(left, MAX_WAIT)

    def _use(self, model: Model) -> None:
        """Make `model` the one in use, and tell the client if that is news to the session."""
        config, reporter, stand_ins = self._config, self._context.reporter, self._session.stand_ins
        chosen, config.model = config.choice.model, model
        earlier = stand_ins.pop(chosen.name, chosen)
        if model.name != chosen.name:
            stand_ins[chosen.name] = model
        if model.name == earlier.name:
            return
        failure = self._failures.get(earlier) or self._backoff.outages.get(earlier)
        cause = f" {earlier.name} failed: {_with_wait(failure.error)}" if failure else ""
        if model.name == chosen.name:
            reporter.notice("model_returned", f"{model.name} is asked again.{cause}")
        else:
            reporter.notice("model_fallback", f"{model.name} takes over.{cause}")
        if chosen.name == self._context.settings.model_config.choice.model.name:
            self._context.settings.announce(reporter, "settings_changed")

    def _announce(self, failure: _Failure) -> None:
        self._unannounced = None
        self._context.reporter.system(
            "retry",
            attempt=failure.attempt,
            maxAttempts=failure.retries,
            delaySeconds=round(max(failure.retry_at - trio.current_time(), 0), 3),
            error=failure.error.failure(),
            model=self._config.model.name,
        )


def _with_wait(error: ModelError, remedy: str = "") -> ModelError:
    """Return the error with the provider's wait in its message too."""
    if not (error.retryable and error.retry_after):
        return error
    message = f"{error} It asks for a wait of {duration(error.retry_after)}. {remedy}".rstrip()
    return ModelError(error.code, message, retryable=True, retry_after=error.retry_after)
