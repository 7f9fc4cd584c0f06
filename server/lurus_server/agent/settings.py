"""The settings that may change while a session is open, and telling the client of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from lurus_server.agent.context.history import History
from lurus_server.agent.model_config import ModelChoice, ModelConfig, ModelSource, SessionModels
from lurus_server.agent.toolbox import Toolbox
from lurus_server.core.reporter import Reporter
from lurus_server.environment.environment import Environment
from lurus_server.models.base import Options
from lurus_server.project.configuration import not_trusted
from lurus_server.sandbox.gaps import sandbox_gaps
from lurus_server.sandbox.kinds import sandbox_kind
from lurus_server.storage.titles import given_title

if TYPE_CHECKING:
    from lurus_protocol.common import Approvals, Settings, SettingsChange
    from lurus_server.storage.records import Record


class SessionSettings:
    """A session's model, mode and approvals. The values themselves are the journal's facts.

    A prompt keeps the model and mode that it was accepted with, except that a turn which is held
    up takes a new model. `approvals` applies at once.
    """

    def __init__(
        self,
        environment: Environment,
        toolbox: Toolbox,
        history: History,
        models: ModelSource,
        settings: Settings,
        chosen: frozenset[str],
    ) -> None:
        """Put the first `settings` in force. `chosen` names those that are no mere defaults."""
        self._environment, self._toolbox, self._history = environment, toolbox, history
        self._journal, config = environment.journal, environment.config
        self.title = given_title(self._journal.path) or self._journal.facts.title  # as last told
        self._options = Options(
            cache_key=self._journal.id,
            root=str(environment.workspace.root),
            mask=environment.secrets.mask,
            web_search=config.options.get("webSearch", False),
            chosen=chosen,
        )
        fallbacks = config.options.get("fallbackModels", config.user.get("fallbackModels", []))
        side_model = config.options.get("sideModel", config.user.get("sideModel", ""))
        self._models = SessionModels(models, fallbacks, side_model, config.user.get("maxRetries"))
        self._model = models.open(settings["model"])
        self._store(settings)

    @property
    def model_config(self) -> ModelConfig:
        """Return a new configuration, for a prompt that begins with today's settings."""
        settings = self.current
        options = self._options._replace(
            thinking=settings["thinkingMode"] == "on",
            effort=settings["effort"],
            max_mode=settings["maxMode"],
        )
        return ModelConfig(ModelChoice(self._model), options, self._models)

    @property
    def current(self) -> Settings:
        return self._journal.facts.settings

    @property
    def approvals(self) -> Approvals:
        default = self._environment.config.user.get("approvals", "ask")
        return self._journal.facts.options.get("approvals", default)

    def reopen_model(self) -> None:
        """Follow a change of the login, or raise if there is none any longer."""
        self._model = self._models.source.open(self.current["model"])

    def change(self, changes: SettingsChange, reporter: Reporter) -> None:
        """Make all of the changes and announce them, or raise and make none."""
        saved: Any = {name: value for name, value in changes.items() if name != "approvals"}
        model = self._models.source.open(saved["model"]) if "model" in saved else None
        self._store(self.current | saved, changes.get("approvals"))
        self._options = self._options._replace(chosen=self._options.chosen.union(saved))
        if model:
            self._model = model
            self._models.note_choice(model)
        self.announce(reporter, "settings_changed")

    def announce(
        self, reporter: Reporter, subtype: Literal["init", "settings_changed"], **more: object
    ) -> None:
        config, toolbox, workspace = self.model_config, self._toolbox, self._environment.workspace
        specs = toolbox.specs(toolbox.known(), self.current["mode"], config.model)
        event: Any = {
            "type": "system",
            "subtype": subtype,
            **reporter.address,
            "cwd": str(workspace.cwd),
            **self.current,
            "approvals": self.approvals,
            "tools": [spec["name"] for spec in specs],
            "sandbox": sandbox_kind(),
            "sandboxGaps": sandbox_gaps(),
            "sessionCostUsd": self._journal.facts.cost,
            **more,
        }
        if config.model is not self._model:
            event["fallbackModel"] = config.model.name
        if self._environment.config.options.get("keepAlive"):
            event |= {"keepAlive": True, "unattended": self._environment.unattended}
        if self._history.epoch.messages:
            event |= {"contextTokens": self._history.tokens, "contextWindow": config.window}
        if self.title:
            event["title"] = self.title
        if self._environment.config.options.get("worktree"):
            checkout = self._environment.config.project.root
            event["worktree"] = {"path": str(workspace.root), "checkout": str(checkout)}
        if workspace.added:
            event["addDirs"] = list(map(str, workspace.added))
        event.pop("parentToolUseId", None)  # the state is the session's, whoever changed it
        reporter.emit(event)

    def _store(self, settings: Settings, approvals: Approvals | None = None) -> None:
        facts, project = self._journal.facts, self._environment.config.project
        if settings["mode"] != "ask" and not project.trusted:
            raise not_trusted(project)
        records: list[Record] = []
        if settings != facts.settings:
            records.append({"kind": "settings", "settings": settings})
        if approvals and approvals != facts.options.get("approvals"):
            records.append({"kind": "options", "options": facts.options | {"approvals": approvals}})
        self._journal.append(*records)
