"""When a failed model request is tried again."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    from lurus_server.models.base import ModelError

USUAL_RETRIES = 5
OUTAGE_RETRIES = 12  # whose waits add up to over five minutes
STALL_RETRIES = 1  # each is paid for, and takes minutes to fail
FIRST_DELAY = 0.5
MAX_DELAY = 60
MAX_RETRY_AFTER = 900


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
    # A wait that outlasts the prompt's time limit would only hide the cause behind `timeout`.
    left = trio.current_effective_deadline() - trio.current_time()
    return max(error.retry_after, 0) if error.retry_after <= min(MAX_RETRY_AFTER, left) else None


class Backoff:
    """A rate limit concerns the account, so all sessions of a provider wait it out together."""

    def __init__(self) -> None:
        self._not_before: dict[str, float] = {}

    def hold(self, provider: str, seconds: float) -> None:
        until = trio.current_time() + seconds
        self._not_before[provider] = max(until, self._not_before.get(provider, until))

    async def wait(self, provider: str) -> None:
        while provider in self._not_before and self._not_before[provider] > trio.current_time():
            await trio.sleep_until(self._not_before[provider])
