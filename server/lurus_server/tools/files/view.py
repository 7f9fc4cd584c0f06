"""What the file tools share: the project, and which files the model has seen."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Callable
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import trio

from lurus_server.core.errors import ToolError
from lurus_server.core.text import printable
from lurus_server.core.workspace import Workspace
from lurus_server.environment.environment import Environment
from lurus_server.policy.access import Access
from lurus_server.secrets.masking import Secrets
from lurus_server.tools.files.buffers import Buffers
from lurus_server.tools.files.seen import SeenFiles

if TYPE_CHECKING:
    from lurus_protocol.common import Category
    from lurus_server.policy.policy import Policy

BOM = "\ufeff"
UNDECODABLE = "[\udc80-\udcff]"
_MAX_NEIGHBOURS = 2000


class Files(NamedTuple):
    """The project as the file tools of one call see it."""

    environment: Environment
    seen: SeenFiles
    buffers: Buffers

    @property
    def workspace(self) -> Workspace:
        return self.environment.workspace

    @property
    def secrets(self) -> Secrets:
        return self.environment.secrets

    @property
    def policy(self) -> Policy:
        return self.environment.policy

    def learn_secrets(self) -> None:
        """Look for new secrets now, for a tool that masks its output before cutting it."""
        self.secrets.scan(self.workspace)

    def name(self, path: Path) -> str:
        return printable(self.workspace.display(path))

    def visible(
        self, folder: Path, granted: Category | None, *, contents: bool = False
    ) -> Callable[[Path], bool]:
        """Return a test for the files under `folder` that a call allowed as `granted` may show."""
        usual = self.policy.may_show if contents else self.policy.may_list
        if usual(folder) or (contents and granted == "secret"):  # those are approved one by one
            return usual

        def approved_with_folder(path: Path) -> bool:
            access = Access("Grep" if contents else "Glob", "read", str(path))
            verdict = self.policy.judge(access, "agent")
            return verdict.outcome == "ask" and verdict.category == granted

        return lambda path: usual(path) or approved_with_folder(path)

    def open(self, path: Path) -> BinaryIO:
        """Open regular files only: merely opening a pipe or a device can block, or act."""
        self.require_regular(path, path.stat())
        # Links are resolved, so one that is there now was planted after the path was judged.
        extra = os.O_NONBLOCK | os.O_NOFOLLOW
        return open(path, "rb", opener=lambda name, flags: os.open(name, flags | extra))

    def require_regular(self, path: Path, status: os.stat_result) -> None:
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe, socket or device"
            raise ToolError(f"{self.name(path)} is {kind}. Name a regular file.")

    async def status(self, path: Path) -> os.stat_result:
        try:
            return path.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise await trio.to_thread.run_sync(self.missing, path) from None

    def missing(self, path: Path) -> ToolError:
        """Suggest near names for the first part of `path` that does not exist. Blocks."""
        absent = path
        while not os.path.exists(absent.parent):
            absent = absent.parent
        names: dict[str, str] = {}
        with contextlib.suppress(OSError), os.scandir(absent.parent) as entries:
            names = {entry.name.lower(): entry.name for entry in islice(entries, _MAX_NEIGHBOURS)}
        rest = path.relative_to(absent)
        near = [absent.with_name(names[n]) for n in get_close_matches(absent.name.lower(), names)]
        offers = [
            self.name(other / rest if os.path.exists(other / rest) else other)
            for other in near
            if self.policy.may_list(other)
        ]
        advice = "Search for it, or read its folder."
        if offers:
            advice = f"Did you mean {' or '.join(offers)}?"
        return ToolError(f"{self.name(path)} does not exist. {advice}")


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:8000]  # git's own test


def decode(data: bytes) -> str:
    """Decode any bytes in a way that encodes back to the same."""
    return data.decode(errors="surrogateescape")


def readable(text: str) -> str:
    """Put U+FFFD for each undecodable byte, so that the model's columns are the file's."""
    return text if text.isascii() else re.sub(UNDECODABLE, "\ufffd", text)
