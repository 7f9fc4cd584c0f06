"""Turns one session's events, live or from its history, into updates for the editor."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from lurus.acp import calls
from lurus.acp.editor import Answer, Editor, Json
from lurus.shared.console import safe_text
from lurus.shared.progress import warning_of
from lurus_protocol import codec

if TYPE_CHECKING:
    from lurus_protocol import events
    from lurus_protocol.common import Decision

# An update replaces a call's content, so all of this is sent again with each fragment.
_LIVE_CHARS = 8000
_CHUNKS = {"text": "agent_message_chunk", "thinking": "agent_thought_chunk"}


class _Call:
    def __init__(self, name: str) -> None:
        self.name = name
        self.output = ""
        self.diff: Json | None = None
        self.plan: object = None


class View:
    def __init__(self, editor: Editor, session_id: str, cwd: str) -> None:
        self._editor = editor
        self._id = session_id
        self._cwd = cwd
        self._calls: dict[str, _Call] = {}
        self._progress: dict[str, tuple[str, str]] = {}  # each label's call id and last title

    def update(self, kind: str, /, **fields: object) -> None:
        self._editor.update(self._id, kind, fields)

    def warn(self, message: str) -> None:
        if self._editor.shows_notices:
            self.update("notice", severity="warning", title=message)
        else:
            quoted = calls.verbatim(f"lurus: {message}")["content"]["text"]
            self._say("agent_message_chunk", f"\n\n{quoted}\n\n")

    def show(self, event: Any) -> None:
        match event["type"], event.get("subtype"):
            case "assistant", "subagent_text":
                self._show_output(event["parentToolUseId"], event["text"])
            case "assistant", subtype if subtype in _CHUNKS and "parentToolUseId" not in event:
                self._say(_CHUNKS[subtype], event["text"])
            case "user_message", _:
                self._say("user_message_chunk", event["text"])
            case "tool_use_begin", _:
                self._calls[event["toolUseId"]] = _Call(event["name"])
            case "tool_input", _:
                self._begin_call(event["toolUseId"], event["input"])
            case "tool_output", _:
                self._show_output(event["toolUseId"], event["text"])
            case "tool_use_end", _:
                self._end_call(event)
            case "system", _:
                self._show_system(event)

    def end_prompt(self) -> None:
        """Fail what is still shown as running, as after the daemon's death."""
        for id_ in [*self._calls, *(id_ for id_, _ in self._progress.values())]:
            self._change(id_, status="failed")
        self._calls.clear()
        self._progress.clear()

    async def ask(
        self, request: events.ApprovalRequest, answer: Answer, diff: Json | None = None
    ) -> Decision | None:
        """Ask the user for approval. Return None if the request fails or is withdrawn."""
        call = self._calls.get(request["toolUseId"] or "")
        id_ = request["toolUseId"] if call and request["toolUseId"] else _new_id()
        shown = _asking(request, diff)
        if call:
            call.diff = diff
            shown["kind"] = calls.describe(call.name, {}, self._cwd)["kind"]
        else:  # trust, consent and attachments belong to no call, but editors ask only about calls
            self.update("tool_call", toolCallId=id_, **shown)
        options = _options(request)
        params = {"sessionId": self._id, "toolCall": {"toolCallId": id_, **shown}}
        result = await self._editor.ask(
            "session/request_permission", params | {"options": options}, answer
        )
        decision: Decision | None = None
        match result:
            case {"outcome": {"outcome": "selected", "optionId": chosen}}:
                decision = next((o["optionId"] for o in options if o["optionId"] == chosen), None)
        allowed = decision not in (None, "deny")
        if not call:
            self._change(id_, status="completed" if allowed else "failed")
        elif allowed:
            self._change(id_, status="in_progress")
        return decision

    def _say(self, kind: str, text: str) -> None:
        self.update(kind, content={"type": "text", "text": text})

    def _change(self, id_: str, **fields: object) -> None:
        self.update("tool_call_update", toolCallId=id_, **fields)

    def _begin_call(self, id_: str, input_: Json) -> None:
        if call := self._calls.get(id_):
            call.plan = input_.get("plan") if call.name == "ExitPlanMode" else None
            fields = calls.describe(call.name, input_, self._cwd)
            self.update("tool_call", toolCallId=id_, status="in_progress", **fields)

    def _show_output(self, id_: str, text: str) -> None:
        if call := self._calls.get(id_):
            call.output = (call.output + text)[-_LIVE_CHARS:]
            self._change(id_, content=[calls.verbatim(call.output)])

    def _end_call(self, event: events.ToolUseEnd) -> None:
        id_ = event["toolUseId"]
        if not (call := self._calls.pop(id_, None)):
            return
        fields: Json = {"content": [calls.verbatim(event["output"])] if event["output"] else []}
        if isinstance(call.plan, str):  # it is shown nowhere else
            fields["content"] = [calls.prose(call.plan)]
        elif "edits" in event:
            edits = [(edit["path"], edit["diff"]) for edit in event["edits"]]
            fields["content"] = [hunk for edit in edits for hunk in calls.hunks(*edit)]
            fields["locations"] = [calls.location(p, calls.first_changed_line(d)) for p, d in edits]
        elif "path" in event and event.get("diff"):
            path, patch = event["path"], event["diff"]
            fields["content"] = [call.diff] if call.diff else calls.hunks(path, patch)
            fields["locations"] = [calls.location(path, calls.first_changed_line(patch))]
        self._change(
            id_, status="completed" if event["status"] == "success" else "failed", **fields
        )

    def _show_system(self, event: Any) -> None:
        if warning := warning_of(event):
            self.warn(warning)
        elif event["subtype"] == "turn_complete" and "parentToolUseId" not in event:
            self.update("usage_update", used=event["contextTokens"], size=event["contextWindow"])
        elif event["subtype"] == "progress":
            self._show_progress(event)
        elif event["subtype"] == "compacted":
            self._show_step("Compact the conversation", True, [])
        elif event["subtype"] == "verified":
            self._show_step("Verify", event["passed"], [calls.verbatim(event["output"])])

    def _show_step(self, title: str, passed: bool, content: list[Json]) -> None:
        status = "completed" if passed else "failed"
        self.update("tool_call", toolCallId=_new_id(), title=title, status=status, content=content)

    def _show_progress(self, event: events.Progress) -> None:
        label, completed, total = event["label"], event["completed"], event["total"]
        title = f"{label}: {100 * completed // total}%" if total else label
        id_, shown = self._progress.pop(label, (_new_id(), ""))
        status = "completed" if completed == total else "in_progress"
        if title != shown or completed == total:
            kind = "tool_call_update" if shown else "tool_call"
            self.update(kind, toolCallId=id_, title=title, status=status)
        if completed != total:
            self._progress[label] = id_, title


