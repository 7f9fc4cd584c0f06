"""Checks that a history makes a valid request in each wire format."""

import orjson

from lurus_server.core.conversation import Epoch, calls_of
from lurus_server.models.base import Options
from lurus_server.models.formats import load_format
from lurus_server.models.providers import PRESETS

FORMATS = {api: load_format(api) for api in ("anthropic", "openai", "openai-chat")}
_OPTIONS = Options(True, "high", False, frozenset(), "key")


def check_calls(messages):
    waiting, seen = [], set()
    for message in messages:
        if message["role"] == "tool":
            assert message["result"]["id"] in waiting, "a result answers no call"
            waiting.remove(message["result"]["id"])
            continue
        assert not waiting, "a call is not answered"
        if message["role"] == "assistant":
            waiting = [call["id"] for call in calls_of(message["content"])]
            assert len(seen) + len(waiting) == len(seen := seen | set(waiting)), "an id repeats"
    assert not waiting, "the last call is not answered"


def check_request(epoch: Epoch, provider_name):
    provider = PRESETS[provider_name]
    encoder = FORMATS[provider.api].transcript(epoch, provider, "model")
    encoder.catch_up(epoch.messages)
    assert orjson.loads(b"".join(encoder.body(_OPTIONS, 1000, {})))["model"] == "model"
