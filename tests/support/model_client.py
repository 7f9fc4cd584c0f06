"""Calls a model through the catalog in this process, as the agent's loop would."""

import os

import pytest

from lurus_server.config.home import Home
from lurus_server.core.conversation import Epoch, user_text
from lurus_server.models.base import ModelError, Options
from lurus_server.models.catalog import Catalog
from lurus_server.models.http.pool import Pool

APIS = ("openai-chat", "openai", "anthropic")
READ = {"name": "Read", "description": "Read a file.", "parameters": {"type": "object"}}
PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
IMAGE = {"type": "image", "mediaType": "image/png", "data": PNG}


class Heard:
    def __init__(self):
        self.texts, self.thoughts, self.notices = [], [], []

    async def text(self, fragment):
        self.texts.append(fragment)

    async def thinking(self, fragment):
        self.thoughts.append(fragment)

    def notice(self, code, message):
        self.notices.append(message)

    def progress(self, label, completed, total):
        pass

    def rate_limits(self, limits):
        pass

    def silent(self, seconds):
        pass


class _NoLookUps:
    def start_soon(self, *_):
        pass


def options(thinking=None, effort=None, max_mode=None, cache_key="conversation"):
    """What is given counts as chosen by the user."""
    given = {"thinkingMode": thinking, "effort": effort, "maxMode": max_mode}
    chosen = frozenset(name for name, value in given.items() if value is not None)
    return Options(thinking is not False, effort or "high", bool(max_mode), chosen, cache_key)


def open_catalog(scratch, monkeypatch, start_model, *, nursery=None, record=None, env=None):
    """In the scratch user's environment. Without a nursery, no price is looked up."""
    for name in [name for name in os.environ if not name.startswith("PYTEST")]:
        monkeypatch.delenv(name)
    for name, value in scratch.environment(env).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(scratch.project)
    return Catalog(Home(), nursery or _NoLookUps(), Pool(), start_model=start_model, record=record)


class Talk:
    """One conversation with one model."""

    def __init__(self, model, text="Hello", tools=(READ,)):
        self.model = model
        self.epoch = Epoch("Be brief.", list(tools), [user_text(text)])
        self.heard = Heard()

    async def refused(self, **settings):
        """A request that fails. Returns whether it is to be sent again at once."""
        with pytest.raises(ModelError) as caught:
            await self.turn(**settings)
        return caught.value.retryable and caught.value.retry_after == 0

    async def turn(self, **settings):
        """Ask, and add the answer and a result for each of its calls to the history."""
        reply = await self.model.stream(self.epoch, options(**settings), self.heard)
        self.epoch.messages.append({"role": "assistant", "content": reply.content})
        calls = [block for block in reply.content if block["type"] == "tool_call"]
        self.epoch.messages += [result(call["id"]) for call in reversed(calls)]
        if not calls:
            self.epoch.messages.append(user_text("Go on."))
        return reply


def result(call_id, text="done", **more):
    block = {"type": "tool_result", "id": call_id, "status": "success", "text": text}
    return {"role": "tool", "result": block | more}
