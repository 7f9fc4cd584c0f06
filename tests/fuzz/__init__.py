"""Fuzz targets for everything that lurus parses itself.

An input is the name of a target's part, a line feed, and the bytes that this part is to parse.
A target is a module with:

- `PARTS`: by name, a function from bytes to assertions;
- `SEEDS`: by part, valid inputs for mutation to start from;
- `SOURCES`: the modules under test, whose string constants make the dictionary.
"""

import importlib
import random
import zlib

TARGETS = (
    "protocol",
    "streams",
    "servers",
    "journals",
    "batch",
    "diffs",
    "policy",
    "extensions",
    "mcp_servers",
    "tools",
    "network",
    "terminals",
    "checkouts",
    "bot",
)
HANG_SECONDS = 10  # of CPU, for what should take milliseconds


def load(name):
    return importlib.import_module(f"fuzz.{name}")


def check(target, data):
    name, _, body = data.partition(b"\n")
    if part := target.PARTS.get(name.decode(errors="replace")):
        part(body)


def seeds(target):
    return [
        f"{part}\n".encode() + (body if isinstance(body, bytes) else body.encode())
        for part, bodies in target.SEEDS.items()
        for body in bodies
    ]


def chunks(data):
    """`data` cut in places that depend on it alone, so that a failure repeats."""
    dice = random.Random(zlib.crc32(data))
    longest = max(dice.choice((3, 40, 400)), len(data) // 30)
    start = 0
    while start < len(data):
        yield data[start : (start := start + dice.randint(1, longest))]
