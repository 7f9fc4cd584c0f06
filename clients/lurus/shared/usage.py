"""Adds up what several prompts have used."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from lurus_protocol.errors import no_usage

if TYPE_CHECKING:
    from lurus_protocol.common import ModelTotals, Usage


def sum_usage(usages: Iterable[Any]) -> Usage:
    total: Any = no_usage()
    for usage in usages:
        for name, tokens in usage.items():
            total[name] = total.get(name, 0) + tokens
    return total  # type: ignore[no-any-return]


def sum_costs(bills: Iterable[tuple[float | None, object]]) -> float | None:
    """Add up costs, each given with whether it had an answer. None if such a cost is unknown.

    A request that broke off may have an estimated cost with no answer or tokens.
    """
    costs = [cost for cost, had_answer in bills if cost is not None or had_answer]
    return None if None in costs else round(sum(cost or 0 for cost in costs), 10)


def sum_parts(parts: Iterable[ModelTotals | None]) -> ModelTotals | None:
    """Add up the side model's parts. Reused results may be of another, so all are named."""
    if not (given := [part for part in parts if part]):
        return None
    return {
        "model": ", ".join(dict.fromkeys(part["model"] for part in given)),
        "usage": sum_usage(part["usage"] for part in given),
        "costUsd": sum_costs((part["costUsd"], True) for part in given),
    }
