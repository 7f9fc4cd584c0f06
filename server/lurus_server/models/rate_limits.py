"""Reads what a response's headers say of the account's rate limits.

| Who | Header | Reset |
|---|---|---|
| Anthropic | `anthropic-ratelimit-NAME-remaining` | An RFC 3339 time |
| OpenAI, Azure, Groq | `x-ratelimit-remaining-NAME` | A duration, such as `6m0s`, or seconds |
| OpenRouter | `x-ratelimit-remaining`, for requests | Milliseconds since 1970 |
"""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lurus_protocol.events import RateLimit

MAX_LIMITS = 16
_REMAINING = r"anthropic-ratelimit-([a-z_-]{1,40})-remaining|x-ratelimit-remaining-?([a-z_-]{0,40})"
_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_SECONDS = {"ms": 0.001, "milliseconds": 0.001, "s": 1, "m": 60, "h": 3600}
# As a wait this would be decades, so a larger number is a time: in seconds, or else milliseconds.
_EARLIEST_TIME = 1e9


def rate_limits(headers: Mapping[str, str]) -> list[RateLimit]:
    """Return each limit of which the headers, named in lower case, say how much is left."""
    limits: list[RateLimit] = []
    for header, value in headers.items():
        found = "remaining" in header and re.fullmatch(_REMAINING, header)
        # Azure sends -1 where it does not know.
        if found and (remaining := _count(value)) is not None:
            limit, reset = (header.replace("remaining", part) for part in ("limit", "reset"))
            limits.append(
                {
                    "name": found[1] or found[2] or "requests",
                    "limit": _count(headers.get(limit, "")),
                    "remaining": remaining,
                    "resetSeconds": _seconds_until(headers.get(reset, "").strip()),
                }
            )
    return limits[:MAX_LIMITS]


def wait_for_spent(limits: list[RateLimit]) -> float | None:
    """Return the seconds until each limit that is used up has reset, if that is known."""
    resets = (each["resetSeconds"] for each in limits if not each["remaining"])
    return max(filter(None, resets), default=None)


def seconds_in(text: str) -> float | None:
    """Return the length of a duration such as `1m2.5s` or `20 seconds`."""
    parts = re.findall(rf"({_NUMBER}) ?(milliseconds|ms|[smh])", text, re.ASCII)
    return sum(float(number) * _SECONDS[unit] for number, unit in parts) if parts else None


def _count(text: str) -> int | None:
    found = re.fullmatch(_NUMBER, text.strip(), re.ASCII)
    return int(float(found[0])) if found else None


def _seconds_until(reset: str) -> float | None:
    seconds: float | None
    if re.fullmatch(_NUMBER, reset, re.ASCII):
        if (seconds := float(reset)) >= _EARLIEST_TIME:
            seconds = (
                seconds / 1000 if seconds >= 1000 * _EARLIEST_TIME else seconds
            ) - time.time()
    elif re.fullmatch(rf"(?:{_NUMBER}(?:ms|[smh])){{1,4}}", reset, re.ASCII):
        seconds = seconds_in(reset)
    else:
        seconds = _seconds_until_time(reset)
    return None if seconds is None else round(max(seconds, 0), 3)


def _seconds_until_time(text: str) -> float | None:
    from datetime import datetime

    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.timestamp() - time.time() if moment.tzinfo else None
