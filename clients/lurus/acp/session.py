"""Follows one conversation in the editor: its prompts, approvals and settings.

Its side in the daemon may be closed, for lack of trust or because the daemon has died. The next
prompt then opens it.
"""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING, Any

from lurus.acp import calls, choices, commands, questions
from lurus.acp.buffers import Buffers
from lurus.acp.editor import Answer, resolve
from lurus.acp.opening import settings_in
from lurus.acp.view import View, warning_in
from lurus.client.core import error_of
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus.acp.editor import Editor, Json
    from lurus.acp.link import Link
    from lurus_protocol.common import Decision
    from lurus_protocol.events import ApprovalRequest, BufferRequest, Done, QuestionRequest
    from lurus_protocol.results import ModelEntry

_STOP_REASONS = {"output_limit": "max_tokens", "max_turns": "max_turn_requests"}
_AGAIN = "Send the prompt again to be asked again."


class Session:
    def __init__(
        self, editor: Editor, link: Link, id_: str, options: Json, models: list[ModelEntry]
    ) -> None:
        """Keep `options` for `session_start`. The caller fills in `models` once they are known."""
        self.id = id_
        self.link = link
        self.view = View(editor, id_, options["cwd"])
        self.options = options
        self.settings: Json = {}
        self.warnings: list[str] = []
        """Warnings kept for the next prompt, since editors show little outside one."""
        self.has_begun = False
        """Whether the daemon has had it, so that opening it means resuming."""
        self.is_saved = True
        self.prompts = 0
        self._editor = editor
        self._buffers = Buffers(editor, self.view, id_, options["cwd"])
        self._models = models
        self._picked: Json = {}  # passed on each opening, or the flags would override it
        self._is_trusted = False
        self._unanswered: str | None = None  # the first such question of the latest opening
        self._commands: list[Json] = []
        self._asking: dict[object, Answer] = {}
        self._questions: dict[str, str] = {}  # the call of each open one
        self._opening = asyncio.Lock()  # held while the daemon's side opens or closes
        self._open_failure: LurusError | None = None
        self._cancels = 0

    @property
    def is_open(self) -> bool:
        return self.link.is_open(self.id)

    def state(self) -> Json:
        return {"modes": choices.modes(self.settings), "configOptions": self.config_options()}

    def config_options(self) -> list[Json]:
        return choices.config_options(self.settings, self._models)

    def publish_options(self) -> None:
        self.view.update("config_option_update", configOptions=self.config_options())

    def announce(self) -> None:
        """Send the title, plan and commands, once the editor has had the session's id."""

        async def send() -> None:
            self.view.announce()
            await self._publish_commands()

        self.link.tasks.start_soon(send)

    async def _publish_commands(self, *, again: bool = True) -> None:
        """Send the commands, or without `again` only a change. This may wait for MCP servers."""
        try:
            others = (await self.request("commands"))["commands"] if self.is_open else []
        except LurusError:  # it has closed meanwhile
            return
        before, self._commands = self._commands, commands.available(others)
        if again or before != self._commands:
            self.view.update("available_commands_update", availableCommands=self._commands)

    async def choose(self, name: str, value: str) -> None:
        choices.check_choice(name, value)
        if self.is_open and not self._opening.locked():
            await self.request("settings_update", settings={name: value})
        else:
            self._picked[name] = value
            self._adopt(self.settings | self._picked)

    async def prompt(self, fields: Json) -> str:
        """Run a prompt to its end, and return ACP's stop reason."""
        cancels = self._cancels
        self.prompts += 1
        try:
            if command := commands.find(fields["text"]):
                self.view.tell(await command[0](self, command[1]))
                return "end_turn" if self._cancels == cancels else "cancelled"
            await self.ensure_open()
            if self._cancels == cancels:
                return await self._run(fields)
        except LurusError:
            if self._cancels == cancels:
                raise
        finally:
            self.prompts -= 1
            if not (self.prompts and self.is_open):
                self._withdraw()
                await asyncio.sleep(0)  # the withdrawals go out before the prompt's response
                self.view.end_prompt(is_open=self.is_open)
        return "cancelled"

    def cancel(self) -> None:
        self._cancels += 1
        if self.is_open:
            self.link.connection.send({"type": "cancel", "sessionId": self.id})
        self._withdraw()

    async def close(self) -> None:
        self.cancel()
        async with self._opening:
            if self.is_open:
                await self.request("session_close")

    def take(self, event: Any) -> None:
        if event["type"] == "approval_request":
            self.link.tasks.start_soon(self._approve, event, self.expect(event["requestId"]))
        elif event["type"] == "approval_resolved":
            resolve(self._asking.pop(event["requestId"], None))
        elif event["type"] == "buffer_request":
            self.link.tasks.start_soon(self._tell_buffer, event, self.expect(event["requestId"]))
        elif event["type"] == "question_request":
            self._questions[event["requestId"]] = event["toolUseId"]
            self.link.tasks.start_soon(self._answer, event, self.expect(event["requestId"]))
        elif event["type"] == "tool_use_end":
            for id_, call in self._questions.items():
                if call == event["toolUseId"]:
                    resolve(self._asking.pop(id_, None))
            self.view.show(event)
        elif event.get("subtype") == "settings_changed" and not self._opening.locked():
            settings = settings_in(event)
            self._picked |= {k: v for k, v in settings.items() if v != self.settings.get(k)}
            self._adopt(settings)
        elif not self.prompts and (warning := warning_in(event)):
            self.warnings.append(warning)
        else:
            self.view.show(event)

    def expect(self, key: object = None) -> Answer:
        """Return an answer that a cancel, or the end of the prompt, withdraws."""
        answer = Answer()
        self._asking[key or answer] = answer
        return answer

    async def request(self, type_: str, **fields: object) -> Any:
        return await self.link.request({"type": type_, "sessionId": self.id, **fields})

    async def ensure_open(self) -> None:
        """Open the daemon's side. Prompts that wait together keep their order, or fail together."""
        earlier_failure, cancels = self._open_failure, self._cancels
        async with self._opening:
            if self._open_failure and self._open_failure is not earlier_failure:
                raise self._open_failure
            try:
                if not self.is_open and self._cancels == cancels:
                    await self.open(can_ask=True)
                    self.announce()
            except LurusError as error:
                self._open_failure = error
                raise

    async def open(self, *, can_ask: bool) -> None:
        """Start the daemon's side. Without `can_ask`, trust and consent are denied."""
        if self.has_begun and not self.is_saved:
            problem = "This session was not saved, and ended with the daemon."
            raise LurusError("session_not_found", f"{problem} Start a new one.")
        settings: Json = {}
        cancels, self._unanswered = self._cancels, None

        def listen(event: Any) -> None:
            if event["type"] == "approval_request":
                answer = self.expect(event["requestId"])
                if not can_ask or self._unanswered or self._cancels != cancels:
                    resolve(answer)
                self.link.tasks.start_soon(self._decide, event, answer)
            elif event.get("subtype") == "init":
                settings.update(settings_in(event))
                self.view.title = event.get("title")
            elif warning := warning_in(event):
                self.warnings.append(warning)
            else:
                self.take(event)

        try:
            await self.link.request(self._start_request(), listen)
        except LurusError as error:
            if error.code != "not_trusted":
                raise
            problem = "lurus does not work in a project that you have not trusted."
            raise LurusError("not_trusted", f"{problem} {_AGAIN}") from None
        if self._unanswered and can_ask:  # a dismissed question is no decision to go on without
            await self.request("session_close" if self.has_begun else "session_delete")
            self.warnings.clear()
            raise LurusError("interrupted", f"There was no answer to: {self._unanswered}. {_AGAIN}")
        self.has_begun = True
        while settings != (settings := settings | self._picked):  # picked in the meantime
            await self.request("settings_update", settings=self._picked)
        self._adopt(settings)

    async def _decide(self, request: ApprovalRequest, answer: Answer) -> None:
        """Answer a question of trust or consent, even after a cancel: the start waits for it."""
        is_trust, connection = request["category"] == "trust", self.link.connection
        decision: Decision | None = "allow_once" if is_trust and self._is_trusted else None
        if not (decision or answer.done()):
            decision = await self.view.ask(request, answer)
        if decision is None:
            self._unanswered = self._unanswered or request["summary"]
        self._is_trusted |= is_trust and decision == "allow_once"
        if self.link.connection is connection:
            self._respond(request, decision=decision or "deny")

    def _start_request(self) -> Json:
        settings = self.options.get("settings", {}) | self._picked
        abilities = self._editor.abilities
        request = {"type": "session_start", **self.options, "buffers": abilities.reads_buffers}
        request["canAnswer"] = questions.can_ask(abilities)
        if "approvals" in settings:
            request["approvals"] = settings.pop("approvals")
        request["resume" if self.has_begun else "newSessionId"] = self.id
        return request | {"settings": settings}

    async def _run(self, fields: Json) -> str:
        cancels, seen = self._cancels, {}

        def listen(event: Any) -> None:
            seen[event["type"]] = event
            if event["type"] == "accepted" and self.prompts == 1:
                self._buffers.prompt_began = time.time()
            self.take(event)

        for warning in dict.fromkeys(self.warnings):
            self.view.warn(warning)
        self.warnings.clear()
        self.options.pop("fromPr", None)
        self.options.pop("base", None)
        done = await self.link.request({"type": "prompt", "sessionId": self.id, **fields}, listen)
        if done["changedFiles"]:  # one may be a command
            self.link.tasks.start_soon(lambda: self._publish_commands(again=False))
        return "cancelled" if self._cancels != cancels else await self._stop_reason(done, seen)

    def _adopt(self, settings: Json) -> None:
        before, self.settings = self.settings, settings
        if before and settings["mode"] != before["mode"]:
            self.view.update("current_mode_update", currentModeId=settings["mode"])
        if before and settings != before:
            self.publish_options()

    def _withdraw(self) -> None:
        asking, self._asking = self._asking, {}
        for answer in asking.values():
            resolve(answer)

    async def _stop_reason(self, done: Done, seen: Json) -> str:
        if done["status"] == "cancelled":
            return "cancelled"
        if not (error := done["error"]):
            return "end_turn"
        if error["code"] in _STOP_REASONS:
            return _STOP_REASONS[error["code"]]
        # A `refusal` promises that the prompt is forgotten, which must not cost any other work.
        if error["code"] == "model_refused" and self.prompts == 1 and "tool_input" not in seen:
            await self.request("rewind", promptNumber=seen["accepted"]["promptNumber"], files=False)
            return "refusal"
        raise error_of(error)

    async def _approve(self, request: ApprovalRequest, answer: Answer) -> None:
        id_, diff = request["requestId"], None
        if "after" in request:
            try:
                before = await self.link.value(request["before"]) if "before" in request else None
                diff = calls.diff(request["path"], before, await self.link.value(request["after"]))
            except LurusError:  # the handles went with the request, or with the daemon
                return
        if self._asking.get(id_) is answer:
            decision = await self.view.ask(request, answer, diff)
            if self._asking.get(id_) is answer:
                self._respond(request, decision=decision or "deny")

    async def _tell_buffer(self, request: BufferRequest, answer: Answer) -> None:
        text = await self._buffers.unsaved_text(request, answer)
        if self._asking.get(request["requestId"]) is answer:
            del self._asking[request["requestId"]]
            self._respond(request, **({} if text is None else {"text": text}))

    async def _answer(self, request: QuestionRequest, answer: Answer) -> None:
        text = await questions.ask(self._editor, self.view, request, answer)
        self._questions.pop(request["requestId"], None)
        if self._asking.get(request["requestId"]) is answer:
            del self._asking[request["requestId"]]
            self._respond(request, answer=text)

    def _respond(
        self, request: ApprovalRequest | BufferRequest | QuestionRequest, **fields: str
    ) -> None:
        type_ = request["type"].replace("_request", "_response")
        self.link.connection.send({"type": type_, "requestId": request["requestId"], **fields})
