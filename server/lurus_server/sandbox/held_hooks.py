"""Keeps a hook manager's set-up in force for the session's own commands, once it was taken back.

Those commands are confined, so they may run any hook, and their commits should pass the project's.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
from typing import TYPE_CHECKING

from lurus_server.core.files import make_private_folder, write_atomically
from lurus_server.core.workspace import real

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_server.sandbox.baseline import TakenBack


class HeldHooks:
    def __init__(self, folder: Path, shared: Path, own: Path) -> None:
        """`folder` is one that commands can only read. The others are the project's git folders."""
        self._folder, self._shared, self._own = folder, shared, own
        self._hooks_path = ""

    def git_settings(self) -> dict[str, str]:
        """Returns the settings that lead git here, in this repository and no other.

        Git reads the file anew each time, so it holds within the command that made the change.
        """
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", str(self._own))
        if "\n" in pattern:
            return {}
        return {f"includeIf.gitdir:{pattern}.path": str(self._folder / "config")}

    def hold(self, change: TakenBack) -> None:
        with contextlib.suppress(OSError):
            if values := change.settings.get("core.hookspath"):
                if os.path.dirname(change.path) in (str(self._shared), str(self._own)):
                    self._hooks_path = values[-1]
                    self._lead_to(self._hooks_path)
            elif self._copy_hooks(change) and not self._hooks_path and not self._has_hooks_path():
                self._lead_to(str(self._folder / "hooks"))

    def holds(self, change: TakenBack) -> bool:
        is_hook = change.path.startswith(f"{self._shared}/hooks") and bool(change.entries)
        is_held = is_hook or bool(change.settings.get("core.hookspath"))
        return is_held and (self._folder / "config").exists()

    def clear(self) -> None:
        self._hooks_path = ""
        shutil.rmtree(self._folder, ignore_errors=True)

    def _copy_hooks(self, change: TakenBack) -> bool:
        hooks, held = self._shared / "hooks", self._folder / "hooks"
        new = {p: entry for p, entry in change.entries.items() if os.path.dirname(p) == str(hooks)}
        for path, entry in new.items():
            make_private_folder(held)
            (copy := held / os.path.basename(path)).unlink(missing_ok=True)
            if stat.S_ISLNK(entry.mode):
                copy.symlink_to(real(hooks / os.fsdecode(entry.data or b"")))
            elif stat.S_ISREG(entry.mode):
                write_atomically(copy, entry.data or b"", entry.mode & 0o700)
        for name in os.listdir(hooks) if new else ():
            with contextlib.suppress(FileExistsError):
                (held / name).symlink_to(hooks / name)
        return bool(new)

    def _has_hooks_path(self) -> bool:
        """Tells whether the repository takes its hooks from elsewhere, which must go on."""
        config = self._shared / "config"
        return config.is_file() and b"hookspath" in config.read_bytes().lower()

    def _lead_to(self, hooks: str) -> None:
        quoted = re.sub(r'["\\]', r"\\\g<0>", hooks).replace("\n", "\\n")
        make_private_folder(self._folder)
        write_atomically(self._folder / "config", os.fsencode(f'[core]\nhooksPath = "{quoted}"\n'))
