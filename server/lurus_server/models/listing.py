"""Asks a provider which chat models it offers, and what it says of each."""

from __future__ import annotations

import contextlib
import math
import re
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import trio

from lurus_protocol import codec
from lurus_server.models.base import ModelError
from lurus_server.models.http.connection import Broken
from lurus_server.models.parsing import count, string

if TYPE_CHECKING:
    from collections.abc import Iterator

    from lurus_protocol.common import Prices
    from lurus_server.models.endpoint import Endpoint
    from lurus_server.models.providers import Provider

LIST_SECONDS = 30
MAX_PAGE_BYTES = 32 * 1024 * 1024
MAX_PAGES = 100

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
_NOT_CHAT = re.compile(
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


async def offered(provider: Provider, endpoint: Endpoint) -> dict[str, Listed]:
    """Return a provider's chat models. A wrong key is refused."""
    if provider.cloud:  # where a model must be enabled or deployed, which its API does not tell
        return {}
    if provider.api == "ollama":
        from lurus_server.models import ollama

        return await ollama.list_models(endpoint)
    if provider.dialect == "openrouter":  # which shows its list to anyone
        try:
            with understood(endpoint):
                await fetch(endpoint, "/key")
        except ModelError as error:
            if error.code == "auth_failed":
                raise
    return await list_models(endpoint)


async def list_models(endpoint: Endpoint) -> dict[str, Listed]:
    models: dict[str, Listed] = {}
    query = ""
    with understood(endpoint):
        for _ in range(MAX_PAGES):
            page = await fetch(endpoint, "/models", query=query)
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


async def fetch(endpoint: Endpoint, path: str, body: object = None, query: str = "") -> Any:
    """Return the JSON document that a GET, or with `body` a POST, is answered with."""
    connection = await endpoint.request(path, [codec.dumps(body)] if body else None, query)
    try:
        return codec.loads(await connection.read_up_to(MAX_PAGE_BYTES))
    finally:
        endpoint.pool.release(connection)


@contextlib.contextmanager
def understood(endpoint: Endpoint) -> Iterator[None]:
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


def _flag(model: Any, *paths: str) -> bool | None:
    return next((value for path in paths if isinstance(value := _at(model, path), bool)), None)


def _holds(model: Any, path: str, item: str) -> bool | None:
    return item in items if isinstance(items := _at(model, path), list) else None


def _first(*answers: bool | None) -> bool | None:
    return next((answer for answer in answers if answer is not None), None)


def _chats(name: str, model: Any) -> bool:
    kind = model.get("mode") or model.get("type")
    return bool(
        _first(
            _flag(model, "capabilities.completion_chat", "capabilities.chat_completion"),
            _holds(model, "architecture.output_modalities", "text"),
            kind in _CHAT_KINDS if kind in _CHAT_KINDS + _OTHER_KINDS else None,
            not _NOT_CHAT.search(name.lower()),
        )
    )


def _listed(model: Any) -> Listed:
    return Listed(
        next(filter(None, (count(_at(model, field)) for field in _WINDOW_FIELDS)), None),
        _prices(model.get("pricing")),
        _first(
            _flag(model, "capabilities.vision", "capabilities.image_input.supported"),
            _holds(model, "architecture.input_modalities", "image"),
        ),
        _first(
            _flag(model, "capabilities.reasoning", "capabilities.thinking.supported"),
            _holds(model, "supported_parameters", "reasoning"),
        ),
    )


def _prices(pricing: Any) -> Prices | None:
    """Read OpenRouter's prices, which are strings of dollars a token, and -1 where they vary."""
    try:
        plain = pricing["prompt"]
        given = (
            plain,
            pricing["completion"],
            pricing.get("input_cache_read", plain),
            pricing.get("input_cache_write", plain),
        )
        rates = [round(float(rate) * 1e6, 9) for rate in given]
    except (LookupError, TypeError, ValueError):
        return None
    if not all(0 <= rate < math.inf for rate in rates):
        return None
    return {"input": rates[0], "output": rates[1], "cacheRead": rates[2], "cacheWrite": rates[3]}
