"""Turns what the user submits into requests, and follows the events. It knows no screen."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from rich.text import Text

from lurus.client.asynchronous import Connection
from lurus.client.core import Request, request_of
from lurus.shared.browser import open_browser
from lurus.shared.kept import acceptance
from lurus.shared.rewinding import abridged
from lurus.terminal.asking import DialogQueue
from lurus.terminal.dialogs import OwnDialog, RequestDialog
from lurus.terminal.meter import Meter
from lurus.terminal.prompts import OpenPrompt, OpenPrompts
from lurus.terminal.transcript import ChatTranscript
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import DEFAULT_SETTINGS

if TYPE_CHECKING:
    from lurus_protocol.events import Done, Event, McpStatus, Progress, SessionState
    from lurus_protocol.results import Output

REPLAYED_PROMPTS = 50
_TOO_LATE = ("not_found", "not_running")  # an answer or a cancel came after its prompt had ended


def shell_command(text: str) -> str:
    """Return the command in `!command`, or nothing for other text, such as a Markdown image."""
    return text[1:].strip() if text.startswith("!") and not text.startswith("![") else ""


class Conversation:
    """The open session as the user sees it. A screen draws it whenever `changed` is set.

    Prompts run in the order of `_prompts`, and each leaves it at its `done`.

    A kept session sends its live events before we have read its history, so they wait in `_early`
    while it opens. What is still on its way from one that we have `_left` is dropped.
    """

    def __init__(
        self, connection: Connection, end: Callable[[LurusError | None], None], *, is_saved: bool
    ) -> None:
        """`end` ends the chat, with a failure or without."""
        self.connection, self.end = connection, end
        self.is_saved = is_saved
        self.transcript = ChatTranscript()
        self.meter = Meter()
        self.session_id: str | None = None
        self.has_history = False
        self.left_worktrees: dict[str, None] = {}  # the sessions of this chat that had one
        self.steering: list[str] = []  # sent, and not yet seen by the model
        self.activity = ""  # what a command is waiting for
        self.waits_alone = False  # for something that `cancel` does not reach
        self.progress: Progress | None = None
        self.busy_since = 0.0
        self.changed = asyncio.Event()
        self.returned: list[str] = []  # texts that the screen is to put back into the draft
        self._dialogs = DialogQueue(connection, self.transcript)
        self._prompts = OpenPrompts()
        self._state: SessionState | None = None
        self._early: deque[Output] | None = None
        self._shown: str | None = None  # `session_id`, once its history is on the screen
        self._left: str | None = None
        self._is_new = False  # we began it, and have not told its id
        self._jobs: defaultdict[str | None, dict[int, str]] = defaultdict(dict)  # by session
        self._servers: defaultdict[str | None, dict[str, McpStatus]] = defaultdict(dict)
        self._failed_servers: set[str] = set()  # whose recovery is news

    @property
    def state(self) -> SessionState | None:
        """Return the session's state, or its last one if it is no longer open here."""
        if self.session_id:
            self._state = self.connection.core.sessions.get(self.session_id, self._state)
        return self._state

    @property
    def open_state(self) -> SessionState:
        """Return `state` for a command, since those run only once a session is open."""
        assert self.state
        return self.state

    @property
    def dialog(self) -> RequestDialog | OwnDialog | None:
        """Return the dialog that is on the screen."""
        return self._dialogs.shown

    @property
    def is_running(self) -> bool:
        return self._prompts.running is not None

    @property
    def is_kept(self) -> bool:
        return bool(self.state and self.state.get("keepAlive"))

    @property
    def is_blank(self) -> bool:
        """Return whether we began the session and it holds nothing, so that no list has it."""
        has_worktree = "worktree" in (self.state or {})
        return self._is_new and not (self.has_history or self.is_running or has_worktree)

    @property
    def goes_on(self) -> bool:
        """Return whether the session has work that it does without us."""
        return self.is_kept and (self.is_running or bool(self.running_jobs))

    @property
    def queued(self) -> list[OpenPrompt]:
        return self._prompts.queued

    @property
    def running_jobs(self) -> list[int]:
        return [job for job, state in self._jobs[self.session_id].items() if state == "running"]

    @property
    def servers(self) -> dict[str, McpStatus]:
        return self._servers[self.session_id]

    def status_line(self) -> Text:
        return self.meter.status_line(self.open_state, len(self.running_jobs))

    def choices(self) -> dict[str, object]:
        """Return the options by which a session opens with this one's settings and folders."""
        state = self.open_state
        settings = {name: state.get(name) for name in ("model", *DEFAULT_SETTINGS)}
        others: dict[str, object] = {
            name: state.get(name) for name in ("approvals", "addDirs") if name in state
        }
        return {"settings": settings, **others}

    def place(self) -> dict[str, object]:
        """Return the options by which a new session works where this one does."""
        state = self.open_state
        if worktree := state.get("worktree"):  # the new session gets one of its own
            folder = os.path.relpath(state["cwd"], worktree["path"])
            return {"worktree": True, "cwd": os.path.join(worktree["checkout"], folder)}
        return {"cwd": state["cwd"]}

    async def follow(self) -> None:
        """Handle the daemon's events until it is gone."""
        async for event in self.connection.events():
            session_id = event.get("sessionId")
            if session_id and session_id == self._left:
                continue
            if self._early is not None and session_id not in (None, self._shown):
                self._early.append(event)
            else:
                await self._handle(event)

    async def request(self, type_: str, **fields: object) -> Any:
        """Send a request about this session, and return its result."""
        request = {"type": type_, "sessionId": self.session_id, **fields}
        result = await self.connection.request(request, self._handle)
        self.meter.update(result)
        return result

    async def history(self, before: int | None = None) -> list[Event]:
        request = request_of("session_history", sessionId=self.session_id, before=before)
        return await self.connection.paged(request, "events")

    async def prompts(self) -> dict[str, str]:
        """Return the session's prompts by their numbers, each as it would be typed again."""
        typed = {}
        for event in await self.history():
            if event["type"] == "user_message" and not event["steer"]:
                text = event["text"]
                if event.get("shell"):
                    text = f"!{text}"
                elif shell_command(text):
                    text = f" {text}"  # so that it stays a prompt
                typed[str(event["promptNumber"])] = text
        return typed

    def await_alone(self, activity: str) -> None:
        """Say that a command waits for something that Ctrl-C can only stop waiting for."""
        self.activity, self.waits_alone = activity, True
        self.changed.set()

    async def open(self, **options: object) -> None:
        """Switch to another session. If that fails, the present one stays."""
        self._early, self._left = deque(), None
        try:
            await self._switch(options)
        finally:
            while self._early:
                await self._handle(self._early.popleft())
            self._early, self._shown = None, self.session_id

    async def reopen(self, **options: object) -> None:
        """Go on in the session that `options` open, in place of ours, which has been closed."""
        self.session_id = self._shown = (await self._start_session(options))[0]

    async def leave(self, text: str) -> None:
        """End the chat of a kept session, after sending `text` as a prompt if there is any."""
        self._is_new = False
        if text:
            sent = self.connection.core.open(self._prompt_request(text))
            # Right behind the prompt, or a quick one would end in our presence and notify nobody.
            await self.let_go()
            try:
                acceptance(sent.messages)
            except LurusError as error:
                self.end(error)
                return
            self._prompts.add(sent.id, text)
            self.has_history = True
            self.transcript.message(text)
        self.end(None)

    async def let_go(self) -> None:
        """Leave a kept session, once all that we sent has reached it. A blank one is closed."""
        self._left = self.session_id
        with contextlib.suppress(LurusError):  # it has ended, or we have left it already
            await self.request("session_close" if self.is_blank else "session_detach")
        self.transcript.break_off()
        self._dialogs.advance()

    async def _start_session(self, options: Mapping[str, object]) -> tuple[str, int | None]:
        """Return the session's id and, if it is kept, the first prompt that comes live."""
        live_from = None

        async def handle(event: Output) -> None:
            nonlocal live_from
            if event["type"] == "system" and event["subtype"] == "init":
                live_from = event.get("liveFrom")
            await self._handle(event)

        request = {"type": "session_start", "canAnswer": True, **options}
        return (await self.connection.request(request, handle))["sessionId"], live_from

    async def _switch(self, options: Mapping[str, object]) -> None:
        session_id, live_from = await self._start_session(options)
        before = self.session_id
        had_worktree = self.has_history and "worktree" in (self.state or {})
        if self.is_kept:
            await self.let_go()
            if self.goes_on:
                self.transcript.note(f"The last session goes on: `/resume {before}` returns to it.")
            self._prompts, self.steering = OpenPrompts(), []
        elif before:
            await self.request("session_close")
        if before and had_worktree and options.get("fork") != before:  # a fork has its changes
            self.left_worktrees[before] = None
        self.session_id, self.has_history, self.meter = session_id, False, Meter()
        self._is_new = options.keys().isdisjoint(("resume", "resumeLatest", "fork"))
        self.transcript.cwd = self.open_state["cwd"]
        if worktree := self.open_state.get("worktree"):
            self.transcript.note(f"Working in {worktree['path']}\n/apply brings its changes home.")
        if before and options.get("fork") == before:  # it is on the screen already
            self.has_history = True
            for event in await self.history():
                self.meter.update(event)
        elif not self._is_new:
            self._replay(await self.history(live_from))
            if self.is_kept:
                jobs = (await self.request("job_list"))["jobs"]
                self._jobs[session_id] = {each["job"]: each["state"] for each in jobs}
        self.meter.update(self.open_state)

    async def say(self, text: str) -> None:
        """Steer the running prompt, or else start one. Around a `!command`, it is queued."""
        running = self._prompts.running
        if running and not (shell_command(running.text) or shell_command(text)):
            self.steering.append(text)
            self.changed.set()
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
        self._prompts.add(self.connection.send(self._prompt_request(text)) or "", text)
        if not self.queued:
            self._show_running()

    async def unqueue(self, prompt: OpenPrompt) -> None:
        """Take a queued prompt back into the draft."""
        await self.request("cancel", **prompt.name)
        if not prompt.is_ours:  # ours returns at its `done`, whoever cancels it
            self.returned.append(prompt.text)

    async def ask(self, title: str, labels: Mapping[str, str]) -> str:
        """Ask a command's own question. Return the key of the chosen label, or nothing."""
        self._dialogs.add(dialog := OwnDialog(title, labels))
        self.changed.set()
        return await dialog.answer

    def dismiss(self) -> None:
        """Close a command's own question, which would hold up whatever is submitted next."""
        if isinstance(self.dialog, OwnDialog):
            self.respond({})

    def respond(self, response: Mapping[str, str]) -> None:
        """Answer the dialog that is on the screen."""
        self._dialogs.respond(response)
        self.changed.set()

    def cancel(self) -> None:
        if isinstance(self.dialog, OwnDialog):
            self.dismiss()
        elif self.dialog and self.dialog.request["sessionId"] is None:  # no prompt has asked it
            self.respond(self.dialog.with_words(""))
        else:
            cancel = {"type": "cancel", "sessionId": self.session_id}
            for prompt in self.queued:  # one by one, so that they return to the draft
                if prompt.is_ours:
                    self.connection.send(cancel | prompt.name)
            # What others have queued stays, since its text would be lost.
            running = self._prompts.running if self.is_kept else None
            self.connection.send(cancel | running.name if running else cancel)

    def _prompt_request(self, text: str) -> Request:
        prompt: dict[str, object] = {"type": "prompt", "sessionId": self.session_id, "text": text}
        if command := shell_command(text):
            prompt |= {"text": command, "shell": True}
        return prompt

    def _show_running(self) -> None:
        self.busy_since = time.monotonic()
        # Another client's prompt comes as a `user_message`.
        if (prompt := self._prompts.running) and prompt.is_ours:
            self.transcript.message(prompt.text, is_command=bool(shell_command(prompt.text)))

    async def _handle(self, event: Output) -> None:
        if event["type"] == "done":
            self._end_prompt(event)
        elif event["type"] == "system" and event["subtype"] == "detached":
            self._prompts, self._jobs[event["sessionId"]] = OpenPrompts(), {}
            self.transcript.break_off()
            has_died = event["reason"] == "died"
            self.end(LurusError("daemon_died" if has_died else "detached", event["message"]))
        elif event["type"] == "system" and event["subtype"] == "rewound":
            await self._show_rewound(event["liveFrom"])
        else:
            self._show(event)
        self.changed.set()

    def _end_prompt(self, done: Done) -> None:
        running, prompt = self._prompts.running, self._prompts.end(done)
        # Why we have lost the daemon or the session is told last, and once.
        is_cut_off = self.connection.core.ended or (
            done["error"] and self.session_id not in self.connection.core.sessions
        )
        if prompt is running:
            self.meter.update(done)
            self.progress = None
            if not is_cut_off:
                self.transcript.show(done)
            self._show_running()
        elif prompt and prompt.is_ours:  # it never began
            self.returned.append(prompt.text)
            if done["error"] and not is_cut_off:
                self.transcript.error(done["error"]["message"])
        self._dialogs.advance()

    async def _show_rewound(self, live_from: int) -> None:
        with contextlib.suppress(LurusError):  # the session has ended, which the next event tells
            last = "It now has no prompt."
            for event in await self.history(live_from):
                self.meter.update(event)
                if event["type"] == "user_message" and not event["steer"]:
                    last = f"It now ends with prompt {event['promptNumber']}: "
                    last += abridged(event["text"])
            news = "Another client has rewound the session, or undone that."
            self.transcript.note(f"{news} {last}", "yellow")

    def _show(self, event: Output) -> None:
        self.meter.update(event)
        self._dialogs.follow(event)
        self._follow_surroundings(event)
        if event["type"] == "accepted":
            self.has_history = True
            if not self.is_running:
                self.busy_since = time.monotonic()
            self._prompts.accept(event)
        elif event["type"] == "user_message" and event.get("shell"):
            self._prompts.mark_as_command(event["promptNumber"])
        elif event["type"] == "user_message" and event["steer"] and event["text"] in self.steering:
            self.steering.remove(event["text"])
        elif event["type"] == "error" and event["id"] is None and event["code"] not in _TOO_LATE:
            self.transcript.error(event["message"])
        self.progress = None
        if event["type"] == "system" and event["subtype"] == "progress":
            self.progress = event
        elif dropped := self._dropped_steering(event):
            self.steering.remove(dropped)
            self.returned.append(dropped)
            self.transcript.show(event)
        elif event.get("subtype") == "todos" and event.get("sessionId") != self.session_id:
            pass  # the session is still being resumed, and its history shows the list in place
        else:
            self.transcript.show(event)

    def _dropped_steering(self, event: Output) -> str | None:
        """Return our own text, if the event says that the model never saw it."""
        text = str(event.get("text"))
        return text if event.get("code") == "steer_dropped" and text in self.steering else None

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
            open_browser(event["url"])

    def _replay(self, events: list[Event]) -> None:
        starts = [number for number, event in enumerate(events) if event["type"] == "accepted"]
        first = 0
        if (hidden := len(starts) - REPLAYED_PROMPTS) > 0:
            first = starts[hidden]
            command = f"lurus sessions show {self.session_id}"
            self.transcript.note(f"Earlier prompts: {hidden}. `{command}` prints them.")
        for number, event in enumerate(events):
            self.meter.update(event)
            if number >= first:
                self.transcript.show(event)
        self.has_history = bool(starts)
        title = self.open_state.get("title", "")
        if self.is_kept:
            self.transcript.note(f"Attached to session {self.session_id}: {title}".rstrip(": "))
        elif starts:
            what = f"Resumed session {self.session_id}" if self.is_saved else "An unsaved copy of"
            self.transcript.note(f"{what}: {title}")
