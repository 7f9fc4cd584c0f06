"""Builds the AgentContext of a session, from its configuration and the daemon's shared parts."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

from lurus_server.agent.approvals import ApprovalSwitch
from lurus_server.agent.context import AgentContext, ModelConfig, ModeSwitch
from lurus_server.agent.toolbox import Toolbox
from lurus_server.agent.totals import PromptTotals
from lurus_server.checkpoints.tracker import Checkpoints
from lurus_server.core.reporter import Reporter
from lurus_server.core.spills import SpillFolder
from lurus_server.extensions.agents import load_agents
from lurus_server.extensions.hooks import Hooks
from lurus_server.extensions.instructions import Instructions
from lurus_server.extensions.skills import load_skills
from lurus_server.extensions.sources import ProjectView
from lurus_server.models.base import Options
from lurus_server.process.environment import named_variables
from lurus_server.process.programs import writable_folders
from lurus_server.sandbox.kinds import sandbox_kind
from lurus_server.session.orientation import describe_project
from lurus_server.session.provenance import note_written
from lurus_server.shell.options import ShellOptions
from lurus_server.shell.shell import Shell

if TYPE_CHECKING:
    import contextlib
    from pathlib import Path

    import trio

    from lurus_protocol.common import Permissions, Settings
    from lurus_protocol.requests import SessionOptions
    from lurus_server.agent.history import History
    from lurus_server.config.formats import UserSettings
    from lurus_server.core.conversation import ToolResultBlock
    from lurus_server.core.workspace import Workspace
    from lurus_server.extensions.commands import Command
    from lurus_server.session.opening import SessionOpener
    from lurus_server.session.rules import Rules
    from lurus_server.session.trust import Project, ProjectConfig
    from lurus_server.storage.journal import Journal
    from lurus_server.storage.records import SavedOptions


class Configuration(NamedTuple):
    user: UserSettings
    project: Project
    consented: ProjectConfig
    folder: Path | None  # in the project, whose instructions apply; None loads nothing from it
    kept_rules: Permissions


def build_context(
    opener: SessionOpener,
    config: Configuration,
    workspace: Workspace,
    *,
    options: SessionOptions,
    run: SavedOptions,
    settings: Settings,
    rules: Rules,
    journal: Journal,
    history: History,
    nursery: trio.Nursery,
    cleanup: contextlib.AsyncExitStack,
) -> AgentContext:
    """Return the context. Its tasks run in `nursery`, and `cleanup` closes what it opens."""
    home = opener.home
    user, project, consented, folder, _ = config
    id_ = journal.path.stem
    reporter = Reporter(opener.client, {"id": None, "sessionId": id_})
    root, notify = project.root if folder else None, reporter.notice
    rules.apply_to(workspace)
    load_policy = rules.policy

    def may_read(path: Path) -> bool:
        in_working_copy = workspace.root / path.relative_to(project.root)
        return not rules.exist or load_policy().may_show(in_working_copy)

    view = ProjectView(folder, may_read)
    agents, skills = (
        load_agents(home, root, notify, view),
        load_skills(home, root, notify, view),
    )
    toolbox = Toolbox(agents, skills, can_answer=options["canAnswer"])
    instructions = Instructions(
        home,
        root,
        folder or workspace.cwd,
        notify,
        added=workspace.added,
        working_root=workspace.root,
        may_read=lambda path: load_policy().may_show(path),
    )
    toolbox.can_leave_sandbox = not options["unattended"] and sandbox_kind() != "none"
    if "builtinTools" in run:
        toolbox.keep_only(run["builtinTools"])
    toolbox.is_forbidden = rules.forbids_tool
    toolbox.set_client_tools(options.get("tools", []))
    for agent in agents:
        if problem := agent.unusable([*toolbox.known(), *agent.mcp_tools]):
            notify("agent_tool_ignored", problem)

    secrets = opener.secrets.of_project(project.root, *workspace.added)
    secrets.begin_scan(workspace, project.root)
    spills = SpillFolder(workspace.temp)
    writable = [
        *user.get("sandbox", {}).get("writable", ()),
        *consented.settings.get("sandbox", {}).get("writable", ()),
    ]
    writable_folders.add_session(workspace, writable, home.data, home.cache)
    pass_env = [*run.get("passEnv", ()), *user.get("sandbox", {}).get("passEnv", ())]
    secrets.add_variables(named_variables(pass_env))
    shell = Shell(
        workspace,
        secrets,
        spills,
        nursery,
        writable=writable,
        cache=home.cache,
        load_policy=load_policy,
        options=ShellOptions(
            pass_env,
            None if options["unattended"] else opener.client,
            functools.partial(note_written, home, workspace),
        ),
    )
    cleanup.callback(shell.close)
    hooks = Hooks(
        [user.get("hooks", {}), consented.hooks],
        workspace=workspace,
        session_id=id_,
        transcript=journal.path,
        secrets=secrets,
        notify=notify,
        nursery=nursery,
        show_status=lambda text: reporter.progress(text, 0, None),
        confinement=None
        if sandbox_kind() == "none"
        else lambda path: shell.launcher.for_hook(path),
    )

    async def describe() -> str:
        # Without rules nothing is hidden, and the first request need not wait for the policy.
        may_list = load_policy().may_list if rules.exist else lambda path: True
        return await describe_project(workspace, secrets, may_list) if folder else ""

    # An unsaved session, or one in a passing copy of a checkout, leaves no cache behind.
    is_lasting = options["save"] and "configCwd" not in options
    checkpoints = Checkpoints(
        journal,
        workspace,
        nursery,
        scratch=opener.store.scratch,
        cache=opener.store.cache_of(workspace.root) if is_lasting else None,
        has_jobs=lambda: shell.has_jobs,
        is_copy="configCwd" in options,
    )
    hooks.window, hooks.export = checkpoints.window, shell.export
    return AgentContext(
        workspace=workspace,
        instructions=instructions.text and secrets.mask(instructions.text),
        instructions_at=instructions.for_path,
        load_commands=functools.partial(_commands, home, root, view, skills, workspace.root, id_),
        system_prompt=run.get("systemPrompt"),
        appended_prompt=run.get("appendSystemPrompt", ""),
        unattended=options["unattended"],
        describe_project=describe,
        toolbox=toolbox,
        load_policy=load_policy,
        save_rules=rules.save,
        approvals=ApprovalSwitch(run.get("approvals", user.get("approvals", "ask"))),
        secrets=secrets,
        spills=spills,
        hooks=hooks,
        shell=shell,
        client=opener.client,
        has_buffers=options.get("buffers", False),
        checkpoints=checkpoints,
        read_result=functools.partial(_read_result, journal.path),
        mode_switch=ModeSwitch(settings["mode"]),
        totals=PromptTotals(),
        model_config=ModelConfig(
            model=opener.open_model(settings["model"]),
            options=Options(
                cache_key=id_,
                root=str(workspace.root),
                mask=secrets.mask,
                web_search=run.get("webSearch", False),
            ),
            open_model=opener.open_model,
            backoff=opener.backoff,
            retries=user.get("maxRetries"),
            noticed=set(),
        ),
        history=history,
        reporter=reporter,
    )


async def _read_result(journal: Path, call_id: str) -> ToolResultBlock | None:
    from lurus_server.storage.reader import find_result, read_journal

    return await read_journal(journal, lambda reader: find_result(reader, call_id))


def _commands(*arguments: Any) -> list[Command]:
    from lurus_server.extensions.commands import load_commands

    return load_commands(*arguments)
