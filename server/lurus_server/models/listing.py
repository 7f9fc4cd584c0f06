"""Asks a provider which models it offers."""

from __future__ import annotations

from typing import TYPE_CHECKING
from urllib.parse import quote

import trio

from lurus_protocol import codec
from lurus_server.models.base import ModelError
from lurus_server.models.http.connection import Broken
from lurus_server.models.parsing import string

if TYPE_CHECKING:
    from lurus_server.models.endpoint import Endpoint

LIST_SECONDS = 30
MAX_PAGE_BYTES = 32 * 1024 * 1024
MAX_PAGES = 100


async def list_models(endpoint: Endpoint) -> list[str]:
    place = endpoint.address.origin
    try:
        with trio.fail_after(LIST_SECONDS):
            return sorted(await _names(endpoint))
    except (Broken, trio.TooSlowError):
        problem = f"{place} did not send its whole list of models. Try again."
        raise ModelError("connection_failed", problem, retryable=True) from None
    except (ValueError, TypeError, LookupError, AttributeError):
        problem = f"What {place} sent is no list of models. Check that the address ends in /v1."
        raise ModelError("model_rejected", problem) from None


async def _names(endpoint: Endpoint) -> set[str]:
    names: set[str] = set()
    query = ""
    for _ in range(MAX_PAGES):
        connection = await endpoint.request("/models", None, query)
        try:
            page = codec.loads(await connection.read_up_to(MAX_PAGE_BYTES))
        finally:
            endpoint.pool.release(connection)
        page = {"data": page} if isinstance(page, list) else page
        # Gemini lists `models/NAME`, and takes NAME.
        names.update(string(model["id"]).removeprefix("models/") for model in page["data"] or ())
        if not page.get("has_more"):
            break
        query = f"after_id={quote(page['last_id'], safe='')}"
    return names