def _new_id() -> str:
    return f"lurus-{os.urandom(8).hex()}"


def _asking(request: events.ApprovalRequest, diff: Json | None) -> Json:
    """Return the tool call fields that the user must see before deciding."""
    input_, details = request.get("input", {}), request.get("details")
    content = [diff] if diff else []
    if request.get("tool") == "Bash" and "command" in input_:  # the summary may be cut short
        content.append(calls.verbatim(input_["command"]))
    elif request.get("tool", "").startswith("mcp__"):
        content.append(calls.verbatim(codec.dumps(input_).decode()))
    if details and not (diff and request["category"] == "edit"):
        content.append((calls.prose if request["category"] == "plan" else calls.verbatim)(details))
    title = safe_text(request["summary"], one_line=True)
    # With no kind, some clients guess one from the title, and allow what they take for a read.
    shown = {"title": title, "kind": "other", "status": "pending", "content": content}
    return shown | ({"rawInput": input_} if input_ else {})


def _options(request: events.ApprovalRequest) -> list[Json]:
    options = [{"optionId": "allow_once", "name": "Allow once", "kind": "allow_once"}]
    for scope in request["scopes"]:
        name = safe_text(scope["description"], one_line=True)
        name = name if name[:1].isupper() else f"Allow {name}"
        options.append({"optionId": scope["decision"], "name": name, "kind": "allow_always"})
    return [*options, {"optionId": "deny", "name": "Deny", "kind": "reject_once"}]
