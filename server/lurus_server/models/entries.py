"""Describes a provider's models for a picker, from settings, the server, price lists and names."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from lurus_server.models import families
from lurus_server.models.base import Options
from lurus_server.models.formats import load_format
from lurus_server.models.prices import base_prices, own_prices

if TYPE_CHECKING:
    from lurus_protocol.common import Effort
    from lurus_protocol.results import ModelEntry
    from lurus_server.models.listing import Listed
    from lurus_server.models.prices import PriceEntry
    from lurus_server.models.providers import Provider

_EFFORTS: tuple[Effort, ...] = ("low", "medium", "high", "max")


def describe(provider: Provider, model: str, listed: Listed, known: PriceEntry) -> ModelEntry:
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
