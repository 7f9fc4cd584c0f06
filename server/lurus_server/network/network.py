"""One session's network: which hosts it may reach, and the proxy that its commands use."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
from typing import TYPE_CHECKING

import trio

from lurus_server.core.logs import log
from lurus_server.network.lock_files import LockFiles
from lurus_server.network.questions import Questions
from lurus_server.network.variables import PROXIES, lead_to_proxy, lead_to_stand_ins
from lurus_server.policy.access import Verdict
from lurus_server.policy.grants import credential_access, host_access

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Sequence
    from ipaddress import IPv4Address, IPv6Address
    from pathlib import Path

    from lurus_server.core.workspace import Workspace
    from lurus_server.network.netrc_file import NetrcLoans
    from lurus_server.policy.access import Access
    from lurus_server.policy.policy import Policy
    from lurus_server.secrets.masking import Secrets

    Serve = Callable[[trio.SocketStream], Awaitable[None]]

_DNS_PORT = 53  # a resolver on loopback passes names on
_UNPROXIED = (
    "[The network is closed but for the HTTP proxy in $HTTPS_PROXY, and a program tried {}. Have "
    "it use the proxy, or tell the user that it needs --allow-host '*'.]"
)


class Network:
    def __init__(
        self,
        workspace: Workspace,
        nursery: trio.Nursery,
        policy: Policy,
        secrets: Secrets,
        cache: Path,
        has_jobs: Callable[[], bool],
    ) -> None:
        self._workspace, self._nursery, self._policy = workspace, nursery, policy
        self.secrets, self.cache, self.home = secrets, cache, workspace.user_home
        self.has_jobs = has_jobs
        self.questions = Questions(self._judge, has_jobs)
        self._lock_files = LockFiles(workspace.root, cache, nursery)
        self.is_open = policy.allows_every_host()
        self._lent_for: dict[str, Access] = {}  # the credential whose grant includes each host
        self._contacted: set[str] = set()  # since the last result
        self._netrc: NetrcLoans | None = None
        self._unproxied = ""
        self._outage = ""

    async def verdict(self, host: str) -> Verdict:
        """Says whether a host may be reached: by the rules, or else as a source of packages."""
        verdict = self._judge(host_access(host))
        if verdict.outcome == "ask" and not verdict.by_rule and await self.has_packages(host):
            return Verdict("allow", "network")
        return verdict

    async def refusal(self, host: str, port: int = 0) -> str | None:
        """Returns why a command may not connect to a host, or None. It may ask the user."""
        from lurus_server.network.hosts import is_loopback

        if is_loopback(host):
            return f"Port {port} leads off this machine." if _leads_out(port) else None
        self._contacted.add(host)
        lent = self._lent_for.get(host)
        if lent and self.questions.is_granted(lent):
            return None
        access = host_access(host)
        if self.questions.is_granted(access) or (await self.verdict(host)).outcome == "allow":
            return None
        return await self.questions.refusal(access)

    async def credential_refusal(self, name: str, hosts: Sequence[str]) -> str | None:
        """Returns why a command may not use a credential, or None. A grant includes its hosts."""
        for access in map(host_access, hosts):
            if self._judge(access).by_rule and (reason := await self.questions.refusal(access)):
                return reason
        access = credential_access(name)
        if not (reason := await self.questions.refusal(access)):
            self._lent_for |= dict.fromkeys(hosts, access)
        return reason

    async def prepare(self, env: dict[str, str], command: str) -> None:
        """Leads a command that is about to start to the proxy and to the user's credentials."""
        await self._lock_files.hosts()
        if not self.is_open:
            lead_to_proxy(env, self._proxy_port)
        lead_to_stand_ins(env, self._credentials_address, self.home, has_gh=self._has_gh)
        if os.path.exists(f"{self.home}/.netrc"):
            from lurus_server.network.netrc_file import NetrcLoans

            self._netrc = self._netrc or NetrcLoans(self, self._workspace.temp / "netrc")
            await self._netrc.prepare(env, command)

    def serve_sockets(self, listener: int) -> None:
        """Makes the sockets of a command that has just started, for as long as it lives."""
        from lurus_server.sandbox.sockets import serve

        self._nursery.start_soon(serve, listener, self._may_connect)

    def take_notes(self, *, failed: bool) -> list[str]:
        """Returns what the model should know of the refusals since the last result."""
        notes = [f"[Refused: {reason}]" for reason in self.questions.take_refusals()]
        if failed and self._unproxied and not notes:
            notes.append(_UNPROXIED.format(self._unproxied))
        elif failed and not notes and self._netrc:
            notes += self._netrc.notes_on_failure(self._contacted)
        notes += filter(None, [self._outage])
        self._unproxied, self._outage, self._contacted = "", "", set()
        return notes

    def _note_outage(self, problem: str) -> None:
        self._outage = f"[{problem}.]"

    def _judge(self, access: Access) -> Verdict:
        return self._policy.judge(access, "agent")

    async def has_packages(self, host: str) -> bool:
        """Tells whether a lock file names a host, or it is one of the user's registries."""
        from lurus_server.network.registries import registries_in

        known = host in await self._lock_files.hosts()
        return known or await registries_in(self.cache).include(host, self._workspace)

    def _may_connect(self, address: IPv4Address | IPv6Address, port: int) -> bool:
        local = address.is_loopback or address.is_unspecified
        if local and not _leads_out(port):
            return True
        self._unproxied = "to look up a name" if port == _DNS_PORT else f"to connect to {address}"
        return False

    @functools.cached_property
    def _proxy_port(self) -> int:
        async def serve(client: trio.SocketStream) -> None:
            from lurus_server.network import proxy

            await proxy.serve(client, self.refusal, self._note_outage)

        return self._listen(serve)

    @functools.cached_property
    def _credentials_address(self) -> str:
        async def serve(client: trio.SocketStream) -> None:
            from lurus_server.network.credentials import Lending

            await Lending(self, client).serve(token)

        token = os.urandom(16).hex()
        return f"{self._listen(serve)}:{token}"

    @functools.cached_property
    def _has_gh(self) -> bool:
        return any(os.path.isfile(f"{folder}/gh") for folder in os.get_exec_path())

    def _listen(self, serve: Serve) -> int:
        listener = trio.socket.from_stdlib_socket(socket.create_server(("127.0.0.1", 0)))
        self._nursery.start_soon(self._accept, trio.SocketListener(listener), serve)
        return int(listener.getsockname()[1])

    async def _accept(self, listener: trio.SocketListener, serve: Serve) -> None:
        async with listener:
            while True:
                try:
                    self._nursery.start_soon(_guarded, serve, await listener.accept())
                except OSError:  # out of descriptors, until some connection ends
                    await trio.sleep(0.1)


async def _guarded(serve: Serve, client: trio.SocketStream) -> None:
    from lurus_server.network.relay import BROKEN

    try:
        with client.socket, contextlib.suppress(*BROKEN):
            await serve(client)
    except Exception:  # one connection must not end the session
        log.exception("a command's connection failed")


def _leads_out(port: int) -> bool:
    """Tells whether a port on loopback is a resolver's, or that of the user's own proxy."""
    if port == _DNS_PORT:
        return True
    if not any(name.lower() in PROXIES for name in os.environ):
        return False
    from lurus_server.network.hosts import is_loopback
    from lurus_server.network.proxy import port_of, users_proxy

    for scheme in ("http", "https"):
        with contextlib.suppress(ValueError):
            proxy = users_proxy(scheme)
            if proxy and is_loopback(proxy.hostname or "") and port_of(proxy) == port:
                return True
    return False
