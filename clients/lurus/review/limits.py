"""Shares the review's turns and money among prompts that run side by side.

Each prompt gets a share as its own limit, which the daemon enforces, and gives back what it did not
use. A request's cost is known only once it is paid, so under a cost limit a second prompt starts
only when there is room for the dearest request so far.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.events import Done


class Share(NamedTuple):
    turns: int | None
    cost: float | None

    def fields(self) -> dict[str, float]:
        fields = {"maxTurns": self.turns, "maxCostUsd": self.cost}
        return {name: value for name, value in fields.items() if value is not None}


class Limits:
    def __init__(self, max_turns: int | None, max_cost: float | None) -> None:
        self._max_turns, self._max_cost = max_turns, max_cost
        self._turns, self._cost = max_turns or math.inf, max_cost or math.inf  # in no share
        self._dearest: float | None = None
        self._running = 0
        self._changed = trio.lowlevel.ParkingLot()

    async def take(self, among: int) -> Share:
        """Wait for a share, as one of `among` prompts. Raises once the review has used all."""
        while self._running and not self._has_room():
            await self._changed.park()
        if self._turns < 1:
            problem = f"The limit of {self._max_turns} model requests was reached."
            raise LurusError("max_turns", f"{problem} Raise it, or review a smaller change.")
        if self._cost <= 0:
            problem = f"The limit of ${self._max_cost:g} was reached."
            raise LurusError("max_cost", f"{problem} Raise it, or review a smaller change.")
        among = max(1, among - self._running)
        turns = self._max_turns and max(1, int(self._turns) // among)
        cost = self._max_cost and min(self._cost, max(self._cost / among, self._dearest or 0))
        self._turns -= turns or 0
        self._cost -= cost or 0
        self._running += 1
        return Share(turns, cost)

    def note_request(self, cost: float) -> None:
        self._dearest = max(self._dearest or 0, cost)
        self._changed.unpark_all()

    def give_back(self, share: Share, done: Done) -> None:
        """Return what the prompt left of its share. One of unknown cost counts as using it all."""
        self._turns += (share.turns or 0) - done["turns"]
        if share.cost and done["costUsd"] is not None:
            self._cost = round(self._cost + share.cost - done["costUsd"], 10)
        self._running -= 1
        self._changed.unpark_all()

    def _has_room(self) -> bool:
        affordable = self._dearest is not None and self._cost > self._dearest
        return self._turns >= 1 and (self._max_cost is None or affordable)
