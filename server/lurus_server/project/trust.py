"""Trust in a project, and consent to each part of it that can act on the user's behalf."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

import orjson

from lurus_protocol.errors import LurusError
from lurus_server.config.home import Home, mcp_servers_in
from lurus_server.config.mcp_entries import describe
from lurus_server.core.sensitive import CONFIGURATION
from lurus_server.core.workspace import real
from lurus_server.project.claude_settings import ClaudeSettings, merge, read_claude_settings
from lurus_server.project.hook_table import commands_in
from lurus_server.project.provenance import run_by, script_digests, written_files

if TYPE_CHECKING:
    from lurus_protocol.common import Json, ProjectPart
    from lurus_protocol.requests import ProjectEntry
    from lurus_server.config.formats import HookTable, ProjectSettings, ProjectTrust


class ConfigPart(NamedTuple):
    """The settings, hooks or MCP servers of a project: what one consent is given to."""

    name: ProjectPart
    value: Any
    content: str  # as shown to the user; the digest covers exactly this
    origin: str = ""  # Claude Code's files, for a part that comes from them
    scripts: tuple[str, ...] = ()  # the project's files that it would run, if they exist

    @property
    def key(self) -> Any:
        """Return its name among the stored consents. Each origin has its own."""
        return f"claude_{self.name}" if self.origin else self.name

    @property
    def files(self) -> Sequence[str]:
        if self.origin:
            return [*(name for name in CONFIGURATION if name.startswith(".claude/")), *self.scripts]
        return [".mcp.json" if self.name == "mcp" else ".lurus/settings.json", *self.scripts]

    @property
    def digest(self) -> str:
        return hashlib.sha256(f"{self.name}\n{self.content}".encode()).hexdigest()

    def is_consented(self, stored: ProjectTrust) -> bool:
        return stored.get("consents", {}).get(self.key) == self.digest


class ProjectConfig(NamedTuple):
    """The parts of a project's configuration that may take effect."""

    settings: ProjectSettings
    hooks: HookTable
    mcp_servers: dict[str, Json]
    parts: Sequence[ConfigPart] = ()

    @classmethod
    def of(cls, parts: Sequence[ConfigPart]) -> ProjectConfig:
        values: Any = merge({part.key: part.value for part in parts})
        return cls(values["settings"], values["hooks"], values.get("mcp", {}), parts)


