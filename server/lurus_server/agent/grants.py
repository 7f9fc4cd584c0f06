"""Gets leave for the hosts and credentials that a call needs once it runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from lurus_server.agent.permission import Denied
from lurus_server.core.errors import ToolError
from lurus_server.policy.access import Access
from lurus_server.policy.grants import host_access

if TYPE_CHECKING:
    from lurus_server.agent.context import AgentContext
    from lurus_server.agent.permission import Permission
    from lurus_server.core.conversation import Json
    from lurus_server.policy.access import Verdict
    from lurus_server.tools.base import Tool

_OUTCOMES = ("allow", "ask", "deny")


class CallGrants(NamedTuple):
    """Is the `Grants` of one call."""

    context: AgentContext
    permission: Permission
    tool: Tool
    name: str  # under which the user knows the call
    input: Json
    call_id: str | None

    async def reach(self, host: str) -> None:
        from lurus_server.network.hosts import is_loopback, plain_host

        try:
            host = plain_host(host)
        except ValueError:
            raise ToolError(f"{host[:300]!r} is not a host's name. Correct it.") from None
        verdict = self.context.policy.judge(host_access(host), "agent")
        if self.name == "WebFetch":
            verdict = self._with_domain_rules(host, verdict)
        if verdict.outcome == "ask" and not verdict.by_rule:
            if is_loopback(host) and self.context.mode == "agent":  # as commands may
                return
            # Last, since finding the registries runs the package managers.
            verdict = await self.context.shell.network.verdict(host)
        if verdict.outcome != "allow":
            await self._settle(Access(self.name, "network", host), verdict)

    async def refusal(self, access: Access, verdict: Verdict) -> str | None:
        try:
            await self._settle(access._replace(tool=self.name), verdict)
        except Denied as denied:
            self.context.totals.denials.append(denied.denial)
            return denied.denial["reason"]
        return None

    def _with_domain_rules(self, host: str, verdict: Verdict) -> Verdict:
        """Weigh rules like `WebFetch(domain:HOST)`. Between two rules, the stricter wins."""
        own = self.context.policy.judge(Access(self.name, "network", f"domain:{host}"), "agent")
        ruled = [each for each in (own, verdict) if each.by_rule or each.outcome == "deny"]
        return max(ruled, key=lambda each: _OUTCOMES.index(each.outcome), default=verdict)

    async def _settle(self, access: Access, verdict: Verdict) -> None:
        await self.permission.settle(self.tool, self.input, self.call_id, access, verdict)
