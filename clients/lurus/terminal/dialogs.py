"""Builds the dialogs for approvals and questions: what is shown, and the responses on offer."""

from __future__ import annotations

import asyncio
import json
import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from rich.text import Text

from lurus.terminal import paint
from lurus.terminal.calls import diff_rows
from lurus.terminal.markdown import print_markdown
from lurus.terminal.transcript import ChatTranscript
from lurus_protocol.display import counted

if TYPE_CHECKING:
    from lurus_protocol.events import ApprovalRequest, QuestionRequest

QUIET_SECONDS = 0.6  # for which a dialog must have been on the screen before a key can answer it

_MARK = paint.label("? ", "bold yellow")
_KEY_CELLS = 7
_OTHER_ROWS = 10  # a title, the draft, the status line and the gaps between them
_SCOPE_KEYS = {
    "allow_session": "s",
    "allow_always": "a",
    "allow_sandboxed": "e",
    "deny_session": "d",
}
_ROUTINE = ("edit", "command", "mcp", "plan", "trust", "consent")
_YES_AND_NO = {
    "plan": ("Carry it out", "Keep planning"),
    "keep": ("Keep it", "Leave it undone"),
    "trust": ("Trust it for this session", "Do not trust it"),
    "consent": ("Use them for this session", "Go on without them"),
}


class Choice(NamedTuple):
    """A response, with the key that gives it."""

    key: str
    label: str
    response: dict[str, str]


class Dialog:
    """Something that the user must answer, with the choices that stand below the scrollback."""

    def __init__(self, title: str, choices: list[Choice], words_label: str | None = None) -> None:
        self.title, self.choices, self.words_label = title, choices, words_label
        self.shown_at = math.inf  # set by the screen, once the terminal has it
        self.is_question = False

    def is_ready(self, last_key_at: float) -> bool:
        return time.monotonic() - max(self.shown_at, last_key_at) >= QUIET_SECONDS

    def choice(self, typed: str) -> Choice | None:
        word = typed.lower()
        key = word[0] if word in ("yes", "no") else word
        return next((choice for choice in self.choices if choice.key == key), None)

    def with_words(self, text: str) -> dict[str, str]:
        """Return the response for typed text: a question's answer, or a denial with a message."""
        return {"answer": text} if self.is_question else {"decision": "deny", "message": text}

    def print(self, transcript: ChatTranscript) -> None:
        self._print_content(transcript)
        rows = self.choice_rows()
        if len(rows) + _OTHER_ROWS > paint.size().lines and not paint.is_dumb():
            transcript.block(rows)  # the screen will have to abridge them

    def choice_rows(self, style: str = "", most: int | None = None) -> list[Text]:
        """Draw the choices, with at most `most` rows for each."""
        return [row for c in self.choices for row in choice_row(c.key, c.label, style, most)]

    def record(self, response: Mapping[str, str], transcript: ChatTranscript) -> None:
        """Add the user's answer to the transcript, where the end of the call will not show it."""
        if message := response.get("message"):
            transcript.message(message)
        elif not self.words_label or response.get("decision") in _SCOPE_KEYS:
            for choice in self.choices:
                if choice.response == response:
                    transcript.scrollback.add(paint.hanging(paint.label(choice.label)))

    def _print_content(self, transcript: ChatTranscript) -> None:
        transcript.block(paint.wrapped(paint.prose(self.title, "bold"), _MARK))


class RequestDialog(Dialog):
    """An open request. Its whole content goes to the scrollback, where no length is too long."""

    def __init__(self, request: ApprovalRequest | QuestionRequest) -> None:
        self.request = request
        if request["type"] == "question_request":
            choices = [
                Choice(str(number), option, {"answer": option})
                for number, option in enumerate(request["options"], 1)
            ]
            super().__init__(request["question"], choices, "Answer in your own words")
            self.is_question = True
        else:
            verb = "Keep planning" if request["category"] == "plan" else "Deny"
            words_label = f"{verb}, and say why" if "tool" in request else None
            super().__init__(_title(request), _choices(request), words_label)

    def _print_content(self, transcript: ChatTranscript) -> None:
        if self.request["type"] == "question_request":
            super()._print_content(transcript)
        else:
            _print_approval(self.request, transcript)


