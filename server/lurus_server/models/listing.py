"""Asks a provider which chat models it offers, and what it says of each."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import trio

from lurus_protocol.errors import LurusError
from lurus_server.models import families
from lurus_server.models.base import ModelError, Options
from lurus_server.models.endpoint import Endpoint
from lurus_server.models.formats import load_format
from lurus_server.models.formats.parsing import count, string
from lurus_server.models.http.connection import Broken
from lurus_server.models.prices import PriceEntry, base_prices, own_prices
from lurus_server.models.providers import OLLAMA_WINDOW, Provider

if TYPE_CHECKING:
    from lurus_protocol.common import Effort, Prices
    from lurus_protocol.requests import ModelEntry

LIST_SECONDS = 30
_WINDOW_SECONDS = 5
MAX_PAGES = 100

_EFFORTS: tuple[Effort, ...] = ("low", "medium", "high", "max")
_WINDOW_FIELDS = (
    "max_model_len",  # vLLM
    "loaded_context_length",  # LM Studio
    "context_length",  # OpenRouter, Together
    "context_window",  # Groq
    "max_context_length",  # Mistral
    "max_input_tokens",  # Anthropic, LiteLLM
    "meta.n_ctx",  # llama.cpp
)
# OpenAI and Gemini list every model, and say nothing of its kind.
_NOT_CHAT = (
    r"embed|rerank|moderation|whisper|transcribe|realtime|dall-e|^(?:babbage|davinci|aqa)\b"
    r"|turbo-instruct|\b(?:tts|ocr|audio|image|imagen|veo|sora|lyria|live)\b"
)
_CHAT_KINDS = ("chat", "responses", "language", "llm", "vlm", "code")
_OTHER_KINDS = ("embedding", "embeddings", "image", "audio", "video", "rerank", "moderation")


class Listed(NamedTuple):
    """What a server says of one model. None is for what it does not say."""

    window: int | None = None
    prices: Prices | None = None
    vision: bool | None = None
    thinks: bool | None = None


class ServedWindow:
    """The context window that a server lists for a model, asked only when it is of use."""

    def __init__(self, model: str, endpoint: Endpoint, nursery: trio.Nursery) -> None:
        self.tokens: int | None = None
        self._model, self._endpoint, self._nursery = model, endpoint, nursery
        self._asked = False

    def prepare(self) -> None:
        """Start to ask, without waiting."""
        if not self._asked:
            self._asked = True
            self._nursery.start_soon(self.wait)

    async def wait(self) -> None:
        """Ask, unless the window is known.

        Many servers list none, which is no failure. But every request to Ollama names it.
        """
        self._asked = True
        if self.tokens:
            return
        listed = None
        if self._endpoint.provider.api == "ollama":
            listed = await _ask_ollama(self._endpoint, self._model)
        else:
            with trio.move_on_after(_WINDOW_SECONDS), contextlib.suppress(LurusError):
                listed = (await _list_models(self._endpoint)).get(self._model)
        if listed:
            self.tokens = listed.window


async def offered(endpoint: Endpoint) -> dict[str, Listed]:
    """Return a provider's chat models. A wrong key is refused."""
    provider = endpoint.provider
    await endpoint.prepare()
    if provider.cloud:  # where a model must be enabled or deployed, which its API does not tell
        _ = endpoint.address  # which raises if the region or the project is missing
        return {}
    if provider.api == "ollama":
        return await _list_ollama(endpoint)
    if provider.dialect == "openrouter":  # which shows its list to anyone
        try:
            await probe(endpoint, "/key")
        except ModelError as error:
            if error.code == "auth_failed":
                raise
    return await _list_models(endpoint)


async def probe(endpoint: Endpoint, path: str) -> None:
    """Raise unless the server has a document at `path`."""
    with _reading_from(endpoint):
        await endpoint.fetch(path)


async def _list_models(endpoint: Endpoint) -> dict[str, Listed]:
    models: dict[str, Listed] = {}
    query = ""
    with _reading_from(endpoint):
        for _ in range(MAX_PAGES):
            page = await endpoint.fetch("/models", query=query)
            page = {"data": page} if isinstance(page, list) else page
            for model in page["data"] or ():
                # Gemini lists `models/NAME`, and takes NAME.
                name = string(model["id"]).removeprefix("models/")
                if _chats(name, model):
                    models[name] = _listed(model)
            if not page.get("has_more"):
                break
            query = f"after_id={quote(page['last_id'], safe='')}"
    return models


async def _list_ollama(endpoint: Endpoint) -> dict[str, Listed]:
    with _reading_from(endpoint):
        tags = await endpoint.fetch("/api/tags")
        names = [string(model["name"]) for model in tags["models"] or ()]
    return {name: listed for name in names if (listed := await _ask_ollama(endpoint, name))}


