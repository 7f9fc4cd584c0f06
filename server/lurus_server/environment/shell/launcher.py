"""Gives each of a session's commands its sandbox and its environment."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_server.environment.base import BaseEnvironment
from lurus_server.environment.network.network import Network
from lurus_server.environment.protected.files import ProtectedFiles
from lurus_server.environment.shell.command import ShellCommand
from lurus_server.environment.shell.job import Job
from lurus_server.environment.shell.output import Output
from lurus_server.git import settings as git_settings
from lurus_server.process.children import Confine
from lurus_server.process.environment import (
    add_git_settings,
    child_environment,
    named_variables,
    withheld_variables,
)
from lurus_server.sandbox.caches import Caches, prepare_mamba, project_caches, temporary_caches
from lurus_server.sandbox.kinds import Sandbox, build_sandbox, new_family, sandbox_kind
from lurus_server.sandbox.profile import (
    ClosedNetwork,
    agent_profile,
    read_only_profile,
    without_project,
)

if TYPE_CHECKING:
    from lurus_server.sandbox.family import Family


class _Reach(enum.Enum):
    """How much a child may write."""

    TEMP = enum.auto()  # as in `ask` and `plan` modes
    CACHES = enum.auto()  # all that `agent` mode allows, but for the project's files
    PROJECT = enum.auto()


class _Built(NamedTuple):
    """A sandbox, and the folders and network that it was built for."""

    sandbox: Sandbox
    caches: Caches
    terms: tuple[list[Path], bool]


class CommandLauncher:
    """The sandboxes and variables in which one session's commands and confined hooks start."""

    def __init__(
        self, environment: BaseEnvironment, protected: ProtectedFiles, network: Network
    ) -> None:
        self._environment, self._protected, self._network = environment, protected, network
        self._workspace = workspace = environment.workspace
        # Resolved before any command can bend them with a link.
        self._extra = [
            *environment.config.writable(workspace),
            *git_settings.linked_folders(workspace.root)[:1],
        ]
        self._folders = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(workspace.temp))
        self._folders["PWD"] = str(workspace.cwd)
        passed = named_variables(environment.pass_env)
        self._env = child_environment("shell", passed=passed) | self._folders
        self._sandboxes: dict[tuple[_Reach, tuple[Path, ...]], _Built] = {}
        self._family: Family | None = None

    def can_close_project(self, read_only: bool) -> bool:
        """Tell whether a command that should only read can be kept from the project's files."""
        if sandbox_kind() == "none":
            return False
        if read_only:
            return True
        workspace = self._workspace
        opened = [*self._extra, *workspace.shared_temps()]
        overlaps = any(
            folder.is_relative_to(other) or other.is_relative_to(folder)
            for folder in (workspace.root, *workspace.added)
            for other in opened
        )
        # A hook's script runs before each command, and nobody has judged what it does.
        return not (overlaps or self._environment.hook_variables.scripts(sandboxed=True))

    async def start(self, command: ShellCommand) -> Job:
        secrets, nursery = self._environment.secrets, self._environment.nursery
        text, read_only, sandboxed = command.text, command.read_only, command.sandboxed
        secrets.scan(self._workspace)  # live output cannot be masked afterwards
        env = (command.variables or {}) | self._env
        if editable := self._environment.editable:
            env |= editable.variables(env.get("PYTHONPATH"))
        self._restore_temp()
        if sandboxed and not read_only:
            add_git_settings(env, self._protected.hooks.git_settings())
            if "mamba " in text:
                prepare_mamba(self._workspace, text)
        policy = self._environment.policy
        if policy.may_run_git(text, has_terminal=command.has_terminal, read_only=read_only):
            # A clone can hold a bare repository, whose settings git would obey after a mere `cd`.
            # Test suites that make bare repositories are spared, since their command is not git.
            add_git_settings(env, {"safe.bareRepository": "explicit"})
            if read_only:  # these modes are for looking at a stranger's code
                add_git_settings(env, await git_settings.disarming_settings(self._workspace.cwd))
        sandbox = None
        if sandboxed and sandbox_kind() != "none":
            reach = _Reach.PROJECT if command.may_edit else _Reach.CACHES
            sandbox = await self._prepare(env, text, _Reach.TEMP if read_only else reach)
        withheld = [] if command.variables else withheld_variables(env)
        terminal, spills = None, self._environment.spills
        if command.has_terminal:
            from lurus_server.environment.shell.terminal import TERM, Terminal

            terminal = Terminal(secrets, spills, self._workspace)
            env["TERM"] = TERM
            del env["NO_COLOR"]  # with which some menus would not highlight their choice
        output = terminal.output if terminal else Output(secrets, spills, self._workspace)
        job = Job(command, output, terminal, sandbox, withheld)
        prelude = self._environment.hook_variables.scripts(sandboxed=sandboxed)
        await nursery.start(job.run, prelude, self._workspace.cwd, env, self._protected)
        return job

    @contextlib.asynccontextmanager
    async def for_hook(self) -> AsyncIterator[tuple[Confine, dict[str, str]]]:
        """Give a project's hook its confinement and environment, and watch while it runs."""
        env = child_environment("hook", confined=True) | self._folders
        self._restore_temp()
        sandbox = await self._prepare(env, "", _Reach.PROJECT, self._environment.journal.path)
        async with self._protected.watching():
            yield sandbox.confine, env

    def close(self) -> None:
        self._sandboxes.clear()
        if self._family:
            self._family.close()

    def _restore_temp(self) -> None:
        with contextlib.suppress(FileExistsError):  # `rm -r /tmp/*` takes it along
            self._workspace.temp.mkdir(mode=0o700)

    async def _prepare(
        self, env: dict[str, str], command: str, reach: _Reach, *readable: Path
    ) -> Sandbox:
        """Return the sandbox for a child, and add to `env` what it needs there."""
        key, terms = (reach, readable), (list(self._workspace.added), self._network.is_open)
        built = self._sandboxes.get(key)
        if not (built and built.terms == terms and built.sandbox.is_current()):
            network = None
            if reach is not _Reach.TEMP:
                self._family = self._family or new_family()
                network = self._network.for_sandbox()
            sandbox, caches = await trio.to_thread.run_sync(self._build, *key, network)
            built = self._sandboxes[key] = _Built(sandbox, caches, terms)
        built.caches.apply(env)
        if reach is not _Reach.TEMP:
            await self._network.prepare(env, command)
        return built.sandbox

    def _build(
        self, reach: _Reach, readable: tuple[Path, ...], network: ClosedNetwork | None
    ) -> tuple[Sandbox, Caches]:
        if reach is _Reach.TEMP:
            profile = read_only_profile(self._workspace)
            return build_sandbox(profile), temporary_caches(self._workspace)
        caches = project_caches(self._workspace, self._environment.config.home.cache)
        profile = agent_profile(self._workspace, self._extra, caches)
        profile = profile._replace(readable=(*profile.readable, *readable))
        if reach is _Reach.CACHES:
            profile = without_project(profile, self._workspace)
        return build_sandbox(profile, network, self._family), caches
