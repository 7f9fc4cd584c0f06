"""Words an approval request, and chooses the options that an editor can be trusted with."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus.acp import calls
from lurus.acp.editor import EditorAbilities, Json
from lurus.shared.console import safe_text
from lurus_protocol import codec

if TYPE_CHECKING:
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
    command = input_.get("command") if request.get("kind") == "command" else None
    if command and title == f"Run {command}":
        title = command
    elif command and not title.endswith(f" {command}"):  # a summary is one short line
        content.append(calls.verbatim(command, "sh"))
    elif request.get("kind") == "other" and category != "plan":  # as of an MCP server's tool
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


def options(request: ApprovalRequest, abilities: EditorAbilities) -> Options:
    """Return each decision on offer with its option."""
    category, scopes = request["category"], request["scopes"]
    if category in _OF_PROJECT:
        return yes_or_no("Allow for this session")
    noes = [scope for scope in scopes if scope["decision"] == "deny_session"]
    scopes = [scope for scope in scopes if scope not in noes]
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
    # An editor that repeats a lasting answer would deny hosts that the user has not seen.
    for scope in [] if abilities.repeats_lasting else noes:
        name = safe_text(scope["description"], one_line=True)
        option = {"optionId": "deny_session", "name": name, "kind": "reject_always"}
        offered.append(("deny_session", option))
    return offered


def yes_or_no(yes: str) -> Options:
    return [
        ("allow_once", {"optionId": "allow_once", "name": yes, "kind": "allow_once"}),
        ("deny", {"optionId": "deny", "name": "Deny", "kind": "reject_once"}),
    ]
