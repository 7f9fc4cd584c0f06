"""Reads the event that started a job, and finds the forge that sent it."""

from __future__ import annotations

import json
import os
from argparse import Namespace
from functools import cached_property
from pathlib import Path

from lurus.bot.forge import GitHub, Json, forge_at
from lurus.bot.git import Remote
from lurus_protocol.errors import LurusError

TOKEN_VARIABLE = "LURUS_FORGE_TOKEN"


class Event:
    """A webhook's payload, as workflows get it too. Its shape tells what happened."""

    def __init__(self, options: Namespace) -> None:
        if not options.event:
            problem = "There is no event. Give --event FILE, or set GITHUB_EVENT_PATH."
            raise LurusError("usage", problem)
        try:
            self.payload: Json = json.loads(Path(options.event).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            problem = f"Cannot read the event in {options.event}: {error}."
            raise LurusError("usage", f"{problem} Give the JSON that the forge sent.") from None
        self._api_url: str | None = options.api_url
        self.token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (self.token.isascii() and self.token.isprintable()):
            raise LurusError("usage", f"{TOKEN_VARIABLE} is not one line of ASCII. Copy it again.")

    @property
    def action(self) -> str:
        return str(self.payload.get("action", ""))

    @property
    def name(self) -> str:
        return str(self.payload["repository"]["full_name"])

    @property
    def default_branch(self) -> str:
        return str(self.payload["repository"]["default_branch"])

    @cached_property
    def forge(self) -> GitHub:
        if not self.token:
            raise LurusError("usage", f"This needs the forge's token. Set {TOKEN_VARIABLE}.")
        if not self._api_url:
            problem = "The forge's address is unknown. Give --api-url, or set GITHUB_API_URL."
            raise LurusError("usage", problem)
        return forge_at(self._api_url, self.token, self.name)

    @property
    def remote(self) -> Remote:
        # A job's container may reach the forge under another name than people do.
        if server := os.environ.get("GITHUB_SERVER_URL"):
            return Remote(f"{server.rstrip('/')}/{self.name}.git", self.token)
        return Remote(self.payload["repository"]["clone_url"], self.token)

    @property
    def log_url(self) -> str | None:
        """Return where people can read this job's log, if the runner says."""
        # Gitea 1.25 numbers a run's page in its repository, where GitHub uses the run's id.
        is_gitea = os.environ.get("GITEA_ACTIONS") == "true"
        run = os.environ.get("GITHUB_RUN_NUMBER" if is_gitea else "GITHUB_RUN_ID")
        return f"{self.payload['repository']['html_url']}/actions/runs/{run}" if run else None
