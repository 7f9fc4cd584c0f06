"""Opens a session: new, resumed or forked. One task then owns it until it closes."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import trio

from lurus_protocol.errors import LurusError
from lurus_server.agent.retry import DEFAULT_RETRIES
from lurus_server.config.settings import resolve_settings, save_defaults
from lurus_server.core.files import storing
from lurus_server.core.reporter import Reporter
from lurus_server.core.workspace import Workspace, project_root, real
from lurus_server.sandbox.kinds import sandbox_kind
from lurus_server.session.consent import gather_consent, require_trust
from lurus_server.session.equipment import Equipment, Sources
from lurus_server.session.session import Session
from lurus_server.session.trust import Project, ProjectConfig
from lurus_server.storage.journal import Journal, read_records

if TYPE_CHECKING:
    from collections.abc import Container, Iterator

    from lurus_protocol.common import Settings
    from lurus_protocol.requests import SessionOptions
    from lurus_server.session.services import Services
    from lurus_server.storage.records import Record


class _Past(NamedTuple):
    """What a resumed or forked session starts from."""

    records: list[Record]
    journal: Journal | None = None  # when resuming
    source: Path | None = None  # when forking

    @property
    def settings(self) -> Settings | None:
        found = (r["settings"] for r in reversed(self.records) if r["kind"] == "settings")
        return next(found, None)


async def open_session(
    services: Services, options: SessionOptions, reporter: Reporter, open_ids: Container[str]
) -> Session:
    options = services.default_options() | options
    _check(options)

    async def live(task_status: trio.TaskStatus[Session]) -> None:
        with contextlib.ExitStack() as cleanup:
            async with trio.open_nursery() as nursery:
                opening = _Opening(services, options, reporter, cleanup)
                session = await opening.open(nursery, open_ids)
                task_status.started(session)
                await session.work(nursery)
                nursery.cancel_scope.cancel()
        session.closed.set()

    session: Session = await services.nursery.start(live)
    return session


def _check(options: SessionOptions) -> None:
    if ("resume" in options) + ("fork" in options) + options.get("resumeLatest", False) > 1:
        raise LurusError("invalid_request", "Give one of `resume`, `resumeLatest` and `fork`.")
    if "base" in options and "fromPr" not in options:
        raise LurusError("invalid_request", "`base` only applies to `fromPr`. Add that.")
    if options["requireSandbox"] and sandbox_kind() == "none":
        raise LurusError(
            "no_sandbox",
            "A sandbox is required, but none works here. It takes Linux with Landlock, or macOS, "
            "and LURUS_SANDBOX must not be `off`.",
        )


class _Opening:
    def __init__(
        self,
        services: Services,
        options: SessionOptions,
        reporter: Reporter,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._services = services
        self._options = options
        self._reporter = reporter
        self._cleanup = cleanup
        self._given = services.flag_settings | options.get("settings", {})

    async def open(self, nursery: trio.Nursery, open_ids: Container[str]) -> Session:
        services, options = self._services, self._options
        past = await self._past(open_ids)
        workspace = self._workspace(past)
        sources = await self._sources(workspace, past)
        files = [sources.user, sources.config.settings]
        settings, chosen = resolve_settings(files, self._given, past.settings)
        services.open_model(settings.get("model"))  # fails before anything is stored

        with self._journal(past, workspace, sources.project.root) as journal:
            own = Reporter(services.pipe, {"id": None, "sessionId": journal.path.stem})
            self._reporter.address["sessionId"] = journal.path.stem
            equipment = Equipment(services, sources, workspace, journal.path, nursery, own)
            self._cleanup.callback(equipment.shell.close)
            retries = sources.user.get("maxRetries", DEFAULT_RETRIES)
            session = Session(services, equipment, journal, past.records, own, retries)
            session.configure(settings, chosen, past.settings)
            session.toolbox.can_answer = options["canAnswer"]
            session.toolbox.set_client_tools(options.get("tools", []))
            await self._attach_pull_request(session)
            session.announce(self._reporter, "init")
        if options["persist"] and not past.records:
            self._save_defaults()
        self._connect_mcp(session, sources)
        return session

    async def _past(self, open_ids: Container[str]) -> _Past:
        options, store = self._options, self._services.store
        if "fork" in options:
            source = store.find(options["fork"])
            return _Past(await trio.to_thread.run_sync(read_records, source), source=source)
        id_ = options.get("resume")
        if options.get("resumeLatest"):
            id_ = store.latest(self._services.project(options.get("cwd")))
        if id_ is None:
            return _Past([])
        if id_ in open_ids:
            raise LurusError("session_locked", f"The session {id_} is open here. Use it as it is.")
        journal = Journal(store.find(id_))
        self._cleanup.callback(journal.close)
        await journal.lock()
        return _Past(await trio.to_thread.run_sync(journal.recover), journal)

    def _workspace(self, past: _Past) -> Workspace:
        services, home = self._services, self._services.home
        cwd = services.folder(self._options.get("cwd"))
        header = past.records[0] if past.records and "cwd" not in self._options else None
        if header and header["kind"] == "session" and header["cwd"] != str(cwd):
            # The history's paths belong to the folder in which it was made.
            moved = not os.path.isdir(header["cwd"])
            cwd = cwd if moved else real(header["cwd"])
            cause = f"{header['cwd']} is gone" if moved else "it was started there"
            self._reporter.notice("session_folder", f"The session goes on in {cwd}, since {cause}.")
        added = tuple(services.folder(path) for path in self._options["addDirs"])
        with storing("the temporary folder (TMPDIR)"):
            temp = real(tempfile.mkdtemp(prefix="lurus-"))
        self._cleanup.callback(shutil.rmtree, temp, ignore_errors=True)
        root = project_root(cwd, home.user_home)
        return Workspace(cwd, root, added, temp, home.user_home, home.folders)

    async def _sources(self, workspace: Workspace, past: _Past) -> Sources:
        services, options = self._services, self._options
        user = services.home.settings.read()
        folder = services.folder(options["configCwd"]) if "configCwd" in options else workspace.cwd
        root = project_root(folder, services.home.user_home)
        project = Project(services.home, root, trusted=options["trust"])
        mode = resolve_settings([user], self._given, past.settings)[0]["mode"]
        if options["projectConfig"] or mode != "ask":
            await require_trust(project, services.asker, self._reporter)
        if not options["projectConfig"]:
            return Sources(user, project, ProjectConfig.of([]), None)
        config = await gather_consent(project, services.asker, self._reporter)
        return Sources(user, project, config, folder)

    @contextlib.contextmanager
    def _journal(self, past: _Past, workspace: Workspace, root: Path) -> Iterator[Journal]:
        """A journal that is made here is removed again if the session fails to open."""
        store = self._services.store
        if past.journal:
            yield past.journal
            return
        if past.source:
            journal = store.fork(past.source, past.records, root, workspace.cwd)
        else:
            journal = store.create(root, workspace.cwd, [])
        self._cleanup.callback(journal.close)
        try:
            yield journal
        except BaseException:
            store.remove(journal)
            raise

    async def _attach_pull_request(self, session: Session) -> None:
        if number := self._options.get("fromPr"):
            from lurus_server.session.pull_request import pull_request_context

            kit = session.equipment
            base = self._options.get("base")
            found = await pull_request_context(number, base, kit.workspace, kit.policy, kit.secrets)
            session.context.append(found.text)
            for notice in found.notices:
                self._reporter.notice("pull_request", notice)

    def _save_defaults(self) -> None:
        try:
            save_defaults(self._services.home, self._options.get("settings", {}), self._reporter)
        except LurusError as error:  # the session is usable all the same
            self._reporter.notice("settings_not_saved", error.message)

    def _connect_mcp(self, session: Session, sources: Sources) -> None:
        configs: dict[str, Any] = {
            **sources.user.get("mcpServers", {}),
            **sources.config.mcp_servers,
            **self._options.get("mcpServers", {}),
        }
        if configs:
            root = session.equipment.workspace.root
            servers = self._services.mcp_pool.connect(configs, root, session.reporter.mcp_status)
            self._cleanup.callback(servers.release)
            session.toolbox.mcp = servers
