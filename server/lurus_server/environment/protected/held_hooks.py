"""Keeps a hook manager's set-up in force for the session's own commands, once it was taken back.

Those commands are confined, so they may run any hook, and their commits should pass the project's.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
from pathlib import Path

from lurus_protocol.errors import LurusError
from lurus_server.core.files import make_private_folder, write_atomically
from lurus_server.core.workspace import real
from lurus_server.environment.protected.shared_snapshot import TakenBack
from lurus_server.git.layout import GitFolders
from lurus_server.git.settings import own_value, quoted
from lurus_server.storage.journal import Journal
from lurus_server.storage.notes import read_note, write_note


class HeldHooks:
    """The hooks that a session's commands installed, or the folder that they named for hooks.

    They are a note in the journal, and are laid out for git in a folder that commands can only
    read.
    """

    def __init__(self, folder: Path, shared: Path, own: Path, journal: Journal) -> None:
        """Lay out the saved ones in `folder`. The other paths are the project's git folders."""
        self._folder, self._shared, self._own, self._journal = folder, shared, own, journal
        saved = read_note(journal, "heldHooks") or {}
        self._hooks_path: str = saved.get("hooksPath", "")
        self._hooks: dict[str, tuple[int, str]] = saved.get("hooks", {})  # mode, and bytes in hex
        self._lay_out()

    def git_settings(self) -> dict[str, str]:
        """Return the settings that lead git here, in this repository and no other.

        Git reads the file anew each time, so it holds within the command that made the change.
        """
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", str(self._own))
        if "\n" in pattern:
            return {}
        return {f"includeIf.gitdir:{pattern}.path": str(self._folder / "config")}

    def hold(self, change: TakenBack) -> None:
        folder = str(self._shared / "hooks")
        hooks = {
            os.path.basename(path): (entry.mode, (entry.data or b"").hex())
            for path, entry in change.entries.items()
            if os.path.dirname(path) == folder
        }
        values = change.settings.get("core.hookspath")
        if values and os.path.dirname(change.path) in (str(self._shared), str(self._own)):
            self._set(values[-1], self._hooks)
        elif hooks:
            self._set(self._hooks_path, self._hooks | hooks)

    def holds(self, change: TakenBack) -> bool:
        is_hook = change.path.startswith(f"{self._shared}/hooks") and bool(change.entries)
        is_held = is_hook or bool(change.settings.get("core.hookspath"))
        return is_held and (self._folder / "config").exists()

    def clear(self) -> None:
        """Hold nothing any longer, since a person has let the change stand."""
        self.close()
        self._set("", {})

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _set(self, hooks_path: str, hooks: dict[str, tuple[int, str]]) -> None:
        self._hooks_path, self._hooks = hooks_path, hooks
        self._lay_out()
        with contextlib.suppress(LurusError):  # a full disk must not keep the change from its undo
            write_note(self._journal, "heldHooks", {"hooksPath": hooks_path, "hooks": hooks})

    def _lay_out(self) -> None:
        with contextlib.suppress(OSError):
            if self._hooks_path:
                self._lead_to(self._hooks_path)
            elif self._hooks and not self._has_hooks_path():
                self._write_hooks()
                self._lead_to(str(self._folder / "hooks"))

    def _write_hooks(self) -> None:
        """Write the held hooks, beside links to the project's others."""
        hooks, held = self._shared / "hooks", self._folder / "hooks"
        make_private_folder(held)
        draft = self._folder / "draft"  # git may be about to run the hook that it replaces
        for name, (mode, content) in self._hooks.items():
            draft.unlink(missing_ok=True)
            if stat.S_ISLNK(mode):
                draft.symlink_to(real(hooks / os.fsdecode(bytes.fromhex(content))))
            elif stat.S_ISREG(mode):
                write_atomically(draft, bytes.fromhex(content), mode & 0o700)
            else:
                (held / name).unlink(missing_ok=True)
                continue
            draft.replace(held / name)
        for name in os.listdir(hooks) if hooks.is_dir() else ():
            with contextlib.suppress(FileExistsError):
                (held / name).symlink_to(hooks / name)

    def _has_hooks_path(self) -> bool:
        """Tell whether the repository takes its hooks from elsewhere, which must go on."""
        return own_value(GitFolders(self._own, self._shared), "core.hookspath") is not None

    def _lead_to(self, hooks: str) -> None:
        make_private_folder(self._folder)
        settings = f"[core]\nhooksPath = {quoted(hooks)}\n"
        write_atomically(self._folder / "config", os.fsencode(settings))
