"""Requests that read or change what an open session holds."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from lurus_server.agent.context.compaction import Compactor
from lurus_server.agent.context.contents import describe_contents
from lurus_server.agent.turn import TurnRunner
from lurus_server.config.settings import save_defaults
from lurus_server.core.reporter import Reporter
from lurus_server.core.workspace import named_folder
from lurus_server.daemon.services import Services
from lurus_server.daemon.table import Order, serves
from lurus_server.session.commands import list_commands
from lurus_server.session.rewind import rewind_session
from lurus_server.session.session import Session

if TYPE_CHECKING:
    from lurus_protocol import requests


@serves("settings_update", Order.IN_SESSION)
async def settings_update(daemon: Services, request: requests.SettingsUpdate) -> None:
    session = daemon.registry.require(request)
    reporter = _reporter(session, request["id"])
    session.update_settings(request["settings"], reporter)
    if request.get("persist"):
        await save_defaults(daemon.home, request["settings"], reporter)


@serves("tools_update", Order.IN_SESSION)
async def tools_update(daemon: Services, request: requests.ToolsUpdate) -> None:
    daemon.registry.require(request).toolbox.set_client_tools(request["tools"])


@serves("permissions", Order.IN_SESSION)
async def permissions(daemon: Services, request: requests.PermissionsChange) -> requests.RuleReport:
    session = daemon.registry.require(request)
    add, remove = request.get("add", {}), request.get("remove", [])
    if add or remove:
        await session.change_rules(add, remove)
    return {"rules": session.environment.rules.entries()}


@serves("dir_add", Order.IN_SESSION)
async def dir_add(daemon: Services, request: requests.DirAdd) -> None:
    session = daemon.registry.require(request)
    path = os.path.join(session.environment.workspace.cwd, os.path.expanduser(request["path"]))
    await session.add_folder(named_folder(path))
    session.settings.announce(_reporter(session, request["id"]), "settings_changed")


@serves("commands", Order.IN_SESSION)
async def commands(daemon: Services, request: requests.Commands) -> requests.CommandList:
    session = daemon.registry.require(request)
    context = session.new_context(_reporter(session, request["id"]))
    entries: list[requests.CommandEntry] = [
        {"name": each.name, "description": each.description, "argumentHint": each.argument_hint}
        for each in (await list_commands(context)).values()
    ]
    return {"commands": entries}


@serves("context", Order.IN_SESSION)
async def context(daemon: Services, request: requests.Context) -> requests.ContextReport:
    session = daemon.registry.require(request)
    return await describe_contents(session.new_context(_reporter(session, request["id"])))


@serves("compact", Order.IN_SESSION)
async def compact(daemon: Services, request: requests.Compact) -> requests.CompactReport:
    session = daemon.registry.require(request)
    async with session.between_prompts():
        session.settings.reopen_model()
        context = session.new_context(_reporter(session, request["id"]))
        compactor, window = Compactor(TurnRunner(context, None)), context.model_config.window
        instructions = request.get("instructions", "")
        if not await compactor.compact("manual", window=window, instructions=instructions):
            context.reporter.notice("nothing_to_compact", "The conversation is empty.")
    totals = context.totals
    report: requests.CompactReport = {
        "usage": totals.usage,
        "costUsd": totals.cost,
        "sessionCostUsd": totals.session_cost,
    }
    if side_model := totals.of_side_model(context.model_config):
        report["sideModel"] = side_model
    return report


@serves("rewind", Order.IN_SESSION)
async def rewind(daemon: Services, request: requests.Rewind) -> requests.Rewound:
    session = daemon.registry.require(request)
    async with session.between_prompts():
        before = session.recorder.history.todos
        rewound = await rewind_session(session, request)
        if (todos := session.recorder.history.todos) != before:
            _reporter(session, request["id"]).todos(todos)
        return rewound


@serves("job_list", Order.IN_SESSION)
async def job_list(daemon: Services, request: requests.JobList) -> requests.JobReport:
    jobs = daemon.registry.require(request).environment.jobs.by_number.values()
    return {"jobs": [job.entry() for job in jobs]}


@serves("job_stop", Order.IN_SESSION)
async def job_stop(daemon: Services, request: requests.JobStop) -> None:
    await daemon.registry.require(request).environment.jobs.stop(request["job"])


@serves("job_input", Order.IN_SESSION)
async def job_input(daemon: Services, request: requests.JobInput) -> requests.JobScreen:
    jobs = daemon.registry.require(request).environment.jobs
    is_raw = request.get("raw", False)
    return {"screen": await jobs.type(request["job"], request["text"], is_raw=is_raw)}


def _reporter(session: Session, request_id: str) -> Reporter:
    return Reporter(session.environment.client, {"id": request_id, "sessionId": session.id})
