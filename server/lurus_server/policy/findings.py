"""The things that one tool call would do, each with its category, before rules are applied."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Literal, NamedTuple

from lurus_server.core.workspace import MAX_PATH_CHARS, within
from lurus_server.git import layout
from lurus_server.policy.access import excerpt
from lurus_server.policy.nearby import has_secret_files
from lurus_server.policy.places import Places

if TYPE_CHECKING:
    from lurus_protocol.common import Category

Use = Literal[
    "list",  # names and sizes, not contents
    "read",
    "search",  # read, with all that lies under it
    "write",
    "delete",  # remove, move or change, with all that lies under it
]
CHANGES = ("write", "delete")


class CommandPart(NamedTuple):
    """One simple command, as rules see it."""

    words: tuple[str, ...]
    variables: tuple[str, ...] = ()  # `NAME=value` before it, where that may change what it does
    wrapper: CommandPart | None = None  # the command that runs it, as `timeout 5 make` runs `make`
    has_input: bool = False

    @property
    def text(self) -> str:
        return " ".join((*self.variables, *self.words))


class Finding(NamedTuple):
    """One thing that a call would do: run a program, or use a path."""

    category: Category | None
    reason: str = ""
    part: CommandPart | None = None  # the command that does it
    use: Use | None = None  # None for running a program
    path: str = ""  # with links resolved
    written: str = ""  # absolute, but with links as they were written


def judge_path(places: Places, use: Use, name: str, cwd: str, *, shell: bool) -> Finding:
    """Judge one use of a path. Commands, unlike the file tools, are confined by the sandbox."""
    joined = os.path.join(cwd, name[:MAX_PATH_CHARS])
    written = "/" + os.path.normpath(joined).lstrip("/")
    if within(written, "/proc"):  # its links would lead to the daemon's descriptors and folders
        path = written
    elif use == "delete" and os.path.islink(joined):  # `rm link` removes the link
        path = os.path.join(_resolve(places, os.path.dirname(joined)), os.path.basename(joined))
    else:
        path = _resolve(places, joined)
    judge = _judge_change if use in CHANGES else _judge_reading
    category, problem = judge(places, use, path, written, shell)
    shown = path[len(places.cwd) + 1 :] if path.startswith(f"{places.cwd}/") else path
    reason = f"{excerpt(shown)} {problem}." if category else ""
    return Finding(category, reason, None, use, path, written)


def _resolve(places: Places, path: str) -> str:
    """Resolve a path.

    A search judges every file that it finds, and `realpath` would more than double the time for
    each. It is needed only if the path goes up or through a link.
    """
    if path.startswith(f"{places.root}/") and "/.." not in path:
        path = folder = os.path.normpath(path)
        while len(folder) > len(places.root) and not os.path.islink(folder):
            folder = folder.rpartition("/")[0]
        if len(folder) <= len(places.root):
            return path
    return os.path.realpath(path)


def _judge_reading(
    places: Places, use: Use, path: str, written: str, shell: bool
) -> tuple[Category | None, str]:
    place = places.classify_path(path)
    if place in ("state", "store"):
        return "secret", "holds credentials or private state"
    if use != "list" and (places.is_secret_file(path) or places.is_secret_file(written)):
        return "secret", "is a secret file"
    # Grep leaves out such files one by one, but a command would print them.
    if use == "search" and shell and place == "outside" and places.holds_stores(path):
        return "secret", "has credentials under it"
    if place == "scratch" and shell:
        return "command", "is in the shared temporary folder"
    foreign_git = place == "protected" and not any(within(path, p) for p in places.projects)
    if places.disposable or (place not in ("outside", "scratch") and not foreign_git):
        return None, ""
    if not (places.nearby.holds(path) or places.created.has_entry(path)):
        return "outside", "is outside the project"
    if use == "search" and shell and has_secret_files(path):
        return "outside", "is outside the project and has secret files, which Grep would leave out"
    return None, ""


def _judge_change(
    places: Places, use: Use, path: str, written: str, shell: bool
) -> tuple[Category | None, str]:
    place = places.classify_path(path)
    history = (f"{places.root}/{name}" for name in layout.HISTORY)
    if use == "delete" and (places.is_vast(path) or path in (*places.projects, *history)):
        return "dangerous", "holds the whole project or its history"
    if (
        place in ("state", "protected")
        or places.classify_path(written) == "protected"
        or (use == "delete" and places.holds_protected(path))
    ):
        return "protected", "decides what lurus or git will run"
    if place == "store":
        return "secret", "holds credentials"
    if place == "temp":
        return None, ""
    scratch = place == "scratch" and not (use == "delete" and path == places.scratch)
    is_free = places.disposable or (scratch and (shell or not os.path.lexists(path)))
    if place not in ("project", "created") and not is_free:
        return "dangerous", f"is outside the project (temporary files belong in {places.temp})"
    # A new `.env`, as from `cp .env.example .env`, has nothing to lose or to show.
    if (places.is_secret_file(path) or places.is_secret_file(written)) and os.path.exists(path):
        return "secret", "is a secret file"
    return ("command" if shell else "edit"), "would be changed"
