"""Builds the dialogs for approvals and questions: what is shown, and the responses on offer."""

from __future__ import annotations

import json
import math
import time
from typing import TYPE_CHECKING, NamedTuple

from lurus.terminal import paint
from lurus.terminal.code import diff_lines, diff_rows
from lurus.terminal.markdown import print_markdown

if TYPE_CHECKING:
    from rich.text import Text

    from lurus.client.core import Request
    from lurus.terminal.transcript import Transcript
    from lurus_protocol.events import ApprovalRequest, QuestionRequest

QUIET_SECONDS = 0.6  # for which a dialog must have been on the screen before a key can answer it

_KEY_CELLS = 7
_OTHER_ROWS = 10  # a title, the draft, the status line and the gaps between them
_SCOPE_KEYS = {"allow_session": "s", "allow_always": "a", "allow_sandboxed": "e"}
_ROUTINE = ("edit", "command", "mcp", "plan", "trust", "consent")
_YES_AND_NO = {
    "plan": ("Carry it out", "Keep planning"),
    "keep": ("Keep it", "Leave it undone"),
    "trust": ("Trust it for this session", "Do not trust it"),
    "consent": ("Use them for this session", "Go on without them"),
}


class Choice(NamedTuple):
    key: str
    label: str
    response: Request


class Dialog:
    """An open request. Its whole content goes to the scrollback, where no length is too long."""

    def __init__(self, request: ApprovalRequest | QuestionRequest) -> None:
        self.request = request
        self.printed = False
        self.shown_at = math.inf  # set by the screen, once the terminal has it
        self.is_question = request["type"] == "question_request"
        if request["type"] == "question_request":
            self.choices = [
                Choice(str(number), option, self.with_words(option))
                for number, option in enumerate(request["options"], 1)
            ]
            self.words_label: str | None = "Answer in your own words"
        else:
            self.choices = _choices(request)
            verb = "Keep planning" if request["category"] == "plan" else "Deny"
            self.words_label = f"{verb}, and say why" if "tool" in request else None

    @property
    def title(self) -> str:
        request = self.request
        return request["question"] if request["type"] == "question_request" else _title(request)

    def is_ready(self, last_key_at: float = 0) -> bool:
        return time.monotonic() - max(self.shown_at, last_key_at) >= QUIET_SECONDS

    def choice(self, typed: str) -> Choice | None:
        word = typed.lower()
        key = word[0] if word in ("yes", "no") else word
        return next((choice for choice in self.choices if choice.key == key), None)

    def with_words(self, text: str) -> Request:
        """Return the response for typed text: a question's answer, or a denial with a message."""
        if self.request["type"] == "approval_request":
            return {**_response(self.request, "deny"), "message": text}
        return {"type": "question_response", "requestId": self.request["requestId"], "answer": text}

    def print(self, transcript: Transcript) -> None:
        self.printed = True
        if self.request["type"] == "question_request":
            transcript.block(paint.wrapped(paint.prose(self.title, "bold"), _mark()))
        else:
            _print_approval(self.request, transcript)
        rows = self.choice_rows()
        if len(rows) + _OTHER_ROWS > paint.size().lines and not paint.is_dumb():
            transcript.block(rows)  # the screen will have to abridge them

    def choice_rows(self, style: str = "", most: int | None = None) -> list[Text]:
        """Draw the choices, with at most `most` rows for each."""
        return [row for c in self.choices for row in choice_row(c.key, c.label, style, most)]

    def record(self, response: Request, transcript: Transcript) -> None:
        """Add the user's answer to the transcript, where the end of the call will not show it."""
        if message := response.get("message"):
            transcript.message(str(message))
        elif not self.words_label or response.get("decision") in _SCOPE_KEYS:
            for choice in self.choices:
                if choice.response == response:
                    margin = paint.label("  └ ", "dim")
                    transcript.scrollback.add(paint.wrapped(paint.label(choice.label), margin))


