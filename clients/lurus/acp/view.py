"""Turns one session's events, live or from its history, into updates for the editor."""

from __future__ import annotations

import os
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

from lurus.acp import calls, permissions
from lurus.acp.editor import Answer, Editor, Json
from lurus.client.core import error_in
from lurus.shared.changes import describe_uncertain
from lurus.shared.console import safe_text
from lurus.shared.progress import warning_of
from lurus_protocol.display import attachment_name, fenced, why_cancelled

if TYPE_CHECKING:
    from lurus_protocol import events
    from lurus_protocol.common import Decision

_Choice = TypeVar("_Choice", bound=str)
# An update replaces a call's content, so all of this is sent again with each fragment.
_LIVE_CHARS = 8000
_CHUNKS = {"text": "agent_message_chunk", "thinking": "agent_thought_chunk"}
_DETACHED = {
    "closed": "The session was stopped from outside this editor.",
    "died": "The process that kept the session ended unexpectedly.",
}
_CUT_OFF = "This editor has lost its connection to the session, which goes on."


def warning_in(event: Any) -> str | None:
    """Return an event's warning, with the remedy that works in an editor."""
    if event.get("needsLogin"):
        return f"MCP server {event['server']} needs a login. Send /mcp-login {event['server']}"
    if event.get("subtype") == "detached":
        cause = _DETACHED.get(event.get("reason"), _CUT_OFF)
        return f"{cause} Send a prompt, or load the session again, to go on."
    if event.get("subtype") == "rewound":
        return "Another client rewound the session, or undid that. Load it again to see the result."
    return warning_of(event)


class _RunningCall:
    """A tool call that the editor shows as running."""

    def __init__(self, event: events.ToolInput, shown: Json) -> None:
        self.role = event.get("role")
        self.plan = event.get("body") if self.role == "plan" else None
        self.heading = {"title": shown["title"], "kind": shown["kind"]}
        self.output = ""
        self.approval: str | None = None  # the `requestId` of the latest one
        self.diff: Json | None = None
        self.terminal: Json | None = None


