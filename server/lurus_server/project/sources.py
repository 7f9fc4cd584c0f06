"""Finding and reading the Markdown files whose text goes to the model unasked."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, takewhile
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from lurus_server.config.home import Home
from lurus_server.core.sensitive import CREDENTIAL_STORES, REGISTRY_SETTINGS, is_secret_name
from lurus_server.core.workspace import real
from lurus_server.project import Notify

MAX_FILE_BYTES = 256 * 1024
MAX_DEFINITIONS = 500
MAX_TREE_ENTRIES = 5000
MAX_NAME_CHARS = 128
MAX_DESCRIPTION_CHARS = 4096


class Source(NamedTuple):
    """A file or folder. Whatever makes it unusable is a ValueError that gives the cause."""

    path: Path
    home: Home
    root: Path | None  # the project that it must stay in; None for the user's own
    may_read: Callable[[Path], bool] = lambda path: True  # by the session's rules

    def child(self, name: str) -> Source:
        return self._replace(path=self.path / name)

    def exists(self) -> bool:
        return os.path.lexists(self.path)

    def target(self) -> Path:
        """Return where it really lies. A cloned repository can link to any of the user's files."""
        target = real(self.path)
        if self.root is None or target == self.path:
            return target
        if not target.is_relative_to(self.root):
            raise ValueError("it is a link that leads outside the project")
        if self.is_private():
            raise ValueError("it is a link to a file that may hold secrets")
        if not self.may_read(target):
            raise ValueError("it is a link to a file that a rule restricts")
        return target

    def is_private(self) -> bool:
        """Return whether it leads to a file that may hold secrets."""
        target, home = real(self.path), self.home
        private = [home.user_home / name for name in CREDENTIAL_STORES + REGISTRY_SETTINGS]
        if self.root:
            private = [path for path in (*home.folders, *private) if self.root in path.parents]
            # CI systems keep their token in a checkout's `.git/config`.
            inside = (each for each in target.parents if self.root in each.parents)
            private += [each for each in inside if each.name == ".git"]
        named = is_secret_name(target.name) or target.name in REGISTRY_SETTINGS
        return named or any(map(target.is_relative_to, private))

    def read(self) -> str:
        target = self.target()
        try:
            if not stat.S_ISREG(target.stat().st_mode):
                raise ValueError("it is not a regular file")
            if target.stat().st_size > MAX_FILE_BYTES:
                raise ValueError(f"it is over {MAX_FILE_BYTES >> 10} KiB")
            return target.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError("it is not saved as UTF-8") from None
        except OSError as error:
            raise ValueError(f"it cannot be read ({error.strerror})") from None

    def skipped(self, cause: object) -> str:
        return f"Skipped {self.path}: {cause}. Correct or remove it."


class ProjectView(NamedTuple):
    """What a session sees of its project's commands, skills and agents."""

    cwd: Path | None = None  # None for the root
    may_read: Callable[[Path], bool] = lambda path: True

    def folders(self, home: Home, root: Path | None, names: Sequence[str]) -> list[Source]:
        """Return the folders of these names from the working folder up to the root."""
        if not root:
            return []
        start = self.cwd or root
        places = takewhile(lambda each: each.is_relative_to(root), chain([start], start.parents))
        return [Source(each / name, home, root, self.may_read) for each in places for name in names]

    def markdown_folders(self, home: Home, root: Path | None, kind: str) -> list[Source]:
        """Return the folders of `agents` or of `commands`: the project's, then the user's."""
        folders = self.folders(home, root, (f".lurus/{kind}", f".claude/{kind}"))
        users = (home.config / kind, home.user_home / ".claude" / kind)
        return folders + [Source(folder, home, None) for folder in users]


AT_ROOT = ProjectView()


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_Definition = TypeVar("_Definition", bound=_Named)


def load_definitions(
    folders: Iterable[Source],
    files_in: Callable[[Source, Notify, str], list[Source]],
    define: Callable[[Source, Source], _Definition],
    notify: Notify,
    code: str,
) -> list[_Definition]:
    """Return one definition of each name, from the first folder that has it, in order of name.

    `files_in` lists a folder's defining files, and `define` takes the folder and one of them.
    """
    found: dict[str, _Definition] = {}
    # In a session started in the home folder, the project's folders are the user's own.
    for folder in {folder.path: folder for folder in folders if folder.exists()}.values():
        for file in files_in(folder, notify, code):
            try:
                definition = define(folder, file)
                found.setdefault(definition.name, definition)
            except ValueError as cause:
                notify(code, file.skipped(cause))
    return [found[name] for name in sorted(found)]


def entries(folder: Source, notify: Notify, code: str) -> list[Source]:
    """List a folder, without its dot files. If it cannot be used, say why and return nothing."""
    try:
        names = sorted(name for name in os.listdir(folder.target()) if name[0] != ".")
        if len(names) > MAX_DEFINITIONS:
            raise ValueError(f"it has over {MAX_DEFINITIONS} entries")
        return [folder.child(name) for name in names]
    except OSError as error:
        notify(code, folder.skipped(f"it cannot be listed ({error.strerror})"))
    except ValueError as cause:
        notify(code, folder.skipped(cause))
    return []


def markdown_files(top: Source, notify: Notify, code: str) -> list[Source]:
    """List the Markdown files under a folder, the shallowest first. A README is for people."""
    files: list[Source] = []
    folders, visited, count = [top], set(), 0
    for folder in folders:
        if (target := real(folder.path)) in visited:
            continue
        visited.add(target)
        for entry in entries(folder, notify, code):
            if (count := count + 1) > MAX_TREE_ENTRIES:
                notify(code, top.skipped(f"it holds over {MAX_TREE_ENTRIES:,} entries in all"))
                return []
            if entry.path.name == "README.md":
                continue
            if entry.path.suffix == ".md":
                files.append(entry)
            elif os.path.isdir(entry.path):
                folders.append(entry)
    return files


def checked_name(name: str) -> str:
    if len(name) > MAX_NAME_CHARS or not name.isprintable():
        raise ValueError(f"its name is not one line of at most {MAX_NAME_CHARS} characters")
    return name
