"""The `approvals` setting, under which edits and confined commands need no question."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.sandbox.kinds import sandbox_choice, sandbox_kind

if TYPE_CHECKING:
    from collections.abc import Callable

    from lurus_protocol.common import Approvals
    from lurus_protocol.events import Scope
    from lurus_server.core.reporter import Reporter
    from lurus_server.policy.access import Verdict


class ApprovalSwitch:
    """Holds a session's `approvals`. A change applies at once, to every agent and prompt."""

    def __init__(self, value: Approvals = "ask") -> None:
        self.value = value
        self.announce: Callable[[Reporter], None] = lambda reporter: None

    def apply(self, verdict: Verdict) -> Verdict:
        """Allow what the setting covers, or else offer the setting where it would."""
        confined = sandbox_kind() != "none" or sandbox_choice() == "external"
        covered = ("edit", "command") if confined else ("edit",)
        if verdict.outcome != "ask" or verdict.category not in covered:
            return verdict
        if self.value == "sandboxed":
            return verdict._replace(outcome="allow")
        if not confined:
            return verdict
        offer: Scope = {
            "decision": "allow_sandboxed",
            "description": "Allow all edits and sandboxed commands for this session",
            "rules": [],
        }
        return verdict._replace(scopes=(*verdict.scopes, offer))

    def stop_asking(self, reporter: Reporter) -> None:
        self.value = "sandboxed"
        self.announce(reporter)
