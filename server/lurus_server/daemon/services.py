"""The parts that a daemon has one of, and how they are built from its flags."""

from __future__ import annotations

import copy
from argparse import Namespace
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from lurus_server.config.home import Home
from lurus_server.config.settings import resolve_settings
from lurus_server.core.errors import start_logging
from lurus_server.daemon.client import PipeClient
from lurus_server.daemon.inbox import Inbox
from lurus_server.daemon.pager import Pager
from lurus_server.daemon.registry import SessionRegistry
from lurus_server.daemon.second_stage import SecondStage
from lurus_server.mcp.pool import McpPool
from lurus_server.models.catalog import Catalog
from lurus_server.models.http.early import EarlyConnection
from lurus_server.models.http.pool import Pool
from lurus_server.process.environment import passed_variables
from lurus_server.project.trust import Project
from lurus_server.secrets.masking import SecretStore
from lurus_server.secrets.values import secret_values
from lurus_server.session.opening import SessionOpener
from lurus_server.session.pending import PendingPrompt

if TYPE_CHECKING:
    from lurus_protocol.requests import SessionOptions


class Services:
    """The parts that all sessions share, and that a request's handler works with."""

    inbox: Inbox
    pager: Pager

    def __init__(
        self,
        flags: Namespace,
        defaults: SessionOptions,
        first: SessionOptions | None,
        client: PipeClient,
        nursery: trio.Nursery,
        early: EarlyConnection | None,
        shut_down: Callable[[], None],
    ) -> None:
        self.client, self.overflow, self.board = client, client.overflow, client.board
        self.shut_down = shut_down
        self.secrets = secrets = SecretStore()
        secrets.add(secret_values(passed_variables().items()))
        start_logging(flags.log_level, secrets.mask)
        self.home = home = Home()
        model = resolve_settings([home.settings.read()], defaults["settings"])[0].get("model")
        pool = Pool(early, SecondStage(nursery).while_waiting)
        self.catalog = Catalog(
            home, nursery, pool, start_model=model, record=flags.record, mask=secrets.add
        )
        self.mcp = McpPool(nursery, home)
        opener = SessionOpener(home, client, self.board, self.catalog, secrets, self.mcp)
        self.store = opener.store
        # Of worktrees, by their journal and time of making, since an id can be used again.
        self.last_trees: dict[tuple[Path, int], str] = {}
        self.registry = SessionRegistry(opener, nursery, defaults, first)

    def for_connection(self, inbox: Inbox) -> Services:
        """Return the same parts, with the requests and cursors of one connection."""
        own = copy.copy(self)
        own.inbox, own.pager = inbox, Pager(self.overflow.tag)
        return own

    def overtaken(self, request: Mapping[str, Any]) -> list[PendingPrompt]:
        """Return the prompts for the request's session that have not reached it yet."""
        id_of = self.registry.session_id
        return [each for each in self.inbox.prompts() if id_of(each.request) == id_of(request)]

    def project(self, cwd: str | None) -> Project:
        """Return the project around `cwd`, which counts as trusted if the flags say so."""
        trusted = self.registry.defaults["trust"]
        return Project(self.home, self.home.project_of(cwd), trusted=trusted)
