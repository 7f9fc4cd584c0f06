"""A job's terminal: a pseudo-terminal that the model or the user types into."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import termios
from collections.abc import Callable

import trio
from trio.lowlevel import FdStream

from lurus_server.core.errors import ToolError
from lurus_server.core.spills import SpillFolder
from lurus_server.core.workspace import Workspace
from lurus_server.environment.shell.screen import COLUMNS, ROWS, ScreenOutput
from lurus_server.secrets.masking import Secrets

MAX_INPUT_BYTES = 64 * 1024
MAX_LINE_BYTES = 1000  # a terminal cuts a longer line short, on macOS at 1,024
TERM = "linux"  # the kind that pyte imitates
_SECONDS_AT_A_PROMPT, _SECONDS_OF_SILENCE = 0.3, 2.0
_SECONDS_TO_TAKE_INPUT = 5
# A menu may ignore a key that comes before it has drawn the next question.
_KEY_SECONDS, _MAX_PACED_KEYS = 0.05, 40
_KEY = re.compile(r"\x1b[\[O][\d;]*[A-Za-z~]|[^\r\x1b]*\r|\x1b|[^\r\x1b]+")
_LOCAL_MODES = 3


class Terminal:
    """A pseudo-terminal, and the screen that it shows."""

    def __init__(self, secrets: Secrets, spills: SpillFolder, workspace: Workspace) -> None:
        ours, self._theirs = os.openpty()  # while we hold both ends, a read waits and never fails
        termios.tcsetwinsize(self._theirs, (ROWS, COLUMNS))
        self.stream = FdStream(ours)
        self.output = ScreenOutput(secrets, spills, workspace, self._reply)
        self.commands: list[str] = []  # those that the model has typed into a shell
        self._typing = trio.Lock()
        self._is_open = True

    @property
    def attaching(self) -> str:
        """Return the command with which a session's leader makes this its controlling terminal."""
        return f"exec <>{shlex.quote(os.ttyname(self._theirs))} >&0 2>&0"

    @property
    def patience(self) -> float:
        """Return after how many seconds without output the program seems to wait for input."""
        is_asking = self.output.is_at_prompt or not self._reads_lines()
        return (
            _SECONDS_AT_A_PROMPT if is_asking and self.output.has_answered else _SECONDS_OF_SILENCE
        )

    async def type(self, text: str, check: Callable[[str], None] | None = None) -> None:
        """Type a text, in which a newline is the Enter key.

        Before each line, `check` gets what is still to be typed, and may raise.
        """
        text = re.sub("\r?\n", "\r", text)
        if len(text.encode()) > MAX_INPUT_BYTES:
            raise ToolError(f"At most {MAX_INPUT_BYTES:,} bytes can be typed. Use a file.")
        if max(map(len, text.encode().split(b"\r"))) > MAX_LINE_BYTES:
            raise ToolError(f"A typed line can have at most {MAX_LINE_BYTES:,} bytes. Use a file.")
        keys = _KEY.findall(text)
        keys = keys if len(keys) <= _MAX_PACED_KEYS else [text]
        async with self._typing:
            with trio.move_on_after(_SECONDS_TO_TAKE_INPUT):
                for number, key in enumerate(keys):
                    await trio.sleep(_KEY_SECONDS if number else 0)
                    if check and (not number or keys[number - 1].endswith("\r")):
                        check("".join(keys[number:]).replace("\r", "\n"))
                    self.output.expect_answer(key)
                    with contextlib.suppress(trio.ClosedResourceError):  # a key ended the job
                        await self.stream.send_all(key.encode())
                return
        raise ToolError("The program reads no input, so only a part was typed.")

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self.stream.close()
            os.close(self._theirs)

    def _reads_lines(self) -> bool:
        try:
            return bool(termios.tcgetattr(self.stream.fileno())[_LOCAL_MODES] & termios.ICANON)
        except (termios.error, ValueError):  # it is closed
            return True

    def _reply(self, text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self.stream.fileno(), text.encode())
