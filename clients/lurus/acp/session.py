"""Follows one conversation in the editor: its prompts, approvals and settings.

Its side in the daemon may be closed, for lack of trust or because the daemon has died. The next
prompt then opens it.
"""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from lurus.acp import calls, choices
from lurus.acp.editor import Answer, resolve
from lurus.acp.opening import Attempt, attempt, respond, settings_in, subject
from lurus.acp.view import View
from lurus.client.core import error_of
from lurus.shared.progress import warning_of
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus.acp.editor import Editor, Json
    from lurus.acp.link import Link
    from lurus.acp.opening import Decisions
    from lurus_protocol.events import ApprovalRequest, Done

_STOP_REASONS = {"output_limit": "max_tokens", "max_turns": "max_turn_requests"}


class Session:
    def __init__(
        self, editor: Editor, link: Link, id_: str, options: Json, models: list[str]
    ) -> None:
        """Keep `options` for `session_start`. The caller fills in `models` once they are known."""
        self.id = id_
        self.view = View(editor, id_, options["cwd"])
        self.options = options
        self.settings: Json = {}
        self.warnings: list[str] = []
        """Warnings kept for the next prompt, since editors show little outside one."""
        self.is_reserved = False
        """Whether it is only an id so far, with settings that nobody chose."""
        self.prompts = 0
        self._link = link
        self._models = models
        self._picked: Json = {}  # passed on each opening, or the flags would override it
        self._decisions: Decisions = {}
        self._asking: dict[str, Answer] = {}
        self._opening = asyncio.Lock()  # held while the daemon's side opens or closes
        self._open_failure: LurusError | None = None
        self._cancels = 0

    def state(self) -> Json:
        return {"modes": choices.modes(self.settings), "configOptions": self.config_options()}

    def config_options(self) -> list[Json]:
        return choices.config_options(self.settings, self._models)

    def publish_options(self) -> None:
        self.view.update("config_option_update", configOptions=self.config_options())

    async def choose(self, name: str, value: str) -> None:
        choices.check_choice(name, value)
        if self._link.is_open(self.id) and not self._opening.locked():
            await self._request("settings_update", settings={name: value})
        else:
            self._picked[name] = value
            self._adopt(self.settings | self._picked)

    async def prompt(self, fields: Json) -> str:
        """Run a prompt to its end, and return ACP's stop reason."""
        cancels, seen = self._cancels, {}

        def listen(event: Any) -> None:
            seen[event["type"]] = event
            self.take(event)

        self.prompts += 1
        try:
            await self._ensure_open(cancels)
            if self._cancels == cancels:
                self._show_warnings()
                self.options.pop("fromPr", None)
                self.options.pop("base", None)
                request = {"type": "prompt", "sessionId": self.id, **fields}
                done = await self._link.request(request, listen)
                return await self._stop_reason(done, seen, cancelled=self._cancels != cancels)
        except LurusError:
            if self._cancels == cancels:
                raise
        finally:
            self.prompts -= 1
            if not (self.prompts and self._link.is_open(self.id)):
                self._withdraw()
                await asyncio.sleep(0)  # the withdrawals go out before the prompt's response
                self.view.end_prompt()
        return "cancelled"

    def cancel(self) -> None:
        self._cancels += 1
        if self._link.is_open(self.id):
            self._link.connection.send({"type": "cancel", "sessionId": self.id})
        self._withdraw()

    async def close(self) -> None:
        self.cancel()
        async with self._opening:
            if self._link.is_open(self.id):
                await self._request("session_close")

    def take(self, event: Any) -> None:
        if event["type"] == "approval_request":
            answer = self._asking[event["requestId"]] = Answer()
            self._link.tasks.start_soon(self._approve, event, answer)
        elif event["type"] == "approval_resolved":
            resolve(self._asking.pop(event["requestId"], None))
        elif event.get("subtype") == "settings_changed" and not self._opening.locked():
            settings = settings_in(event)
            self._picked |= {k: v for k, v in settings.items() if v != self.settings.get(k)}
            self._adopt(settings)
        elif not self.prompts and (warning := warning_of(event)):
            self.warnings.append(warning)
        else:
            self.view.show(event)

    async def _request(self, type_: str, **fields: object) -> None:
        await self._link.request({"type": type_, "sessionId": self.id, **fields})

    def _adopt(self, settings: Json) -> None:
        before, self.settings = self.settings, settings
        if settings["mode"] != before["mode"]:
            self.view.update("current_mode_update", currentModeId=settings["mode"])
        if settings != before:
            self.publish_options()

    def _show_warnings(self) -> None:
        for warning in self.warnings:
            self.view.warn(warning)
        self.warnings.clear()

    def _withdraw(self) -> None:
        asking, self._asking = self._asking, {}
        for answer in asking.values():
            resolve(answer)

    async def _stop_reason(self, done: Done, seen: Json, *, cancelled: bool) -> str:
        if cancelled or done["status"] == "cancelled":
            return "cancelled"
        if not (error := done["error"]):
            return "end_turn"
        if error["code"] in _STOP_REASONS:
            return _STOP_REASONS[error["code"]]
        # A `refusal` promises that the prompt is forgotten, which must not cost any other work.
        if error["code"] == "model_refused" and self.prompts == 1 and "tool_input" not in seen:
            number = seen["accepted"]["promptNumber"]
            await self._request("rewind", promptNumber=number, files=False)
            return "refusal"
        raise error_of(error)

    async def _approve(self, request: ApprovalRequest, answer: Answer) -> None:
        id_, diff = request["requestId"], None
        if "after" in request:
            try:
                before = await self._link.value(request["before"]) if "before" in request else None
                diff = calls.diff(request["path"], before, await self._link.value(request["after"]))
            except LurusError:  # the handles went with the request, or with the daemon
                return
        if self._asking.get(id_) is answer:
            decision = await self.view.ask(request, answer, diff)
            if self._asking.get(id_) is answer:
                respond(self._link, request, decision or "deny")

    async def _ensure_open(self, cancels: int) -> None:
        """Open the daemon's side. Prompts that wait together keep their order, or fail together."""
        earlier_failure = self._open_failure
        async with self._opening:
            if self._open_failure and self._open_failure is not earlier_failure:
                raise self._open_failure
            try:
                if not self._link.is_open(self.id):
                    await self._resume(cancels)
            except LurusError as error:
                self._open_failure = error
                raise

    async def _resume(self, cancels: int) -> None:
        settings: Json = {}
        if self.is_reserved:
            # Only a new session shows what the project's settings make of the defaults.
            new = {**self.options, "settings": self._picked}
            sample = await self._negotiate(new, cancels, keep=False)
            # A default that is passed counts as a choice, about which a model may then warn.
            settings = {k: v for k, v in sample.settings.items() if v != self.settings.get(k)}
            settings["mode"] = sample.settings["mode"]
        resumed = {**self.options, "resume": self.id, "settings": settings | self._picked}
        opened = await self._negotiate(resumed, cancels, keep=True)
        self.is_reserved = False
        self.warnings += opened.warnings
        settings = opened.settings
        while settings != (settings := settings | self._picked):  # picked in the meantime
            await self._request("settings_update", settings=self._picked)
        self._adopt(settings)

    async def _negotiate(self, options: Json, cancels: int, *, keep: bool) -> Attempt:
        """Try to open the session until the user has decided all that the daemon asks."""
        while True:
            tried = await attempt(self._link, options, self._decisions)
            if tried.session_id and not keep:
                await self._link.request({"type": "session_delete", "sessionId": tried.session_id})
            if not tried.undecided:
                return tried
            for request in tried.undecided:
                await self._decide(request, cancels)

    async def _decide(self, request: ApprovalRequest, cancels: int) -> None:
        decision = None
        if self._cancels == cancels:
            answer = self._asking[request["requestId"]] = Answer()
            decision = await self.view.ask(request, answer)
            self._asking.pop(request["requestId"], None)
        if request["category"] == "trust" and decision in (None, "deny"):
            problem = "lurus does not work in a project that you have not trusted."
            raise LurusError("not_trusted", f"{problem} Send the prompt again to be asked again.")
        if decision is None:
            problem = f"There was no answer to: {request['summary']}."
            raise LurusError("interrupted", f"{problem} Send the prompt again to be asked again.")
        self._decisions[subject(request)] = decision
