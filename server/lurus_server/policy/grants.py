"""What a call finds that it needs only once it runs: a host, or a credential."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from lurus_server.policy.access import Access
from lurus_server.policy.findings import Finding

if TYPE_CHECKING:
    from lurus_server.policy.access import Verdict


class Grants(Protocol):
    """Gets leave on behalf of one running call."""

    async def reach(self, host: str) -> None:
        """Returns if the session may connect to `host`, and asks the user where it must.

        Otherwise it raises, and the call ends as denied: let that exception pass.
        """

    async def refusal(self, access: Access, verdict: Verdict) -> str | None:
        """Settles a verdict for a call that goes on either way. Returns why not, or None."""


def host_access(host: str) -> Access:
    return Access("Network", "network", host)


def credential_access(name: str) -> Access:
    return Access("Credential", "credential", name)


def finding_of(access: Access) -> Finding:
    """Returns the finding for a host or a credential, which names the flag that allows it."""
    name = access.target
    if access.kind == "network":
        return Finding("network", f"{name} is not an allowed host; --allow-host {name} allows it.")
    remedy = f"--allow 'Credential({name})' grants it"
    return Finding("credential", f"The command needs the user's credential {name}; {remedy}.")