class View:
    """What the editor shows of one session, as far as later updates refer to it."""

    def __init__(self, editor: Editor, session_id: str, cwd: str) -> None:
        self._editor = editor
        self._id = session_id
        self._cwd = cwd
        self.title: str | None = None
        self._is_announced = False
        self._plan: list[Json] = []
        self._usage: Json = {}
        self._calls: dict[str, _RunningCall] = {}
        self._progress: dict[str, tuple[str, str]] = {}  # each label's call id and last title
        self._jobs: dict[int, str] = {}  # each running job's call id
        self._message: tuple[str, str] | None = None  # the kind and id of the one being sent
        self._spoken: set[str] = set()  # the kinds of message that this prompt has had

    def update(self, kind: str, /, **fields: object) -> None:
        self._editor.update(self._id, kind, fields)

    def is_question(self, call_id: str) -> bool:
        """Tell whether a call is the model's own question."""
        return call_id in self._calls and self._calls[call_id].role == "question"

    def announce(self) -> None:
        """Send what was learned before the editor knew the session."""
        self._is_announced = True
        if self.title:
            self.show_title(self.title)
        if self._plan:
            self.update("plan", entries=self._plan)
        self.show_usage({})

    def show_title(self, title: str) -> None:
        self.title = title
        self.update("session_info_update", title=safe_text(title, one_line=True))

    def show_usage(self, message: Json) -> None:
        """Show the context's size and the session's cost, of which a message may have either."""
        if "contextWindow" in message:
            self._usage |= {"used": message["contextTokens"], "size": message["contextWindow"]}
        if cost := message.get("sessionCostUsd"):
            self._usage["cost"] = {"amount": cost, "currency": "USD"}
        if self._is_announced and "size" in self._usage:
            self.update("usage_update", **self._usage)

    def tell(self, text: str) -> None:
        """Show sentences of our own, as a message apart from the model's."""
        self._say_apart(calls.escaped(text))

    def warn(self, message: str) -> None:
        if self._editor.abilities.shows_notices:
            self.update("notice", severity="warning", title=message)
        else:
            self._say_apart("> " + calls.escaped(f"lurus: {message}").replace("\n", "\n> "))

    def show_screen(self, screen: str) -> None:
        self._say_apart(fenced(safe_text(screen).rstrip() or "(blank)", ""))

    def show_link(self, label: str, url: str) -> None:
        self._say_apart(f"{calls.escaped(label)}: <{quote(url, safe='%/:=&?~#+!$,;@()*[]')}>")

    def show(self, event: Any) -> None:
        match event["type"], event.get("subtype"):
            case "assistant", "subagent_text":
                self._show_output(event["parentToolUseId"], event["text"])
            case "assistant", subtype if subtype in _CHUNKS and "parentToolUseId" not in event:
                self._say(_CHUNKS[subtype], event["text"])
            case "user_message", _:
                self._message = None
                self._spoken.clear()
                self._say("user_message_chunk", _with_attachments(event))
            case "accepted", _ if "title" in event:
                self.show_title(event["title"])
            case "tool_use_begin", _:
                self._message = None  # also before a call that is not drawn
            case "tool_input", _:
                self._begin_call(event)
            case "tool_output", _:
                self._show_output(event["toolUseId"], event["text"])
            case "tool_use_end", _:
                self._end_call(event)
            case "done", _:
                self.show_done(event, has_response=False)
            case "approval_resolved", _ if event["decision"] != "deny":
                self._show_approved(event["requestId"])
            case "system", _:
                self._show_system(event)

    def show_done(self, done: events.Done, *, has_response: bool) -> None:
        """Show how a prompt ended, as far as no response to a `session/prompt` says so."""
        self._message = None
        for line in describe_uncertain(done.get("uncertainChanges", ())):
            self.warn(line)
        # A client's cancel is news only as it happens to another client's prompt.
        is_news = (done["error"] or "promptNumber" in done) and not has_response
        if (error := error_in(done)) and (is_news or why_cancelled(done)):
            self.warn(error.message)

    def end_prompt(self, *, is_open: bool = True) -> None:
        """Fail what is still shown as running, as after the daemon's death."""
        for id_, call in self._calls.items():
            self._change(id_, status="failed", **_exit(call, None))
        for id_, _ in self._progress.values():
            self._change(id_, status="failed")
        while self._jobs and not is_open:
            self._change(self._jobs.popitem()[1], status="failed")
        self._calls.clear()
        self._progress.clear()
        self._spoken.clear()
        self._message = None

    async def ask(
        self, request: events.ApprovalRequest, answer: Answer, diff: Json | None = None
    ) -> Decision | None:
        """Ask the user for approval. Return None if the request fails or is withdrawn."""
        id_ = request["toolUseId"] or ""
        shown = permissions.question(request, diff)
        options = permissions.options(request, self._editor.abilities)
        if not (call := self._calls.get(id_)) or request["category"] in permissions.MID_CALL:
            return await self.ask_apart(shown, options, answer)
        call.diff, call.approval = diff, request["requestId"]
        shown["kind"] = call.heading["kind"]
        return await self._ask(id_, shown, options, answer)

    async def confirm(self, title: str, content: Json, yes: str, answer: Answer) -> bool:
        """Ask a question of our own, and return whether the user chose `yes`."""
        shown, options = permissions.fields(title, [content]), permissions.yes_or_no(yes)
        return await self.ask_apart(shown, options, answer) == "allow_once"

    async def ask_apart(
        self, shown: Json, options: list[tuple[_Choice, Json]], answer: Answer
    ) -> _Choice | None:
        """Ask about something that is no tool call, though editors ask only about those."""
        id_ = _new_id()
        self._add(id_, status="pending", **shown)
        decision = None
        try:
            decision = await self._ask(id_, shown, options, answer)
        finally:  # also when the caller's time is up
            self._change(id_, status=_status(decision not in (None, "", "deny", "deny_session")))
        return decision

    async def _ask(
        self, id_: str, shown: Json, options: list[tuple[_Choice, Json]], answer: Answer
    ) -> _Choice | None:
        if self._editor.abilities.hides_details:
            texts = [each["content"]["text"] for each in shown["content"] if "content" in each]
            self._say_apart("\n\n".join(texts))
        params = {
            "sessionId": self._id,
            "toolCall": {"toolCallId": id_, "status": "pending", **self._titled(shown)},
            "options": [option for _, option in options],
        }
        match await self._editor.ask("session/request_permission", params, answer):
            case {"outcome": {"outcome": "selected", "optionId": chosen}}:
                return next((each for each, o in options if o["optionId"] == chosen), None)
        return None

    def _titled(self, call: Json) -> Json:
        """Keep a call's title as text. Or else `__init__.py` is shown as a bold `init.py`."""
        plain = self._editor.abilities.plain_titles
        if plain is None or call.get("kind") in plain or "title" not in call:
            return call
        return call | {"title": calls.escaped(call["title"])}

    def _say(self, kind: str, text: str) -> None:
        if not self._message or self._message[0] != kind:
            self._message = kind, _new_id()
            # vscode-acp joins all of a prompt's messages, whatever their ids.
            if kind in self._spoken and not text.startswith("\n\n"):
                text = f"\n\n{text}"
            self._spoken.add(kind)
        self.update(kind, messageId=self._message[1], content={"type": "text", "text": text})

    def _say_apart(self, markdown: str) -> None:
        if markdown:
            self._message = None
            self._say("agent_message_chunk", markdown)
            self._message = None

    def _add(self, id_: str, **fields: object) -> None:
        self._message = None
        self.update("tool_call", toolCallId=id_, **self._titled(fields))

    def _change(self, id_: str, **fields: object) -> None:
        self.update("tool_call_update", toolCallId=id_, **self._titled(fields))

    def _begin_call(self, event: events.ToolInput) -> None:
        if event.get("role") == "todos":  # its list is shown as the plan
            return
        id_, fields = event["toolUseId"], calls.describe(event)
        call = self._calls[id_] = _RunningCall(event, fields)
        if event["kind"] == "command" and self._editor.abilities.shows_terminals:
            call.terminal = {"type": "terminal", "terminalId": (terminal := _new_id())}
            about = {"terminal_id": terminal, "cwd": self._cwd}
            fields |= {"content": [call.terminal], "_meta": {"terminal_info": about}}
        self._add(id_, status="in_progress", **fields)

    def _show_approved(self, request_id: str) -> None:
        """Show that a call runs, whichever client has allowed it."""
        for id_, call in self._calls.items():
            if call.approval == request_id:
                # The question has taken the place of the terminal and its heading.
                back = {"content": [call.terminal], **call.heading} if call.terminal else {}
                self._change(id_, status="in_progress", **back)

    def _show_output(self, id_: str, text: str) -> None:
        if not (call := self._calls.get(id_)):
            return
        call.output = (call.output + text)[-_LIVE_CHARS:]
        if call.terminal:
            data = "\r".join(map(safe_text, text.split("\r")))  # a progress bar redraws its line
            output = {"terminal_id": call.terminal["terminalId"], "data": data}
            self._change(id_, _meta={"terminal_output": output})
        else:
            self._change(id_, content=[calls.verbatim(call.output)])

    def _end_call(self, event: events.ToolUseEnd) -> None:
        id_, call = event["toolUseId"], self._calls.get(event["toolUseId"])
        if not call:
            return
        if call.terminal and (rest := _unshown(call.output, event["output"])):
            self._show_output(id_, rest)
        del self._calls[id_]
        fields: Json = {"content": [calls.verbatim(event["output"])] if event["output"] else []}
        if measures := {k: v for k, v in event.items() if k in ("exitCode", "durationMs")}:
            fields["rawOutput"] = measures
        if call.terminal:
            # A job that has started has no exit code, and Zed marks any call without one as failed.
            code = event.get("exitCode", 0 if event["status"] == "success" else None)
            fields |= {"content": [call.terminal], **_exit(call, code)}
        elif call.plan:  # it is shown nowhere else
            fields["content"] = [calls.prose(call.plan)]
        elif event.get("diff"):
            changes = event["changes"]
            fields["content"] = [hunk for change in changes for hunk in calls.hunks(change)]
            if call.diff and len(changes) == 1:
                fields["content"] = [call.diff]
            fields["locations"] = [
                calls.location(change["path"], calls.first_changed_line(change))
                for change in changes
            ]
        self._change(id_, status=_status(event["status"] == "success"), **fields)

    def _show_system(self, event: Any) -> None:
        if warning := warning_in(event):
            self.warn(warning)
        elif event["subtype"] == "todos" and "parentToolUseId" not in event:
            steps = [(safe_text(todo["text"]), todo["status"]) for todo in event["todos"]]
            self._plan = [{"content": t, "status": s, "priority": "medium"} for t, s in steps]
            if self._is_announced:
                self.update("plan", entries=self._plan)
        elif event["subtype"] == "job":
            self._show_job(event)
        elif event["subtype"] == "turn_complete" and "parentToolUseId" not in event:
            self.show_usage(event)
        elif event["subtype"] == "progress":
            self._show_progress(event)
        elif event["subtype"] == "compacted":
            if "parentToolUseId" not in event:
                self._usage["used"] = event["tokensAfter"]
            self._add(_new_id(), title="Compact the conversation", status="completed", content=[])
        elif event["subtype"] == "verified":
            output = calls.verbatim(event["output"])
            self._add(_new_id(), title="Verify", status=_status(event["passed"]), content=[output])

    def _show_job(self, job: events.JobEntry) -> None:
        number, title = job["job"], calls.job_title(job)
        if job["state"] == "running":
            self._jobs[number] = _new_id()
            self._add(self._jobs[number], title=title, status="in_progress")
        elif id_ := self._jobs.pop(number, None):
            self._change(id_, title=title, status=_status(not job["exitCode"]))

    def _show_progress(self, event: events.Progress) -> None:
        label, completed, total = event["label"], event["completed"], event["total"]
        title = f"{label}: {100 * completed // total}%" if total else label
        id_, shown = self._progress.pop(label, (_new_id(), ""))
        status = "completed" if completed == total else "in_progress"
        if not shown:
            self._add(id_, title=title, status=status)
        elif title != shown or completed == total:
            self._change(id_, title=title, status=status)
        if completed != total:
            self._progress[label] = id_, title


