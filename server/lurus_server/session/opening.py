"""Opens a session: new, resumed or forked. One task then owns it until it closes."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import shutil
from typing import TYPE_CHECKING, Any, NamedTuple

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.agent.approvals import ApprovalSwitch
from lurus_server.agent.context import AgentContext, ModelConfig, ModeSwitch
from lurus_server.agent.retry import Backoff
from lurus_server.agent.toolbox import Toolbox
from lurus_server.agent.totals import PromptTotals
from lurus_server.checkpoints.tracker import Checkpoints
from lurus_server.config.settings import resolve_settings
from lurus_server.core.files import storing
from lurus_server.core.reporter import Reporter
from lurus_server.core.spills import SpillFolder
from lurus_server.core.workspace import Workspace, named_folder, project_root, real
from lurus_server.extensions.agents import load_agents
from lurus_server.extensions.hooks import Hooks
from lurus_server.extensions.instructions import Instructions
from lurus_server.extensions.skills import load_skills
from lurus_server.extensions.sources import ProjectView
from lurus_server.models.base import Options
from lurus_server.process.environment import named_variables
from lurus_server.process.programs import writable_folders
from lurus_server.sandbox.kinds import sandbox_choice, sandbox_kind
from lurus_server.session.consent import gather_consent, require_trust
from lurus_server.session.kept_guards import with_kept_guards
from lurus_server.session.orientation import describe_project
from lurus_server.session.provenance import kept_rules, note_written, watching_scripts
from lurus_server.session.rules import Rules, host_layer
from lurus_server.session.run_options import Run, run_options
from lurus_server.session.saved import SavedSession
from lurus_server.session.session import Session
from lurus_server.session.trust import Project, ProjectConfig, read_claude_settings
from lurus_server.shell.options import ShellOptions
from lurus_server.shell.shell import Shell
from lurus_server.storage.journal import Journal
from lurus_server.storage.leftovers import held_folder
from lurus_server.storage.store import Store

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_protocol.common import Permissions, Settings
    from lurus_protocol.requests import SessionOptions
    from lurus_server.config.formats import UserSettings
    from lurus_server.config.home import Home
    from lurus_server.core.client import Client
    from lurus_server.core.conversation import ToolResultBlock
    from lurus_server.extensions.commands import Command
    from lurus_server.extensions.mcp.pool import McpPool
    from lurus_server.models.base import Model
    from lurus_server.models.catalog import Catalog
    from lurus_server.secrets.masking import SecretStore
    from lurus_server.session.rules import Layer
    from lurus_server.storage.reader import JournalReader
    from lurus_server.storage.records import RewindRecord, SavedOptions


class SessionOpener:
    """Opens a daemon's sessions, which share its models, rate limits and MCP servers."""

    def __init__(
        self, home: Home, client: Client, catalog: Catalog, secrets: SecretStore, mcp: McpPool
    ) -> None:
        self.home, self.client, self.secrets, self.mcp = home, client, secrets, mcp
        self.catalog = catalog
        self.store = Store(home.sessions)
        self.unsaved: dict[str, Path] = {}  # the journal of each open session that is not saved
        self.backoff = Backoff()
        self._warned = False

    def warn_if_unconfined(self, reporter: Reporter) -> None:
        """Say once that no sandbox works, unless the user turned it off."""
        if not self._warned and (sandbox_choice(), sandbox_kind()) == ("auto", "none"):
            self._warned = True
            reporter.notice(
                "no_sandbox",
                "No sandbox works here, so commands run unconfined, with the network open. See "
                "`lurus doctor`, or give --sandbox external if this machine is disposable.",
            )

    def open_model(self, name: str | None) -> Model:
        model = self.catalog.open(name)
        self.secrets.add(self.catalog.keys())  # another process may have logged in meanwhile
        for login in self.home.credentials.read().get("mcpLogins", {}).values():
            from lurus_server.extensions.mcp.tokens import tokens_in

            self.secrets.add(tokens_in(login["value"]))
        return model

    async def run(
        self, options: SessionOptions, reporter: Reporter, task_status: trio.TaskStatus[Session]
    ) -> None:
        """Open a session, hand it to the caller, and return once it has closed."""
        async with contextlib.AsyncExitStack() as cleanup:
            async with trio.open_nursery() as nursery:
                session = await _Opening(self, options, reporter, nursery, cleanup).open()
                task_status.started(session)
                await session.work(nursery)
                nursery.cancel_scope.cancel()
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self._put_away, session)
        session.closed.set()

    def _put_away(self, session: Session) -> None:
        session.context.checkpoints.close()
        if session.is_unused:
            with contextlib.suppress(LurusError):
                self.store.remove(session.journal)
        else:
            session.journal.flush()  # the one after the last `done` may not have begun
        shutil.rmtree(session.context.workspace.temp, ignore_errors=True)  # builds fill it
        self.store.sweep()


