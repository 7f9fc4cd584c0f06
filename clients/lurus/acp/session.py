"""Follows one conversation in the editor: its prompts, approvals and settings.

Its side in the daemon may be closed, for lack of trust or because the daemon has died. The next
prompt then opens it.
"""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from lurus.acp import choices
from lurus.acp.asking import Asking
from lurus.acp.backlog import Backlog
from lurus.acp.buffers import EditorBuffers
from lurus.acp.choices import settings_in
from lurus.acp.consent import Consent
from lurus.acp.editor import Answer, Editor, Json, resolve
from lurus.acp.link import Link, Listener
from lurus.acp.menu import Menu
from lurus.acp.settings import ShownSettings
from lurus.acp.view import View, warning_in
from lurus.client.core import error_of, is_question
from lurus.shared.progress import describe_hidden
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.common import Usage
    from lurus_protocol.events import Done
    from lurus_protocol.requests import ModelEntry

_STOP_REASONS = {"output_limit": "max_tokens", "max_turns": "max_turn_requests"}
_AGAIN = "Send the prompt again to be asked again."
_OTHER_SERVERS = "The session is kept with other MCP servers than this editor's, and keeps those."


class OwnCommand(NamedTuple):
    """A `/name` command that this client serves itself. `run` returns what to tell the user."""

    run: Callable[[EditorSession, str], Awaitable[str]]
    description: str
    hint: str