def choice_row(key: str, label: str, style: str, most: int | None) -> list[Text]:
    rows = paint.wrapped(
        paint.label(label, style), paint.label(f"{key}  ".rjust(_KEY_CELLS), style or "bold cyan")
    )
    if most and len(rows) > most:
        rows[most - 1 :] = [paint.cropped(rows[most - 1], paint.label("…"))]
    return rows


def _print_approval(request: ApprovalRequest, transcript: Transcript) -> None:
    transcript.block(paint.wrapped(paint.label(_heading(request), "bold"), _mark()))
    if request["category"] == "plan":
        transcript.scrollback.gap()
        print_markdown(transcript.scrollback, request.get("details", ""))
        return
    transcript.scrollback.add([*_content(request), *_reason(request), *_rules(request)])
    if "diff" in request and (call := transcript.calls.get(request["toolUseId"] or "")):
        call.diff_shown = True


def _mark() -> Text:
    return paint.label("? ", "bold yellow")


def _command(request: ApprovalRequest) -> str | None:
    return request.get("input", {}).get("command") if request.get("tool") == "Bash" else None


def _heading(request: ApprovalRequest) -> str:
    heading = request["summary"]
    if _command(request) is not None and request["category"] not in ("network", "credential"):
        outside = request["input"].get("unsandboxed")
        heading = "Run this command" + (" outside the sandbox" if outside else "")
    return f"{heading} (for a subagent)" if "parentToolUseId" in request else heading


def _title(request: ApprovalRequest) -> str:
    """Return the title, which stays beside the choices when a long request has scrolled away."""
    command = _command(request) or ""
    if "\n" in command.strip() or len(request["summary"]) >= paint.width():
        lines = paint.counted(command.strip().count("\n") + 1, "line")
        return f"{_heading(request)} ({lines}, shown above)?" if command else request["summary"]
    return f"{request['summary']}?"


def _content(request: ApprovalRequest) -> list[Text]:
    if "diff" in request:
        return list(diff_rows(diff_lines(request["diff"])))
    if request["category"] == "trust":
        return []
    if "input" not in request:  # consent, or a git hook to keep
        text = request.get("details", "")
    else:
        text = _command(request) or json.dumps(request.get("input"), indent=2, ensure_ascii=False)
    # The margin keeps this text from passing for ours.
    margin = paint.label("  │ ", "dim")
    return paint.wrapped(paint.prose(text.rstrip("\n")), margin, margin)


def _reason(request: ApprovalRequest) -> list[Text]:
    category, details = request["category"], request.get("details", "")
    if category not in _ROUTINE and "input" in request:
        text = paint.prose(f"{category.capitalize()}: {details}", "bold red")
    elif category == "trust":
        text = paint.prose(details)
    else:
        return []
    return paint.wrapped(text, paint.label("  "))


def _rules(request: ApprovalRequest) -> list[Text]:
    """List the rules in full, where a scope's description abridges them."""
    rules = {
        rule: None
        for scope in request["scopes"]
        if request["category"] != "edit"
        and any(rule not in scope["description"] for rule in scope["rules"])
        for rule in scope["rules"]
    }
    text = paint.label(f"A lasting answer allows {', '.join(rules)}", "dim")
    return paint.wrapped(text, paint.label("  ")) if rules else []


def _response(request: ApprovalRequest, decision: str) -> Request:
    return {"type": "approval_response", "requestId": request["requestId"], "decision": decision}


def _choices(request: ApprovalRequest) -> list[Choice]:
    is_undone = request["category"] == "protected" and "input" not in request
    yes, no = _YES_AND_NO.get("keep" if is_undone else request["category"], ("Allow once", "Deny"))
    choices = [Choice("y", yes, _response(request, "allow_once"))]
    for scope in request["scopes"]:
        if key := _SCOPE_KEYS.get(scope["decision"]):
            label = scope["description"]
            if request["category"] in ("trust", "consent"):
                label = yes.replace("for this session", label)
            choices.append(Choice(key, label, _response(request, scope["decision"])))
    return [*choices, Choice("n", no, _response(request, "deny"))]
