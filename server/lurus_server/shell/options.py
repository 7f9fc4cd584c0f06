"""What a session tells its shell about the user."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Sequence

    from lurus_server.core.client import Client


async def _forget(name: str, digest: str) -> None:
    pass


class ShellOptions(NamedTuple):
    pass_env: Sequence[str] = ()
    person: Client | None = None  # None in an unattended session
    # Stores that a configuration file got this content while a command ran.
    note_written: Callable[[str, str], Awaitable[None]] = _forget
