"""Serves the requests and notifications that an editor may send."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import uuid
from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import anyio

from lurus.acp import content
from lurus.acp.choices import settings_in
from lurus.acp.commands import COMMANDS
from lurus.acp.editor import Editor, EditorAbilities, Json, field
from lurus.acp.link import Link
from lurus.acp.session import EditorSession
from lurus.client.core import error_of, request_of
from lurus.client.process import Daemon
from lurus.shared import console
from lurus.shared.options import prompt_options
from lurus.shared.progress import warning_of
from lurus_protocol import VERSION
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import flag_value

if TYPE_CHECKING:
    from lurus_protocol.requests import ModelEntry

_DETACH_SECONDS = 2
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True},
    "sessionCapabilities": {
        **{name: {} for name in ("list", "resume", "close", "delete", "additionalDirectories")},
        "title": {},
        "systemPrompt": {"mode": {"override": {}}},
    },
}


class Methods:
    """The editor's sessions, and the handler of each of its methods."""

    def __init__(
        self, editor: Editor, daemon: Daemon, daemon_flags: list[str], flags: Namespace
    ) -> None:
        self._editor = editor
        self.link = Link(daemon, daemon_flags, editor, self._route)
        self._flags = flags
        self._prompt_fields = prompt_options(flags, lambda text: console.note(f"lurus: {text}"))
        self._sessions: dict[str, EditorSession] = {}
        self._is_first = True
        self._has_left = False
        self._models: list[ModelEntry] = []
        self._listed: set[str] = set()  # providers
        self._handlers: dict[str, Callable[[Json], Awaitable[Json]]] = {
            "initialize": self._initialize,
            "authenticate": self._authenticate,
            "session/new": self._new,
            "session/load": lambda params: self._load(params, replay=True),
            "session/resume": lambda params: self._load(params, replay=False),
            "session/list": self._list,
            "session/close": self._close,
            "session/delete": self._delete,
            "session/set_title": self._set_title,
            "session/set_mode": self._set_mode,
            "session/set_config_option": self._set_option,
            "session/prompt": self._prompt,
        }

    async def serve(self, method: str, params: Json) -> Json:
        if method not in self._handlers:
            known = ", ".join(self._handlers)
            raise LurusError("unknown_type", f"There is no method {method!r}. Use: {known}.")
        return await self._handlers[method](params)

    def notify(self, method: str, params: Json) -> None:
        if method == "$/cancel_request":
            id_ = field(params, "requestId", object)
            if isinstance(id_, str | int) and id_ in self._editor.serving:
                method, params = self._editor.serving[id_]
                if method == "session/prompt":
                    self._session(params).cancel()
        elif method == "session/cancel":
            self._session(params).cancel()

    async def leave(self) -> None:
        """Leave every session, because the editor has closed our stdin."""
        self._has_left = True
        sessions = list(self._sessions.values())
        for session in sessions:
            session.let_go()
        for session in sessions:
            if session.is_kept:
                # Our exit could otherwise overtake a cancel that is on its way to the keeper.
                with contextlib.suppress(LurusError), anyio.move_on_after(_DETACH_SECONDS):
                    await session.close()

    async def _initialize(self, params: Json) -> Json:
        field(params, "protocolVersion", int)
        self._editor.abilities = EditorAbilities(params)
        return {
            "protocolVersion": 1,
            "agentInfo": {"name": "lurus", "version": VERSION},
            "agentCapabilities": _CAPABILITIES,
            "authMethods": [_login_method(field(params, "clientCapabilities", dict, {}))],
        }

    async def _authenticate(self, params: Json) -> Json:
        if field(params, "methodId", str) != "login":
            raise LurusError("invalid_request", "The only `methodId` is `login`.")
        if problem := (await self.link.request({"type": "status"}))["problem"]:
            raise error_of(problem)
        return {}

    async def _new(self, params: Json) -> Json:
        warnings: list[str] = []
        options = content.session_options(params, self._flags, warnings.append)
        is_first, self._is_first = self._is_first, False
        resumed = None
        try:
            if is_first:
                resumed = await self._named_by_flags(options["cwd"])
                given = {"fromPr": self._flags.from_pr, "base": self._flags.base}
                options |= {name: value for name, value in given.items() if value is not None}
            session = await self._start(options, resumed, warnings)
        except LurusError:
            self._is_first |= is_first  # the editor tries again, as after a login
            raise
        session.announce()
        return {"sessionId": session.id, **session.settings.state()}

    async def _load(self, params: Json, *, replay: bool) -> Json:
        id_, warnings = field(params, "sessionId", str), list[str]()
        options = content.session_options(params, self._flags, warnings.append)
        if not (session := self._sessions.get(id_)):
            session = await self._start(options, id_, warnings)
        elif session.is_saved and not session.prompts:
            # Only by attaching afresh do the history and the running prompt meet with no gap.
            if session.options != options or (replay and session.is_kept):
                session.options, session.warnings = options, warnings
                await session.close()  # it opens again with the new servers and folders
                session.view.end_prompt(is_open=False)
            await session.attach()
        if replay:
            await session.replay()
        session.announce()
        return session.settings.state()

    async def _list(self, params: Json) -> Json:
        cwd = field(params, "cwd", str, "")
        which: Json = {"cwd": content.folder(cwd, "cwd")} if cwd else {"allProjects": True}
        cursor = field(params, "cursor", str, "") or None
        page = await self.link.request(request_of("session_list", cursor=cursor, **which))
        wanted = os.path.realpath(cwd) if cwd else None
        sessions = [
            {
                "sessionId": entry["sessionId"],
                "cwd": cwd or entry["cwd"],
                "title": entry["title"],
                "updatedAt": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(entry["updatedAt"])),
            }
            for entry in page["sessions"]
            if wanted in (None, entry["cwd"])
        ]
        return {"sessions": sessions, "nextCursor": page["nextCursor"]}

    async def _close(self, params: Json) -> Json:
        await self._sessions.pop(self._session(params).id).close()
        return {}

    async def _delete(self, params: Json) -> Json:
        id_ = field(params, "sessionId", str)
        # A kept one that is in use can be deleted only by a client that is attached.
        if (session := self._sessions.get(id_)) and not session.is_kept:
            await self._close(params)
            if not (session.has_begun and session.is_saved):
                return {}
        await self.link.request({"type": "session_delete", "sessionId": id_})
        self._sessions.pop(id_, None)
        return {}

    async def _set_title(self, params: Json) -> Json:
        id_, title = field(params, "sessionId", str), field(params, "title", str)
        request = {"type": "session_rename", "sessionId": id_, "title": title[:200]}
        return {"title": (await self.link.request(request))["title"]}

    async def _set_mode(self, params: Json) -> Json:
        await self._session(params).choose("mode", field(params, "modeId", str))
        return {}

    async def _set_option(self, params: Json) -> Json:
        session = self._session(params)
        await session.choose(field(params, "configId", str), field(params, "value", str))
        return {"configOptions": session.settings.config_options()}

    async def _prompt(self, params: Json) -> Json:
        session = self._session(params)
        fields = content.prompt_content(field(params, "prompt", list))
        return await session.prompt({**fields, **self._prompt_fields})

    def _route(self, event: Any) -> None:
        if session := self._sessions.get(event.get("sessionId")):
            session.take(event)
        elif warning := warning_of(event):
            console.note(f"lurus: {warning}")

    def _session(self, params: Json) -> EditorSession:
        id_ = field(params, "sessionId", str)
        if id_ not in self._sessions:
            problem = f"The session {id_!r} is not open."
            raise LurusError("session_not_found", f"{problem} Send `session/load` first.")
        return self._sessions[id_]

    async def _named_by_flags(self, cwd: str) -> str | None:
        id_: str | None = self._flags.resume
        if flag_value(self._flags, "--continue"):
            stored = (await self.link.request({"type": "session_list", "cwd": cwd}))["sessions"]
            id_ = stored[0]["sessionId"] if stored else None
        return id_

    async def _start(
        self, options: Json, resumed: str | None, warnings: list[str]
    ) -> EditorSession:
        """Make a session, and open it in the daemon unless that needs trust or consent.

        An editor cannot show a question about a session whose id it has not been told. So such a
        session gets its id at once, and opens with its first prompt.
        """
        link, cwd = self.link, options["cwd"]
        session = EditorSession(
            self._editor, link, resumed or str(uuid.uuid4()), options, self._models, COMMANDS
        )
        session.warnings, session.has_begun = warnings, bool(resumed)
        session.is_saved = options.get("save", not self._flags.no_save)
        try:
            if await self._lacks_consent(cwd):
                await session.attach()
            else:
                await session.open(can_ask=False)
        except LurusError as error:
            if error.code != "not_trusted":
                raise
        if not session.is_open:  # so find out now whatever else would fail its start
            status = await link.request({"type": "status", "cwd": cwd})
            chosen = settings_in(options.get("settings", {}))
            if resumed:
                await link.request({"type": "session_history", "sessionId": resumed})
            elif status["problem"] and "model" not in chosen:
                raise error_of(status["problem"])
            session.settings.values = settings_in(status["settings"]) | chosen
        self._sessions[session.id] = session
        provider = session.settings.values.get("model", "").partition("/")[0]
        link.tasks.start_soon(self._list_models, provider)
        return session

    async def _lacks_consent(self, cwd: str) -> bool:
        if self._flags.no_project_config:
            return False
        try:
            (project,) = (await self.link.request({"type": "trust", "cwd": cwd}))["projects"]
        except LurusError:  # a broken file, which the start reports if it is trusted that far
            return False
        return not all(part["consented"] for part in project["parts"])

    async def _list_models(self, provider: str) -> None:
        """Fetch a provider's models and offer them. This may be slow, so nobody awaits it."""
        if provider in self._listed or self._has_left:
            return
        self._listed.add(provider)
        request = {"type": "models", "provider": provider}
        try:
            self._models.extend(await self.link.paged(request, "details"))
        except LurusError:  # many servers have no list
            return
        for session in self._sessions.values():
            session.settings.publish()


def _login_method(capabilities: Json) -> Json:
    login: Json = {"id": "login", "name": "Log in to a model provider"}
    if field(capabilities, "auth", dict, {}).get("terminal") is True:
        login |= {"type": "terminal", "args": ["--login"]}
    else:
        login["description"] = "Run `lurus login` in a terminal, then choose this to go on."
    if field(capabilities, "_meta", dict, {}).get("terminal-auth") is True:  # Zed's earlier form
        home = {name: os.environ[name] for name in ("LURUS_HOME",) if name in os.environ}
        run = {"command": os.path.abspath(sys.argv[0]), "args": ["login"], "env": home}
        login["_meta"] = {"terminal-auth": {"label": "lurus login", **run}}
        login["description"] = "Choose a provider, a key and a model in the terminal."
    return login
