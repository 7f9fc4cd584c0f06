"""Runs prompts and other requests in one conversation with the agent."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Unpack, overload

import anyio

from lurus.api.callbacks import Callbacks, tools_by_name
from lurus.api.options import Path, PromptArguments, UpdateArguments, check, fields_of, pick
from lurus.api.result import PromptError, Result, Value, result_of
from lurus.client.process import STOP_SECONDS
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus.api.client import Client
    from lurus.api.tools import Tool
    from lurus_protocol.common import Permissions
    from lurus_protocol.events import Done, Event, JobEntry, SessionState
    from lurus_protocol.results import CommandEntry, DiffReport, Rewound, RuleEntry


class Session:
    """A conversation, made by `open_session` or `Client.start_session`. Its prompts run in turn."""

    def __init__(self, client: Client, session_id: str, callbacks: Callbacks) -> None:
        self.client = client
        self.id = session_id
        self._callbacks = callbacks
        self._connection = client.connection
        # A `cancel` ends queued prompts too, so they queue here: leaving one must not end the rest.
        self._turn = anyio.Semaphore(1)
        self._queued: dict[anyio.CancelScope, str] = {}

    @property
    def queued(self) -> list[str]:
        """The texts of the prompts that wait for their turn, in order."""
        return list(self._queued.values())

    @property
    def state(self) -> SessionState:
        """The session's title, folder, model, mode, other settings, tools and sandbox."""
        if state := self._connection.core.sessions.get(self.id):
            return state
        raise LurusError("session_not_found", "The session is closed. Start one with `resume`.")

    @overload
    async def prompt(
        self, text: str, *, output: type[Value], **arguments: Unpack[PromptArguments]
    ) -> Result[Value]: ...

    @overload
    async def prompt(
        self, text: str, *, output: None = None, **arguments: Unpack[PromptArguments]
    ) -> Result[Any]: ...

    async def prompt(
        self, text: str, *, output: Any = None, **arguments: Unpack[PromptArguments]
    ) -> Result[Any]:
        """Run a prompt to its end. Raises PromptError unless it succeeds.

        `output` is a pydantic model, or any type that pydantic can validate, for the answer.
        """
        if output is None:
            done = await self._succeed(text, arguments)
            return result_of(done, done["structuredOutput"])
        from pydantic import TypeAdapter, ValidationError

        if arguments.get("json_schema") is not None or arguments.get("schema_mode") == "guide":
            raise TypeError("`output` enforces its own schema. Drop json_schema and schema_mode.")
        adapter = TypeAdapter(output)
        done = await self._succeed(text, {**arguments, "json_schema": adapter.json_schema()})
        try:
            return result_of(done, adapter.validate_json(done["text"]))
        except ValidationError as error:  # by a validator that no JSON Schema can express
            raise PromptError(LurusError("schema_violation", str(error)).failure(), done) from error

    @asynccontextmanager
    async def stream(
        self, text: str, **arguments: Unpack[PromptArguments]
    ) -> AsyncIterator[AsyncIterator[Event]]:
        """Run a prompt and yield its events up to `done`. Leaving the block early cancels it."""
        check(arguments, PromptArguments)
        fields = fields_of(pick(arguments, PromptArguments))
        attachments = fields.get("attachments", [])
        if isinstance(attachments, str | dict):  # it would be taken apart, letter by letter
            raise TypeError("`attachments` takes a list. Put brackets around a single one.")
        fields["attachments"] = [
            {"type": "file", "path": item} if isinstance(item, str) else item
            for item in attachments
        ]
        request = {"type": "prompt", "sessionId": self.id, "text": text, **fields}
        async with self._in_turn(text), self._callbacks.serving() as handle:
            events = _Events(self, self._connection.stream(request), handle)
            try:
                yield events
            finally:
                if events.done is None:
                    self.cancel()
                    with anyio.move_on_after(STOP_SECONDS, shield=True):
                        await events.discard()

    def cancel(self) -> None:
        """End the running prompt, if there is one."""
        self._connection.send({"type": "cancel", "sessionId": self.id})

    def remove_queued(self, index: int = -1) -> str:
        """Take a prompt out of `queued` and return its text. Its caller gets `interrupted`."""
        if not -len(self._queued) <= index < len(self._queued):
            raise LurusError("not_running", f"No queued prompt has the index {index}.")
        (wait := list(self._queued)[index]).cancel()
        return self._queued.pop(wait)

    async def steer(self, text: str) -> None:
        """Add a message to the running prompt, which the model sees at its next turn."""
        await self._request("steer", text=text)

    async def update(self, **settings: Unpack[UpdateArguments]) -> None:
        """Change settings for this session only."""
        check(settings, UpdateArguments)
        await self._request("settings_update", settings=fields_of(pick(settings, UpdateArguments)))

    async def set_tools(self, tools: Sequence[Tool | Callable[..., object]]) -> None:
        """Replace the session's client tools."""
        by_name = tools_by_name(tools)
        await self._request("tools_update", tools=[tool.declaration for tool in by_name.values()])
        self._callbacks.tools = by_name

    async def commands(self) -> list[CommandEntry]:
        """List the commands that a prompt may start with, as `/name arguments`."""
        commands: list[CommandEntry] = (await self._request("commands"))["commands"]
        return commands

    async def compact(self, instructions: str | None = None) -> None:
        """Replace what the model sees of the history by a summary."""
        await self._request("compact", **({"instructions": instructions} if instructions else {}))

    async def diff(self, prompt_number: int | None = None) -> DiffReport:
        """Return what a prompt, or else the whole session, did to files."""
        which = {"promptNumber": prompt_number} if prompt_number is not None else {}
        report: DiffReport = await self._request("diff", **which)
        return report

    async def rewind(
        self, prompt_number: int, *, files: bool = True, dry_run: bool = False, force: bool = False
    ) -> Rewound:
        """Return the conversation and the files to before that prompt."""
        rewound: Rewound = await self._request(
            "rewind", promptNumber=prompt_number, files=files, dryRun=dry_run, force=force
        )
        return rewound

    async def undo_rewind(self, *, dry_run: bool = False, force: bool = False) -> Rewound:
        rewound: Rewound = await self._request("rewind", undo=True, dryRun=dry_run, force=force)
        return rewound

    async def rename(self, title: str) -> None:
        await self.client.rename(self.id, title)

    async def add_dir(self, path: Path) -> None:
        """Count a folder as the project too. The session must be idle."""
        await self._request("dir_add", path=os.fspath(path))

    async def permissions(
        self, *, add: Permissions | None = None, remove: Sequence[str] = ()
    ) -> list[RuleEntry]:
        """Add rules for this session or remove some, and return all that are in force."""
        fields = fields_of({"add": add or {}, "remove": remove})
        rules: list[RuleEntry] = (await self._request("permissions", **fields))["rules"]
        return rules

    async def jobs(self) -> list[JobEntry]:
        """List the running background jobs, and the latest that have ended."""
        jobs: list[JobEntry] = (await self._request("job_list"))["jobs"]
        return jobs

    async def stop_job(self, job: int) -> None:
        await self._request("job_stop", job=job)

    async def history(self) -> list[Event]:
        return await self.client.history(self.id)

    async def close(self) -> None:
        """Free the session for another process. It stays saved."""
        await self._request("session_close")
        self.client.take_background(self.id)

    @asynccontextmanager
    async def _in_turn(self, text: str) -> AsyncIterator[None]:
        with anyio.CancelScope() as wait:
            if self._queued or not self._turn.value:
                self._queued[wait] = text
            try:
                await self._turn.acquire()
            finally:
                self._queued.pop(wait, None)
        try:
            if wait.cancel_called:  # perhaps just as its turn came
                raise LurusError("interrupted", "The prompt was removed from the queue.")
            yield
        finally:
            if not wait.cancelled_caught:
                self._turn.release()

    async def _succeed(self, text: str, arguments: PromptArguments) -> Done:
        async with self.stream(text, **arguments) as events:
            [done] = [event async for event in events if event["type"] == "done"]
        if done["status"] != "success":
            cancelled = LurusError("interrupted", "The prompt was cancelled.")
            raise PromptError(done["error"] or cancelled.failure(), done)
        return done

    async def _request(self, type_: str, **fields: object) -> Any:
        async with self._callbacks.serving() as handle:
            request = {"type": type_, "sessionId": self.id, **fields}
            return await self._connection.request(request, handle)


class _Events:
    """Iterates over a prompt's events, and those of its session that belong to no request."""

    def __init__(
        self,
        session: Session,
        messages: AsyncIterator[Any],
        handle: Callable[[Event], Awaitable[None]],
    ) -> None:
        self.done: Done | None = None
        self._session = session
        self._messages = messages
        self._handle = handle
        self._ready: deque[Event] = deque()

    def __aiter__(self) -> _Events:
        return self

    async def __anext__(self) -> Event:
        if not self._ready:
            message = await anext(self._messages)
            self._ready += [*self._session.client.take_background(self._session.id), message]
            if message["type"] == "done":
                self.done = message
        event = self._ready.popleft()
        await self._handle(event)
        return event

    async def discard(self) -> None:
        async for _ in self._messages:
            pass
