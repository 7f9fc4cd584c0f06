"""Turns what the user submits into requests, and follows the events. It knows no screen."""

from __future__ import annotations

import time
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from lurus.terminal.dialogs import Dialog
from lurus.terminal.meter import Meter
from lurus.terminal.transcript import Transcript
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from collections.abc import Callable

    from lurus.client.asynchronous import Connection
    from lurus.client.core import Request
    from lurus_protocol.events import Event, McpStatus, Progress, SessionState
    from lurus_protocol.results import Output

REPLAYED_PROMPTS = 50
_TOO_LATE = ("not_found", "not_running")  # an answer or a cancel came after its prompt had ended


def shell_command(text: str) -> str:
    """Return the command in `!command`, or nothing for other text, such as a Markdown image."""
    return text[1:].strip() if text.startswith("!") and not text.startswith("![") else ""


class Conversation:
    def __init__(self, connection: Connection, *, is_saved: bool) -> None:
        self.connection = connection
        self.is_saved = is_saved
        self.transcript = Transcript()
        self.meter = Meter()
        self.session_id: str | None = None
        self.has_history = False
        self.dialogs: list[Dialog] = []  # the first is on the screen
        self.steering: list[str] = []  # sent, and not yet seen by the model
        self.activity = ""  # what a command is waiting for
        self.waits_alone = False  # for something that `cancel` does not reach
        self.progress: Progress | None = None
        self.busy_since = 0.0
        self.changed: Callable[[], None] = lambda: None
        self.give_back: Callable[[str], None] = lambda text: None
        """Puts text into the draft."""
        self._prompts: dict[str | None, str] = {}  # as typed, by id; the first is running
        self._jobs: defaultdict[str | None, dict[int, str]] = defaultdict(dict)  # by session
        self._servers: defaultdict[str | None, dict[str, McpStatus]] = defaultdict(dict)
        self._failed_servers: set[str] = set()  # whose recovery is news

    @property
    def state(self) -> SessionState | None:
        return self.connection.core.sessions.get(self.session_id) if self.session_id else None

    @property
    def is_running(self) -> bool:
        return bool(self._prompts)

    @property
    def queued(self) -> dict[str | None, str]:
        return dict(list(self._prompts.items())[1:])

    @property
    def running_jobs(self) -> list[int]:
        return [job for job, state in self._jobs[self.session_id].items() if state == "running"]

    @property
    def servers(self) -> dict[str, McpStatus]:
        return self._servers[self.session_id]

    @property
    def dialog(self) -> Dialog | None:
        return self.dialogs[0] if self.dialogs else None

    async def follow(self) -> None:
        """Handle the daemon's events until it is gone."""
        async for event in self.connection.events():
            await self._handle(event)

    async def request(self, type_: str, **fields: object) -> Any:
        """Send a request about this session, and return its result."""
        request = {"type": type_, "sessionId": self.session_id, **fields}
        result = await self.connection.request(request, self._handle)
        self.meter.count(result)
        return result

    async def history(self) -> list[Event]:
        request = {"type": "session_history", "sessionId": self.session_id}
        return await self.connection.paged(request, "events")

    async def prompts(self) -> dict[str, str]:
        """Return the session's prompts by their numbers, each as it would be typed again."""
        typed = {}
        for event in await self.history():
            if event["type"] == "user_message" and not event["steer"]:
                mark = "!" if event.get("shell") else " " * bool(shell_command(event["text"]))
                typed[str(event["promptNumber"])] = mark + event["text"]
        return typed

    def await_alone(self, activity: str) -> None:
        """Say that a command waits for something that Ctrl-C can only stop waiting for."""
        self.activity, self.waits_alone = activity, True
        self.changed()

    async def open(self, **options: object) -> None:
        """Switch to another session. If that fails, the present one stays."""
        request = {"type": "session_start", "canAnswer": True, **options}
        started = await self.connection.request(request, self._handle)
        before = self.session_id
        if before:
            await self.request("session_close")
        self.session_id, self.has_history, self.meter = started["sessionId"], False, Meter()
        assert self.state
        self.transcript.cwd = self.state["cwd"]
        if before and options.get("fork") == before:  # it is on the screen already
            self.has_history = True
            for event in await self.history():
                self.meter.count(event)
        elif options.keys() & {"resume", "resumeLatest", "fork"}:
            self._replay(await self.history())
        self.meter.count(self.state)

    async def say(self, text: str) -> None:
        """Steer the running prompt, or else start one. Around a `!command`, it is queued."""
        running = next(iter(self._prompts.values()), "")
        if running and not (shell_command(running) or shell_command(text)):
            self.steering.append(text)
            self.changed()
            try:
                await self.request("steer", text=text)
                return
            except LurusError as error:
                self.steering.remove(text)
                if error.code != "not_running":  # it may have ended while the text was on its way
                    raise
        self.start(text)

    def start(self, text: str) -> None:
        """Send a prompt or a `!command`, which runs after those that were sent before."""
        prompt: dict[str, object] = {"type": "prompt", "sessionId": self.session_id, "text": text}
        if command := shell_command(text):
            prompt |= {"text": command, "shell": True}
        self._prompts[self.connection.send(prompt)] = text
        if len(self._prompts) == 1:
            self._show_running()

    def respond(self, response: Request) -> None:
        """Answer the dialog that is on the screen."""
        self.connection.send(response)
        self.dialogs[0].record(response, self.transcript)
        self._close_dialogs(lambda dialog: dialog.request["requestId"] == response["requestId"])
        self.changed()

    def cancel(self) -> None:
        if self.dialog and self.dialog.request["sessionId"] is None:  # no prompt has asked it
            self.respond(self.dialog.with_words(""))
        else:
            cancel = {"type": "cancel", "sessionId": self.session_id}
            for id_ in self.queued:  # one by one, so that they return to the draft
                self.connection.send(cancel | {"promptId": id_})
            self.connection.send(cancel)

    def _show_running(self) -> None:
        text = next(iter(self._prompts.values()))
        self.busy_since = time.monotonic()
        self.transcript.message(text, is_command=bool(shell_command(text)))

    async def _handle(self, event: Output) -> None:
        if event["type"] == "done" and event["id"] in self.queued:  # it never began
            self.give_back(self._prompts.pop(event["id"]))
            if event["error"] and not self.connection.core.ended:
                self.transcript.error(event["error"]["message"])
            self.changed()
            return
        self.meter.count(event)
        self._follow_dialogs(event)
        self._follow_surroundings(event)
        if event["type"] == "accepted":
            self.has_history = True
        elif event["type"] == "user_message" and event["text"] in self.steering:
            self.steering.remove(event["text"])
        elif event["type"] == "error" and event["id"] is None and event["code"] not in _TOO_LATE:
            self.transcript.error(event["message"])
        self.progress = None
        if event["type"] == "system" and event["subtype"] == "progress":
            self.progress = event
        elif event.get("code") == "steer_dropped" and self.steering:
            self.give_back(self.steering.pop(0))
        elif event.get("subtype") == "todos" and event.get("sessionId") != self.session_id:
            pass  # the session is still being resumed, and its history shows the list in place
        elif not (event["type"] == "done" and self.connection.core.ended):  # that is told last
            self.transcript.show(event)
        if event["type"] == "done" and event["id"] in self._prompts:
            del self._prompts[event["id"]]
            if self._prompts:
                self._show_running()
        self.changed()

    def _follow_surroundings(self, event: Output) -> None:
        if event["type"] != "system":
            return
        if event["subtype"] == "job":
            self._jobs[event["sessionId"]][event["job"]] = event["state"]
        elif event["subtype"] == "mcp_status":
            servers, name = self._servers[event["sessionId"]], event["server"]
            if event["state"] == "failed":
                self._failed_servers.add(name)
            elif event["state"] == "ready" and name in self._failed_servers:
                self._failed_servers.remove(name)
                self.transcript.note(f"MCP server {name} is ready.")
            servers[name] = event
        elif event["subtype"] == "mcp_login":
            from lurus.shared.browser import open_browser

            open_browser(event["url"])

    def _follow_dialogs(self, event: Output) -> None:
        if event["type"] == "approval_request" or event["type"] == "question_request":
            self.dialogs.append(Dialog(event))
            self._print_dialog()
        elif event["type"] == "approval_resolved":
            if event["by"] == "timeout":
                self.transcript.note("No answer came in time, so it was denied.", "yellow")
            self._close_dialogs(lambda dialog: dialog.request["requestId"] == event["requestId"])
        elif event["type"] == "tool_use_end":
            self._close_dialogs(lambda dialog: dialog.request["toolUseId"] == event["toolUseId"])

    def _close_dialogs(self, is_over: Callable[[Dialog], bool]) -> None:
        self.dialogs = [dialog for dialog in self.dialogs if not is_over(dialog)]
        self._print_dialog()

    def _print_dialog(self) -> None:
        if self.dialog and not self.dialog.printed:
            self.dialog.print(self.transcript)

    def _replay(self, events: list[Event]) -> None:
        starts = [number for number, event in enumerate(events) if event["type"] == "accepted"]
        first = 0
        if (hidden := len(starts) - REPLAYED_PROMPTS) > 0:
            first = starts[hidden]
            command = f"lurus sessions show {self.session_id}"
            self.transcript.note(f"Earlier prompts: {hidden}. `{command}` prints them.")
        for number, event in enumerate(events):
            self.meter.count(event)
            if number >= first:
                self.transcript.show(event)
        if starts:
            self.has_history = True
            assert self.state
            title = self.state.get("title", "")
            what = f"Resumed session {self.session_id}" if self.is_saved else "An unsaved copy of"
            self.transcript.note(f"{what}: {title}")
