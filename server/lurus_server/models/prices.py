"""A model's price and context window: asked of genai-prices once, then kept in the cache."""

from __future__ import annotations

import contextlib
import os
import time
import zlib
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

import trio

from lurus_protocol import codec
from lurus_protocol.launching import python_module
from lurus_server.core.files import make_private_folder, write_atomically
from lurus_server.core.fingerprints import stamp_at
from lurus_server.process.children import run
from lurus_server.process.environment import child_environment

if TYPE_CHECKING:
    from lurus_protocol.common import Prices, Usage
    from lurus_server.config.formats import ProviderSettings

FORMAT_VERSION = 2
_LOOKUP_SECONDS = 30

Question = tuple[str, str, str]  # the arguments of `price_lookup.look_up`
UNPRICED: Question = ("", "", "")  # for a model that runs on the user's own machine
# Dollars per million tokens, each for requests whose whole input is over that many tokens.
Rate = list[tuple[int, float]]


class Tariff(TypedDict):
    """A model's prices during some period."""

    input: Rate
    output: Rate
    cacheRead: Rate
    cacheWrite: Rate
    thousandRequests: Rate
    thousandSearches: Rate
    since: NotRequired[float]  # a Unix time
    daily: NotRequired[list[float]]  # from and until, in seconds of a UTC day


class PriceEntry(TypedDict):
    """All that a price list knows of a model."""

    window: int | None
    tariffs: list[Tariff]  # the last that applies wins; none means an unknown price


_UNKNOWN: PriceEntry = {"window": None, "tariffs": []}


class PriceList:
    """The answers of genai-prices, each kept in a file of the cache."""

    def __init__(self, cache: Path) -> None:
        self._folder, self._source = cache / "prices", _source()

    def cached(self, question: Question) -> PriceEntry | None:
        if question == UNPRICED:
            return _UNKNOWN
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            stored: Any = codec.loads(self._path(question).read_bytes())
            if all(stored[key] == value for key, value in self._stamp(question).items()):
                return {"window": stored["window"], "tariffs": stored["tariffs"]}
        return None

    async def look_up(self, questions: list[Question]) -> list[PriceEntry]:
        """Return an entry for each question. One child answers those that the cache cannot."""
        known = {question: self.cached(question) for question in questions}
        if missing := [question for question, entry in known.items() if entry is None]:
            found = await _ask_child(missing)
            await trio.to_thread.run_sync(self._store, found)
            known |= found
        return [known[question] or _UNKNOWN for question in questions]

    def _store(self, entries: dict[Question, PriceEntry]) -> None:
        with contextlib.suppress(OSError):
            for question, entry in entries.items():
                make_private_folder(self._folder)
                write_atomically(self._path(question), codec.dumps(self._stamp(question) | entry))

    def _path(self, question: Question) -> Path:
        return self._folder / f"{zlib.crc32(codec.dumps(question)):08x}.json"

    def _stamp(self, question: Question) -> dict[str, object]:
        return {"version": FORMAT_VERSION, "source": self._source, "question": list(question)}


class ModelInfo:
    """What genai-prices knows of a model, looked up in the background and then cached."""

    def __init__(self, question: Question, cache: Path, nursery: trio.Nursery) -> None:
        self._question, self._nursery, self._prices = question, nursery, PriceList(cache)
        cached = self._prices.cached(question)
        self.entry = cached or _UNKNOWN  # until a look-up has ended
        self._must_look_up = cached is None
        self._looked_up: trio.Event | None = None

    def prepare(self) -> None:
        """Start the look-up, if it is needed, without waiting for it."""
        if self._must_look_up and self._looked_up is None:
            self._looked_up = trio.Event()
            self._nursery.start_soon(self._look_up, self._looked_up)

    async def wait(self) -> None:
        """Wait until the look-up is over."""
        self.prepare()
        if self._looked_up is not None and not self._looked_up.is_set():
            await self._looked_up.wait()

    async def cost(self, usage: Usage, searches: int = 0) -> float | None:
        await self.wait()
        return price(self.entry, usage, time.time(), searches)

    async def _look_up(self, done: trio.Event) -> None:
        try:
            [self.entry] = await self._prices.look_up([self._question])
        finally:
            done.set()


async def _ask_child(questions: list[Question]) -> dict[Question, PriceEntry]:
    """Ask genai-prices in a child process. A price is never worth a failure, so none is raised."""
    argv = python_module("lurus_server.models.price_lookup")
    env, stdin = child_environment(None), codec.dumps(questions)
    with contextlib.suppress(OSError, ValueError):
        ran = await run(argv, cwd="/", env=env, stdin=stdin, timeout=_LOOKUP_SECONDS)
        return dict(zip(questions, codec.loads(ran.stdout), strict=True))
    return {}


def _source() -> str:
    """Return a stamp that changes whenever genai-prices is installed anew.

    Reading its version would take 20 ms.
    """
    spec = find_spec("genai_prices")
    if not spec or not spec.origin:
        return ""
    return str(stamp_at(os.path.join(os.path.dirname(spec.origin), "data.py")))


def own_prices(settings: ProviderSettings) -> Prices | None:
    """Return the prices in a provider's settings. Cached tokens cost as input unless given."""
    if not (given := settings.get("prices")):
        return None
    return {
        "input": given["input"],
        "output": given["output"],
        "cacheRead": given.get("cacheRead", given["input"]),
        "cacheWrite": given.get("cacheWrite", given["input"]),
    }


def flat_price(prices: Prices, usage: Usage) -> float:
    millionths = (
        usage["inputTokens"] * prices["input"]
        + usage["outputTokens"] * prices["output"]
        + usage["cacheReadTokens"] * prices["cacheRead"]
        + usage["cacheWriteTokens"] * prices["cacheWrite"]
    )
    return round(millionths / 1e6, 12)


def base_prices(entry: PriceEntry, now: float) -> Prices | None:
    """Return the prices of the lowest tier."""
    tariff = _tariff(entry, now)
    return _prices(tariff, 0) if tariff else None


def price(entry: PriceEntry, usage: Usage, now: float, searches: int = 0) -> float | None:
    """Return the cost of one request in dollars, or None if its model's price is unknown."""
    if not (tariff := _tariff(entry, now)):
        return None
    whole_input = usage["inputTokens"] + usage["cacheReadTokens"] + usage["cacheWriteTokens"]
    fees = _rate(tariff["thousandRequests"], whole_input)
    fees += searches * _rate(tariff["thousandSearches"], whole_input)
    return round(flat_price(_prices(tariff, whole_input), usage) + fees / 1000, 12)


def _prices(tariff: Tariff, whole_input: int) -> Prices:
    rates = (tariff["input"], tariff["output"], tariff["cacheRead"], tariff["cacheWrite"])
    plain, output, read, written = (_rate(tiers, whole_input) for tiers in rates)
    return {"input": plain, "output": output, "cacheRead": read, "cacheWrite": written}


def _rate(tiers: Rate, whole_input: int) -> float:
    return next((dollars for start, dollars in reversed(tiers) if whole_input > start), 0)


def _tariff(entry: PriceEntry, now: float) -> Tariff | None:
    tariffs = entry["tariffs"]
    return next((t for t in reversed(tariffs) if _applies(t, now)), tariffs[0] if tariffs else None)


def _applies(tariff: Tariff, now: float) -> bool:
    if "daily" in tariff:
        start, end = tariff["daily"]
        return (now - start) % 86400 < (end - start) % 86400
    return now >= tariff.get("since", 0)
