"""The wire formats, of which only the one in use is imported.

Each has a `Transcript`, which builds requests, and in its `_stream` module a `StreamParser`, which
reads events. They do no I/O.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import NamedTuple

from lurus_server.core.conversation import Epoch
from lurus_server.models.base import Options
from lurus_server.models.families import Reasoning
from lurus_server.models.formats.parsing import StreamParser
from lurus_server.models.formats.transcript import Transcript
from lurus_server.models.providers import Provider


class Format(NamedTuple):
    """One API's way to ask and to answer."""

    path: str
    transcript: Callable[[Epoch, Provider, str], Transcript]
    parser: Callable[[], StreamParser]
    reasoning: Callable[[Provider, str, Options, int | None], Reasoning]


def load_format(api: str) -> Format:
    found: Format = importlib.import_module(f"{__name__}.{api.replace('-', '_')}").FORMAT
    return found
