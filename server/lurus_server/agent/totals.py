"""What one prompt has used and done, its subagents and compactions included."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError, no_usage

if TYPE_CHECKING:
    from lurus_protocol.common import Denial, Usage
    from lurus_server.models.base import Model


class PromptTotals:
    def __init__(self, max_cost: float | None = None) -> None:
        self.usage = no_usage()
        self.denials: list[Denial] = []
        self._max_cost = max_cost
        self._cost = 0.0
        self._guessed = 0.0  # the part of it that is an estimate
        self._charges = 0
        self._priced = 0

    @property
    def cost(self) -> float | None:
        """Return the cost, if every request had a known price and every answer told its usage."""
        return round(self._cost, 10) if 0 < self._priced == self._charges else None

    @property
    def estimated(self) -> bool:
        """Tell whether the cost includes an estimate."""
        return self.cost is not None and self._guessed > 0

    async def charge(self, model: Model, usage: Usage, cost: float | None = None) -> float | None:
        """Count an answer. `cost` is the provider's own figure, if it gave one."""
        for kind, tokens in usage.items():
            self.usage[kind] = self.usage.get(kind, 0) + tokens  # type: ignore[literal-required,operator]
        self._charges += 1
        # No request is free of tokens: a server that reports none leaves the cost unknown.
        if cost is None and usage["totalTokens"]:
            cost = await model.cost(usage)
        if cost is not None:
            self._cost += cost
            self._priced += 1
        return cost

    async def guess(self, model: Model, sent: int, received: int, cached: int = 0) -> None:
        """Count the estimated tokens of a request that is billed though no usage came."""
        cached = min(cached, sent)
        usage = no_usage()
        usage["inputTokens"], usage["outputTokens"] = sent - cached, received
        usage["cacheReadTokens"] = cached
        self._charges += 1  # first, since a cancelled prompt cannot wait for a price
        if (cost := await model.cost(usage)) is not None:
            self._cost += cost
            self._guessed += cost
            self._priced += 1

    async def check_cost(self, model: Model) -> None:
        """Raise at the cost limit. A request that has begun is paid in full, so may pass it."""
        if self._max_cost is None:
            return
        if await model.cost(no_usage()) is None:
            problem = f"The price of {model.name} is unknown, so a cost limit cannot be kept."
            raise LurusError("unknown_price", f"{problem} Limit turns or time instead.")
        if self._cost >= self._max_cost:
            spent = f"${self._cost:.4f}"
            if self._guessed:
                spent += f", of which ${self._guessed:.4f} is an estimate"
            problem = f"The prompt has cost {spent}, and its limit is ${self._max_cost:g}."
            raise LurusError("max_cost", f"{problem} Raise the limit, or narrow the task.")