class _Configuration(NamedTuple):
    user: UserSettings
    project: Project
    consented: ProjectConfig
    folder: Path | None  # in the project, whose instructions apply; None loads nothing from it
    kept_rules: Permissions


class _Opening:
    def __init__(
        self,
        opener: SessionOpener,
        options: SessionOptions,
        reporter: Reporter,
        nursery: trio.Nursery,
        cleanup: contextlib.AsyncExitStack,
    ) -> None:
        self._opener, self._options, self._reporter = opener, options, reporter
        self._nursery, self._cleanup = nursery, cleanup
        self._store = opener.store
        self._run: SavedOptions = {}
        self._resumed: Journal | None = None
        self._forked: JournalReader | None = None
        self._left_out: list[RewindRecord] = []  # what a fork at a prompt hides of its copy

    async def open(self) -> Session:
        opener, options = self._opener, self._options
        saved = await self._load()
        self._run = run_options(options, saved.options, self._reporter)
        workspace = self._workspace(saved.cwd)
        config = await self._configuration(workspace, saved.settings)
        workspace = _with_surroundings(workspace, config)
        files = [config.user, config.consented.settings]
        settings, chosen = resolve_settings(files, options["settings"], saved.settings)
        opener.open_model(settings.get("model"))  # fails before anything is stored
        if scripts := [name for part in config.consented.parts for name in part.scripts]:
            watching = watching_scripts(opener.home, workspace, scripts)
            await self._cleanup.enter_async_context(watching)

        journal = self._resumed or await self._new_journal(config.project.root, workspace.cwd)
        try:
            self._reporter.address["sessionId"] = journal.path.stem
            journal.append(*self._left_out)
            run = Run(journal, saved.options)
            rules = self._rules(config, journal, saved)

            def make_context(added: tuple[Path, ...]) -> AgentContext:
                widened = workspace._replace(added=added)
                return self._context(config, widened, journal, saved, settings, rules)

            session = Session(make_context, workspace.added, run, rules, config.project, saved)
            run.update(self._run)
            session.configure(settings, chosen)
            await session.context.checkpoints.recover()
            await self._attach_pull_request(session)
            opener.warn_if_unconfined(self._reporter)
            session.announce(self._reporter, "init")
        except BaseException:
            if not self._resumed:
                self._store.remove(journal)
            raise
        self._connect_mcp(session, config)
        return session

    async def _load(self) -> SavedSession:
        if (id_ := self._options.get("resume", self._options.get("fork"))) is None:
            return SavedSession()
        from lurus_server.storage.reader import read_journal

        unsaved = {} if self._options["save"] else self._opener.unsaved
        path = unsaved.get(id_) or self._opener.store.find(id_)
        if "resume" in self._options:
            self._resumed = self._cleanup.enter_context(contextlib.closing(Journal(path)))
            await self._resumed.lock()
        reader, saved = await read_journal(path, self._read)
        if self._resumed:
            self._resumed.cut_to(reader.size)
        else:
            self._forked = reader
        return saved

    def _read(self, reader: JournalReader) -> tuple[JournalReader, SavedSession]:
        if number := self._options.get("forkBefore"):
            self._left_out = [reader.hide_from(number)]
        return reader, SavedSession(itertools.chain(reader, self._left_out))

    async def _new_journal(self, root: Path, cwd: Path) -> Journal:
        id_ = self._options.get("newSessionId")
        if id_ and (self._opener.store.has(id_) or id_ in self._opener.unsaved):
            raise LurusError("invalid_request", f"The session {id_} exists. Choose another id.")
        if not self._options["save"]:
            with storing(self._store.unsaved):
                self._store = Store(self._cleanup.enter_context(self._store.held_unsaved()))
        create = functools.partial(self._store.create, root, cwd, self._forked, id_)
        journal = await trio.to_thread.run_sync(create) if self._forked else create()
        self._cleanup.callback(journal.close)
        if not self._options["save"]:
            self._opener.unsaved[journal.path.stem] = journal.path
            self._cleanup.callback(self._opener.unsaved.pop, journal.path.stem)
        return journal

    def _workspace(self, began_in: str | None) -> Workspace:
        home = self._opener.home
        cwd = named_folder(self._options.get("cwd"))
        if began_in and began_in != codec.clean(str(cwd)) and "cwd" not in self._options:
            # The history's paths belong to the folder in which it was made.
            moved = not os.path.isdir(began_in)
            cwd = cwd if moved else real(began_in)
            cause = f"{began_in} is gone" if moved else "it was started there"
            self._reporter.notice("session_folder", f"The session goes on in {cwd}, since {cause}.")
        added = tuple(map(named_folder, self._run.get("addDirs", ())))
        with storing("the temporary folder (TMPDIR)"):
            temp = self._cleanup.enter_context(held_folder())
        root = project_root(cwd, home.user_home)
        return Workspace(cwd, root, added, temp, home.user_home, home.folders)

    async def _configuration(self, workspace: Workspace, saved: Settings | None) -> _Configuration:
        home, client, options = self._opener.home, self._opener.client, self._options
        user = home.settings.read()
        folder = named_folder(options["configCwd"]) if "configCwd" in options else workspace.cwd
        project = Project(home, project_root(folder, home.user_home), trusted=options["trust"])
        mode = resolve_settings([user], options["settings"], saved)[0]["mode"]
        if options["projectConfig"] or mode != "ask":
            await require_trust(project, client, self._reporter)
        if not options["projectConfig"]:
            return _Configuration(user, project, ProjectConfig.of([]), None, {})
        consented = await gather_consent(project, client, self._reporter)
        claude: Any = project.claude_settings and project.claude_settings.rules
        in_force: list[Any] = [consented.settings.get("permissions", {}), claude or {}]
        kept = await kept_rules(
            home, project.root, in_force, self._reporter.notice, skipped=consented.lacks_settings
        )
        hooks = await with_kept_guards(home, project, consented, self._reporter.notice)
        return _Configuration(user, project, consented._replace(hooks=hooks), folder, kept)

    def _rules(self, config: _Configuration, journal: Journal, saved: SavedSession) -> Rules:
        user, project, consented, folder, kept = config
        notify = Reporter(self._opener.client, {"id": None, "sessionId": journal.path.stem}).notice
        files: list[Layer] = [
            ("user", user.get("permissions", {})),
            ("project", consented.settings.get("permissions", {})),
            ("project", kept if any(kept.values()) else {}),
        ]
        if claude := read_claude_settings(self._opener.home, None):
            files.append(("user", claude.restrictions(notify, claude.left_to_claude(user))))
        if folder and (claude := project.claude_settings):
            files.append(("project", claude.restrictions(notify, claude.unused)))
        hosts = [
            host_layer("user", user.get("sandbox", {}).get("allowHosts", ())),
            host_layer("project", consented.settings.get("sandbox", {}).get("allowHosts", ())),
        ]
        return Rules(files, hosts, project, journal, self._run, saved.rules, saved.made)

    def _context(
        self,
        config: _Configuration,
        workspace: Workspace,
        journal: Journal,
        saved: SavedSession,
        settings: Settings,
        rules: Rules,
    ) -> AgentContext:
        opener, home, history = self._opener, self._opener.home, saved.history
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
        toolbox = Toolbox(agents, skills, can_answer=self._options["canAnswer"])
        instructions = Instructions(
            home,
            root,
            folder or workspace.cwd,
            notify,
            added=workspace.added,
            working_root=workspace.root,
            may_read=lambda path: load_policy().may_show(path),
        )
        toolbox.can_leave_sandbox = not self._options["unattended"] and sandbox_kind() != "none"
        if "builtinTools" in self._run:
            toolbox.keep_only(self._run["builtinTools"])
        toolbox.is_forbidden = rules.forbids_tool
        toolbox.set_client_tools(self._options.get("tools", []))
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
        pass_env = [*self._run.get("passEnv", ()), *user.get("sandbox", {}).get("passEnv", ())]
        secrets.add_variables(named_variables(pass_env))
        shell = Shell(
            workspace,
            secrets,
            spills,
            self._nursery,
            writable=writable,
            cache=home.cache,
            load_policy=load_policy,
            options=ShellOptions(
                pass_env,
                None if self._options["unattended"] else opener.client,
                functools.partial(note_written, home, workspace),
            ),
        )
        self._cleanup.callback(shell.close)
        hooks = Hooks(
            [user.get("hooks", {}), consented.hooks],
            workspace=workspace,
            session_id=id_,
            transcript=journal.path,
            secrets=secrets,
            notify=notify,
            nursery=self._nursery,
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
        is_lasting = self._options["save"] and "configCwd" not in self._options
        checkpoints = Checkpoints(
            journal,
            workspace,
            self._nursery,
            scratch=opener.store.scratch,
            cache=opener.store.cache_of(workspace.root) if is_lasting else None,
            has_jobs=lambda: shell.has_jobs,
            is_copy="configCwd" in self._options,
        )
        hooks.window, hooks.export = checkpoints.window, shell.export
        return AgentContext(
            workspace=workspace,
            instructions=instructions.text and secrets.mask(instructions.text),
            instructions_at=instructions.for_path,
            load_commands=functools.partial(
                _commands, home, root, view, skills, workspace.root, id_
            ),
            system_prompt=self._run.get("systemPrompt"),
            appended_prompt=self._run.get("appendSystemPrompt", ""),
            unattended=self._options["unattended"],
            describe_project=describe,
            toolbox=toolbox,
            load_policy=load_policy,
            save_rules=rules.save,
            approvals=ApprovalSwitch(self._run.get("approvals", user.get("approvals", "ask"))),
            secrets=secrets,
            spills=spills,
            hooks=hooks,
            shell=shell,
            client=opener.client,
            has_buffers=self._options.get("buffers", False),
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
                    web_search=self._run.get("webSearch", False),
                ),
                open_model=opener.open_model,
                backoff=opener.backoff,
                retries=user.get("maxRetries"),
                noticed=set(),
            ),
            history=history,
            reporter=reporter,
        )

    async def _attach_pull_request(self, session: Session) -> None:
        if number := self._options.get("fromPr"):
            from lurus_server.session.pull_request import pull_request_context

            found = await pull_request_context(number, self._options.get("base"), session.context)
            session.preface.texts.append(found.text)
            for notice in found.notices:
                self._reporter.notice("pull_request", notice)

    def _connect_mcp(self, session: Session, config: _Configuration) -> None:
        context = session.context
        entries = session.mcp_entries = {
            **config.user.get("mcpServers", {}),
            **config.consented.mcp_servers,
            **self._run.get("mcpServers", {}),
        }
        if entries:
            root, status = context.workspace.root, context.reporter.mcp_status
            context.toolbox.mcp = self._opener.mcp.connect(
                entries, root, context.secrets, status, can_answer=self._options["canAnswer"]
            )
            self._cleanup.callback(context.toolbox.mcp.release)


async def _read_result(journal: Path, call_id: str) -> ToolResultBlock | None:
    from lurus_server.storage.reader import find_result, read_journal

    return await read_journal(journal, lambda reader: find_result(reader, call_id))


def _with_surroundings(workspace: Workspace, config: _Configuration) -> Workspace:
    original = config.project.root
    if os.path.isfile(original / ".git"):
        from lurus_server.sandbox.git_settings import linked_folders

        shared = linked_folders(original)
        original = shared[0].parent if len(shared) == 2 and shared[0].name == ".git" else original
    readable = config.user.get("sandbox", {}).get("readable", ())
    return workspace._replace(
        original=original if original != workspace.root else None,
        trusted=config.folder is not None,
        readable=tuple(map(workspace._replace(cwd=workspace.user_home).resolve, readable)),
    )


def _commands(*arguments: Any) -> list[Command]:
    from lurus_server.extensions.commands import load_commands

    return load_commands(*arguments)
