"""A model's price and context window: asked of genai-prices once, then kept in the cache."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import zlib
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol import codec
from lurus_server.core.files import make_private_folder, write_atomically

if TYPE_CHECKING:
    from pathlib import Path
    from typing import NotRequired, TypedDict

    from lurus_protocol.common import Prices, Usage
    from lurus_server.config.formats import ProviderSettings

    Question = tuple[str, str, str]  # the arguments of `price_lookup.look_up`

    # Dollars per million tokens, each for requests whose whole input is over that many tokens.
    Rate = list[tuple[int, float]]

    class Tariff(TypedDict):
        input: Rate
        output: Rate
        cacheRead: Rate
        cacheWrite: Rate
        thousandRequests: Rate
        thousandSearches: Rate
        since: NotRequired[float]  # a Unix time
        daily: NotRequired[list[float]]  # from and until, in seconds of a UTC day

    class PriceEntry(TypedDict):
        window: int | None
        tariffs: list[Tariff]  # the last that applies wins; none means an unknown price


FORMAT_VERSION = 2
_LOOKUP_SECONDS = 30
_UNKNOWN: PriceEntry = {"window": None, "tariffs": []}


class ModelInfo:
    """A model's prices and context window. This base class stands for an unknown model."""

    _entry: PriceEntry | None = _UNKNOWN

    @property
    def window(self) -> int | None:
        return self._entry["window"] if self._entry else None

    def prepare(self) -> None:
        """Start the look-up, if it is needed, without waiting for it."""

    async def wait(self) -> None:
        """Waits until the look-up is over."""

    async def cost(self, usage: Usage, searches: int = 0) -> float | None:
        await self.wait()
        return price(self._entry or _UNKNOWN, usage, time.time(), searches)


class ListedModelInfo(ModelInfo):
    def __init__(self, question: Question, cache: Path, nursery: trio.Nursery) -> None:
        self._question = question
        self._stamp = {"version": FORMAT_VERSION, "source": _source(), "question": list(question)}
        self._path = cache / "prices" / f"{zlib.crc32(codec.dumps(question)):08x}.json"
        self._nursery = nursery
        self._entry = self._cached()
        self._looked_up: trio.Event | None = None

    def prepare(self) -> None:
        if not self._entry and self._looked_up is None:
            self._looked_up = trio.Event()
            self._nursery.start_soon(self._look_up, self._looked_up)

    async def wait(self) -> None:
        self.prepare()
        if not self._entry and self._looked_up is not None:
            await self._looked_up.wait()

    def _cached(self) -> PriceEntry | None:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            stored: Any = codec.loads(self._path.read_bytes())
            if all(stored[key] == value for key, value in self._stamp.items()):
                return {"window": stored["window"], "tariffs": stored["tariffs"]}
        return None

    async def _look_up(self, done: trio.Event) -> None:
        try:
            [self._entry] = [entry] = await look_up([self._question])
            if entry is not _UNKNOWN:
                with contextlib.suppress(OSError):
                    make_private_folder(self._path.parent)
                    write_atomically(self._path, codec.dumps(self._stamp | entry))
        finally:
            self._entry = self._entry or _UNKNOWN
            done.set()


async def look_up(questions: list[Question]) -> list[PriceEntry]:
    """Ask genai-prices in a child process. A price is never worth a failure, so none is raised."""
    from lurus_server.process.children import run
    from lurus_server.process.environment import child_environment

    argv = [sys.executable, "-P", "-m", "lurus_server.models.price_lookup"]
    env, stdin = child_environment(None), codec.dumps(questions)
    with contextlib.suppress(OSError, ValueError):
        ran = await run(argv, cwd="/", env=env, stdin=stdin, timeout=_LOOKUP_SECONDS)
        return list(codec.loads(ran.stdout))
    return [_UNKNOWN] * len(questions)


def _source() -> str:
    """Returns a stamp that changes whenever genai-prices is installed anew.

    Reading its version would take 20 ms.
    """
    spec = find_spec("genai_prices")
    if not spec or not spec.origin:
        return ""
    data = os.stat(os.path.join(os.path.dirname(spec.origin), "data.py"))
    return f"{data.st_size}-{data.st_mtime_ns}"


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
    if not (tariff := _tariff(entry, now)):
        return None
    rates = (tariff["input"], tariff["output"], tariff["cacheRead"], tariff["cacheWrite"])
    plain, output, read, written = (tiers[0][1] if tiers else 0 for tiers in rates)
    return {"input": plain, "output": output, "cacheRead": read, "cacheWrite": written}


def _tariff(entry: PriceEntry, now: float) -> Tariff | None:
    tariffs = entry["tariffs"]
    return next((t for t in reversed(tariffs) if _applies(t, now)), tariffs[0] if tariffs else None)


def price(entry: PriceEntry, usage: Usage, now: float, searches: int = 0) -> float | None:
    if not (tariff := _tariff(entry, now)):
        return None
    whole_input = usage["inputTokens"] + usage["cacheReadTokens"] + usage["cacheWriteTokens"]

    def rate(tiers: Rate) -> float:
        return next((dollars for start, dollars in reversed(tiers) if whole_input > start), 0)

    millionths = (
        usage["inputTokens"] * rate(tariff["input"])
        + usage["outputTokens"] * rate(tariff["output"])
        + usage["cacheReadTokens"] * rate(tariff["cacheRead"])
        + usage["cacheWriteTokens"] * rate(tariff["cacheWrite"])
        + 1000 * rate(tariff["thousandRequests"])
        + 1000 * searches * rate(tariff["thousandSearches"])
    )
    return round(millionths / 1e6, 12)


def _applies(tariff: Tariff, now: float) -> bool:
    if "daily" in tariff:
        start, end = tariff["daily"]
        return (now - start) % 86400 < (end - start) % 86400
    return now >= tariff.get("since", 0)
