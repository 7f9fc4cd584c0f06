"""Words an approval request, and chooses the options that an editor can be trusted with."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus.acp import calls
from lurus.shared.console import safe_text
from lurus_protocol import codec

if TYPE_CHECKING:
    from lurus.acp.abilities import Abilities
    from lurus.acp.editor import Json
    from lurus_protocol.common import Decision
    from lurus_protocol.events import ApprovalRequest

    Options = list[tuple[Decision, Json]]

MID_CALL = ("network", "credential")  # asked while the call runs
_OF_PROJECT = ("trust", "consent")
_ROUTINE = ("edit", "command", "mcp")
_TO_KEEP = "This holds for this session. Send /trust to keep it."


def question(request: ApprovalRequest, diff: Json | None) -> Json:
    """Return the tool call fields that the user must see before deciding, each thing once."""
    category, input_ = request["category"], request.get("input", {})
    title, details = request["summary"], request.get("details")
    content = [diff] if diff else []
    command = input_.get("command") if request.get("tool") == "Bash" else None
    if command and title == f"Run {command}":
        title = command
    elif command and not title.endswith(f" {command}"):  # a summary is one short line
        content.append(calls.verbatim(command, "sh"))
    elif request.get("tool", "").startswith("mcp__"):
        content.append(calls.verbatim(codec.dumps(input_).decode(), "json"))
    # The reason for an ordinary command or edit only repeats it.
    if details and category != "command" and not (diff and category == "edit"):
        show = {"plan": calls.prose, "consent": calls.verbatim}.get(category, calls.plain)
        content.append(show(details))
    if category in _OF_PROJECT:
        content.append(calls.plain(_TO_KEEP))
    return fields(title, content)


def fields(title: str, content: list[Json]) -> Json:
    # With no kind, some clients guess one from the title, and allow what they take for a read.
    return {"title": safe_text(title, one_line=True), "kind": "other", "content": content}


def options(request: ApprovalRequest, abilities: Abilities) -> Options:
    """Return each decision on offer with its option."""
    category, scopes = request["category"], request["scopes"]
    if category in _OF_PROJECT:
        return yes_or_no("Allow for this session")
    if abilities.repeats_lasting and category not in _ROUTINE:
        scopes = []
    elif not abilities.names_options:
        scopes = [scope for scope in scopes if scope["decision"] == "allow_session"]
    offered = yes_or_no("Allow once")
    for scope in scopes:
        # avante takes any other id for a denial.
        id_ = scope["decision"] if abilities.names_options else "allow_always"
        name = safe_text(scope["description"], one_line=True)
        option = {"optionId": id_, "name": name, "kind": "allow_always"}
        offered.insert(-1, (scope["decision"], option))
    return offered


def yes_or_no(yes: str) -> Options:
    return [
        ("allow_once", {"optionId": "allow_once", "name": yes, "kind": "allow_once"}),
        ("deny", {"optionId": "deny", "name": "Deny", "kind": "reject_once"}),
    ]
