"""Requests that close, list, read and delete whole sessions."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.files import storing
from lurus_server.core.waiting import step_aside
from lurus_server.daemon.overflow import TextOnDisk
from lurus_server.daemon.requests.worktrees import describe_unapplied, pack, writing
from lurus_server.daemon.services import Services
from lurus_server.daemon.table import Order, serves
from lurus_server.session import replay
from lurus_server.storage.reader import JournalReader, read_journal
from lurus_server.storage.titles import give_title

if TYPE_CHECKING:
    from lurus_protocol import requests

_EXPORT_IN_MEMORY_BYTES = 1 << 20


@serves("session_list", Order.NO_SESSION)
async def session_list(daemon: Services, request: requests.SessionList) -> requests.SessionPage:
    if query := request.get("query", ""):
        step_aside(keep_order=False)  # a search reads every journal

    async def read() -> Iterable[Any]:
        root = None if request.get("allProjects") else daemon.home.project_of(request.get("cwd"))
        return await trio.to_thread.run_sync(daemon.store.entries, root, query)

    page, cursor = await daemon.pager.page(request, read)
    return {"sessions": page, "nextCursor": cursor}


@serves("session_rename", Order.IN_SESSION)
async def session_rename(
    daemon: Services, request: requests.SessionRename
) -> requests.SessionRenamed:
    title, session = " ".join(request["title"].split()), daemon.registry.find(request)
    give_title(daemon.registry.journal_path(request), title)
    if session:
        session.settings.title = title
    return {"title": title}


@serves("session_history", Order.IN_SESSION)
async def session_history(
    daemon: Services, request: requests.SessionHistory
) -> requests.HistoryPage:
    async def read() -> Iterable[Any]:
        path = daemon.registry.journal_path(request)
        before = request.get("before", math.inf)
        return await read_journal(path, lambda reader: replay.events(reader, path.stem, before))

    page, cursor = await daemon.pager.page(request, read)
    return {"events": page, "nextCursor": cursor}


@serves("session_export", Order.IN_SESSION)
async def session_export(
    daemon: Services, request: requests.SessionExport
) -> requests.SessionExported:
    def render(reader: JournalReader) -> str | TextOnDisk:
        if request.get("format") != "jsonl":
            return replay.markdown(reader, reader.path.stem)
        lines = (_without_servers(line).decode(errors="replace") for line in reader.lines())
        if reader.size <= _EXPORT_IN_MEMORY_BYTES:
            return "".join(lines)
        with storing("the temporary folder (TMPDIR)"):
            return TextOnDisk(lines)

    text = await read_journal(daemon.registry.journal_path(request), render)
    if isinstance(text, TextOnDisk):
        behind_handle = {"text": None, "overflow": {"text": daemon.overflow.keep(text)}}
        return cast("requests.SessionExported", behind_handle)
    return {"text": text}


@serves("session_close", Order.IN_SESSION)
async def session_close(daemon: Services, request: requests.SessionClose) -> None:
    await daemon.registry.close(session := daemon.registry.require(request))
    if request.get("packWorktree") and session.journal.path.exists():
        async with writing(daemon, request) as journal:  # so that nobody resumes it meanwhile
            await pack(daemon, journal.path)


@serves("session_detach", Order.IN_SESSION)
async def session_detach(daemon: Services, request: requests.SessionDetach) -> None:
    problem = f"The session {daemon.registry.require(request).id} is not kept."
    raise LurusError("invalid_request", f"{problem} Close it, or open it with `keepAlive`.")


@serves("session_delete", Order.IN_SESSION)
async def session_delete(daemon: Services, request: requests.SessionDelete) -> None:
    path = daemon.registry.journal_path(request)
    if not request.get("force") and (unapplied := await describe_unapplied(daemon, path)):
        remedy = f"See `lurus sessions diff {path.stem}`, and apply it or force the deletion."
        raise LurusError("unapplied_changes", f"The session has {unapplied}. {remedy}")
    if session := daemon.registry.find(request):
        await daemon.registry.close(session)
        if not session.journal.path.exists():  # it was not to be saved
            return
    await daemon.store.delete(daemon.registry.require_id(request))


@serves("session_prune", Order.NO_SESSION)
async def session_prune(
    daemon: Services, request: requests.SessionPrune
) -> requests.SessionsPruned:
    root = None if request.get("allProjects") else daemon.home.project_of(request.get("cwd"))
    step_aside()
    limit, is_dry = time.time() - request["olderThanDays"] * 86400, request.get("dryRun", False)
    store, unapplied = daemon.store, []
    old = await trio.to_thread.run_sync(store.unused_since, limit, root)
    for id_ in old:
        if await describe_unapplied(daemon, store.find(id_)):
            unapplied.append(id_)
    if not request.get("force"):
        old = [id_ for id_ in old if id_ not in unapplied]
    removed = await trio.to_thread.run_sync(store.prune, old, limit, root, is_dry)
    return {"sessionIds": removed, "unapplied": unapplied}


def _without_servers(line: bytes) -> bytes:
    """Keep a run's MCP servers out of an export, since their entries may hold keys."""
    if not line.startswith(b'{"kind":"options"'):
        return line
    with contextlib.suppress(ValueError, LookupError, TypeError):
        record = codec.loads(line)
        del record["options"]["mcpServers"]
        return codec.encode(record)
    return line
