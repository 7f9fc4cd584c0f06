"""The money and the model requests that prompts running side by side may use in all.

A prompt first takes a `Share`, in the order of asking, and gives it back when it has ended.

Requests can be counted in advance. So a share reserves some of them, which the daemon enforces as
the prompt's `maxTurns`, and those that it does not use become free again.

A request's cost is known only once it is paid, so money is not reserved. Each running prompt is
expected to cost as much as the dearest so far, and another starts only while that leaves something
over. The first therefore runs alone until it has paid for a request. If the cost of a prompt stays
unknown, nothing can be said of what is left, and no other starts.

A caller that can go on with a prompt that outgrew its share asks as one of several, and gets only
that fraction of the free requests and of the money that is left. Any other gets all that is left.

The attempts at one prompt have a budget of their own, `within` that prompt's share. What they pay
counts against both.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.events import Done


class Share:
    """One prompt's part of a budget."""

    def __init__(self, budget: Budget, among: int = 1) -> None:
        self.budget = budget
        self.among = among  # its `maxCostUsd` is what is left, divided by this
        self.turns = 0  # reserved while it runs, and then used
        self.cost = 0.0  # paid so far


class Budget:
    """The limits of a whole batch or review, and what its prompts have used of them."""

    def __init__(
        self,
        max_cost: float | None,
        max_turns: int | None,
        remedy: str,
        within: Share | None = None,
    ) -> None:
        """Set the limits, each of which may be None. `remedy` ends the error of reaching one."""
        self._within = within
        self._max_cost = max_cost or math.inf
        if within:
            self._max_cost = min(self._max_cost, within.budget.money_left)
        self._max_turns = max_turns or math.inf
        self._remedy = remedy
        self._running: set[Share] = set()
        self._ended = Share(self)  # the sum of all that were given back
        self._dearest: float | None = None
        self._has_unknown_cost = False
        self._line = trio.StrictFIFOLock()
        self._changed = trio.lowlevel.ParkingLot()

    @property
    def cost(self) -> float | None:
        """What the prompts that have ended have cost, or None if that is unknown."""
        return None if self._has_unknown_cost else round(self._ended.cost, 10)

    @property
    def money_left(self) -> float:
        paid = self._ended.cost + sum(share.cost for share in self._running)
        outer = self._within.budget.money_left if self._within else math.inf
        return min(outer, round(self._max_cost - paid, 10))

    @contextlib.asynccontextmanager
    async def share(self, among: int = 1) -> AsyncIterator[Share]:
        """Wait for a share, as one of `among` prompts. Raises once a limit is reached."""
        async with self._line:
            while self._running and not self._has_room():
                await self._changed.park()
            self._check()
            share = Share(self, among)
            if self._max_turns != math.inf:
                share.turns = max(1, int(self._free_turns) // max(1, among - len(self._running)))
            self._running.add(share)
        try:
            yield share
        finally:
            self._running.remove(share)
            self._ended.turns += share.turns
            self._ended.cost += share.cost
            self._changed.unpark_all()

    def limited(self, prompt: dict[str, Any], share: Share) -> dict[str, Any]:
        """Return a `prompt` request with the limits of its share. Raises if no money is left."""
        if self.money_left <= 0:
            raise self.cost_error()
        if share.turns:
            prompt = prompt | {"maxTurns": share.turns}
        money = self.money_left / share.among
        if money < prompt.get("maxCostUsd", math.inf):
            prompt = prompt | {"maxCostUsd": money}
        return prompt

    def charge(self, share: Share, cost: float) -> None:
        share.cost += cost
        self._dearest = max(self._dearest or 0, share.cost)
        self._changed.unpark_all()
        if self._within:
            self._within.budget.charge(self._within, cost)

    def record_end(self, share: Share, done: Done) -> None:
        """Take a prompt's totals, which cover what no turn reported, such as a compaction."""
        share.turns = done["turns"]
        if done["costUsd"] is not None:
            self.charge(share, done["costUsd"] - share.cost)
        elif done["status"] == "success" or (done["error"] and done["error"]["code"] == "max_cost"):
            self._has_unknown_cost = True
            if self._within:
                self._within.budget._has_unknown_cost = True

    def cost_error(self) -> LurusError:
        if self._within and self._within.budget.money_left <= 0:
            return self._within.budget.cost_error()
        paid = self._max_cost - self.money_left
        reached = "nearly reached" if self.money_left > 0 else "reached"
        problem = f"The limit of ${self._max_cost:g} was {reached}, with ${paid:.4f} spent."
        return LurusError("max_cost", f"{problem} {self._remedy}")

    @property
    def _free_turns(self) -> float:
        return self._max_turns - self._ended.turns - sum(share.turns for share in self._running)

    def _has_room(self) -> bool:
        if self._free_turns < 1:
            return False
        if self._max_cost == math.inf:
            return True
        if self._dearest is None:
            return False
        expected = self._ended.cost + self._dearest * len(self._running)
        return round(expected, 10) < self._max_cost

    def _check(self) -> None:
        if self._free_turns < 1:
            problem = f"The limit of {self._max_turns} model requests was reached."
            raise LurusError("max_turns", f"{problem} {self._remedy}")
        if self.money_left <= 0:
            raise self.cost_error()
        if self._has_unknown_cost and self._max_cost != math.inf:
            problem = "The server reports no token counts, so a limit on the total cannot be kept."
            remedy = "Leave it out; in a batch, use --max-cost for each prompt."
            raise LurusError("unknown_price", f"{problem} {remedy}")
