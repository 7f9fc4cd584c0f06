"""Has Python import a worktree's code, where the active environment names the checkout's."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from lurus_protocol import codec
from lurus_server.core.workspace import real
from lurus_server.git.layout import read_start

# A module and its place, in the table that setuptools writes for a project without a `src` folder.
_MAPPED = re.compile(r"'(\w+)': '(/[^']*)/\1(?:\.py)?'")


class EditableInstalls:
    """What the user's Python environment imports from their checkout."""

    def __init__(self, checkout: Path, worktree: Path) -> None:
        self._checkout, self._worktree = checkout, worktree
        sites = list(_site_folders())
        self._folders = [f for site in sites for f in _imported(site) if self._is_inside(f)]
        projects = (each for site in sites for each in _projects(site) if self._is_inside(each))
        # Those that an import hook of their own finds, which no variable can turn.
        self.unturned = [p for p in projects if not any(f.is_relative_to(p) for f in self._folders)]

    def variables(self, python_path: str | None) -> dict[str, str]:
        """Return a PYTHONPATH that leads into the worktree, which outranks the installed paths."""
        given = [Path(each) for each in (python_path or "").split(os.pathsep) if each]
        turned = dict.fromkeys(map(self._turned, [*given, *self._folders]))
        return {"PYTHONPATH": os.pathsep.join(turned)} if turned else {}

    def _turned(self, folder: Path) -> str:
        if not (folder.is_absolute() and self._is_inside(real(folder))):
            return str(folder)
        return str(self._worktree / real(folder).relative_to(self._checkout))

    def _is_inside(self, folder: Path) -> bool:
        return folder.is_relative_to(self._checkout) and "site-packages" not in folder.parts


def _site_folders() -> Iterator[Path]:
    python = shutil.which("python") or shutil.which("python3")
    prefixes = {os.environ.get("VIRTUAL_ENV"), python and os.path.dirname(os.path.dirname(python))}
    for prefix in filter(None, prefixes):
        yield from Path(prefix).glob("lib/python*/site-packages")


def _imported(site: Path) -> Iterator[Path]:
    for file in site.glob("*.pth"):
        lines = _text(file).splitlines()
        yield from (real(line.strip()) for line in lines if line.startswith("/"))
    for file in site.glob("__editable__*_finder.py"):
        yield from (real(folder) for _, folder in _MAPPED.findall(_text(file)))


def _text(file: Path) -> str:
    return os.fsdecode(read_start(file)).partition("\0")[0]  # which no path can hold


def _projects(site: Path) -> Iterator[Path]:
    for file in site.glob("*.dist-info/direct_url.json"):
        with contextlib.suppress(ValueError, LookupError, TypeError):
            origin = codec.loads(read_start(file))
            if origin["dir_info"]["editable"] and isinstance(origin["url"], str):
                yield real(unquote(urlsplit(origin["url"]).path))
