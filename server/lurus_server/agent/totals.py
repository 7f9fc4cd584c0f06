"""What one prompt has used and done, its subagents and compactions included."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError, no_usage
from lurus_server.agent.model_config import ModelConfig
from lurus_server.models.base import Model
from lurus_server.storage.journal import Journal

if TYPE_CHECKING:
    from lurus_protocol.common import Denial, ModelTotals, Usage
    from lurus_server.storage.records import CostRecord


class _Tally:
    """The tokens and the cost of some requests."""

    def __init__(self) -> None:
        self.usage = no_usage()
        self.dollars = 0.0
        self.requests = 0
        self.priced = 0

    @property
    def cost(self) -> float | None:
        return round(self.dollars, 10) if 0 < self.priced == self.requests else None


class PromptTotals:
    """One prompt's tokens, cost and denials. Each charge is also added to the session's cost."""

    def __init__(self, journal: Journal, max_cost: float | None = None) -> None:
        self._all = _Tally()
        self._by_model = defaultdict[str, _Tally](_Tally)
        self.usage = self._all.usage
        self.denials: list[Denial] = []
        self._journal, self._max_cost = journal, max_cost
        self._guessed = 0.0  # the part of the cost that is an estimate

    @property
    def cost(self) -> float | None:
        """Return the cost, if every request had a known price and every answer told its usage."""
        return self._all.cost

    @property
    def spent(self) -> float:
        """Return the dollars that count towards the cost limit."""
        return self._all.dollars

    @property
    def session_cost(self) -> float | None:
        return self._journal.facts.cost

    @property
    def estimated(self) -> bool:
        """Tell whether the cost includes an estimate."""
        return self.cost is not None and self._guessed > 0

    def of_side_model(self, config: ModelConfig) -> ModelTotals | None:
        """Return the side model's part, if it has one and is not the main model too."""
        name = config.session.side_model
        if name not in self._by_model or name == config.choice.model.name:
            return None
        tally = self._by_model[name]
        return {"model": name, "usage": tally.usage, "costUsd": tally.cost}

    async def charge(self, model: Model, usage: Usage, cost: float | None = None) -> float | None:
        """Count an answer. `cost` is the provider's own figure, if it gave one."""
        for tally in self._tallies(model):
            tally.requests += 1
            for kind, tokens in usage.items():
                tally.usage[kind] = tally.usage.get(kind, 0) + tokens  # type: ignore[literal-required,operator]
        # No request is free of tokens: a server that reports none leaves the cost unknown.
        if cost is None and usage["totalTokens"]:
            cost = await model.cost(usage)
        if cost is not None:
            self._add_cost(model, cost)
        return cost

    async def guess(self, model: Model, sent: int, received: int, cached: int = 0) -> None:
        """Count the estimated tokens of a request that is billed though no usage came."""
        cached = min(cached, sent)
        usage = no_usage()
        usage["inputTokens"], usage["outputTokens"] = sent - cached, received
        usage["cacheReadTokens"] = cached
        for tally in self._tallies(model):
            tally.requests += 1  # first, since a cancelled prompt cannot wait for a price
        if (cost := await model.cost(usage)) is not None:
            self._guessed += cost
            self._add_cost(model, cost)

    async def require_price(self, model: Model) -> None:
        """Raise if there is a cost limit that requests to this model could not be held to."""
        if self._max_cost is not None and await model.cost(no_usage()) is None:
            problem = f"The price of {model.name} is unknown, so a cost limit cannot be kept."
            raise LurusError("unknown_price", f"{problem} Limit turns or time instead.")

    async def check_cost(self, model: Model) -> None:
        """Raise at the cost limit. A request that has begun is paid in full, so may pass it."""
        await self.require_price(model)
        if self._max_cost is not None and self.spent >= self._max_cost:
            spent = f"${self.spent:.4f}"
            if self._guessed:
                spent += f", of which ${self._guessed:.4f} is an estimate"
            problem = f"The prompt has cost {spent}, and its limit is ${self._max_cost:g}."
            raise LurusError("max_cost", f"{problem} Raise the limit, or narrow the task.")

    def _tallies(self, model: Model) -> tuple[_Tally, _Tally]:
        return self._all, self._by_model[model.name]

    def _add_cost(self, model: Model, dollars: float) -> None:
        for tally in self._tallies(model):
            tally.dollars += dollars
            tally.priced += 1
        record: CostRecord = {"kind": "cost", "totalUsd": self._journal.facts.cost_with(dollars)}
        try:
            self._journal.append(record)
        except LurusError:  # the money is spent all the same, and the next total includes it
            self._journal.facts.apply(record)
