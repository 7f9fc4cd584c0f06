"""A chosen model and its fallback, on two servers of different formats and prices."""

import pytest

from support.model_server import ModelServer

FIRST, SECOND = "first/big", "second/small"
KEYS = {"first": "sk-first-0123456789abcdef", "second": "sk-second-0123456789abcdef"}
PRICES = {
    "first": {"input": 3, "output": 15, "cacheRead": 0.3},
    "second": {"input": 1, "output": 2, "cacheRead": 0.5},
}


class TwoProviders:
    def __init__(self, scratch, first, second):
        self.scratch, self.first, self.second = scratch, first, second
        for name in ("LURUS_MODEL", "LURUS_BASE_URL", "LURUS_API_KEY"):
            del scratch.env[name]
        scratch.write(scratch.state / "credentials.json", {"keys": KEYS}).chmod(0o600)
        self.providers = {
            name: {"api": api, "baseUrl": server.base_url, "prices": PRICES[name]}
            for name, api, server in (("first", "anthropic", first), ("second", "openai", second))
        }
        self.settings()

    def settings(self, **more):
        """Write the user's settings, with `providers` as it is now."""
        self.scratch.settings(model=FIRST, providers=self.providers, **more)

    def daemon(self, *flags):
        return self.scratch.daemon("--fallback-model", SECOND, *flags)


@pytest.fixture
def pair(scratch, model):
    with ModelServer() as second:
        yield TwoProviders(scratch, model, second)
