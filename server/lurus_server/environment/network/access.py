"""Decides which hosts and credentials a session's commands may use, and asks where it must."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

from lurus_server.environment.base import BaseEnvironment
from lurus_server.environment.network.hosts import is_loopback
from lurus_server.environment.network.lock_files import LockFiles
from lurus_server.environment.network.proxy import port_of, users_proxy
from lurus_server.environment.network.questions import Questions
from lurus_server.environment.network.registries import registries_in
from lurus_server.environment.network.variables import PROXIES
from lurus_server.policy.access import Access, Verdict, credential_access, host_access

DNS_PORT = 53  # a resolver on loopback passes names on


class HostAccess:
    """What one session may reach: by its rules, its sources of packages, and the user's answers."""

    def __init__(self, environment: BaseEnvironment) -> None:
        self.environment, self.cache = environment, environment.config.home.cache
        self.questions = Questions(self._judge, environment.jobs.any_running)
        self.lock_files = LockFiles(environment.workspace.root, self.cache, environment.nursery)
        self.contacted: set[str] = set()  # since the last result
        self._lent_for: dict[str, Access] = {}  # the credential whose grant includes each host

    async def verdict(self, host: str) -> Verdict:
        """Say whether a host may be reached: by the rules, or else as a source of packages."""
        verdict = self._judge(host_access(host))
        if verdict.outcome == "ask" and not verdict.by_rule and await self.has_packages(host):
            return Verdict("allow", "network")
        return verdict

    async def refusal(self, host: str, port: int = 0) -> str | None:
        """Return why a command may not connect to a host, or None. It may ask the user."""
        if is_loopback(host):
            return f"Port {port} leads off this machine." if port in relay_ports() else None
        self.contacted.add(host)
        lent = self._lent_for.get(host)
        if lent and self.questions.is_granted(lent):
            return None
        access = host_access(host)
        if self.questions.is_granted(access):
            return None
        have_left = self.questions.watch_callers()
        verdict = await self.verdict(host)  # the package managers may take seconds
        if verdict.outcome == "allow":
            return None
        return verdict.reason if have_left() else await self.questions.refusal(access)

    async def credential_refusal(self, name: str, hosts: Sequence[str]) -> str | None:
        """Return why a command may not use a credential, or None. A grant includes its hosts."""
        for access in map(host_access, hosts):
            if self._judge(access).by_rule and (reason := await self.questions.refusal(access)):
                return reason
        access = credential_access(name)
        if not (reason := await self.questions.refusal(access)):
            self._lent_for |= dict.fromkeys(hosts, access)
        return reason

    async def has_packages(self, host: str) -> bool:
        """Tell whether a lock file names a host, or it is one of the user's registries."""
        known = host in await self.lock_files.hosts()
        return known or await registries_in(self.cache).include(host, self.environment.workspace)

    def _judge(self, access: Access) -> Verdict:
        return self.environment.policy.judge(access, "agent")


def relay_ports() -> frozenset[int]:
    """Return the ports on loopback that lead out: a resolver's, and that of the user's proxy."""
    ports = {DNS_PORT}
    if any(name.lower() in PROXIES for name in os.environ):
        for scheme in ("http", "https"):
            with contextlib.suppress(ValueError):
                proxy = users_proxy(scheme)
                if proxy and is_loopback(proxy.hostname or ""):
                    ports.add(port_of(proxy))
    return frozenset(ports)
