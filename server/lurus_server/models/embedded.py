"""The provider `local`: llama.cpp's server, spoken to like any compatible one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.models.endpoint import Endpoint
from lurus_server.models.local.server import LocalServer
from lurus_server.models.prices import ModelInfo
from lurus_server.models.providers import Provider
from lurus_server.models.remote import RemoteModel

if TYPE_CHECKING:
    from pathlib import Path

    import trio

    from lurus_server.config.formats import ProviderSettings
    from lurus_server.models.base import Listener
    from lurus_server.models.endpoint import Pools

# A long prompt on a few cores takes many minutes before its first token.
STALL_SECONDS = 3600


def embedded_model(name: str, cache: Path, nursery: trio.Nursery, pools: Pools) -> RemoteModel:
    server = LocalServer(name.partition("/")[2], cache, nursery)
    settings: ProviderSettings = {
        "stallSeconds": STALL_SECONDS,
        "contextWindow": server.context_window,
        "extraBody": server.extra_body,
    }
    provider = Provider("local", settings, dialect="local")

    async def reach(listener: Listener) -> Endpoint:
        url, key = await server.endpoint(listener.progress)
        settings["contextWindow"] = server.context_window  # which the running model may lower
        return Endpoint(provider, url, key, pools)

    model = RemoteModel(provider, "local", reach, ModelInfo())
    model.name, model.small = name, server.small
    return model
