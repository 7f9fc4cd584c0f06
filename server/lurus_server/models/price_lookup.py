"""A child process that prints what genai-prices knows of some models, so that the daemon need not
import it (0.15 s and 30 MB)."""

from __future__ import annotations

import json
import sys
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import TYPE_CHECKING

from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

if TYPE_CHECKING:  # it imports trio, and a first prompt waits for this process
    from lurus_server.models.prices import PriceEntry, Rate, Tariff


def look_up(model: str, price_list: str, url: str) -> PriceEntry:
    """Return a model's prices and context window.

    A server with no price list of its own is taken for a gateway to the model's maker.
    """
    snapshot = get_snapshot()
    for provider_id, address in [(price_list, None)] if price_list else [(None, url), (None, None)]:
        try:
            provider = snapshot.find_provider(model.lower(), provider_id, address)
        except LookupError:
            continue
        if found := provider.find_model(model.lower(), all_providers=snapshot.providers):
            return entry_of(found)
        break
    return {"window": None, "tariffs": []}


def entry_of(model: types.ModelInfo) -> PriceEntry:
    listed = model.prices
    if isinstance(listed, types.ModelPrice):
        listed = [types.ConditionalPrice(prices=listed)]
    return {"window": model.context_window, "tariffs": [_tariff(price) for price in listed]}


def _tariff(conditional: types.ConditionalPrice) -> Tariff:
    prices, constraint = conditional.prices, conditional.constraint
    plain = _rate(prices.input_mtok)
    tariff: Tariff = {
        "input": plain,
        "output": _rate(prices.output_mtok),
        "cacheRead": _rate(prices.cache_read_mtok) or plain,
        "cacheWrite": _rate(prices.cache_write_mtok) or plain,
        "thousandRequests": _rate(prices.requests_kcount),
        "thousandSearches": _rate(prices.web_searches_kcount),
    }
    if isinstance(constraint, types.StartDateConstraint):
        tariff["since"] = datetime.combine(constraint.start_date, time(), UTC).timestamp()
    elif constraint:
        tariff["daily"] = list(map(_second_of_day, (constraint.start_time, constraint.end_time)))
    return tariff


def _rate(price: Decimal | types.TieredPrices | None) -> Rate:
    if isinstance(price, types.TieredPrices):
        return [(-1, float(price.base)), *((t.start, float(t.price)) for t in price.tiers)]
    return [] if price is None else [(-1, float(price))]


def _second_of_day(moment: time) -> float:
    day = datetime.fromtimestamp(0, UTC).date()
    return datetime.combine(day, moment, moment.tzinfo or UTC).timestamp() % 86400


if __name__ == "__main__":
    json.dump([look_up(*question) for question in json.load(sys.stdin)], sys.stdout)
