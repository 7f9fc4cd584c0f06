"""Opens a session: new, resumed or forked. One task then owns it until it closes."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import shutil
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.agent.context import AgentContext
from lurus_server.agent.retry import Backoff
from lurus_server.config.settings import resolve_settings
from lurus_server.core.files import storing
from lurus_server.core.reporter import Reporter
from lurus_server.core.workspace import Workspace, named_folder, project_root, real
from lurus_server.sandbox.kinds import sandbox_choice, sandbox_kind
from lurus_server.session.consent import gather_consent, require_trust
from lurus_server.session.context_builder import Configuration, build_context
from lurus_server.session.kept_guards import with_kept_guards
from lurus_server.session.provenance import kept_rules, watching_scripts
from lurus_server.session.rules import Rules, host_layer
from lurus_server.session.run_options import Run, run_options
from lurus_server.session.saved import SavedSession
from lurus_server.session.session import Session
from lurus_server.session.trust import Project, ProjectConfig, read_claude_settings
from lurus_server.storage.journal import Journal
from lurus_server.storage.leftovers import held_folder
from lurus_server.storage.store import Store

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_protocol.common import Settings
    from lurus_protocol.requests import SessionOptions
    from lurus_server.config.home import Home
    from lurus_server.core.client import Client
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
                return build_context(
                    opener,
                    config,
                    workspace._replace(added=added),
                    options=options,
                    run=self._run,
                    settings=settings,
                    rules=rules,
                    journal=journal,
                    history=saved.history,
                    nursery=self._nursery,
                    cleanup=self._cleanup,
                )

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

    async def _configuration(self, workspace: Workspace, saved: Settings | None) -> Configuration:
        home, client, options = self._opener.home, self._opener.client, self._options
        user = home.settings.read()
        folder = named_folder(options["configCwd"]) if "configCwd" in options else workspace.cwd
        project = Project(home, project_root(folder, home.user_home), trusted=options["trust"])
        mode = resolve_settings([user], options["settings"], saved)[0]["mode"]
        if options["projectConfig"] or mode != "ask":
            await require_trust(project, client, self._reporter)
        if not options["projectConfig"]:
            return Configuration(user, project, ProjectConfig.of([]), None, {})
        consented = await gather_consent(project, client, self._reporter)
        claude: Any = project.claude_settings and project.claude_settings.rules
        in_force: list[Any] = [consented.settings.get("permissions", {}), claude or {}]
        kept = await kept_rules(
            home, project.root, in_force, self._reporter.notice, skipped=consented.lacks_settings
        )
        hooks = await with_kept_guards(home, project, consented, self._reporter.notice)
        return Configuration(user, project, consented._replace(hooks=hooks), folder, kept)

    def _rules(self, config: Configuration, journal: Journal, saved: SavedSession) -> Rules:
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

    async def _attach_pull_request(self, session: Session) -> None:
        if number := self._options.get("fromPr"):
            from lurus_server.session.pull_request import pull_request_context

            found = await pull_request_context(number, self._options.get("base"), session.context)
            session.preface.texts.append(found.text)
            for notice in found.notices:
                self._reporter.notice("pull_request", notice)

    def _connect_mcp(self, session: Session, config: Configuration) -> None:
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


def _with_surroundings(workspace: Workspace, config: Configuration) -> Workspace:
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
