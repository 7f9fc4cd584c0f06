"""Answers the daemon's questions about unsaved text, through the editor's file methods.

ACP does not say whether a buffer is unsaved. One that differs from its file may instead be behind
it, and saving that would undo the file's last change. So a text that the file is known to have
had counts as saved, and a save needs the user's word unless the buffer was seen to match the file.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from lurus.acp import calls
from lurus.acp.editor import Answer, Editor, Json, resolve
from lurus.acp.view import View

if TYPE_CHECKING:
    from lurus_protocol.events import BufferRequest

_MAX_FILE_BYTES = 4 << 20
_ANSWER_SECONDS = 30  # Zed formats a file before it saves it
_RELOAD_SECONDS = 1  # for an editor to notice that a file has changed
_POLL_SECONDS = 0.1


class _Saved(NamedTuple):
    """A file as it is on the disk."""

    text: str
    changed_at: float


class EditorBuffers:
    """What is known of one session's files and the editor's buffers of them."""

    def __init__(
        self, editor: Editor, view: View, session_id: str, cwd: str, on_save: Callable[[str], None]
    ) -> None:
        """Prepare to call `on_save` with the path of each file whose typing gets saved."""
        self._on_save = on_save
        self.prompt_began = 0.0
        self._editor, self._view, self._id = editor, view, session_id
        self._cwd, self._real_cwd = cwd, os.path.realpath(cwd)
        self._matched: dict[str, int] = {}  # each file's last text that its buffer had too
        self._past: set[tuple[str, int]] = set()  # each text that a file was seen to have

    async def unsaved_text(
        self, request: BufferRequest, answer: Answer, seconds: float | None = None
    ) -> str | None:
        """Return what is unsaved after any save that is wanted. Setting `answer` gives up."""
        path, save = self._as_opened(request["path"]), request["save"]
        try:
            async with asyncio.timeout(seconds):
                return await self._unsaved_text(path, save, answer)
        except TimeoutError:  # a silent editor may hold typing, so any text stops the edit
            return "" if save else None

    async def _unsaved_text(self, path: str, save: bool, answer: Answer) -> str | None:
        while True:
            if not (saved := await asyncio.to_thread(_load, path)):
                return None
            typed = await self._difference(path, saved, answer)
            if typed is None:
                return None
            if not save:
                # What a command of this prompt wrote is newer than anything that was typed.
                return typed if saved.changed_at < self.prompt_began else None
            if not 0 <= time.time() - saved.changed_at < _RELOAD_SECONDS:
                if not await self._save(path, saved, typed, answer):
                    return typed
                self._on_save(path)
                return None
            await asyncio.sleep(_POLL_SECONDS)

    def _as_opened(self, path: str) -> str:
        """Spell a path as the editor does, whose folder may be behind a link."""
        if path.startswith(f"{self._real_cwd}/"):
            return os.path.join(self._cwd, path[len(self._real_cwd) + 1 :])
        return path

    async def _difference(self, path: str, saved: _Saved, answer: Answer) -> str | None:
        self._past.add((path, _key(saved.text)))
        match await self._call("fs/read_text_file", {"path": path}, answer):
            case {"content": str(text)}:
                if _key(text) == _key(saved.text):
                    self._matched[path] = _key(text)
                if (path, _key(text)) not in self._past:
                    return text
        return None  # Zed refuses paths outside its project, of which it has no buffers

    async def _save(self, path: str, saved: _Saved, typed: str, answer: Answer) -> bool:
        if not self._editor.abilities.saves_buffers:
            return False
        if self._matched.get(path) != _key(saved.text):
            title = f"Save your changes to {os.path.basename(path)}, so that lurus can edit it"
            diff = calls.diff(path, saved.text, typed)
            if not await self._view.confirm(title, diff, "Save", _within(answer)):
                return False
            # The user may have typed on, or saved, while the question was open.
            if (now := await asyncio.to_thread(_load, path)) is None:
                return False
            if (latest := await self._difference(path, now, answer)) is None:
                return True
            if now != saved:
                return False
            typed = latest
        await self._call("fs/write_text_file", {"path": path, "content": typed}, answer)
        # The file is the witness, since a write that worked may be answered with null.
        if (now := await asyncio.to_thread(_load, path)) is None or now == saved:
            return False
        self._past |= {(path, _key(typed)), (path, _key(now.text))}  # a formatter may have run
        return True

    async def _call(self, method: str, params: Json, answer: Answer) -> object:
        if answer.done():
            return None
        async with asyncio.timeout(_ANSWER_SECONDS):
            params = {"sessionId": self._id, **params}
            return await self._editor.ask(method, params, _within(answer))


def _within(outer: Answer) -> Answer:
    """Return an answer that is withdrawn together with `outer`."""
    inner = Answer()
    outer.add_done_callback(lambda _: resolve(inner))
    return inner


def _load(path: str) -> _Saved | None:
    """Read a file, if it is text of a size that people type in."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), encoding="utf-8-sig") as file:
            status = os.fstat(file.fileno())
            text = file.read() if status.st_size <= _MAX_FILE_BYTES else "\0"
    except (OSError, ValueError):
        return None
    return None if "\0" in text else _Saved(text, status.st_ctime)


def _key(text: str) -> int:
    """Hash a text without what editors do not keep: BOM, CR, and in avante the last line end."""
    unix = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return hash(unix.rstrip("\n"))
