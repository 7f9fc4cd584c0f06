"""Validation by pydantic's core, from schemas that `scripts/generate.py` compiled ahead of time.

Importing pydantic and building the same validators at start would add about 60 ms to every run.
"""

from __future__ import annotations

import importlib.util
import sys
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

COMPILED = Path(__file__).with_name("compiled")
_SHOWN_PROBLEMS = 5


def _load_extension() -> Any:
    """Load pydantic-core's compiled module without its package, whose type hints take 9 ms."""
    name = "pydantic_core._pydantic_core"
    if name not in sys.modules:
        package: Any = importlib.util.find_spec("pydantic_core")
        spec: Any = PathFinder.find_spec(name, package.submodule_search_locations)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


if TYPE_CHECKING:
    from pydantic_core import SchemaError as SchemaError
    from pydantic_core import SchemaValidator as SchemaValidator
    from pydantic_core import ValidationError as ValidationError
else:
    SchemaError = _load_extension().SchemaError
    SchemaValidator = _load_extension().SchemaValidator
    ValidationError = _load_extension().ValidationError


@cache
def validator(name: str) -> SchemaValidator:
    """Return the validator for `name`, a key of `COMPILED_TYPES` in `scripts/generate.py`."""
    return SchemaValidator(orjson.loads((COMPILED / f"{name}.json").read_bytes()))


def explain(error: ValidationError, skip: int = 0) -> str:
    """Say where and why, without the first `skip` parts of each place. Never quote a value."""
    problems = []
    for problem in error.errors(include_url=False, include_input=False)[:_SHOWN_PROBLEMS]:
        place = ".".join(str(part)[:80] for part in problem["loc"][skip:])
        reason = "unknown field" if problem["type"] == "extra_forbidden" else problem["msg"]
        problems.append(f"{place}: {reason}" if place else reason)
    return "; ".join(problems)
