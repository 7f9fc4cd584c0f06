"""Opens a session: new, resumed or forked. One task then owns it until it closes."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.agent.context.briefing import Briefing
from lurus_server.agent.context.history import History
from lurus_server.agent.context.recorder import Recorder
from lurus_server.agent.model_config import ModelSource
from lurus_server.agent.settings import SessionSettings
from lurus_server.agent.toolbox import Toolbox
from lurus_server.config.home import Home
from lurus_server.config.settings import resolve_settings
from lurus_server.core.files import storing
from lurus_server.core.reporter import Reporter
from lurus_server.core.workspace import Workspace, named_folder, project_root, real
from lurus_server.environment.environment import Environment
from lurus_server.git.settings import main_checkout
from lurus_server.mcp.pool import McpPool
from lurus_server.models.catalog import Catalog
from lurus_server.project.configuration import Configuration, require_trust, with_project_files
from lurus_server.project.trust import Project
from lurus_server.sandbox.gaps import take_untold_gaps
from lurus_server.sandbox.kinds import sandbox_choice, sandbox_kind
from lurus_server.secrets.masking import SecretStore
from lurus_server.session.run_options import run_options
from lurus_server.session.session import Session
from lurus_server.session.unfinished import UnfinishedPrompts
from lurus_server.storage import temp_folders
from lurus_server.storage.activity import ActivityBoard
from lurus_server.storage.facts import Facts
from lurus_server.storage.journal import Journal
from lurus_server.storage.leftovers import held_folder
from lurus_server.storage.reader import JournalReader, read_journal
from lurus_server.storage.store import Store

if TYPE_CHECKING:
    from lurus_protocol.common import Settings
    from lurus_protocol.requests import SessionOptions
    from lurus_server.changes.worktrees.worktree import Worktree
    from lurus_server.core.client import Client
    from lurus_server.mcp.session import McpServers
    from lurus_server.storage.records import RewindRecord


class SessionOpener:
    """The source of a daemon's sessions, which share its models, rate limits and MCP servers."""

    def __init__(
        self,
        home: Home,
        client: Client,
        board: ActivityBoard,
        catalog: Catalog,
        secrets: SecretStore,
        mcp: McpPool,
    ) -> None:
        self.board = board
        self.home, self.client, self.secrets, self.mcp = home, client, secrets, mcp
        self.models = ModelSource(home, catalog, secrets)
        self.store = Store(home.sessions, home.transient)
        self.unsaved: dict[str, Path] = {}  # the journal of each open session that is not saved
        self._warned = False

    def warn_if_unconfined(self, reporter: Reporter) -> None:
        """Say once that no sandbox works, or what gaps it has, unless the user turned it off."""
        if self._warned or sandbox_choice() != "auto":
            return
        self._warned = True
        if sandbox_kind() == "none":
            reporter.notice(
                "no_sandbox",
                "No sandbox works here, so commands run unconfined, with the network open. See "
                "`lurus doctor`, or give --sandbox external if this machine is disposable.",
            )
        elif gaps := " ".join(take_untold_gaps(self.home.data)):
            message = f"The sandbox has gaps here. {gaps} `lurus doctor` lists them again."
            reporter.notice("sandbox_gaps", message)

    async def run(
        self,
        options: SessionOptions,
        reporter: Reporter,
        is_bare: bool,
        task_status: trio.TaskStatus[Session],
    ) -> None:
        """Open a session, hand it to the caller, and return once it has closed.

        One that `is_bare` is for no client: it is not announced, and has no hooks or MCP servers.
        """
        async with contextlib.AsyncExitStack() as cleanup:
            async with trio.open_nursery() as nursery:
                session = await _Opening(self, options, reporter, nursery, cleanup).open(is_bare)
                task_status.started(session)
                await session.work(nursery)
                if session.environment.keeps_jobs:
                    await session.environment.jobs.release()
                nursery.cancel_scope.cancel()
            with trio.CancelScope(shield=True):
                is_used = await self._is_used(session)
                await trio.to_thread.run_sync(self._put_away, session, is_used)
        session.closed.set()

    async def _is_used(self, session: Session) -> bool:
        """Tell whether a session has had a prompt, or a person has worked in its worktree."""
        if session.journal.facts.last_prompt:
            return True
        options = session.environment.config.options
        if not (options["save"] and options.get("worktree")):
            return False
        from lurus_server.session.worktree import was_worked_in

        return await was_worked_in(session.journal.path, self.store.scratch)

    def _put_away(self, session: Session, is_used: bool) -> None:
        environment = session.environment
        environment.checkpoints.close()
        if is_used:
            environment.scan_secrets()
            session.journal.flush()  # the one after the last `done` may not have begun
        else:
            with contextlib.suppress(LurusError):
                self.store.remove(session.journal)
        if not (is_used and _keeps_temp(environment.config.options)):
            shutil.rmtree(environment.workspace.temp, ignore_errors=True)  # builds fill it
        self.store.sweep()


