"""Adds the shell and the hooks to a session's environment, and loads each only if it is used."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from lurus_server.environment.base import BaseEnvironment
from lurus_server.environment.hooks.hooks import Hooks

if TYPE_CHECKING:
    from lurus_server.environment.shell.shell import Shell


class Environment(BaseEnvironment):
    """One session's surroundings, which all of its prompts and agents share.

    The shell, the hook runner and the policy are built when they are first used, since a first
    request to the model needs none of them and their code is slow to load.
    """

    @functools.cached_property
    def shell(self) -> Shell:
        from lurus_server.environment.shell.shell import Shell

        return Shell(self)

    @functools.cached_property
    def hooks(self) -> Hooks:
        if not (self.config.user.get("hooks") or self.config.consented.hooks):
            return Hooks(None, self.client, self.scripts, self.nursery)
        from lurus_server.environment.hooks.runner import HookRunner

        return Hooks(HookRunner(self, self.shell.launcher), self.client, self.scripts, self.nursery)

    def take_undone(self) -> tuple[str, ...]:
        """Return what was undone and is in no result yet, as after a cancelled command."""
        return self.shell.protected.take_undone() if "shell" in vars(self) else ()

    def close(self) -> None:
        """Release the sandbox's descriptors now, not at some later garbage collection."""
        self.jobs.by_number.clear()
        if "shell" in vars(self):
            self.shell.close()
