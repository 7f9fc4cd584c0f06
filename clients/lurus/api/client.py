"""A daemon and its sessions, for programs under trio or asyncio."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Unpack, cast, overload

from lurus.api.channel import Channel
from lurus.api.options import (
    DaemonArguments,
    OpenArguments,
    Path,
    PromptArguments,
    SessionArguments,
    SettingsArguments,
    UpdateArguments,
    checked,
    fields_of,
    pick,
    start_daemon,
)
from lurus.api.prompts import OpenPrompt
from lurus.api.result import Result, Value, adapter_of, result_of
from lurus.api.router import Router, closed_error, open_router
from lurus.api.tools import Tool, tools_by_name
from lurus.client.core import error_in, request_of
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

    from lurus_protocol import requests
    from lurus_protocol.common import Permissions
    from lurus_protocol.events import Event, JobEntry, SessionState

_CALLBACKS = ("tools", "on_approval", "on_question", "on_event")
_NOT_FIELDS = {*SettingsArguments.__annotations__, *_CALLBACKS}


@asynccontextmanager
async def connect(**arguments: Unpack[DaemonArguments]) -> AsyncIterator[Client]:
    """Start a daemon, which ends with the block, as do its sessions unless they are kept."""
    async with open_router(start_daemon(checked(arguments, DaemonArguments))) as router:
        yield Client(router)


@asynccontextmanager
async def open_session(**arguments: Unpack[OpenArguments]) -> AsyncIterator[Session]:
    """Start a daemon and one session in it. Both end with the block, but a kept session goes on."""
    given = checked(arguments, OpenArguments)
    async with connect(**pick(given, DaemonArguments)) as client:
        yield await client.start_session(**pick(given, SessionArguments))


class Client:
    """A connection to one daemon, made by `connect`. Its sessions run side by side."""

    def __init__(self, router: Router) -> None:
        self.connection = router.connection
        self._router = router

    async def start_session(self, **arguments: Unpack[SessionArguments]) -> Session:
        """Start a new session, or open an earlier one with `resume`, `resume_latest` or `fork`.

        Resuming a kept session attaches to it.
        """
        given = checked(arguments, SessionArguments)
        channel = Channel(self.connection, self._router.tasks, given)
        request = {
            "type": "session_start",
            **fields_of({name: given[name] for name in given.keys() - _NOT_FIELDS}),
            "settings": fields_of(pick(given, SettingsArguments)),
            "tools": [tool.declaration for tool in channel.responder.tools.values()],
            "unattended": "on_approval" not in given,
            "canAnswer": "on_question" in given,
        }
        return Session(self, await self._router.start(request, channel), channel)

    async def stop(self, session_id: str) -> None:
        """End a kept session for all its clients, and cancel its prompts. It stays saved."""
        await self.request("session_close", session_id=session_id)

    async def sessions(
        self, cwd: Path = ".", *, all_projects: bool = False, query: str = ""
    ) -> list[requests.SessionEntry]:
        """List the saved sessions of the project around `cwd`, most recently used first."""
        fields = fields_of({"cwd": cwd, "all_projects": all_projects, "query": query})
        return await self.connection.paged({"type": "session_list", **fields}, "sessions")

    async def rename(self, session_id: str, title: str) -> None:
        """Give a session a title, whether it is open or not."""
        await self.request("session_rename", session_id=session_id, title=title)

    async def prune(
        self, older_than_days: float, cwd: Path = ".", *, all_projects: bool = False
    ) -> list[str]:
        """Delete the closed sessions that were unused for that long, and return their ids.

        One whose worktree has changes that were never applied is kept.
        """
        fields = {"older_than_days": older_than_days, "cwd": cwd, "all_projects": all_projects}
        return list((await self.request("session_prune", **fields))["sessionIds"])

    async def files(self, cwd: Path = ".") -> list[str]:
        """List the files under `cwd` that git tracks or does not ignore."""
        return await self.connection.paged({"type": "file_list", "cwd": os.fspath(cwd)}, "files")

    async def history(self, session_id: str, *, before: int | None = None) -> list[Event]:
        """Return the events of a saved session's prompts, or of those `before` a number."""
        request = request_of("session_history", sessionId=session_id, before=before)
        return await self.connection.paged(request, "events")

    async def models(self, provider: str | None = None) -> list[str]:
        return [model["name"] for model in await self.model_details(provider)]

    async def model_details(self, provider: str | None = None) -> list[requests.ModelEntry]:
        """Return a provider's chat models, each with its window, prices, vision and efforts."""
        request = request_of("models", provider=provider or None)
        return await self.connection.paged(request, "details")

    async def value(self, handle: str) -> Any:
        """Read the value behind a handle, such as an approval's `before` and `after`."""
        return await self.connection.value(handle)

    async def request(self, type_: str, /, **fields: object) -> Any:
        """Send any other request and return its `result`. Field names may be in snake_case."""
        request = {"type": type_, **fields_of(fields)}
        channel = self._router.channels.get(str(request.get("sessionId")))
        return await self._router.request(request, channel)


