"""A journal as the events that it once was, and as Markdown."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, cast

from lurus_protocol import codec
from lurus_protocol.display import attachment_name, fenced, why_cancelled
from lurus_server.agent.context.history import unknown_outcome
from lurus_server.agent.turn import GAP, GO_ON
from lurus_server.core.conversation import calls_of, text_of, unwrapped
from lurus_server.core.reporter import Reporter
from lurus_server.tools.catalog import describe

if TYPE_CHECKING:
    from lurus_protocol.results import Output
    from lurus_server.core.messages import Message, ToolCallBlock
    from lurus_server.storage.records import (
        DoneRecord,
        MessageRecord,
        PromptRecord,
        Record,
        SteerRecord,
        SubagentRecord,
    )


def events(
    records: Iterable[Record], session_id: str, before: float = math.inf
) -> Iterator[Output]:
    """Yield the events of the prompts whose number is less than `before`."""
    replay = _Replay(session_id)
    for record in records:
        if cast("int", record.get("prompt", 0)) < before:
            replay.feed(record)
        yield from replay.take()
    replay.finish()
    yield from replay.take()


def _beside_text(record: PromptRecord | SteerRecord) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key in ("attachments", "shell")}


class _Replay:
    """The events that a journal's records stand for. It is the `Sink` of its own reporter."""

    def __init__(self, session_id: str) -> None:
        self._events: list[Output] = []
        self._reporter = Reporter(self, {"id": None, "sessionId": session_id})
        self._unshown: dict[int, PromptRecord] = {}  # a queued one is shown when its turn comes
        self._ids: dict[int, str] = {}
        self._unseen: dict[
            int, list[SteerRecord]
        ] = {}  # the steering that each prompt's model lacks
        self._cwd = "/"
        self._partial: list[str] = []
        self._open: dict[str, set[str]] = {}  # each subagent's calls that have no result yet
        self._spoke: set[str | None] = set()  # the agents whose next text is another answer

    def emit(self, event: Output) -> None:
        self._events.append(event)

    async def drained(self) -> None:
        pass

    def take(self) -> list[Output]:
        taken, self._events = self._events, []
        return taken

    def feed(self, record: Record) -> None:
        if record["kind"] == "session":
            self._cwd = record["cwd"]
        elif record["kind"] == "prompt":
            self._unshown[record["prompt"]] = record
            self._ids[record["prompt"]] = record["id"]
        elif record["kind"] == "removed":
            self._unshown.pop(record["prompt"], None)
        elif record["kind"] == "steer":
            self._unseen.setdefault(record["prompt"], []).append(record)
        elif record["kind"] == "partial":
            self._partial.append(record["text"])
        elif record["kind"] == "compaction":
            self._reporter.compacted(record["tokensBefore"], record["tokensAfter"])
        elif record["kind"] == "message":
            self._show_prompt(record["prompt"])
            self._message(record)
        elif record["kind"] == "command":
            self._show_prompt(record["prompt"])
            self._begin(self._reporter, record["call"])
            self._reporter.tool_end(record["result"])
        elif record["kind"] == "todos":
            self._reporter.todos(record["todos"])
        elif record["kind"] == "subagent":
            self._subagent(record)
        elif record["kind"] == "done":
            self._show_prompt(record["prompt"])
            self._done(record)

    def finish(self) -> None:
        self._reporter.assistant("text", self._apart("".join(self._partial), None))
        for number in list(self._unshown):
            self._show_prompt(number)

    def _show_prompt(self, number: int) -> None:
        self._reporter.address["id"] = self._ids.get(number)
        if prompt := self._unshown.pop(number, None):
            self._cwd = prompt.get("cwd", self._cwd)
            self._spoke.clear()
            self._reporter.accepted(number)
            self._reporter.user_message(number, prompt["text"], steer=False, **_beside_text(prompt))

    def _done(self, record: DoneRecord) -> None:
        outcome = record["outcome"]
        if outcome["structuredOutput"] is not None:
            self._reporter.assistant("text", outcome["text"])
        for steer in self._unseen.pop(record["prompt"], ()):
            self._reporter.steer_dropped(steer["text"])
        self._reporter.done(outcome)

    def _message(self, record: MessageRecord) -> None:
        message, reporter = record["message"], self._reporter
        if message["role"] == "tool":
            parent = message["result"]["id"]
            for id_ in sorted(self._open.pop(parent, ())):  # a kill left them open
                reporter.of_subagent(parent).tool_end(unknown_outcome(id_)["result"])
            reporter.tool_end(message["result"], record.get("edit"))
        elif message["role"] == "assistant":
            self._partial.clear()
            for block in message["content"]:
                if block["type"] == "tool_call":
                    self._begin(reporter, block)
                elif block["type"] == "thinking":
                    reporter.assistant("thinking", block["text"])
                else:
                    text = self._apart(block["text"], None)
                    reporter.assistant("draft" if record.get("origin") else "text", text)
        elif record.get("origin") == "steer":
            text = text_of(message["content"][-1:])
            unseen, more = self._unseen.get(record["prompt"], []), {}
            if steer := next((each for each in unseen if each["text"] == text), None):
                unseen.remove(steer)
                more = _beside_text(steer)
            reporter.user_message(record["prompt"], text, steer=True, **more)
        self._follow(message, None)

    def _subagent(self, record: SubagentRecord) -> None:
        message, reporter = record["message"], self._reporter.of_subagent(record["toolUseId"])
        open_calls = self._open.setdefault(record["toolUseId"], set())
        if message["role"] == "tool":
            open_calls.discard(message["result"]["id"])
            reporter.tool_end(message["result"], record.get("edit"))
        elif message["role"] == "assistant":
            text = self._apart(text_of(message["content"]), record["toolUseId"])
            reporter.assistant("subagent_text", text)
            for call in calls_of(message["content"]):
                open_calls.add(call["id"])
                self._begin(reporter, call)
        self._follow(message, record["toolUseId"])

    def _begin(self, reporter: Reporter, call: ToolCallBlock) -> None:
        call = unwrapped(call)
        reporter.tool_begin(call, describe(call, self._cwd))

    def _apart(self, text: str, agent: str | None) -> str:
        """Return an agent's text as it was sent: after a gap, if it follows another answer."""
        if text and agent in self._spoke:
            self._spoke.remove(agent)
            return GAP + text
        return text

    def _follow(self, message: Message, agent: str | None) -> None:
        if message["role"] == "assistant" and not calls_of(message["content"]):
            self._spoke.add(agent)
        elif message["role"] != "user" or text_of(message["content"]).startswith(GO_ON):
            self._spoke.discard(agent)


