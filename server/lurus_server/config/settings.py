"""The five settings: where each comes from, and saving them as defaults."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from lurus_protocol.flags import DEFAULT_SETTINGS
from lurus_server.config.home import Home

if TYPE_CHECKING:
    from lurus_protocol.common import Settings
    from lurus_server.core.reporter import Reporter

_NAMES = ("model", *DEFAULT_SETTINGS)


def resolve_settings(
    files: Iterable[Mapping[str, Any]], given: Settings, resumed: Settings | None = None
) -> tuple[Settings, frozenset[str]]:
    """Return the settings in force, and the names of those that somebody chose.

    From weakest to strongest: defaults, `files` in their order, `resumed`, the environment,
    and what was `given` by flag or request.
    """
    chosen: Any = {name: file[name] for file in files for name in _NAMES if name in file}
    # A journal holds all five, so a default in it overrides a file without being a choice.
    for name, value in (resumed or {}).items():
        if name in chosen or value != DEFAULT_SETTINGS.get(name):
            chosen[name] = value
    if model := os.environ.get("LURUS_MODEL", "").strip():
        chosen["model"] = model
    chosen |= given
    return DEFAULT_SETTINGS | chosen, frozenset(chosen)


async def save_defaults(home: Home, settings: Any, reporter: Reporter) -> None:
    """Make `settings` the user's defaults, and tell the client."""
    if not settings:
        return
    async with home.settings.edit() as stored:
        stored.update(settings)
    reporter.emit(
        {
            "type": "system",
            "subtype": "settings_saved",
            **reporter.address,
            "settings": settings,
            "path": str(home.settings.path),
        }
    )
