"""Decides approvals when nobody is there to ask."""

from __future__ import annotations

from lurus_protocol.errors import LurusError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lurus_protocol.common import Denial, Mode
    from lurus_protocol.events import ApprovalRequest
    from lurus_protocol.requests import ApprovalResponse


def unattended(request: ApprovalRequest, mode: Mode | None) -> ApprovalResponse:
    """Allow project edits, ordinary commands and, in agent mode, MCP tools. Deny all else."""
    category = request["category"]
    allowed = category in ("edit", "command") or (category == "mcp" and mode == "agent")
    response: ApprovalResponse = {
        "type": "approval_response",
        "requestId": request["requestId"],
        "decision": "allow_once" if allowed else "deny",
    }
    if not allowed:
        response["message"] = "This needs a person's approval, and the run is unattended."
    return response


def denied_error(denials: list[Denial]) -> LurusError:
    problem = f"Denied actions: {len(denials)}, and --fail-on-denied was given."
    return LurusError("denied", f"{problem} Allow them by a rule, --add-dir or --allow-host.")
