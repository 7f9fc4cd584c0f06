"""Finding and reading the Markdown files whose text goes to the model unasked."""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from lurus_server.core.sensitive import CREDENTIAL_STORES, REGISTRY_SETTINGS, is_secret_name
from lurus_server.core.text import one_line
from lurus_server.core.workspace import real
from lurus_server.extensions.frontmatter import FrontMatter

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from pathlib import Path

    from lurus_server.config.home import Home
    from lurus_server.extensions import Notify

MAX_FILE_BYTES = 256 * 1024
MAX_DEFINITIONS = 500
MAX_NAME_CHARS = 128
MAX_DESCRIPTION_CHARS = 4096


class Source(NamedTuple):
    """A file or folder. Whatever makes it unusable is a ValueError that gives the cause."""

    path: Path
    home: Home
    root: Path | None  # the project that it must stay in; None for the user's own

    def child(self, name: str) -> Source:
        return self._replace(path=self.path / name)

    def exists(self) -> bool:
        return os.path.lexists(self.path)

    def target(self) -> Path:
        """Where it really lies. A cloned repository can hold a link to any of the user's files."""
        target = real(self.path)
        if self.root is None or target == self.path:
            return target
        if not target.is_relative_to(self.root):
            raise ValueError("it is a link that leads outside the project")
        stores = (self.home.user_home / name for name in CREDENTIAL_STORES + REGISTRY_SETTINGS)
        private = [path for path in (*self.home.folders, *stores) if self.root in path.parents]
        private.append(self.root / ".git")  # CI systems keep their token in its `config`
        if is_secret_name(target.name) or any(map(target.is_relative_to, private)):
            raise ValueError("it is a link to a file that may hold secrets")
        return target

    def names(self) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.target()) if name[0] != ".")
        except OSError as error:
            raise ValueError(f"it cannot be listed ({error.strerror})") from None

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


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_Definition = TypeVar("_Definition", bound=_Named)


def load_definitions(
    folders: Iterable[Source],
    file_of: Callable[[Source], Source | None],
    define: Callable[[Source, FrontMatter], _Definition | None],
    notify: Notify,
    code: str,
) -> list[_Definition]:
    """One definition of each name, from the first folder that has it, in order of name.

    `file_of` gives the defining file for an entry of a folder, if it has one.
    """
    found: dict[str, _Definition] = {}
    # In a session started in the home folder, the project's folders are the user's own.
    for folder in {folder.path: folder for folder in folders if folder.exists()}.values():
        for file in _files(folder, file_of, notify, code):
            try:
                if definition := define(file, FrontMatter(file.read())):
                    found.setdefault(definition.name, definition)
            except ValueError as cause:
                notify(code, file.skipped(cause))
    return [found[name] for name in sorted(found)]


def _files(
    folder: Source, file_of: Callable[[Source], Source | None], notify: Notify, code: str
) -> list[Source]:
    try:
        names = folder.names()
        if len(names) > MAX_DEFINITIONS:
            raise ValueError(f"it has over {MAX_DEFINITIONS} entries")
    except ValueError as cause:
        notify(code, folder.skipped(cause))
        return []
    return [file for name in names if (file := file_of(folder.child(name)))]


def name_and_description(head: FrontMatter, default_name: str) -> tuple[str, str]:
    name = head.text("name") or default_name
    if len(name) > MAX_NAME_CHARS or not name.isprintable():
        raise ValueError(f"its name is not one line of at most {MAX_NAME_CHARS} characters")
    if not (description := head.prose("description")):
        raise ValueError("its front matter has no `description`")
    return name, one_line(description, MAX_DESCRIPTION_CHARS)
