"""Requests about sessions, open or stored."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol import codec
from lurus_server.agent.compaction import Compactor
from lurus_server.agent.turn import TurnRunner
from lurus_server.config.settings import save_defaults
from lurus_server.core.files import storing
from lurus_server.core.reporter import Reporter, acknowledged, receipt
from lurus_server.core.waiting import step_aside
from lurus_server.core.workspace import named_folder
from lurus_server.daemon.overflow import TextOnDisk
from lurus_server.session import replay
from lurus_server.session.rewind import rewind_session
from lurus_server.storage.reader import read_journal
from lurus_server.storage.titles import give_title

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from lurus_protocol import requests, results
    from lurus_server.daemon.overflow import OverflowStore
    from lurus_server.daemon.pager import Pager
    from lurus_server.daemon.registry import SessionRegistry
    from lurus_server.session.session import Session
    from lurus_server.storage.reader import JournalReader

_EXPORT_IN_MEMORY_BYTES = 1 << 20


class SessionRequests:
    def __init__(self, registry: SessionRegistry, pager: Pager, overflow: OverflowStore) -> None:
        self._registry, self._pager, self._overflow = registry, pager, overflow
        self._home, self._store = registry.opener.home, registry.opener.store

    async def start(self, request: requests.SessionStart) -> results.SessionStarted:
        session = await self._registry.open(request, request["id"])
        return {**receipt(request), "request": "session_start", "sessionId": session.id}

    async def list(self, request: requests.SessionList) -> results.SessionPage:
        if query := request.get("query", ""):
            step_aside(keep_order=False)  # a search reads every journal
        if "cursor" in request:
            page, cursor = await self._pager.following("sessions", request["cursor"])
        else:
            root = None if request.get("allProjects") else self._home.project_of(request.get("cwd"))
            entries = await trio.to_thread.run_sync(self._store.entries, root, query)
            page, cursor = await self._pager.first("sessions", entries)
        return {
            **receipt(request),
            "request": "session_list",
            "sessions": page,
            "nextCursor": cursor,
        }

    async def rename(self, request: requests.SessionRename) -> results.SessionRenamed:
        title, session = " ".join(request["title"].split()), self._registry.find(request)
        give_title(self._journal_path(request), title)
        if session:
            session.title = title
        return {**receipt(request), "request": "session_rename", "title": title}

    async def history(self, request: requests.SessionHistory) -> results.HistoryPage:
        if "cursor" in request:
            page, cursor = await self._pager.following("history", request["cursor"])
        else:
            path = self._journal_path(request)
            events = await read_journal(path, lambda reader: replay.events(reader, path.stem))
            page, cursor = await self._pager.first("history", events)
        return {
            **receipt(request),
            "request": "session_history",
            "events": page,
            "nextCursor": cursor,
        }

    async def export(self, request: requests.SessionExport) -> results.SessionExported:
        def render(reader: JournalReader) -> str | TextOnDisk:
            if request.get("format") != "jsonl":
                return replay.markdown(reader, reader.path.stem)
            lines = (_without_servers(line).decode(errors="replace") for line in reader.lines())
            if reader.size <= _EXPORT_IN_MEMORY_BYTES:
                return "".join(lines)
            with storing("the temporary folder (TMPDIR)"):
                return TextOnDisk(lines)

        text: Any = await read_journal(self._journal_path(request), render)
        result: results.SessionExported = {
            **receipt(request),
            "request": "session_export",
            "text": text,
        }
        if isinstance(text, TextOnDisk):
            result["overflow"] = {"text": self._overflow.keep(text)}
            result["text"] = None  # type: ignore[typeddict-item]
        return result

    async def close(self, request: requests.SessionClose) -> results.Acknowledged:
        await self._registry.close(self._registry.require(request))
        return acknowledged(request)

    async def delete(self, request: requests.SessionDelete) -> results.Acknowledged:
        if session := self._registry.find(request):
            await self._registry.close(session)
            if not session.journal.path.exists():  # it was not to be saved
                return acknowledged(request)
        await self._store.delete(self._registry.require_id(request))
        return acknowledged(request)

    async def update_settings(self, request: requests.SettingsUpdate) -> results.Acknowledged:
        session = self._registry.require(request)
        reporter = _reporter(session, request["id"])
        session.update_settings(request["settings"], reporter)
        if request.get("persist"):
            await save_defaults(self._home, request["settings"], reporter)
        return acknowledged(request)

    async def update_tools(self, request: requests.ToolsUpdate) -> results.Acknowledged:
        self._registry.require(request).context.toolbox.set_client_tools(request["tools"])
        return acknowledged(request)

    async def permissions(self, request: requests.PermissionsChange) -> results.RuleReport:
        session = self._registry.require(request)
        add, remove = request.get("add", {}), request.get("remove", [])
        if add or remove:
            if moves_network := session.rules.check(add, remove):
                session.require_idle("Opening or closing the whole network")
            await session.rules.change(add, remove)
            if moves_network:
                session.confine_anew(session.context.workspace.added)
        return {**receipt(request), "request": "permissions", "rules": session.rules.entries()}

    async def add_dir(self, request: requests.DirAdd) -> results.Acknowledged:
        session = self._registry.require(request)
        workspace = session.context.workspace
        folder = named_folder(os.path.join(workspace.cwd, os.path.expanduser(request["path"])))
        if not any(map(folder.is_relative_to, (workspace.root, *workspace.added))):
            session.require_idle("Adding a folder")
            session.confine_anew((*workspace.added, folder))
        session.announce(_reporter(session, request["id"]), "settings_changed")
        return acknowledged(request)

    async def commands(self, request: requests.Commands) -> results.CommandList:
        from lurus_server.session.commands import list_commands

        session = self._registry.require(request)
        context = session.context._replace(reporter=_reporter(session, request["id"]))
        entries: Any = [
            {"name": each.name, "description": each.description, "argumentHint": each.argument_hint}
            for each in (await list_commands(context)).values()
        ]
        return {**receipt(request), "request": "commands", "commands": entries}

    async def compact(self, request: requests.Compact) -> results.CompactReport:
        session = self._registry.require(request)
        async with session.between_prompts():
            context = session.new_context(_reporter(session, request["id"]))
            compactor, window = Compactor(TurnRunner(context, None)), context.model_config.window
            instructions = request.get("instructions", "")
            if not await compactor.compact("manual", window=window, instructions=instructions):
                context.reporter.notice("nothing_to_compact", "The conversation is empty.")
        usage, cost = context.totals.usage, context.totals.cost
        return {**receipt(request), "request": "compact", "usage": usage, "costUsd": cost}

    async def rewind(self, request: requests.Rewind) -> results.Rewound:
        session = self._registry.require(request)
        async with session.between_prompts():
            before = session.context.history.todos
            rewound = await rewind_session(session, request)
            if (todos := session.context.history.todos) != before:
                _reporter(session, request["id"]).todos(todos)
            return rewound

    async def list_jobs(self, request: requests.JobList) -> results.JobReport:
        jobs = self._registry.require(request).context.shell.jobs.by_number.values()
        return {**receipt(request), "request": "job_list", "jobs": [job.entry() for job in jobs]}

    async def stop_job(self, request: requests.JobStop) -> results.Acknowledged:
        await self._registry.require(request).context.shell.stop_job(request["job"])
        return acknowledged(request)

    def _journal_path(self, request: Mapping[str, Any]) -> Path:
        if session := self._registry.find(request):
            session.context.history.flush_partial()
            return session.journal.path
        return self._store.find(self._registry.require_id(request))


def _without_servers(line: bytes) -> bytes:
    """Keep a run's MCP servers out of an export, since their entries may hold keys."""
    if not line.startswith(b'{"kind":"options"'):
        return line
    with contextlib.suppress(ValueError, LookupError, TypeError):
        record = codec.loads(line)
        del record["options"]["mcpServers"]
        return codec.encode(record)
    return line


def _reporter(session: Session, request_id: str) -> Reporter:
    return Reporter(session.context.client, {"id": request_id, "sessionId": session.id})
