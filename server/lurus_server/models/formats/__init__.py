"""The wire formats, of which only the one in use is imported.

Each format has an `Encoder`, which builds requests, and in its `_stream` module a `Decoder`, which
reads events. They do no I/O.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Protocol, cast

if TYPE_CHECKING:
    from collections.abc import Callable

    from lurus_server.core.conversation import Epoch
    from lurus_server.models.base import Options
    from lurus_server.models.families import Reasoning
    from lurus_server.models.parsing import Parser
    from lurus_server.models.providers import Provider
    from lurus_server.models.transcript import Transcript


class Format(Protocol):
    PATH: str
    Encoder: Callable[[Epoch, Provider, str], Transcript]
    Decoder: Callable[[], Parser]
    reasoning: Callable[[Provider, str, Options, int | None], Reasoning]


def load_format(api: str) -> Format:
    return cast("Format", importlib.import_module(f"{__name__}.{api.replace('-', '_')}"))