class EditorSession:
    """One conversation in the editor.

    Its side in the daemon is unopened, open, or closed again (`has_begun`, but not `is_open`).
    `_opening` is held during each change between these.

    A cancel does not cancel our tasks. It counts up `Asking.cancels`, which each task compares
    after a wait, and withdraws every request of ours that the editor has not answered.

    A kept session is open while we are attached to it, and we only ever detach from it. It also
    runs other clients' prompts, whose events have no `id`. The `_backlog` holds those until the
    editor has the session's id and its history.
    """

    def __init__(
        self,
        editor: Editor,
        link: Link,
        id_: str,
        options: Json,
        models: list[ModelEntry],
        own_commands: Mapping[str, OwnCommand],
    ) -> None:
        """Keep `options` for `session_start`."""
        self.id = id_
        self.link = link
        self.view = View(editor, id_, options["cwd"])
        self.options = options
        self.settings = ShownSettings(self.view, models)
        self.warnings: list[str] = []
        """Warnings kept for the next prompt, since editors show little outside one."""
        self.has_begun = False
        """Whether the daemon has had it, so that opening it means resuming."""
        self.is_saved = True
        self.prompts = 0
        self._editor = editor
        self._buffers = EditorBuffers(editor, self.view, id_, options["cwd"], self._report_save)
        self._asking = Asking(editor, link, self.view, self._buffers, id_)
        self._backlog = Backlog(link, self.view, id_)
        self._consent = Consent(link, self.view)
        own = {name: (each.description, each.hint) for name, each in own_commands.items()}
        self._menu = Menu(link, self.view, id_, own)
        self._foreign_prompt: int | None = None  # the number of another client's, while it runs
        self._own_commands = own_commands
        self._opening = asyncio.Lock()  # held while the daemon's side opens or closes
        self._open_failure: LurusError | None = None

    @property
    def is_open(self) -> bool:
        return self.link.is_open(self.id)

    @property
    def is_kept(self) -> bool:
        return self.link.is_kept(self.id)

    @property
    def is_busy(self) -> bool:
        return bool(self.prompts or self._foreign_prompt)

    def announce(self) -> None:
        """Send the title, plan, commands and held events, once the editor has had the id."""

        async def send() -> None:
            self.view.announce()
            self._release()
            await self._menu.publish()

        self.link.tasks.start_soon(send)

    async def replay(self) -> None:
        """Show the history, and then the running prompt of a session that we have attached to."""
        try:
            if self.has_begun:
                await self._backlog.show()
            if not self.is_busy:
                self.view.end_prompt(is_open=self.is_open)
        finally:
            self._release()

    def _release(self) -> None:
        for event in self._backlog.release():
            self.take(event)

    async def choose(self, name: str, value: str) -> None:
        choices.check_choice(name, value)
        if self.is_open and not self._opening.locked():
            await self.request("settings_update", settings={name: value})
        else:
            self.settings.pick(name, value)

    async def prompt(self, fields: Json) -> Json:
        """Run a prompt to its end, and return ACP's response."""
        cancels = self._asking.cancels
        self.prompts += 1
        self._asking.ask_again()
        try:
            found = re.fullmatch(r"/(\S+)(.*)", fields["text"].strip(), re.DOTALL)
            if found and found[1] in self._own_commands and not fields.get("literal"):
                if found[1] in self._menu.hidden:
                    self.view.warn(describe_hidden(found[1]))
                self.view.tell(await self._own_commands[found[1]].run(self, found[2].strip()))
                return {
                    "stopReason": "end_turn" if self._asking.cancels == cancels else "cancelled"
                }
            await self.ensure_open()
            if self._asking.cancels == cancels:
                return await self._run(fields)
        except LurusError:
            if self._asking.cancels == cancels:
                raise
        finally:
            self.prompts -= 1
            if not (self.is_busy and self.is_open):
                self._asking.withdraw()
                await asyncio.sleep(0)  # the withdrawals go out before the prompt's response
                if not self._foreign_prompt:  # which may have begun just now
                    self.view.end_prompt(is_open=self.is_open)
        return {"stopReason": "cancelled"}

    def cancel(self) -> None:
        if self.is_open:
            self.link.connection.send({"type": "cancel", "sessionId": self.id})
        self._asking.cancel()

    def let_go(self) -> None:
        """Prepare for the editor's leaving: cancel the prompts, unless the session is kept."""
        if self.is_kept:
            self._asking.cancel()
        else:
            self.cancel()

    async def close(self) -> None:
        """Close the daemon's side, or detach from it if it is kept."""
        self.let_go()
        async with self._opening:
            if self.is_open:
                await self.request("session_detach" if self.is_kept else "session_close")
            self._foreign_prompt = None

    def take(self, event: Any) -> None:
        if self._backlog.held is not None:
            self._backlog.held.append(event)
            return
        self._backlog.follow(event)
        if is_question(event):
            self._asking.ask(event)
        elif event["type"] == "user_message" and not (event["id"] or event["steer"]):
            self._foreign_prompt, self._buffers.prompt_began = event["promptNumber"], time.time()
            self.view.show(event)
        elif event["type"] == "done":
            if event.get("promptNumber") == self._foreign_prompt:  # a queued one was never shown
                self._end_foreign_prompt(event)
                self._look_for_commands(event)
        elif event.get("subtype") == "detached":
            self._end_foreign_prompt(event)
        elif event.get("subtype") == "settings_changed" and not self._opening.locked():
            self.settings.follow(settings_in(event))
            if event.get("title", self.view.title) != self.view.title:
                self.view.show_title(event["title"])
        elif event.get("subtype") == "rewound":  # the next prompt would be too late for it
            self.view.show(event)
        elif not self.is_busy and (warning := warning_in(event)):
            self.warnings.append(warning)
        else:
            self.view.show(event)

    def _end_foreign_prompt(self, event: Any) -> None:
        self._foreign_prompt = None
        self.view.show(event)
        self.view.end_prompt(is_open=self.is_open)

    def expect(self) -> Answer:
        """Return an answer that is withdrawn by a cancel, or when the prompt ends."""
        return self._asking.expect()

    async def request(self, type_: str, **fields: object) -> Any:
        return await self.link.request({"type": type_, "sessionId": self.id, **fields})

    async def ensure_open(self) -> None:
        """Open the daemon's side. Prompts that wait together keep their order, or fail together."""
        earlier_failure, cancels = self._open_failure, self._asking.cancels
        async with self._opening:
            if self._open_failure and self._open_failure is not earlier_failure:
                raise self._open_failure
            try:
                if not self.is_open and self._asking.cancels == cancels:
                    await self.open(can_ask=True)
                    try:
                        await self._backlog.show_missed()
                    finally:
                        self.announce()
            except LurusError as error:
                self._open_failure = error
                raise

    async def attach(self) -> None:
        """Open the daemon's side if it is kept, which takes no trust or consent."""
        async with self._opening:
            try:
                if self.has_begun and not self.is_open:
                    await self.open(can_ask=False, attach_only=True)
            except LurusError as error:
                if _is_kept_otherwise(error):  # any other fault is for the next prompt to tell
                    raise

    async def open(self, *, can_ask: bool, attach_only: bool = False) -> None:
        """Start the daemon's side. Without `can_ask`, trust and consent are denied."""
        if self.has_begun and not self.is_saved:
            problem = "This session was not saved, and ended with the daemon."
            raise LurusError("session_not_found", f"{problem} Start a new one.")
        settings: Json = {}
        cancels, consent = self._asking.cancels, self._consent
        consent.unanswered = None

        def listen(event: Any) -> None:
            if self._backlog.held is not None and event["id"] is None:
                self.take(event)
            elif event["type"] == "approval_request":
                answer = self._asking.expect(event)
                if not can_ask or consent.unanswered or self._asking.cancels != cancels:
                    resolve(answer)
                self.link.tasks.start_soon(consent.decide, event, answer)
            elif event.get("subtype") == "init":
                settings.update(settings_in(event))
                self.view.title = event.get("title")
                self.view.show_usage(event)
                self._backlog.begin(event)
            elif warning := warning_in(event):
                self.warnings.append(warning)
            else:
                self.take(event)

        try:
            await self._start(self._start_request(attach_only), listen)
        except LurusError as error:
            if error.code != "not_trusted":
                raise
            problem = "lurus does not work in a project that you have not trusted."
            raise LurusError("not_trusted", f"{problem} {_AGAIN}") from None
        if consent.unanswered and can_ask:  # a dismissed question is no decision to go on without
            await self.request("session_close" if self.has_begun else "session_delete")
            self.warnings.clear()
            problem = f"There was no answer to: {consent.unanswered}."
            raise LurusError("interrupted", f"{problem} {_AGAIN}")
        self.has_begun = True
        while not self.settings.picked.items() <= settings.items():  # picked in the meantime
            settings |= self.settings.picked
            await self.request("settings_update", settings=self.settings.picked)
        self.settings.adopt(settings)

    async def _start(self, request: Json, listen: Listener) -> None:
        try:
            await self.link.request(request, listen)
        except LurusError as error:
            if not _is_kept_otherwise(error):
                raise
            # ACP has no way to leave the servers out, and some editors' change with each launch.
            servers = request.pop("mcpServers")
            await self.link.request(request | {"attachOnly": True}, listen)
            if servers:
                self.warnings.append(_OTHER_SERVERS)

    def _start_request(self, attach_only: bool) -> Json:
        settings = self.options.get("settings", {}) | self.settings.picked
        abilities = self._editor.abilities
        request = {"type": "session_start", **self.options, "buffers": abilities.reads_buffers}
        request["canAnswer"] = abilities.takes_questions
        if attach_only:
            request["attachOnly"] = True
        if "approvals" in settings:
            request["approvals"] = settings.pop("approvals")
        request["resume" if self.has_begun else "newSessionId"] = self.id
        return request | {"settings": settings}

    async def _run(self, fields: Json) -> Json:
        cancels, seen = self._asking.cancels, {}

        def listen(event: Any) -> None:
            seen[event["type"]] = event
            if event["type"] == "accepted" and self.prompts == 1 and not self._foreign_prompt:
                self._buffers.prompt_began = time.time()
            self.take(event)

        for warning in dict.fromkeys(self.warnings):
            self.view.warn(warning)
        self.warnings.clear()
        self.options.pop("fromPr", None)
        self.options.pop("base", None)
        done = await self.link.request({"type": "prompt", "sessionId": self.id, **fields}, listen)
        self._backlog.follow(done)
        self.view.show_done(done, has_response=True)
        self._look_for_commands(done)
        reason = (
            "cancelled" if self._asking.cancels != cancels else await self._stop_reason(done, seen)
        )
        return {"stopReason": reason, **_usage_fields(done["usage"])}

    def _look_for_commands(self, done: Done) -> None:
        if done["changedFiles"]:  # one may be a command
            self.link.tasks.start_soon(lambda: self._menu.publish(again=False))

    def _report_save(self, path: str) -> None:
        """Keep a command or job that runs meanwhile, in any session, from claiming the typing."""
        self.link.connection.send({"type": "user_saved", "path": path})

    async def _stop_reason(self, done: Done, seen: Json) -> str:
        if done["status"] == "cancelled":
            return "cancelled"
        if not (error := done["error"]):
            return "end_turn"
        if error["code"] in _STOP_REASONS:
            return _STOP_REASONS[error["code"]]
        # A `refusal` promises that the prompt is forgotten, which must not cost any other work.
        is_alone = self.prompts == 1 and not self.is_kept
        if error["code"] == "model_refused" and is_alone and "tool_input" not in seen:
            await self.request("rewind", promptNumber=seen["accepted"]["promptNumber"], files=False)
            return "refusal"
        raise error_of(error)


def _usage_fields(usage: Usage) -> Json:
    """Return a response's `usage`, if any is known. ACP counts cached tokens as input too."""
    if not usage["totalTokens"]:
        return {}
    counts = {
        "totalTokens": usage["totalTokens"],
        "inputTokens": usage["totalTokens"] - usage["outputTokens"],
        "outputTokens": usage["outputTokens"],
        "cachedReadTokens": usage["cacheReadTokens"],
        "cachedWriteTokens": usage["cacheWriteTokens"],
    }
    return {"usage": counts}


def _is_kept_otherwise(error: LurusError) -> bool:
    """Tell whether a start was refused because the session is kept with other options."""
    return error.code == "session_locked" and not error.retryable
