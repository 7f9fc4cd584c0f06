"""Requests about sessions, open or stored."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from lurus_server.config.settings import save_defaults
from lurus_server.core.files import storing
from lurus_server.core.reporter import Reporter
from lurus_server.session import replay
from lurus_server.session.rewind import rewind_session
from lurus_server.storage.journal import read_records

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_protocol import requests
    from lurus_server.daemon.registry import Desk, Fields
    from lurus_server.session.session import Session


async def start(desk: Desk, request: requests.SessionStart) -> Fields:
    return {"sessionId": (await desk.open(request, request["id"])).id}


async def list_(desk: Desk, request: requests.SessionList) -> Fields:
    if "cursor" in request:
        page, cursor = desk.pager.following("sessions", request["cursor"])
    else:
        root = None if request.get("allProjects") else desk.services.project(request.get("cwd"))
        entries = await trio.to_thread.run_sync(desk.services.store.entries, root)
        page, cursor = desk.pager.first("sessions", entries)
    return {"sessions": page, "nextCursor": cursor}


async def history(desk: Desk, request: requests.SessionHistory) -> Fields:
    if "cursor" in request:
        page, cursor = desk.pager.following("history", request["cursor"])
    else:
        path = _journal_path(desk, request)
        records = await trio.to_thread.run_sync(read_records, path)
        page, cursor = desk.pager.first("history", replay.events(records, path.stem))
    return {"events": page, "nextCursor": cursor}


async def export(desk: Desk, request: requests.SessionExport) -> Fields:
    path = _journal_path(desk, request)

    def render() -> str:
        if request.get("format") == "jsonl":
            with storing(path):
                return path.read_bytes().decode(errors="replace")
        return replay.markdown(read_records(path), path.stem)

    return {"text": await trio.to_thread.run_sync(render)}


async def close(desk: Desk, request: requests.SessionClose) -> Fields:
    await _close(desk, desk.session(request))
    return {}


async def delete(desk: Desk, request: requests.SessionDelete) -> Fields:
    if session := desk.find(request):
        await _close(desk, session)
    await desk.services.store.delete(desk.named_id(request))
    return {}


async def update_settings(desk: Desk, request: requests.SettingsUpdate) -> Fields:
    session = desk.session(request)
    reporter = _reporter(desk, request, session)
    session.update_settings(request["settings"], reporter)
    if request.get("persist"):
        save_defaults(desk.services.home, request["settings"], reporter)
    return {}


async def update_tools(desk: Desk, request: requests.ToolsUpdate) -> Fields:
    desk.session(request).toolbox.set_client_tools(request["tools"])
    return {}


async def compact(desk: Desk, request: requests.Compact) -> None:
    session = desk.session(request)

    async def work() -> Fields:
        reporter = _reporter(desk, request, session)
        spent = await session.compact(reporter, request.get("instructions", ""))
        return {"usage": spent.usage, "costUsd": spent.cost}

    session.enqueue(lambda: desk.settle(request, work))


async def rewind(desk: Desk, request: requests.Rewind) -> None:
    session = desk.session(request)
    number, files = request["promptNumber"], request.get("files", True)
    session.enqueue(lambda: desk.settle(request, lambda: rewind_session(session, number, files)))


def _journal_path(desk: Desk, request: requests.SessionHistory | requests.SessionExport) -> Path:
    if session := desk.find(request):
        session.history.flush_said()
    return desk.services.store.find(desk.named_id(request))


def _reporter(
    desk: Desk, request: requests.SettingsUpdate | requests.Compact, session: Session
) -> Reporter:
    return Reporter(desk.services.pipe, {"id": request["id"], "sessionId": session.id})


async def _close(desk: Desk, session: Session) -> None:
    session.close()
    await session.closed.wait()
    del desk.sessions[session.id]
