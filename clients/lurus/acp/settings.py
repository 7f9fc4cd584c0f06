"""Keeps a session's settings as the editor shows them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus.acp import choices
from lurus.acp.editor import Json
from lurus.acp.view import View

if TYPE_CHECKING:
    from lurus_protocol.requests import ModelEntry


class ShownSettings:
    """The `values` in force, and those that were `picked` since the session was made."""

    def __init__(self, view: View, models: list[ModelEntry]) -> None:
        """The caller fills in `models` once they are known."""
        self._view, self._models = view, models
        self.values: Json = {}
        self.picked: Json = {}
        """Passed on each opening, or the flags would override them."""

    def state(self) -> Json:
        return {"modes": choices.modes(self.values), "configOptions": self.config_options()}

    def config_options(self) -> list[Json]:
        return choices.config_options(self.values, self._models)

    def publish(self) -> None:
        self._view.update("config_option_update", configOptions=self.config_options())

    def pick(self, name: str, value: str) -> None:
        """Take a choice that the daemon cannot be told yet."""
        self.picked[name] = value
        self.adopt(self.values | self.picked)

    def follow(self, values: Json) -> None:
        """Take the values after a change in the daemon, whoever asked for it."""
        self.picked |= {name: new for name, new in values.items() if new != self.values.get(name)}
        self.adopt(values)

    def adopt(self, values: Json) -> None:
        before, self.values = self.values, values
        if before and values["mode"] != before["mode"]:
            self._view.update("current_mode_update", currentModeId=values["mode"])
        if before and values != before:
            self.publish()