class Project:
    """The user's trust in one project, and their consent to its parts.

    Trust covers one root exactly: a clone inside a trusted folder is still a stranger's.
    """

    def __init__(self, home: Home, root: Path, *, trusted: bool = False) -> None:
        """Read what is stored. `trusted` grants trust for this run, whatever that is."""
        self.root = root
        self.record = home.project_record(root)
        self._home = home
        self._key = root.as_uri()  # unlike a path, always valid in JSON
        self._stored = home.trust.read().get("projects", {}).get(self._key, {})
        self.trusted = trusted or self._stored.get("trusted", False)

    @property
    def allow_rules(self) -> list[str]:
        return self._stored.get("allowRules", [])

    def parts(self) -> list[ConfigPart]:
        document = self._home.project_settings(self.root)
        # In the home folder, `.lurus/settings.json` can be the user's own file.
        own = real(document.path) == real(self._home.settings.path)
        settings: Any = {} if own else document.read()
        settings.pop("version", None)
        values: dict[ProjectPart, Any] = {
            "settings": settings,
            "hooks": settings.pop("hooks", None),
            "mcp": mcp_servers_in(self._home.project_mcp(self.root).read()),
        }
        parts = [self._part(name, value) for name, value in values.items() if value]
        if claude := self.claude_settings:
            allow, origin = claude.rules["allow"], claude.origin
            values = {
                "settings": allow and {"permissions": {"allow": allow}},
                "hooks": claude.hooks,
            }
            parts += [self._part(name, value, origin) for name, value in values.items() if value]
        return parts

    @functools.cached_property
    def claude_settings(self) -> ClaudeSettings | None:
        """Read Claude Code's settings for the project. In the home folder they are the user's."""
        if self.root == self._home.user_home:
            return None
        return read_claude_settings(self._home, self.root)

    def written_files(self) -> set[str]:
        return written_files(self._home, self.root)

    def has_consent(self, part: ConfigPart) -> bool:
        if part.is_consented(self._stored):
            return True
        return _is_automatic() and self.written_files().isdisjoint(part.files)

    def had_consent(self, digests: Sequence[str]) -> bool:
        """Return whether parts that are no longer there could take effect with nobody asked."""
        return _is_automatic() or set(digests) <= set(self._stored.get("consents", {}).values())

    def consented(self) -> ProjectConfig:
        """Return the configuration that takes effect with nobody asked."""
        parts = self.parts() if self.trusted else []
        return ProjectConfig.of([part for part in parts if self.has_consent(part)])

    def entry(self, *, lenient: bool = False) -> ProjectEntry:
        """Describe the project. With `lenient`, a broken file's parts are left out."""
        parts = []
        try:
            parts = self.parts()
        except LurusError:
            if not lenient:
                raise
        return {
            "root": str(self.root),
            "trusted": self.trusted,
            "parts": [
                {
                    "part": part.name,
                    **({"origin": part.origin} if part.origin else {}),  # type: ignore[typeddict-item]
                    "content": part.content,
                    "digest": part.digest,
                    "consented": part.is_consented(self._stored),
                }
                for part in parts
            ],
            "allowRules": self.allow_rules,
        }

    async def grant(self, digests: Sequence[str] = ()) -> None:
        parts = {part.digest: part for part in self.parts()} if digests else {}
        if not parts.keys() >= set(digests):
            problem = "The project's configuration is not the one that was shown."
            raise LurusError("not_found", f"{problem} Show it again before consenting.")
        async with self._edit() as stored:
            stored["trusted"] = True
            stored.setdefault("consents", {}).update({parts[d].key: d for d in digests})
        await self._note_seen(stored)

    async def consent(self, part: ConfigPart) -> None:
        async with self._edit() as stored:
            stored.setdefault("consents", {})[part.key] = part.digest
        await self._note_seen(stored, {*CONFIGURATION, *part.files})

    async def allow_always(self, rules: Sequence[str]) -> None:
        async with self._edit() as stored:
            stored["allowRules"] = list(dict.fromkeys([*stored.get("allowRules", []), *rules]))

    async def forget_rules(self, rules: list[str]) -> None:
        async with self._edit() as stored:
            stored["allowRules"] = [r for r in stored.get("allowRules", []) if r not in rules]

    async def revoke(self) -> None:
        async with self._home.trust.edit() as content:
            content.get("projects", {}).pop(self._key, None)

    @contextlib.asynccontextmanager
    async def _edit(self) -> AsyncIterator[ProjectTrust]:
        async with self._home.trust.edit() as content:
            yield content.setdefault("projects", {}).setdefault(self._key, {})

    async def _note_seen(self, stored: ProjectTrust, only: set[str] | None = None) -> None:
        """Forget that a command wrote those files whose parts all have consent now."""
        written = self.written_files()
        if only is not None:
            written &= only
        if not written:
            return
        unseen = [part.files for part in self.parts() if not part.is_consented(stored)]
        async with self.record.edit() as record:
            for name in written.difference(*unseen):
                record.get("written", {}).pop(name, None)
                record.get("pinned", {}).pop(name, None)

    def _part(self, name: ProjectPart, value: Any, origin: str = "") -> ConfigPart:
        text = orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_SORT_KEYS).decode()
        if name == "settings":
            return ConfigPart(name, value, text, origin)
        lines = [text]
        if name == "hooks" and '"sandbox": false' in text:
            lines.append('The hooks marked "sandbox": false run outside the sandbox, as you.')
        if name == "mcp" and (variables := sorted(set(re.findall(r"\$\{(\w+)", text)))):
            lines.append(f"Passes these variables of yours: {', '.join(variables)}")
        scripts = tuple(sorted(set(self._scripts(name, value))))
        digests = script_digests(self.root, scripts).items()
        runs = [f"Runs {script} (SHA-256 {digest})" for script, digest in digests if digest]
        return ConfigPart(name, value, "\n".join([*lines, *sorted(runs)]), origin, scripts)

    def _scripts(self, name: ProjectPart, value: Any) -> Iterator[str]:
        """Yield each project script that would run, so that consent covers it."""
        if name == "mcp":
            commands = [(describe(each), str(each.get("cwd") or "")) for each in value.values()]
        else:
            commands = [(command, "") for command in commands_in(value)]
        for command, cwd in commands:
            for path in (self.root / cwd / word for word in run_by(command)):
                if path.is_relative_to(self.root):
                    yield str(path.relative_to(self.root))


def _is_automatic() -> bool:
    return os.environ.get("LURUS_AUTO_CONSENT") == "1"


def all_projects(home: Home) -> list[Project]:
    keys = sorted(home.trust.read().get("projects", {}))
    paths = [key.removeprefix("file://") for key in keys if key.startswith("file:///")]
    return [Project(home, Path(unquote(path, errors="surrogateescape"))) for path in paths]