async def _ask_ollama(endpoint: Endpoint, model: str) -> Listed | None:
    """Return what Ollama says of a chat model, or None for another kind."""
    with _reading_from(endpoint):
        shown = await endpoint.fetch("/api/show", {"model": model})
        able, facts = shown.get("capabilities") or ["completion"], shown.get("model_info") or {}
        if "completion" not in able:
            return None
        trained = count(facts.get(f"{facts.get('general.architecture')}.context_length"))
        if own := re.search(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE):
            window = int(own[1])
        elif model.endswith("cloud") or endpoint.address.origin.host == "ollama.com":
            window = trained or OLLAMA_WINDOW  # which takes none of this machine's memory
        else:
            window = max(OLLAMA_WINDOW, await _loaded_window(endpoint, model))
        return Listed(min(window, trained or window), None, "vision" in able, "thinking" in able)


async def _loaded_window(endpoint: Endpoint, model: str) -> int:
    for loaded in (await endpoint.fetch("/api/ps"))["models"] or ():
        if loaded["name"] in (model, f"{model}:latest"):
            return count(loaded.get("context_length"))
    return 0


def describe(provider: Provider, model: str, listed: Listed, known: PriceEntry) -> ModelEntry:
    """Describe a model for a picker, from settings, the server, price lists and its name."""
    prices = own_prices(provider.settings) or listed.prices or base_prices(known, time.time())
    return {
        "name": f"{provider.name}/{model}",
        "contextWindow": provider.settings.get("contextWindow") or listed.window or known["window"],
        "prices": prices,
        "vision": families.sees(model) if listed.vision is None else listed.vision,
        "efforts": [] if listed.thinks is False else _efforts(provider, model),
    }


def _efforts(provider: Provider, model: str) -> list[Effort]:
    """Return the efforts that a request would carry as they are."""
    reasoning = load_format(provider.api).reasoning
    output = families.output_limit(model) or 16_000

    def honoured(effort: Effort) -> bool:
        options = Options(effort=effort, chosen=frozenset({"effort"}))
        return "effort" not in reasoning(provider, model, options, output).unmet

    return list(filter(honoured, _EFFORTS))


@contextlib.contextmanager
def _reading_from(endpoint: Endpoint) -> Iterator[None]:
    """Limit the time for reading about models, and turn a misshapen answer into a ModelError."""
    place = endpoint.address.origin
    try:
        with trio.fail_after(LIST_SECONDS):
            yield
    except (Broken, trio.TooSlowError):
        problem = f"{place} did not send its whole list of models. Try again."
        raise ModelError("connection_failed", problem, retryable=True) from None
    except (ValueError, TypeError, LookupError, AttributeError):
        problem = f"What {place} sent is no list of models. Check that the address ends in /v1."
        raise ModelError("model_rejected", problem) from None


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _says(model: Any, flags: tuple[str, ...], items_path: str, item: str) -> bool | None:
    """Return the first of the `flags` that is given, or else whether a list holds `item`."""
    for path in flags:
        if isinstance(flag := _at(model, f"capabilities.{path}"), bool):
            return flag
    items = _at(model, items_path)
    return item in items if isinstance(items, list) else None


def _chats(name: str, model: Any) -> bool:
    flags = ("completion_chat", "chat_completion")
    if (said := _says(model, flags, "architecture.output_modalities", "text")) is not None:
        return said
    kind = model.get("mode") or model.get("type")
    if kind in _CHAT_KINDS + _OTHER_KINDS:
        return kind in _CHAT_KINDS
    return not re.search(_NOT_CHAT, name.lower())


def _listed(model: Any) -> Listed:
    return Listed(
        next(filter(None, (count(_at(model, field)) for field in _WINDOW_FIELDS)), None),
        _prices(model.get("pricing")),
        _says(model, ("vision", "image_input.supported"), "architecture.input_modalities", "image"),
        _says(model, ("reasoning", "thinking.supported"), "supported_parameters", "reasoning"),
    )


def _prices(pricing: Any) -> Prices | None:
    """Read OpenRouter's prices, which are strings of dollars a token, and -1 where they vary."""
    try:
        plain, output = pricing["prompt"], pricing["completion"]
        cached = (pricing.get(name, plain) for name in ("input_cache_read", "input_cache_write"))
        rates = [round(float(rate) * 1e6, 9) for rate in (plain, output, *cached)]
    except (LookupError, TypeError, ValueError):
        return None
    if not all(0 <= rate < math.inf for rate in rates):
        return None
    return {"input": rates[0], "output": rates[1], "cacheRead": rates[2], "cacheWrite": rates[3]}