def markdown(records: Iterable[Record], session_id: str) -> str:
    parts = [f"# Session {session_id}"]
    event: Any
    for event in events(records, session_id):
        match event["type"], event.get("subtype"):
            case "user_message", _:
                parts.append(f"\n\n## User\n\n{'!' if 'shell' in event else ''}{event['text']}")
                if attached := ", ".join(map(attachment_name, event.get("attachments", ()))):
                    parts.append(f"\n\n*Attached: {attached}*")
                parts.append("\n\n## Assistant\n\n")
            case "assistant", "text":
                parts.append(event["text"])
            case "tool_use_begin", _:
                by = " (by a subagent)" if "parentToolUseId" in event else ""
                parts.append(f"\n\n**{event['name']}**{by}")
            case "tool_input", _:
                parts.append(_fenced(codec.dumps(event["input"]).decode()))
            case "tool_use_end", _:
                parts.append(f"Result ({event['status']}):{_fenced(event['output'])}")
            case "done", _ if event["status"] != "success":
                why = (
                    event["error"]["message"]
                    if event["error"]
                    else f"Cancelled{why_cancelled(event)}."
                )
                parts.append(f"\n\n*{why}*")
    return "".join(parts).rstrip() + "\n"


def _fenced(text: str) -> str:
    return f"\n\n{fenced(text.rstrip())}\n\n"
