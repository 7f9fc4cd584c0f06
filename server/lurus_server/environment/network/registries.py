"""Learns the user's registries from the user's own package managers, when a host is in question.

The managers run in the root folder and read nothing that a command can write, so a project's
settings add no host. They run in the read-only sandbox, which has no network.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import tempfile
import time
from pathlib import Path

import trio

from lurus_server.core.files import make_private_folder
from lurus_server.core.fingerprints import digest
from lurus_server.core.workspace import Workspace
from lurus_server.environment.network.hosts import host_of
from lurus_server.environment.network.managers import (
    CARGO_SETTINGS,
    MANAGERS,
    Manager,
    addresses_in,
    download_hosts,
)
from lurus_server.process.children import Confine, run
from lurus_server.process.environment import child_environment
from lurus_server.process.programs import writable_folders
from lurus_server.sandbox.caches import temporary_caches
from lurus_server.sandbox.kinds import build_sandbox, sandbox_kind
from lurus_server.sandbox.profile import read_only_profile

_STORED_SECONDS = 24 * 3600  # for which a host that was reported is admitted without asking again
_REPORT_SECONDS = 600  # after which a running daemon notices a new mirror
_MANAGER_SECONDS = 15
_AT_ONCE = 2


class Registries:
    """The hosts that the user's package managers have reported, and when each did."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._file = cache / "registries.v1.json"
        self._lock = trio.Lock()
        self._reports: dict[Manager, list[str]] = {}
        self._reported_at = 0.0
        self._fetched: set[str] = set()
        self._environment = digest(repr(sorted(_environment().items())).encode())
        self._hosts: dict[str, float] = {}  # with when each was reported
        # An index is asked for its download hosts only once a command has turned to it.
        self._used: set[str] = set()
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(self._file.read_bytes())
            self._used = set(stored["used"])
            if stored["environment"] == self._environment:
                self._hosts = {host: float(at) for host, at in dict(stored["hosts"]).items()}

    async def include(self, host: str, workspace: Workspace) -> bool:
        """Tell whether a command that wants `host` is turning to one of the user's registries."""
        if not self._knows(host):
            async with self._lock:
                if not self._knows(host):
                    with contextlib.suppress(OSError):  # a read-only home
                        await self._search(host, workspace)
                    self._store()
        if self._knows(host) and host not in self._used:
            self._used.add(host)
            self._store()
        return self._knows(host)

    def _knows(self, host: str) -> bool:
        return time.time() - self._hosts.get(host, 0) < _STORED_SECONDS

    async def _search(self, host: str, workspace: Workspace) -> None:
        if time.time() - self._reported_at > _REPORT_SECONDS:
            self._reports, self._fetched, self._reported_at = {}, set(), time.time()
        for manager in self._reports:
            await self._learn(manager)
            if self._knows(host):
                return
        if unheard := [each for each in (CARGO_SETTINGS, *MANAGERS) if each not in self._reports]:
            await self._ask(unheard, host, workspace)

    async def _ask(self, managers: list[Manager], host: str, workspace: Workspace) -> None:
        """Have managers report, until one names the host."""
        waiting = iter(managers)

        async def work() -> None:
            for manager in waiting:
                report = await _report(manager, env, confine, workspace)
                self._reports[manager] = addresses_in(manager, report)
                await self._learn(manager)
                if self._knows(host):
                    nursery.cancel_scope.cancel()

        with tempfile.TemporaryDirectory(dir=self._private_folder(workspace)) as folder:
            private = workspace._replace(temp=Path(os.path.realpath(folder)))
            profile = read_only_profile(private)
            env = _environment() | temporary_caches(private).variables
            env |= {"TMPDIR": folder, "COLUMNS": "1000"}
            env["MAVEN_OPTS"] = f"-Dmaven.repo.local={folder}/maven -XX:TieredStopAtLevel=1"
            confine = None
            if sandbox_kind() != "none":
                confine = (await trio.to_thread.run_sync(build_sandbox, profile)).confine
            async with trio.open_nursery() as nursery:
                for _ in range(_AT_ONCE):
                    nursery.start_soon(work)

    def _private_folder(self, workspace: Workspace) -> Path:
        with contextlib.suppress(OSError):
            make_private_folder(self._cache)
        return self._cache if os.access(self._cache, os.W_OK) else workspace.temp.parent

    async def _learn(self, manager: Manager) -> None:
        for address in self._reports[manager]:
            if not (host := host_of(address)):
                continue
            self._hosts[host] = time.time()
            if manager.page and host in self._used and address not in self._fetched:
                with contextlib.suppress(OSError):  # its download host is then asked for
                    found = await trio.to_thread.run_sync(
                        download_hosts, manager, address, abandon_on_cancel=True
                    )
                    self._hosts |= dict.fromkeys(found, time.time())
                self._fetched.add(address)

    def _store(self) -> None:
        # A file that is cut short, as by two daemons at once, is only a cache that is missed.
        stored = {"environment": self._environment, "hosts": self._hosts, "used": [*self._used]}
        with contextlib.suppress(OSError):
            self._file.write_text(json.dumps(stored))


@functools.cache
def registries_in(cache: Path) -> Registries:
    """Return the daemon's one view of the registries, which is stored in `cache`."""
    return Registries(cache)


async def _report(
    manager: Manager, env: dict[str, str], confine: Confine | None, workspace: Workspace
) -> str:
    try:
        if manager is CARGO_SETTINGS:
            cargo = Path(env.get("CARGO_HOME") or workspace.user_home / ".cargo")
            return (cargo / "config.toml").read_text(errors="replace")
        argv = manager.command.split()
        done = await run(argv, cwd="/", env=env, timeout=_MANAGER_SECONDS, confine=confine)
    except OSError:  # it is not installed
        return ""
    return (done.stdout + done.stderr).decode(errors="replace")


def _environment() -> dict[str, str]:
    """Return the helpers' environment, less what leads to a place that commands can write."""
    env = child_environment(None)
    for name in ("PYTHONPATH", "NODE_PATH", "PERL5LIB", "GEM_PATH", "TMPDIR", "TMP", "TEMP"):
        env.pop(name, None)
    for name in ("PIP_CONFIG_FILE", "UV_CONFIG_FILE"):
        if not os.path.isabs(env.get(name, "/")):
            del env[name]
    return {
        name: value
        for name, value in env.items()
        if name in ("HOME", "PATH") or not os.path.isabs(value) or writable_folders.exclude([value])
    }
