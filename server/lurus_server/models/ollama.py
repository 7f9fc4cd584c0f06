"""Asks Ollama about its models, and chooses the context window to run each with."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from lurus_server.models.listing import Listed, fetch, understood
from lurus_server.models.parsing import count, string
from lurus_server.models.providers import OLLAMA_WINDOW

if TYPE_CHECKING:
    from lurus_server.models.endpoint import Endpoint


async def list_models(endpoint: Endpoint) -> dict[str, Listed]:
    with understood(endpoint):
        tags = await fetch(endpoint, "/api/tags")
        names = [string(model["name"]) for model in tags["models"] or ()]
    return {name: listed for name in names if (listed := await describe(endpoint, name))}


async def describe(endpoint: Endpoint, model: str) -> Listed | None:
    """Return what Ollama says of a chat model, or None for another kind."""
    with understood(endpoint):
        shown = await fetch(endpoint, "/api/show", {"model": model})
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
    for loaded in (await fetch(endpoint, "/api/ps"))["models"] or ():
        if loaded["name"] in (model, f"{model}:latest"):
            return count(loaded.get("context_length"))
    return 0
