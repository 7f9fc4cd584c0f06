"""Which model an agent asks, and how."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import trio

from lurus_protocol.errors import LurusError
from lurus_server.config.home import Home
from lurus_server.config.mcp_entries import tokens_in
from lurus_server.core.fingerprints import reliable, stamp_at
from lurus_server.core.reporter import Reporter
from lurus_server.models.base import Model, Options
from lurus_server.models.catalog import Catalog
from lurus_server.models.retry import Backoff
from lurus_server.secrets.masking import SecretStore


class ModelSource:
    """A daemon's models, whose rate limits and outages all of its sessions learn of together."""

    def __init__(self, home: Home, catalog: Catalog, secrets: SecretStore) -> None:
        self._home, self._catalog, self._secrets = home, catalog, secrets
        self.backoff = Backoff()
        self._opened: dict[str, tuple[object, Model]] = {}  # each with the login that it was for

    def open(self, name: str | None) -> Model:
        """Return a model, and mask the keys that any process has stored since the last time."""
        files = (self._home.settings.path, self._home.credentials.path)
        login_version = [reliable(stamp_at(path)) for path in files]
        if name in self._opened and self._opened[name][0] == login_version and all(login_version):
            return self._opened[name][1]
        model = self._catalog.open(name)
        self._secrets.add(self._catalog.accounts.keys())
        for login in self._home.credentials.read().get("mcpLogins", {}).values():
            self._secrets.add(tokens_in(login["value"]))
        self._opened[model.name] = login_version, model
        return model

    def renewed(self, model: Model) -> Model:
        """Return `model` with today's address and key, which any process may have changed.

        A logout, or settings that are being edited, do not end the work under way.
        """
        with contextlib.suppress(LurusError):
            return self.open(model.name)
        return self._opened[model.name][1]


class SessionModels:
    """What all agents of a session share about their models."""

    def __init__(
        self, source: ModelSource, fallbacks: Sequence[str], side_model: str, retries: int | None
    ) -> None:
        self.source, self.fallbacks, self.side_model = source, fallbacks, side_model.strip()
        self.retries = retries  # if the user chose a number
        self.stand_ins: dict[str, Model] = {}  # the fallbacks in use, by the chosen model's name
        self.bad_logins: set[Model] = set()  # fallbacks whose key was refused, until a new login
        self.next_choice = trio.Event()  # set, and replaced, when the user chooses a model
        self._noticed: set[tuple[str, str]] = set()

    def notice_once(self, reporter: Reporter, code: str, message: str) -> None:
        if (code, message) not in self._noticed:
            self._noticed.add((code, message))
            reporter.notice(code, message)

    def pass_over_side_model(self, reporter: Reporter, cause: str) -> None:
        message = f"The main model does the work of the side model {self.side_model}. {cause}"
        self.notice_once(reporter, "side_model_skipped", message)

    def note_choice(self, model: Model) -> None:
        """Have a model that the user has just chosen tried next, even if it was set aside."""
        self.source.backoff.end_outage(model)
        self.stand_ins.pop(model.name, None)
        self.next_choice.set()
        self.next_choice = trio.Event()


class ModelChoice:
    """The model that answers whenever it can. The agents that inherit it share this."""

    def __init__(self, model: Model, backup: ModelChoice | None = None) -> None:
        """Only a side model has a `backup`, which takes over for good if it fails."""
        self.model, self.backup = model, backup

    def use_backup(self) -> None:
        if self.backup:
            self.model, self.backup = self.backup.model, None


class ModelConfig:
    """One agent's model and options during one prompt.

    `model` is the one in use: the chosen one, or a fallback. `agent/failover.py` changes it, so
    read it afresh in each turn.
    """

    def __init__(self, choice: ModelChoice, options: Options, session: SessionModels) -> None:
        self.choice, self.options, self.session = choice, options, session
        self.source = session.source
        self.model = session.stand_ins.get(choice.model.name, choice.model)

    @property
    def window(self) -> int:
        return self.model.context_window(self.options)

    def derive(self, *, model: Model | None = None, options: Options | None = None) -> ModelConfig:
        """Return the configuration of a subagent or an aside, which inherits what is not given."""
        choice = ModelChoice(model) if model else self.choice
        return ModelConfig(choice, options or self.options, self.session)