class OwnDialog(Dialog):
    """A question of a /command. Its `answer` is the chosen key, or empty if it was dismissed."""

    def __init__(self, title: str, labels: Mapping[str, str]) -> None:
        super().__init__(title, [Choice(key, label, {"key": key}) for key, label in labels.items()])
        self.answer: asyncio.Future[str] = asyncio.Future()

    def _print_content(self, transcript: ChatTranscript) -> None:
        if paint.is_dumb():  # any other screen has the title beside the choices
            super()._print_content(transcript)

    def record(self, response: Mapping[str, str], transcript: ChatTranscript) -> None:
        """Add nothing, since the command reports what came of the answer."""


def choice_row(key: str, label: str, style: str, most: int | None) -> list[Text]:
    rows = paint.wrapped(
        paint.label(label, style), paint.label(f"{key}  ".rjust(_KEY_CELLS), style or "bold cyan")
    )
    if most and len(rows) > most:
        rows[most - 1 :] = [paint.cropped(rows[most - 1], paint.label("…"))]
    return rows


def _print_approval(request: ApprovalRequest, transcript: ChatTranscript) -> None:
    transcript.block(paint.wrapped(paint.label(_heading(request), "bold"), _MARK))
    if request["category"] == "plan":
        transcript.scrollback.gap()
        print_markdown(transcript.scrollback, request.get("details", ""))
        return
    transcript.scrollback.add([*_content(request), *_reason(request), *_rules(request)])
    if "changes" in request and (call := transcript.calls.get(request["toolUseId"] or "")):
        call.diff_shown = True


def _command(request: ApprovalRequest) -> str | None:
    return request.get("input", {}).get("command") if request.get("kind") == "command" else None


def _heading(request: ApprovalRequest) -> str:
    heading = request["summary"]
    if _command(request) is not None and request["category"] not in ("network", "credential"):
        outside = request["input"].get("unsandboxed")
        heading = "Run this command outside the sandbox" if outside else "Run this command"
    return f"{heading} (for a subagent)" if "parentToolUseId" in request else heading


def _title(request: ApprovalRequest) -> str:
    """Return the title, which stays beside the choices when a long request has scrolled away."""
    command = _command(request) or ""
    if "\n" in command.strip() or len(request["summary"]) >= paint.width():
        lines = counted(command.strip().count("\n") + 1, "line")
        return f"{_heading(request)} ({lines}, shown above)?" if command else request["summary"]
    return f"{request['summary']}?"


def _content(request: ApprovalRequest) -> list[Text]:
    if "changes" in request:
        return [row for change in request["changes"] for row in diff_rows(change)]
    if request["category"] == "trust":
        return []
    if "input" not in request:  # consent, or a git hook to keep
        text = request.get("details", "")
    else:
        text = _command(request) or json.dumps(request.get("input"), indent=2, ensure_ascii=False)
    return paint.quoted(text.rstrip("\n"))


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


def _choices(request: ApprovalRequest) -> list[Choice]:
    is_undone = request["category"] == "protected" and "input" not in request
    yes, no = _YES_AND_NO.get("keep" if is_undone else request["category"], ("Allow once", "Deny"))
    choices = [Choice("y", yes, {"decision": "allow_once"})]
    for scope in request["scopes"]:
        if key := _SCOPE_KEYS.get(scope["decision"]):
            label = scope["description"]
            if request["category"] in ("trust", "consent"):
                label = yes.replace("for this session", label)
            choices.append(Choice(key, label, {"decision": scope["decision"]}))
    return [*choices, Choice("n", no, {"decision": "deny"})]
