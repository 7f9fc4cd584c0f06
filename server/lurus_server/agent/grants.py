"""Gets leave for the hosts and credentials that a call needs once it runs."""

from __future__ import annotations

from typing import NamedTuple

from lurus_server.agent.agent_context import AgentContext
from lurus_server.agent.permission import Denied, Permission
from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.environment.network.hosts import is_loopback, plain_host
from lurus_server.policy.access import Access, Verdict, host_access
from lurus_server.tools.base import Tool

_OUTCOMES = ("allow", "ask", "deny")


class CallGrants(NamedTuple):
    """The `Grants` of one call."""

    context: AgentContext
    permission: Permission
    tool: Tool
    name: str  # under which the user knows the call
    input: Json
    call_id: str | None

    async def reach(self, host: str) -> None:
        try:
            host = plain_host(host)
        except ValueError:
            raise ToolError(f"{host[:300]!r} is not a host's name. Correct it.") from None
        async with self.context.environment.shell.network.hosts.questions.turn(host_access(host)):
            await self._reach(host)

    async def _reach(self, host: str) -> None:
        verdict = self.context.environment.policy.judge(host_access(host), "agent")
        if self.name == "WebFetch":
            verdict = self._with_domain_rules(host, verdict)
        if verdict.outcome == "ask" and not verdict.by_rule:
            if is_loopback(host) and self.context.mode == "agent":  # as commands may
                return
            # Last, since finding the registries runs the package managers.
            verdict = await self.context.environment.shell.network.hosts.verdict(host)
        if verdict.outcome != "allow":
            await self._obtain(Access(self.name, "network", host), verdict)

    async def refusal(self, access: Access, verdict: Verdict) -> str | None:
        try:
            await self._obtain(access._replace(tool=self.name), verdict)
        except Denied as denied:
            # A browser tries its own hosts at each launch.
            denials = self.context.totals.denials
            if all(each["summary"] != denied.denial["summary"] for each in denials):
                denials.append(denied.denial)
            return denied.denial["reason"]
        return None

    def _with_domain_rules(self, host: str, verdict: Verdict) -> Verdict:
        """Weigh rules like `WebFetch(domain:HOST)`. Between two rules, the stricter wins."""
        own = self.context.environment.policy.judge(
            Access(self.name, "network", f"domain:{host}"), "agent"
        )
        ruled = [each for each in (own, verdict) if each.by_rule or each.outcome == "deny"]
        return max(ruled, key=lambda each: _OUTCOMES.index(each.outcome), default=verdict)

    async def _obtain(self, access: Access, verdict: Verdict) -> None:
        await self.permission.obtain_more(self.tool, self.input, self.call_id, access, verdict)
