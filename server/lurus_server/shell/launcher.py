"""Gives each of a session's commands its sandbox and its environment."""

from __future__ import annotations

import contextlib
import shlex
from typing import TYPE_CHECKING

import trio

from lurus_server.process.environment import (
    add_git_settings,
    child_environment,
    named_variables,
    withheld_variables,
)
from lurus_server.sandbox import git_settings
from lurus_server.sandbox.caches import prepare_mamba, project_caches, temporary_caches
from lurus_server.sandbox.kinds import build_sandbox, sandbox_kind
from lurus_server.sandbox.profile import agent_policy, read_only_policy
from lurus_server.shell.job import Job
from lurus_server.shell.output import Output

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
    from pathlib import Path

    from lurus_server.core.spills import SpillFolder
    from lurus_server.core.workspace import Workspace
    from lurus_server.network.network import Network
    from lurus_server.process.children import Confine
    from lurus_server.sandbox.caches import Caches
    from lurus_server.sandbox.kinds import Sandbox
    from lurus_server.sandbox.protected import ProtectedFiles
    from lurus_server.secrets.masking import Secrets


class CommandLauncher:
    def __init__(
        self,
        workspace: Workspace,
        secrets: Secrets,
        spills: SpillFolder,
        writable: Sequence[str],
        cache: Path,
        protected: ProtectedFiles,
        pass_env: Sequence[str],
        network: Network,
    ) -> None:
        self._network = network
        self._workspace, self._secrets = workspace, secrets
        self._cache, self._protected = cache, protected
        # Resolved before any command can bend them with a link.
        in_project = workspace._replace(cwd=workspace.root)
        self._extra = [
            *map(in_project.resolve, writable),
            *git_settings.linked_folders(workspace.root)[:1],
        ]
        self._folders = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(workspace.temp))
        self._folders["PWD"] = str(workspace.cwd)
        self._env = child_environment("shell") | named_variables(pass_env) | self._folders
        self._spills = spills
        self._sandboxes: dict[tuple[bool, tuple[Path, ...]], tuple[Sandbox, Caches]] = {}

    async def start(
        self,
        nursery: trio.Nursery,
        command: str,
        *,
        read_only: bool,
        sandboxed: bool,
        approved: bool,
        begin: Callable[[], Awaitable[None]] | None = None,
        variables: dict[str, str] | None = None,
        exports: Sequence[str] = (),
    ) -> Job:
        self._secrets.scan(self._workspace)  # live output cannot be masked afterwards
        env = (variables or {}) | self._env
        self._restore_temp()
        if sandboxed and not read_only:
            add_git_settings(env, self._protected.hooks.git_settings())
            if "mamba " in command:
                prepare_mamba(self._workspace, command)
        if "git" in command:
            # A clone can hold a bare repository, whose settings git would obey after a mere `cd`.
            # Test suites that make bare repositories are spared, since they do not name git.
            add_git_settings(env, {"safe.bareRepository": "explicit"})
            if read_only:  # these modes are for looking at a stranger's code
                add_git_settings(env, await git_settings.disarming_settings(self._workspace.cwd))
        sandbox = None
        if sandboxed and sandbox_kind() != "none":
            sandbox = await self._prepare(env, read_only, command=command)
        job = Job(Output(self._secrets, self._spills, self._workspace), sandbox)
        job.withheld = [] if variables else withheld_variables(env)
        job.prelude = "".join(f"eval {shlex.quote(script)}; " for script in exports)
        job.begin = begin
        await nursery.start(job.run, command, self._workspace.cwd, env, self._protected, approved)
        return job

    @contextlib.asynccontextmanager
    async def for_hook(self, transcript: Path) -> AsyncIterator[tuple[Confine, dict[str, str]]]:
        """Gives a project's hook its confinement and environment, and watches while it runs."""
        env = child_environment("hook", confined=True) | self._folders
        self._restore_temp()
        sandbox = await self._prepare(env, False, (transcript,))
        async with self._protected.watching():
            yield sandbox.confine, env

    def _restore_temp(self) -> None:
        with contextlib.suppress(FileExistsError):  # `rm -r /tmp/*` takes it along
            self._workspace.temp.mkdir(mode=0o700)

    async def _prepare(
        self,
        env: dict[str, str],
        read_only: bool,
        readable: tuple[Path, ...] = (),
        command: str = "",
    ) -> Sandbox:
        """Returns the sandbox for a child, and adds to `env` what it needs there."""
        key = read_only, readable
        if key not in self._sandboxes or not self._sandboxes[key][0].is_current():
            self._sandboxes[key] = await trio.to_thread.run_sync(self._build, *key)
        sandbox, caches = self._sandboxes[key]
        caches.apply(env)
        if not read_only:
            await self._network.prepare(env, command)
        return sandbox

    def _build(self, read_only: bool, readable: tuple[Path, ...]) -> tuple[Sandbox, Caches]:
        if read_only:
            profile = read_only_policy(self._workspace)
            return build_sandbox(profile), temporary_caches(self._workspace)
        caches = project_caches(self._workspace, self._cache)
        profile = agent_policy(self._workspace, self._extra, caches)
        profile = profile._replace(readable=(*profile.readable, *readable))
        serve_sockets = None if self._network.is_open else self._network.serve_sockets
        return build_sandbox(profile, serve_sockets, owner=self), caches