def _with_attachments(message: events.UserMessage) -> str:
    """Return a prompt's text, and the attachments that it does not name itself."""
    text = message["text"]
    names = [attachment_name(each) for each in message.get("attachments", ())]
    return text + "".join(f"\n[Attached: {name}]" for name in names if f"`{name}" not in text)


def _unshown(live: str, result: str) -> str:
    """Return what a command's result adds to the end of its live output, such as a timeout."""
    if not live:
        return result
    last_line = live.rstrip().rpartition("\n")[2].rpartition("\r")[2]
    if last_line in result:
        notes = takewhile(lambda line: line[:1] + line[-1:] == "[]", reversed(result.splitlines()))
        rest = "\n".join(reversed([note for note in notes if note not in live]))
    else:  # the live output was cut off
        rest = result
    return f"\n{rest}" if rest and not live.endswith("\n") else rest


def _exit(call: _RunningCall, code: int | None) -> Json:
    if not call.terminal:
        return {}
    # Zed shows no failure for a signal alone, so it gets the code that a shell would give.
    if code is None:
        code = 1
    elif code < 0:
        code = 128 - code
    ending = {"terminal_id": call.terminal["terminalId"], "exit_code": code}
    return {"_meta": {"terminal_exit": ending}}


def _status(succeeded: bool) -> str:
    return "completed" if succeeded else "failed"


def _new_id() -> str:
    return f"lurus-{os.urandom(8).hex()}"
