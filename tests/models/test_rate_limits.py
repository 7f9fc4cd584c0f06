"""What providers say of their limits, and how long all sessions then keep away from a model."""

import json
import time

import pytest
import trio

from lurus_server.models.base import ModelError
from lurus_server.models.failures import http_failure
from lurus_server.models.rate_limits import rate_limits
from lurus_server.models.retry import Backoff

NOW = 1_800_000_000  # 2027-01-15T08:00:00Z


@pytest.fixture(autouse=True)
def _fixed_time(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)


@pytest.mark.parametrize(
    ("pattern", "values", "found"),
    [
        ("anthropic-ratelimit-input-tokens-{}", "80000 79000 2027-01-15T08:00:42Z",
         ("input-tokens", 80_000, 79_000, 42)),
        ("anthropic-ratelimit-requests-{}", "50 50 2027-01-15T07:59:59Z", ("requests", 50, 50, 0)),
        ("x-ratelimit-{}-tokens", "150000 149984 6m0s", ("tokens", 150_000, 149_984, 360)),
        ("x-ratelimit-{}-project-tokens", "9 8 12ms", ("project-tokens", 9, 8, 0.012)),
        ("x-ratelimit-{}-requests", "14400 0 2m59.56s", ("requests", 14_400, 0, 179.56)),
        ("x-ratelimit-{}-tokens", "1000 10 17", ("tokens", 1000, 10, 17)),
        ("x-ratelimit-{}", "50 0 1800003600000", ("requests", 50, 0, 3600)),
        ("x-ratelimit-{}", "50 0 1800000060", ("requests", 50, 0, 60)),
        ("x-ratelimit-{}-tokens", "many 3 soon", ("tokens", None, 3, None)),
        ("x-ratelimit-{}-tokens", "-1 -1 0", None),
    ],
)  # fmt: skip
def test_each_providers_headers(pattern, values, found):
    names = map(pattern.format, ("limit", "remaining", "reset"))
    limits = rate_limits(dict(zip(names, values.split(), strict=True)))
    assert [tuple(each.values()) for each in limits] == ([found] if found else [])


def test_where_a_wait_comes_from():
    spent = {"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "1h"}
    spent |= {"x-ratelimit-remaining-tokens": "5", "x-ratelimit-reset-tokens": "9h"}
    assert http_failure(429, spent, "").retry_after == 3600
    assert http_failure(429, spent, "Please try again in 20s.").retry_after == 20
    assert http_failure(429, spent | {"retry-after": "7"}, "Try again in 20s.").retry_after == 7
    assert http_failure(500, spent, "").retry_after is None
    quoted = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": f"{NOW + 7200}000"}
    body = json.dumps({"error": {"code": 429, "metadata": {"headers": quoted}}})
    assert http_failure(429, {}, body).retry_after == 7200


async def test_a_short_rate_limit_holds_one_model(autojump_clock):
    backoff = Backoff()
    backoff.hold("a", 30)
    backoff.hold("a", 10)
    assert (backoff.held_until("a"), backoff.held_until("b")) == (30, 0)


@pytest.mark.parametrize(
    ("stated", "pauses"),
    [(None, [300, 600, 1200, 2400, 3600, 3600]), (2, [2, 300, 600]), (7200, [7200, 7200])],
)
async def test_how_long_a_model_that_keeps_failing_is_set_aside(autojump_clock, stated, pauses):
    backoff, error = Backoff(), ModelError("rate_limited", "", retry_after=stated)
    for seconds in pauses:
        backoff.set_aside("a", error)
        backoff.set_aside("a", error)  # a second session meets the same outage
        await trio.sleep(seconds - 1)
        assert backoff.is_set_aside("a")
        await trio.sleep(1)
        assert not backoff.is_set_aside("a")
