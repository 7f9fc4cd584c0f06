"""Validation by pydantic's core, from schemas that `scripts/generate.py` compiled ahead of time.

Importing pydantic and building the same validators at start would add about 60 ms to every run.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path

import orjson
from pydantic_core import SchemaValidator, ValidationError

COMPILED = Path(__file__).with_name("compiled")
_SHOWN_PROBLEMS = 5


@cache
def validator(name: str) -> SchemaValidator:
    """`name` is a key of `COMPILED_TYPES` in `scripts/generate.py`."""
    return SchemaValidator(orjson.loads((COMPILED / f"{name}.json").read_bytes()))


def explain(error: ValidationError, skip: int = 0) -> str:
    """Where and why, without the first `skip` parts of each place. Never quotes a value."""
    problems = []
    for problem in error.errors(include_url=False, include_input=False)[:_SHOWN_PROBLEMS]:
        place = ".".join(str(part)[:80] for part in problem["loc"][skip:])
        reason = "unknown field" if problem["type"] == "extra_forbidden" else problem["msg"]
        problems.append(f"{place}: {reason}" if place else reason)
    return "; ".join(problems)