class Session:
    """A conversation, made by `open_session` or `Client.start_session`. Its prompts run in turn."""

    def __init__(self, client: Client, session_id: str, channel: Channel) -> None:
        self.client = client
        self.id = session_id
        self._router = client._router
        self._first_channel = channel

    @property
    def open_prompts(self) -> list[OpenPrompt]:
        """The running prompt and then the queued ones, whichever client sent them."""
        return list(self._channel.prompts.standing().values())

    @property
    def queued(self) -> list[str]:
        """The texts of the prompts that wait for their turn, in order."""
        return [prompt.text for prompt in self.open_prompts[1:]]

    @property
    def live_from(self) -> int | None:
        """Of a kept session: the first prompt whose events have all gone to `on_event`.

        `history(before=live_from)` gives the rest. It changes when another client rewinds.
        """
        return self._channel.live_from

    @property
    def state(self) -> SessionState:
        """The session's title, folder, model, mode, other settings, tools and sandbox."""
        if state := self._router.connection.core.sessions.get(self.id):
            return state
        raise closed_error()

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
        adapter = adapter_of(output)
        async with self.stream(text, **_with_schema(arguments, adapter)) as events:
            [done] = [event async for event in events if event["type"] == "done"]
        return result_of(done, adapter)

    async def submit(
        self, text: str, *, output: Any = None, **arguments: Unpack[PromptArguments]
    ) -> int:
        """Send a prompt, and return its number as soon as it is stored. `wait` gives its result."""
        request = self._prompt_request(text, _with_schema(arguments, adapter_of(output)))
        async with self._router.call(request, self._channel) as events:
            async for event in events:
                if event["type"] == "accepted":
                    return int(event["promptNumber"])
        raise cast("LurusError", error_in(event))

    @asynccontextmanager
    async def stream(
        self, text: str, **arguments: Unpack[PromptArguments]
    ) -> AsyncIterator[AsyncIterator[Event]]:
        """Run a prompt and yield its events up to `done`.

        Leaving the block early cancels it, unless the session is kept.
        """
        request, channel = self._prompt_request(text, arguments), self._channel
        async with self._router.call(request, channel, owns_prompt=not channel.is_kept) as events:
            yield events

    @asynccontextmanager
    async def follow(self, *, history: bool = False) -> AsyncIterator[AsyncIterator[Event]]:
        """Yield the open prompts' events so far and then all live ones, until none is open.

        With `history`, those of the earlier prompts come first. Raises if we lose the session.
        """
        self._router.listen()
        channel = self._channel
        feed = channel.prompts.follow()
        try:
            if history:
                early, before = [], None
                async for event in feed:
                    early.append(event)
                    if event["type"] == "accepted":
                        before = event["promptNumber"]
                        break
                feed.put_first([*await self.history(before=before), *early])
            yield feed
            feed.raise_failure()
        finally:
            channel.prompts.followers.remove(feed)

    @overload
    async def wait(self, *, output: type[Value]) -> Result[Value] | None: ...

    @overload
    async def wait(self, *, output: None = None) -> Result[Any] | None: ...

    async def wait(self, *, output: Any = None) -> Result[Any] | None:
        """Wait until no prompt is open, and return or raise for the last one as `prompt` does.

        It may have ended before we attached. Returns None if there has been none.
        """
        while True:
            async with self.follow() as events:
                dones = [event async for event in events if event["type"] == "done"]
            if dones:
                break
            dones = [event for event in await self.history() if event["type"] == "done"]
            if not self.open_prompts:  # we may only now have heard of another client's
                break
        return result_of(dones[-1], adapter_of(output)) if dones else None

    def cancel(self, prompt_number: int | None = None) -> None:
        """End the prompt with that number, or else the running one, of any client. Others stay."""
        channel = self._channel
        standing = list(channel.prompts.standing())
        if prompt_number is not None:
            channel.cancel(prompt_number)
        elif standing and (self.queued or channel.is_kept):
            channel.cancel(standing[0])
        else:  # which also ends a compaction
            self._router.connection.send({"type": "cancel", "sessionId": self.id})

    def remove_queued(self, index: int = -1) -> str:
        """Take a prompt out of `queued` and return its text. Its caller gets `interrupted`."""
        try:
            key, prompt = list(self._channel.prompts.standing().items())[1:][index]
        except IndexError:
            raise LurusError("not_running", f"No queued prompt has the index {index}.") from None
        self._channel.withdraw(key)
        return prompt.text

    async def steer(self, text: str, *, literal: bool | None = None) -> None:
        """Add a message to the running prompt, which the model sees at its next turn.

        `literal` is that prompt's, unless it is given.
        """
        await self._request("steer", text=text, literal=literal)

    async def update(self, **settings: Unpack[UpdateArguments]) -> None:
        """Change settings for this session only."""
        changes = fields_of(checked(settings, UpdateArguments))
        await self._request("settings_update", settings=changes)

    async def set_tools(self, tools: Sequence[Tool | Callable[..., object]]) -> None:
        """Replace the session's client tools."""
        responder, by_name = self._channel.responder, tools_by_name(tools)
        in_force, declared = responder.tools, [tool.declaration for tool in by_name.values()]
        responder.tools = in_force | by_name  # a waiting call may come with the result
        try:
            await self._request("tools_update", tools=declared)
            in_force = by_name
        finally:
            responder.tools = in_force

    async def commands(self) -> list[requests.CommandEntry]:
        """List the commands that a prompt may start with, as `/name arguments`."""
        return list((await self._request("commands"))["commands"])

    async def context(self) -> requests.ContextReport:
        """Return what fills the model's window, in labelled parts."""
        return cast("requests.ContextReport", await self._request("context"))

    async def compact(self, instructions: str | None = None) -> None:
        """Replace what the model sees of the history by a summary."""
        await self._request("compact", instructions=instructions or None)

    async def diff(self, prompt_number: int | None = None) -> requests.DiffReport:
        """Return what a prompt, or else the whole session, did to files."""
        return cast("requests.DiffReport", await self._request("diff", promptNumber=prompt_number))

    async def rewind(
        self, prompt_number: int, *, files: bool = True, dry_run: bool = False, force: bool = False
    ) -> requests.Rewound:
        """Return the conversation and the files to before that prompt."""
        fields = {"promptNumber": prompt_number, "files": files, "dryRun": dry_run, "force": force}
        return cast("requests.Rewound", await self._request("rewind", **fields))

    async def undo_rewind(
        self, undo_number: int | None = None, *, dry_run: bool = False, force: bool = False
    ) -> requests.Rewound:
        """Take back the rewind, apply or undo with that number, or else the last that stands."""
        fields = {"undo": True, "undoNumber": undo_number, "dryRun": dry_run, "force": force}
        return cast("requests.Rewound", await self._request("rewind", **fields))

    async def apply(self) -> requests.Applied:
        """Merge the worktree's changes into the checkout, whole or not at all."""
        return cast("requests.Applied", await self._request("session_apply"))

    async def undo_list(self) -> list[requests.UndoEntry]:
        """List what `undo_rewind` can take back, oldest first."""
        return list((await self._request("undo_list"))["entries"])

    async def user_saved(self, path: Path) -> None:
        """Report that the user has just saved or deleted a file, which no prompt then claims."""
        await self._request("user_saved", path=os.fspath(path))

    async def rename(self, title: str) -> None:
        await self.client.rename(self.id, title)

    async def add_dir(self, path: Path) -> None:
        """Count a folder as the project too. The session must be idle."""
        await self._request("dir_add", path=os.fspath(path))

    async def permissions(
        self, *, add: Permissions | None = None, remove: Sequence[str] = ()
    ) -> list[requests.RuleEntry]:
        """Add rules for this session or remove some, and return all that are in force."""
        fields = fields_of({"add": add or {}, "remove": remove})
        return list((await self._request("permissions", **fields))["rules"])

    async def jobs(self) -> list[JobEntry]:
        """List the running background jobs, and the latest that have ended."""
        return list((await self._request("job_list"))["jobs"])

    async def stop_job(self, job: int) -> None:
        await self._request("job_stop", job=job)

    async def type_to_job(self, job: int, text: str = "") -> str:
        """Type to a job's terminal, and return its screen. With no text, only look."""
        return str((await self._request("job_input", job=job, text=text))["screen"])

    async def history(self, *, before: int | None = None) -> list[Event]:
        return await self.client.history(self.id, before=before)

    async def detach(self) -> None:
        """Leave a kept session, which goes on. Whoever waits for it here gets `detached`."""
        await self._request("session_detach")

    async def close(self) -> None:
        """Cancel its prompts and free it, also if it is kept. It stays saved."""
        await self._request("session_close")

    @property
    def _channel(self) -> Channel:
        return self._router.channels.get(self.id, self._first_channel)

    def _prompt_request(self, text: str, arguments: PromptArguments) -> dict[str, Any]:
        fields = fields_of(checked(arguments, PromptArguments))
        attachments = fields.get("attachments", [])
        if isinstance(attachments, str | dict):  # it would be taken apart, letter by letter
            raise TypeError("`attachments` takes a list. Put brackets around a single one.")
        fields["attachments"] = [
            {"type": "file", "path": item} if isinstance(item, str) else item
            for item in attachments
        ]
        return {"type": "prompt", "sessionId": self.id, "text": text, **fields}

    async def _request(self, type_: str, **fields: object) -> Any:
        request = request_of(type_, sessionId=self.id, **fields)
        return await self._router.request(request, self._channel)


def _with_schema(arguments: PromptArguments, adapter: TypeAdapter[Any] | None) -> PromptArguments:
    if adapter is None:
        return arguments
    if arguments.get("json_schema") is not None or arguments.get("schema_mode") == "guide":
        raise TypeError("`output` enforces its own schema. Drop json_schema and schema_mode.")
    return {**arguments, "json_schema": adapter.json_schema()}
