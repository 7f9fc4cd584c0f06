"""One session's network: which hosts it may reach, and the proxy that its commands use."""

from __future__ import annotations

import contextlib
import os
import socket
from typing import TYPE_CHECKING

import trio

from lurus_server.core.logs import log
from lurus_server.network.lock_files import locked_hosts
from lurus_server.network.questions import Questions
from lurus_server.policy.access import Verdict
from lurus_server.policy.grants import host_access

if TYPE_CHECKING:
    from collections.abc import Callable
    from ipaddress import IPv4Address, IPv6Address
    from pathlib import Path

    from lurus_server.core.workspace import Workspace
    from lurus_server.policy.access import Access
    from lurus_server.policy.policy import Policy

_DNS_PORT = 53  # a resolver on loopback passes names on
_LOOPBACK = "localhost,127.0.0.1,::1"
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_UNPROXIED = (
    "[The network is closed but for the HTTP proxy in $HTTPS_PROXY, and a program tried {}. Have "
    "it use the proxy, or tell the user that it needs --allow-host '*'.]"
)

# By project, as they were before this daemon's first command there, which could commit others.
_locked: dict[Path, frozenset[str]] = {}


class Network:
    def __init__(
        self,
        workspace: Workspace,
        nursery: trio.Nursery,
        policy: Policy,
        cache: Path,
        has_jobs: Callable[[], bool],
    ) -> None:
        self._workspace, self._nursery, self._policy = workspace, nursery, policy
        self._cache = cache
        self.questions = Questions(self._judge, has_jobs)
        self.is_open = policy.allows_every_host()
        self._port = 0
        self._unproxied = ""

    async def verdict(self, host: str) -> Verdict:
        """Says whether a host may be reached: by the rules, or else as a source of packages."""
        verdict = self._judge(host_access(host))
        if verdict.outcome != "ask" or verdict.by_rule:
            return verdict
        from lurus_server.network.registries import registries_in

        await self._read_lock_files()
        known = host in _locked[self._workspace.root]
        if known or await registries_in(self._cache).include(host, self._workspace):
            return Verdict("allow", "network")
        return verdict

    async def prepare(self, env: dict[str, str]) -> None:
        """Leads a command that is about to start to the proxy."""
        if self.is_open:
            return
        await self._read_lock_files()
        port = self._listen()
        url = f"http://127.0.0.1:{port}"
        for name in _PROXIES:
            env[name] = env[name.upper()] = url
        env["no_proxy"] = env["NO_PROXY"] = _LOOPBACK
        # These ignore the usual variables: Node's fetch, Yarn 2 and later, and Java.
        env |= {"NODE_USE_ENV_PROXY": "1", "YARN_HTTP_PROXY": url, "YARN_HTTPS_PROXY": url}
        java = " ".join(
            f"-D{s}.proxyHost=127.0.0.1 -D{s}.proxyPort={port}" for s in ("http", "https")
        )
        java += " -Daether.connector.http.useSystemProperties=true"
        for name in ("MAVEN_OPTS", "GRADLE_OPTS", "SBT_OPTS"):
            env[name] = f"{env.get(name, '')} {java}".lstrip()

    def serve_sockets(self, listener: int) -> None:
        """Makes the sockets of a command that has just started, for as long as it lives."""
        from lurus_server.sandbox.sockets import serve

        self._nursery.start_soon(serve, listener, self._may_connect)

    def take_notes(self, *, failed: bool) -> list[str]:
        """Returns what the model should know of the refusals since the last result."""
        notes = [f"[Refused: {reason}]" for reason in self.questions.take_refusals()]
        if failed and self._unproxied and not notes:
            notes.append(_UNPROXIED.format(self._unproxied))
        self._unproxied = ""
        return notes

    def _judge(self, access: Access) -> Verdict:
        return self._policy.judge(access, "agent")

    async def _read_lock_files(self) -> None:
        if (root := self._workspace.root) not in _locked:
            _locked.setdefault(root, await locked_hosts(root))

    def _may_connect(self, address: IPv4Address | IPv6Address, port: int) -> bool:
        local = address.is_loopback or address.is_unspecified
        if local and not _leads_out(port):
            return True
        self._unproxied = "to look up a name" if port == _DNS_PORT else f"to connect to {address}"
        return False

    def _listen(self) -> int:
        if not self._port:
            listener = trio.socket.from_stdlib_socket(socket.create_server(("127.0.0.1", 0)))
            self._port = listener.getsockname()[1]
            self._nursery.start_soon(self._accept, trio.SocketListener(listener))
        return self._port

    async def _accept(self, listener: trio.SocketListener) -> None:
        async with listener:
            while True:
                try:
                    self._nursery.start_soon(self._serve, await listener.accept())
                except OSError:  # out of descriptors, until some connection ends
                    await trio.sleep(0.1)

    async def _serve(self, client: trio.SocketStream) -> None:
        from lurus_server.network import proxy
        from lurus_server.network.relay import BROKEN

        try:
            with client.socket, contextlib.suppress(*BROKEN):
                await proxy.serve(client, self._refusal)
        except Exception:  # one connection must not end the session
            log.exception("the proxy failed")

    async def _refusal(self, host: str, port: int) -> str | None:
        from lurus_server.network.hosts import is_loopback

        if is_loopback(host):
            return f"Port {port} leads off this machine." if _leads_out(port) else None
        access = host_access(host)
        if self.questions.is_granted(access) or (await self.verdict(host)).outcome == "allow":
            return None
        return await self.questions.refusal(access)


def _leads_out(port: int) -> bool:
    """Tells whether a port on loopback is a resolver's, or that of the user's own proxy."""
    if port == _DNS_PORT:
        return True
    if not any(name.lower() in _PROXIES for name in os.environ):
        return False
    from lurus_server.network.hosts import is_loopback
    from lurus_server.network.proxy import port_of, users_proxy

    for scheme in ("http", "https"):
        with contextlib.suppress(ValueError):
            proxy = users_proxy(scheme)
            if proxy and is_loopback(proxy.hostname or "") and port_of(proxy) == port:
                return True
    return False
