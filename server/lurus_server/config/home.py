"""Where the user's state lives."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lurus_server.config.documents import Document
from lurus_server.core.files import storing
from lurus_server.core.workspace import named_folder, project_root, real

if TYPE_CHECKING:
    from lurus_server.config.formats import (
        Credentials,
        McpFile,
        ProjectRecord,
        ProjectSettings,
        TrustFile,
        UserSettings,
    )


class Home:
    """The places of the user's files: under `LURUS_HOME`, or else in the platform's folders."""

    def __init__(self) -> None:
        self.user_home = real(Path.home())
        if chosen := os.environ.get("LURUS_HOME"):
            self.config = self.data = real(os.path.expanduser(chosen))
            self.cache = self.data / "cache"
        else:
            from platformdirs import PlatformDirs

            folders = PlatformDirs("lurus")
            self.config = real(folders.user_config_dir)
            self.data = real(folders.user_data_dir)
            self.cache = real(folders.user_cache_dir)
        self.sessions = self.data / "sessions"
        self._locks = self.data / "locks"
        self.settings: Document[UserSettings] = self._own("settings.json", "user_settings")
        self.credentials: Document[Credentials] = self._own("credentials.json", "credentials")
        self.trust: Document[TrustFile] = self._own("trust.json", "trust")

    @functools.cached_property
    def transient(self) -> Path:
        """Return the folder for what ends with a session: `data`, unless that cannot be written."""
        nearest = next(path for path in (self.data, *self.data.parents) if os.path.exists(path))
        return self.data if os.access(nearest, os.W_OK) else _private_temp_folder()

    @property
    def folders(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys((self.config, self.data, self.cache, self.transient)))

    def project_of(self, cwd: str | None, *, must_exist: bool = True) -> Path:
        """Return the root of the project around a folder that the client named."""
        return project_root(named_folder(cwd, must_exist=must_exist), self.user_home)

    def project_settings(self, root: Path) -> Document[ProjectSettings]:
        return Document(root / ".lurus/settings.json", "project_settings", self._locks)

    def project_record(self, root: Path) -> Document[ProjectRecord]:
        name = f"{zlib.crc32(bytes(root)):08x}{zlib.adler32(bytes(root)):08x}.json"
        return Document(self.data / "project-records" / name, "project_record", self._locks)

    def project_mcp(self, root: Path) -> Document[McpFile]:
        return Document(root / ".mcp.json", "mcp_file", self._locks, ours=False)

    def _own(self, name: str, shape: str) -> Document[Any]:
        return Document(self.config / name, shape, self._locks)


def _private_temp_folder() -> Path:
    """Return a folder in TMPDIR that this user's daemons share, since they meet there for locks."""
    import tempfile

    with storing("the temporary folder (TMPDIR)"):
        folder = real(tempfile.gettempdir()) / f"lurus-state-{os.geteuid()}"
        with contextlib.suppress(FileExistsError):
            folder.mkdir(mode=0o700)
        found = folder.lstat()
        if found.st_uid == os.geteuid() and found.st_mode & ~stat.S_ISGID == stat.S_IFDIR | 0o700:
            return folder
        return real(tempfile.mkdtemp(prefix="lurus-state-"))  # another user has taken the name


def mcp_servers_in(file: McpFile) -> dict[str, Any]:
    """Return a file's servers. Many leave the `mcpServers` wrapper out, as plugins do."""
    bare = {
        name: entry
        for name, entry in file.items()
        if isinstance(entry, dict) and isinstance(entry.get("command") or entry.get("url"), str)
    }
    return bare | file.get("mcpServers", {})
