"""Puts a question of the model or of an MCP server to the user: as a form, or else as buttons."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus.acp import calls, permissions
from lurus.acp.editor import Answer, Editor, Json
from lurus.acp.view import View
from lurus.shared.console import safe_text

if TYPE_CHECKING:
    from lurus_protocol.events import QuestionRequest

_IN_CHAT = "The user will answer in the next message. End your turn with the question."


async def ask(editor: Editor, view: View, request: QuestionRequest, answer: Answer) -> str | None:
    """Return the user's answer, which is empty if they decline, and None if they do not choose."""
    if not editor.abilities.takes_questions:  # another client of a kept session said that it does
        return None
    offered = {safe_text(each, one_line=True): each for each in request["options"]}
    if editor.abilities.shows_forms:
        return await _by_form(editor, request, offered, answer)
    if view.is_question(request["toolUseId"]):  # and not an MCP server, which needs its answer now
        if not offered:  # buttons take no typing
            return _IN_CHAT
        offered["Answer in the chat"] = _IN_CHAT
    options: list[tuple[str, Json]] = [
        (value, {"optionId": f"option-{number}", "name": name, "kind": "allow_once"})
        for number, (name, value) in enumerate(offered.items())
    ]
    options.append(("", {"optionId": "dismiss", "name": "Dismiss", "kind": "reject_once"}))
    shown = permissions.fields("Question", [calls.plain(request["question"])])
    return await view.ask_apart(shown, options, answer)


async def _by_form(
    editor: Editor, request: QuestionRequest, offered: dict[str, str], answer: Answer
) -> str | None:
    fields: Json = {}
    if offered:
        fields["choice"] = {"type": "string", "title": "Choose", "enum": list(offered)}
    fields["text"] = {"type": "string", "title": "Or type an answer" if offered else "Answer"}
    params = {
        "mode": "form",
        "sessionId": request["sessionId"],
        "message": safe_text(request["question"]),
        "requestedSchema": {"type": "object", "properties": fields},
    }
    match await editor.ask("elicitation/create", params, answer):
        case {"action": "accept", "content": {"text": str(text)}} if text.strip():
            return text
        case {"action": "accept", "content": {"choice": str(choice)}}:
            return offered.get(choice, "")
        case {"action": "accept" | "decline"}:
            return ""
    return None
