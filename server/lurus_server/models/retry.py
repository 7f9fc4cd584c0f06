"""When a failed model request is tried again, and when a fallback is asked instead."""

from __future__ import annotations

import random
from typing import NamedTuple

import trio

from lurus_server.models.base import Model, ModelError

USUAL_RETRIES = 5
OUTAGE_RETRIES = 12  # whose waits add up to over five minutes
STALL_RETRIES = 1  # each is paid for, and takes minutes to fail
FIRST_DELAY = 0.5
MAX_DELAY = 60
# How long a model is set aside if its provider names no time. Each return to it drops the thinking
# and cools the fallback's cache, so the pause doubles while the model keeps failing.
FIRST_PAUSE, MAX_PAUSE = 300, 3600


def allowed_retries(error: ModelError, chosen: int | None) -> int:
    """Return how often to retry after this kind of error. `chosen` is the user's `maxRetries`."""
    if chosen is not None:
        return chosen
    if error.code == "stream_stalled" and not error.received:
        return STALL_RETRIES
    return OUTAGE_RETRIES if error.outage else USUAL_RETRIES


def retry_delay(error: ModelError, attempt: int, retries: int) -> float | None:
    """Return the seconds until retry number `attempt`, or None to give up."""
    if not error.retryable or attempt > retries:
        return None
    if error.retry_after is None:
        return float(min(FIRST_DELAY * 2 ** (attempt - 1), MAX_DELAY) * random.uniform(0.75, 1))
    return max(error.retry_after, 0)


def is_unavailable(error: ModelError) -> bool:
    """Tell whether the model is out of reach, so that another may be asked in its place.

    A bad key or certificate is for the user to correct, and a refusal is an answer.
    """
    if error.code in ("connection_failed", "stream_broken", "stream_stalled"):
        return error.retryable
    return error.code in ("billing", "rate_limited", "model_unavailable", "model_not_found")


class Outage(NamedTuple):
    """Why a model was set aside, and for how long."""

    error: ModelError
    seconds: float
    until: float

    @property
    def is_over(self) -> bool:
        return self.until <= trio.current_time()


class Backoff:
    """What all sessions know of each model's failures. A new login gives new models, with none."""

    def __init__(self) -> None:
        self._held: dict[Model, float] = {}
        self.outages: dict[Model, Outage] = {}  # each stays until its model has answered

    def hold(self, model: Model, seconds: float) -> None:
        """Have every session wait out a short rate limit, since it concerns the account."""
        self._held[model] = max(trio.current_time() + seconds, self.held_until(model))

    def held_until(self, model: Model) -> float:
        return self._held.get(model, trio.current_time())

    def set_aside(self, model: Model, error: ModelError) -> None:
        """Have every session prefer its fallbacks, until the model's limit resets."""
        stated, last = error.retry_after or 0, self.outages.get(model)
        if last and not last.is_over:  # another request, which met the same outage
            seconds = max(stated, last.until - trio.current_time())
            self.outages[model] = Outage(error, last.seconds, trio.current_time() + seconds)
            return
        if stated > MAX_DELAY or (stated and not last):  # a short wait may have proved wrong
            seconds = stated
        else:
            seconds = min(max(FIRST_PAUSE, 2 * last.seconds if last else 0), MAX_PAUSE)
        self.outages[model] = Outage(error, seconds, trio.current_time() + seconds)

    def is_set_aside(self, model: Model) -> bool:
        return model in self.outages and not self.outages[model].is_over

    def end_outage(self, model: Model) -> None:
        self.outages.pop(model, None)
