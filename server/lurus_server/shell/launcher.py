"""Gives each of a session's commands its sandbox and its environment."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import trio

from lurus_server.process.environment import add_git_settings, child_environment
from lurus_server.sandbox import git_settings
from lurus_server.sandbox.kinds import build_sandbox, sandbox_kind
from lurus_server.sandbox.profile import agent_policy, read_only_policy
from lurus_server.sandbox.protected import protected_files
from lurus_server.shell.job import Job
from lurus_server.shell.output import Output

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from lurus_server.core.spills import SpillFolder
    from lurus_server.core.workspace import Workspace
    from lurus_server.network.network import Network
    from lurus_server.sandbox.kinds import Sandbox
    from lurus_server.secrets.masking import Secrets


class CommandLauncher:
    def __init__(
        self,
        workspace: Workspace,
        secrets: Secrets,
        spills: SpillFolder,
        writable: Sequence[str],
        cache: Path,
        undone: list[str],
        network: Network,
    ) -> None:
        self._network = network
        self._workspace, self._secrets = workspace, secrets
        self._cache, self._undone = cache, undone
        # Resolved before any command can bend them with a link.
        in_project = workspace._replace(cwd=workspace.root)
        self._extra = [
            *map(in_project.resolve, writable),
            *git_settings.linked_folders(workspace.root)[:1],
        ]
        self._env = child_environment("shell") | {"PWD": str(workspace.cwd)}
        self._env |= dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(workspace.temp))
        self._spills = spills
        self._protected = protected_files(workspace, cache / "undone")
        self._sandbox: Sandbox | None = None

    async def start(
        self,
        nursery: trio.Nursery,
        command: str,
        *,
        read_only: bool,
        sandboxed: bool,
        approved: bool,
        variables: dict[str, str] | None = None,
    ) -> Job:
        self._secrets.scan(self._workspace)  # live output cannot be masked afterwards
        env = (variables or {}) | self._env
        with contextlib.suppress(FileExistsError):  # `rm -r /tmp/*` takes it along
            self._workspace.temp.mkdir(mode=0o700)
        if "git" in command:
            # A clone can hold a bare repository, whose settings git would obey after a mere `cd`.
            # Test suites that make bare repositories are spared, since they do not name git.
            add_git_settings(env, {"safe.bareRepository": "explicit"})
            if read_only:  # these modes are for looking at a stranger's code
                add_git_settings(env, await git_settings.disarming_settings(self._workspace.cwd))
        sandbox = None
        if sandboxed and sandbox_kind() != "none":
            sandbox = self._sandbox
            if not (sandbox and sandbox.policy.read_only == read_only and sandbox.is_current()):
                sandbox = self._sandbox = await trio.to_thread.run_sync(self._build, read_only)
            env |= sandbox.policy.variables
            if not read_only:
                await self._network.prepare(env)
        job = Job(Output(self._secrets, self._spills, self._workspace), sandbox, self._undone)
        await nursery.start(job.run, command, self._workspace.cwd, env, self._protected, approved)
        return job

    def _build(self, read_only: bool) -> Sandbox:
        if read_only:
            return build_sandbox(read_only_policy(self._workspace))
        profile = agent_policy(self._workspace, self._extra, self._cache)
        return build_sandbox(
            profile, None if self._network.is_open else self._network.serve_sockets
        )