class _Opening:
    """The steps that open one session. Each part is built once, from those that came before it."""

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
        self._facts, self._history, self._unfinished = Facts(), History(), UnfinishedPrompts()
        self._id = options.get("resume") or options.get("newSessionId") or str(uuid.uuid4())
        self._resumed: Journal | None = None
        self._forked: JournalReader | None = None
        self._left_out: list[RewindRecord] = []  # what a fork at a prompt hides of its copy

    async def open(self, is_bare: bool) -> Session:
        await self._load()
        fallbacks = self._options.get("fallbackModels", ())  # those that this run was given
        run: Any = run_options(self._options, self._facts.options, self._reporter)
        self._options = self._options | run
        earlier = self._earlier_worktree()
        workspace = self._workspace(earlier)
        config = await self._configuration(workspace)
        if is_bare:
            config = config.without_programs()
        files = [config.user, config.consented.settings]
        settings, chosen = resolve_settings(files, self._options["settings"], self._facts.settings)
        for name in (settings.get("model"), *fallbacks):
            self._opener.models.open(name)  # fails before anything is stored

        journal = self._resumed or await self._new_journal(config.project.root, workspace.cwd)
        try:
            self._reporter.address["sessionId"] = journal.id
            journal.append(*self._left_out)
            if self._options.get("worktree"):
                from lurus_server.session.worktree import enter_worktree

                scratch = self._opener.store.scratch
                workspace = await enter_worktree(
                    workspace, config, journal.path, earlier, scratch, self._reporter
                )
            environment = await self._environment(workspace, config, journal)
            session = self._session(environment, settings, chosen)
            self._cleanup.enter_context(self._opener.board.showing(journal.path))
            journal.update_options(run)  # last, so that no resume inherits options that fail
        except BaseException:
            if not self._resumed:
                self._store.remove(journal)
            raise
        self._opener.warn_if_unconfined(self._reporter)
        if not is_bare:
            session.announce_opening(self._reporter)
            session.toolbox.report_servers()
        return session

    async def _load(self) -> None:
        if (id_ := self._options.get("resume", self._options.get("fork"))) is None:
            return
        unsaved = {} if self._options["save"] else self._opener.unsaved
        path = unsaved.get(id_) or self._store.find(id_)
        if "resume" in self._options:
            journal = self._cleanup.enter_context(contextlib.closing(Journal(path, self._facts)))
            await journal.lock()
            journal.cut_to((await read_journal(path, self._read)).size)
            self._resumed = journal
        else:
            self._forked = await read_journal(path, self._read)

    def _read(self, reader: JournalReader) -> JournalReader:
        if number := self._options.get("forkBefore"):
            self._left_out = [reader.hide_from(number)]
        for record, stands in reader.marked():
            self._facts.apply(record)
            if stands:
                self._history.apply(record)
                self._unfinished.apply(record)
        return reader

    async def _new_journal(self, root: Path, cwd: Path) -> Journal:
        id_, is_chosen = self._id, "newSessionId" in self._options
        if is_chosen and (self._store.has(id_) or id_ in self._opener.unsaved):
            raise LurusError("invalid_request", f"The session {id_} exists. Choose another id.")
        if not self._options["save"]:
            with storing(self._store.unsaved):
                self._store = Store(self._cleanup.enter_context(self._store.held_unsaved()))
        create = functools.partial(self._store.create, root, cwd, self._facts, self._forked, id_)
        journal = await trio.to_thread.run_sync(create) if self._forked else create()
        self._cleanup.callback(journal.close)
        if not self._options["save"]:
            self._opener.unsaved[journal.id] = journal.path
            self._cleanup.callback(self._opener.unsaved.pop, journal.id)
        return journal

    def _earlier_worktree(self) -> Worktree | None:
        source = self._resumed or self._forked
        if source and self._facts.options.get("worktree"):
            from lurus_server.session.worktree import earlier_worktree

            return earlier_worktree(source.path, self._options, self._opener.store.scratch)
        if self._resumed and self._options.get("worktree"):
            problem = "The session began without a worktree, and cannot move into one."
            raise LurusError("invalid_request", f"{problem} Fork it, or start a new one.")
        return None

    def _workspace(self, worktree: Worktree | None) -> Workspace:
        """Return the folders on the user's side, which a worktree then stands in for."""
        home, began_in = self._opener.home, self._facts.cwd
        cwd = named_folder(self._options.get("cwd"))
        if worktree:
            cwd = worktree.checkout / worktree.start.cwd
            cwd = cwd if cwd.is_dir() else worktree.checkout
        elif began_in and began_in != codec.clean(str(cwd)) and "cwd" not in self._options:
            # The history's paths belong to the folder in which it was made.
            moved = not os.path.isdir(began_in)
            cwd = cwd if moved else real(began_in)
            cause = f"{began_in} is gone" if moved else "it was started there"
            self._reporter.notice("session_folder", f"The session goes on in {cwd}, since {cause}.")
        added = list(map(named_folder, self._options.get("addDirs", ())))
        with storing("the temporary folder (TMPDIR)"):
            lasting = temp_folders.held(self._store.temp_of(self._id))
            temp = self._cleanup.enter_context(
                lasting if _keeps_temp(self._options) else held_folder()
            )
        root = project_root(cwd, home.user_home)
        return Workspace(cwd, root, added, temp, home.user_home, home.folders)

    async def _configuration(self, workspace: Workspace) -> Configuration:
        home, client, options = self._opener.home, self._opener.client, self._options
        user = home.settings.read()
        folder = named_folder(options["configCwd"]) if "configCwd" in options else workspace.cwd
        project = Project(home, project_root(folder, home.user_home), trusted=options["trust"])
        mode = resolve_settings([user], options["settings"], self._facts.settings)[0]["mode"]
        if options["projectConfig"] or mode != "ask":
            await require_trust(project, client, self._reporter)
        config = Configuration(home, options, user, project)
        if not options["projectConfig"]:
            return config
        return await with_project_files(config, folder, client, self._reporter)

    async def _environment(
        self, workspace: Workspace, config: Configuration, journal: Journal
    ) -> Environment:
        workspace = _with_surroundings(workspace, config)
        secrets = self._opener.secrets.of_project(config.project.root)
        client = self._opener.client
        environment = Environment(workspace, config, journal, secrets, client, self._nursery)
        self._cleanup.callback(environment.close)
        await self._cleanup.enter_async_context(environment.scripts.pinned())
        await environment.checkpoints.recover()
        if "fromPr" in self._options or "pullRequest" in journal.facts.notes:
            from lurus_server.session.review.pull_request import attach_pull_request

            await attach_pull_request(environment, self._reporter)
        return environment

    def _session(
        self, environment: Environment, settings: Settings, chosen: frozenset[str]
    ) -> Session:
        """Build the rest. This never waits, so no MCP server starts before the session is open."""
        briefing = Briefing(environment)
        toolbox = Toolbox(environment, briefing, self._connect_mcp(environment))
        history, journal, models = self._history, environment.journal, self._opener.models
        recorder, screened = Recorder(history, journal), environment.hooks.has("UserPromptSubmit")
        goes_on = bool(self._forked and self._forked.has_writer)
        self._unfinished.close(
            recorder, environment.workspace, journal.facts.cost, screened=screened, goes_on=goes_on
        )
        in_force = SessionSettings(environment, toolbox, history, models, settings, chosen)
        return Session(environment, briefing, toolbox, in_force, recorder, self._opener.board)

    def _connect_mcp(self, environment: Environment) -> McpServers | None:
        if not (entries := environment.config.mcp_servers):
            return None
        servers = self._opener.mcp.connect(
            entries,
            environment.workspace.root,
            environment.secrets,
            environment.reporter.mcp_status,
            can_answer=self._options["canAnswer"],
            scripts=environment.scripts,
        )
        self._cleanup.callback(servers.release)
        return servers


def _keeps_temp(options: SessionOptions) -> bool:
    return options["save"] or options.get("keepJobs", False)


def _with_surroundings(workspace: Workspace, config: Configuration) -> Workspace:
    original = main_checkout(config.project.root)
    readable = config.user.get("sandbox", {}).get("readable", ())
    return workspace._replace(
        original=original if original != workspace.root else None,
        trusted=config.folder is not None,
        is_copy="configCwd" in config.options or config.options.get("worktree", False),
        readable=tuple(map(workspace._replace(cwd=workspace.user_home).resolve, readable)),
    )
