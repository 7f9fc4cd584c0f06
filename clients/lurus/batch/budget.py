"""Enforces `--max-total-cost` for prompts that run side by side.

A request's cost is known only once it is paid. So each running prompt is expected to cost as much
as the dearest so far, and another starts only while that leaves something over.
"""

from __future__ import annotations

import math

from lurus_protocol.errors import LurusError


class Budget:
    def __init__(self, limit: float | None) -> None:
        self._limit = limit or math.inf
        self._finished = 0.0
        self._running: dict[int, float] = {}  # by the prompt's number
        self._dearest: float | None = None

    @property
    def left(self) -> float:
        """Return the money that is left, which is infinite without a limit."""
        return round(self._limit - self._finished - sum(self._running.values()), 10)

    @property
    def has_room(self) -> bool:
        """Return whether another prompt may start beside those that run."""
        if not self._running or self._limit == math.inf:
            return True
        if self._dearest is None:
            return False
        return round(self._finished + self._dearest * len(self._running), 10) < self._limit

    def start(self, number: int) -> None:
        self._running[number] = 0

    def charge(self, number: int, cost: float) -> None:
        self._running[number] += cost
        self._dearest = max(self._dearest or 0, self._running[number])

    def finish(self, number: int, total: float | None) -> None:
        """Record a prompt's final cost, which covers what no turn reported, like a compaction."""
        if total is not None:
            self.charge(number, total - self._running[number])
        self._finished += self._running.pop(number)

    def error(self) -> LurusError:
        spent = self._limit - self.left
        problem = f"The batch has cost ${spent:.4f}, and --max-total-cost is ${self._limit:g}."
        return LurusError("max_cost", f"{problem} Raise it; with --state, the batch goes on there.")
