"""What all sessions of one daemon share."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError
from lurus_protocol.flags import settings_of
from lurus_server.agent.retry import Backoff
from lurus_server.config.home import Home
from lurus_server.config.settings import resolve_settings
from lurus_server.core.logs import start_logging
from lurus_server.core.workspace import project_root, real
from lurus_server.daemon.client import Asker
from lurus_server.models.catalog import Catalog
from lurus_server.process.environment import passed_variables
from lurus_server.secrets.masking import Secrets
from lurus_server.storage.store import Store

if TYPE_CHECKING:
    from argparse import Namespace
    from pathlib import Path

    import trio

    from lurus_protocol.requests import SessionOptions
    from lurus_server.daemon.pipe import Pipe
    from lurus_server.extensions.mcp import McpPool
    from lurus_server.models.base import Model


class Services:
    def __init__(self, options: Namespace, pipe: Pipe, nursery: trio.Nursery) -> None:
        self.options = options
        self.flag_settings = settings_of(options)
        self.pipe = pipe
        self.nursery = nursery
        self.secrets = Secrets()
        self.secrets.add_variables(passed_variables())
        start_logging(options.log_level, self.secrets.mask)
        self.asker = Asker(pipe.values, options.approval_timeout)
        self.backoff = Backoff()
        self.home = Home()
        self.store = Store(self.home.sessions)
        start_model = resolve_settings([self.home.settings.read()], self.flag_settings)[0].get(
            "model"
        )
        self.catalog = Catalog(self.home, nursery, start_model=start_model, record=options.record)
        self.catalog.mask = self.secrets.mask

    @cached_property
    def mcp_pool(self) -> McpPool:
        from lurus_server.extensions.mcp import McpPool

        return McpPool(self.nursery, self.secrets)

    def open_model(self, name: str | None) -> Model:
        model = self.catalog.open(name)
        self.secrets.add(self.catalog.keys())  # another process may have logged in meanwhile
        return model

    def folder(self, path: str | None, *, must_exist: bool = True) -> Path:
        """A folder that the client named, or else our working folder."""
        try:
            folder = real(os.path.expanduser(path or "."))
        except OSError:
            problem = "The working folder no longer exists. Change to another."
            raise LurusError("not_found", problem) from None
        if must_exist and not os.path.isdir(folder):
            raise LurusError("not_found", f"{folder} is not a folder. Name one that exists.")
        return folder

    def project(self, cwd: str | None, *, must_exist: bool = True) -> Path:
        return project_root(self.folder(cwd, must_exist=must_exist), self.home.user_home)

    def default_options(self) -> SessionOptions:
        """What the flags say of every session."""
        flags = self.options
        return {
            "persist": not flags.no_persist,
            "trust": bool(flags.trust),
            "projectConfig": not flags.no_project_config,
            "addDirs": flags.add_dir or [],
            "requireSandbox": bool(flags.require_sandbox),
            "canAnswer": bool(flags.can_answer),
        }

    def first_session_options(self) -> SessionOptions:
        """What the flags say of the session that they name."""
        flags = self.options
        options: SessionOptions = {"settings": self.flag_settings}
        if flags.resume is not None:
            options["resume"] = flags.resume
        if getattr(flags, "continue"):
            options["resumeLatest"] = True
        if flags.from_pr:
            options["fromPr"] = flags.from_pr
        if flags.base is not None:
            options["base"] = flags.base
        return options
