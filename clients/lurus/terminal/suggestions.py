"""What could complete the text before the cursor: a /command, its argument, or an @path."""

import contextlib
import heapq
import os
import re
from typing import NamedTuple

from lurus.client.asynchronous import Connection
from lurus.terminal.commands import COMMANDS, SESSION_ID, ChatCommands
from lurus_protocol.errors import LurusError

MAX_SUGGESTIONS = 200
MAX_INDEXED_FILES = 200_000

_NAME = re.compile(r"/([^\s/]*)")
_ARGUMENT = re.compile(r"/([a-z]+) +(.*)")
_MENTION = re.compile(r"""(?<![^\s(\[])@(?:"([^"\n]*)|([^\s"@]*))\Z""")


class Suggestion(NamedTuple):
    """An entry of the menu. Enter sends one that `is_command`, and only completes others."""

    start: int  # of the text that it replaces
    text: str
    label: str
    note: str = ""
    is_command: bool = False


class Suggester:
    """The source of suggestions: the commands, and an index of the project's files."""

    def __init__(self, commands: ChatCommands) -> None:
        self._custom = commands.custom
        self._options = commands.options
        self._cwd = "."
        self._files: list[str] = []

    async def index(self, connection: Connection, cwd: str) -> None:
        """Learn the files of the project, so that a name finds one in any folder."""
        self._cwd = cwd
        with contextlib.suppress(LurusError):  # the folder's own names are still offered
            files = await connection.paged({"type": "file_list", "cwd": cwd}, "files")
            self._files = files[:MAX_INDEXED_FILES]

    def suggest(self, text: str) -> list[Suggestion]:
        if match := _NAME.fullmatch(text):
            return self._commands(match[1])
        if (match := _ARGUMENT.fullmatch(text)) and match[1] in self._options:
            typed = match[2].lower()
            found = [
                Suggestion(match.start(2), value, _label(value), note, True)
                for value, note in self._options[match[1]].items()
                if typed in value.lower() or (typed in note.lower() and not typed.isdigit())
            ]
            found.sort(key=lambda each: (each.text != typed, not each.text.startswith(typed)))
            del found[MAX_SUGGESTIONS:]
            if match[1] == "resume" and typed.strip() and not SESSION_ID.fullmatch(typed):
                search = "what was said in every session"
                found.append(Suggestion(match.start(2), match[2], "Search", search, True))
            return found
        if match := _MENTION.search(text, max(len(text) - 4096, 0)):
            paths = self._paths(match[1] or match[2] or "")
            return [Suggestion(match.start(), _mention(path), path) for path in paths]
        return []

    def _commands(self, typed: str) -> list[Suggestion]:
        found = [
            Suggestion(0, f"/{name}", f"/{name}", each.purpose, True)
            for name, each in COMMANDS.items()
            if name.startswith(typed)
        ]
        for name, each in self._custom.items():
            if name.startswith(typed) or name.rpartition(":")[2].startswith(typed):
                # One that takes arguments is completed but not sent, so that they can be typed.
                text = f"/{name} " if each.argument else f"/{name}"
                found.append(Suggestion(0, text, f"/{name}", each.note, not each.argument))
        return sorted(found, key=lambda each: each.label != f"/{typed}")[:MAX_SUGGESTIONS]

    def _paths(self, typed: str) -> list[str]:
        start = typed.rpartition("/")[2]
        folder, lowered = typed.removesuffix(start), typed.lower()
        near = []
        with (
            contextlib.suppress(OSError, ValueError),
            os.scandir(os.path.join(self._cwd, os.path.expanduser(folder))) as entries,
        ):
            near = [
                f"{folder}{entry.name}{'/' if os.path.isdir(entry) else ''}"
                for entry in entries
                if entry.name.lower().startswith(start.lower())
                and (start or not entry.name.startswith("."))
            ]
        anywhere = heapq.nsmallest(
            MAX_SUGGESTIONS,
            (path for path in self._files if lowered in path.lower()) if start else (),
            key=lambda path: (lowered not in path.rpartition("/")[2].lower(), len(path)),
        )
        paths = dict.fromkeys([*sorted(near)[:MAX_SUGGESTIONS], *anywhere])
        return [path for path in paths if path.isprintable() and '"' not in path]


def _label(value: str) -> str:
    return value[:8] if SESSION_ID.fullmatch(value) else value  # to leave room for the title


def _mention(path: str) -> str:
    """Write a path as a mention. A folder's stays open, so that the user can go on."""
    quote = '"' if " " in path or "@" in path else ""
    return f"@{quote}{path}" + ("" if path.endswith("/") else f"{quote} ")
