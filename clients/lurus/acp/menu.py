"""Keeps the editor's menu of a session's `/name` commands up to date."""

from __future__ import annotations

from collections.abc import Mapping

from lurus.acp.editor import Json
from lurus.acp.link import Link
from lurus.acp.view import View
from lurus_protocol.errors import LurusError


class Menu:
    """The daemon's commands and ours. `own` has the description and the hint of each of ours."""

    def __init__(
        self, link: Link, view: View, session_id: str, own: Mapping[str, tuple[str, str]]
    ) -> None:
        self._link, self._view, self._id, self._own = link, view, session_id, own
        self._commands: list[Json] = []
        self.hidden: set[str] = set()
        """The names of the daemon's commands that one of ours hides."""

    async def publish(self, *, again: bool = True) -> None:
        """Send the commands, or without `again` only a change. This may wait for MCP servers."""
        link, request = self._link, {"type": "commands", "sessionId": self._id}
        try:
            others = (await link.request(request))["commands"] if link.is_open(self._id) else []
        except LurusError:  # it has closed meanwhile
            return
        entries = {each["name"]: (each["description"], each["argumentHint"]) for each in others}
        before, self.hidden = self._commands, entries.keys() & self._own.keys()
        self._commands = [
            {"name": name, "description": about, **({"input": {"hint": hint}} if hint else {})}
            for name, (about, hint) in {**entries, **self._own}.items()
        ]
        if again or before != self._commands:
            self._view.update("available_commands_update", availableCommands=self._commands)
