"""Finds the tokens in git's settings, wherever git would read them.

The text is searched and not parsed, which spares a process for each file. Too much may be found
that way, as in a comment, and a token there is often still valid.
"""

from __future__ import annotations

import binascii
import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from lurus_server.core.fingerprints import Stamp, reliable, stamp_at
from lurus_server.git import layout
from lurus_server.secrets.values import Word, holds_secret, secret_values, secrets_in_login

MAX_FILES = 5000
_LOGIN = r"""(?i)(?:://|proxy *= *"?)([^\s/"']+)@"""
_HEADER = r"""(?i)extraheader[ \t"'=]+([\w-]+):([^\n"'#]*)"""
_NAME = r"(token|password|smtppass|secret|api-?key)"
_FIELD = rf"""(?i){_NAME}[ \t"']*=[ \t"']*([^\s"';]+)"""
_PHRASE = rf"""(?im)^[ \t]*[\w-]{{,40}}{_NAME}[ \t]*=[ \t]*"?([^\s"#;]+ [^\n"#;]*)"""  # with spaces
_INCLUDED = r"""(?im)\bpath[ \t']*=[ \t]*(?:"(.*)"|'(.*?)'|([^\n#;]*))"""


class GitFiles:
    """A watch that calls `learn` with the secrets of each file of settings, also after a change."""

    def __init__(self, learn: Callable[[str, Iterable[str | Word]], None]) -> None:
        self._learn = learn
        self._stamps: dict[str, Stamp | None] = {}

    def watch_checkout(self, root: Path) -> None:
        """Watch the settings of a checkout, and of its submodules and other worktrees."""
        folders = layout.named_folders(root)
        files = [*folders.settings, root / ".gitmodules"]
        with contextlib.suppress(OSError), os.scandir(folders.shared / "worktrees") as others:
            files += filter(os.path.exists, (Path(each, "config.worktree") for each in others))
        inner = map(Path, layout.control_paths(str(folders.shared)))
        self._watch([*files, *(path for path in inner if path.name == "config")])

    def watch_user(self, home: Path) -> None:
        """Watch the settings that hold in every repository, and learn those in variables."""
        variables = {k: v for k, v in os.environ.items() if k.startswith("GIT_CONFIG_")}
        text = variables.get("GIT_CONFIG_PARAMETERS", "")
        for name, key in variables.items():
            if name.startswith("GIT_CONFIG_KEY_"):
                text += f"\n{key}={variables.get(name.replace('KEY', 'VALUE'), '')}"
        self._take_in("GIT_CONFIG", text)
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
        named = filter(None, map(variables.get, ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")))
        self._watch([home / ".gitconfig", settings / "git/config", "/etc/gitconfig", *named])

    def refresh(self) -> None:
        for path, stamp in list(self._stamps.items()):
            if stamp != stamp_at(path):
                self._read(path)

    def _watch(self, files: Iterable[Path | str], depth: int = 0) -> None:
        for path in map(str, files):
            if path not in self._stamps and len(self._stamps) < MAX_FILES:
                self._read(path, depth)

    def _read(self, path: str, depth: int = 0) -> None:
        stamp = reliable(stamp_at(path))
        self._stamps[path] = None  # known to a file that includes it, but not yet learned
        self._take_in(path, layout.read_start(Path(path)).decode(errors="replace"), depth)
        self._stamps[path] = stamp

    def _take_in(self, source: str, text: str, depth: int = 0) -> None:
        text = text.replace("\r\n", "\n").replace("\\\n", "").replace("\0", "")
        self._learn(source, _secrets_in(text))
        if "include" in text.lower() and depth < layout.MAX_INCLUDE_DEPTH:
            names = ("".join(found).strip() for found in re.findall(_INCLUDED, text))
            files = (layout.included_file(Path(source), name) for name in names)
            self._watch(map(os.path.realpath, files), depth + 1)


def _secrets_in(text: str) -> Iterator[str | Word]:
    # Most files have none of these words, and then no pattern is compiled.
    folded = text.lower()
    for login in re.findall(_LOGIN, text) if "@" in text else ():
        yield from secrets_in_login(login)
    if any(word in folded for word in ("token", "pass", "secret", "key")):
        for name, value in (*re.findall(_FIELD, text), *re.findall(_PHRASE, text)):
            if not value.startswith(("$", "!", "`")):  # a helper's way to fetch it
                found = secret_values([("PASSWORD", value)])
                yield from (Word(name, value) if isinstance(v, Word) else v for v in found)
    for name, value in re.findall(_HEADER, text) if "extraheader" in folded else ():
        *scheme, last = value.split() or [""]
        if holds_secret(name, last):
            yield from secret_values([(name, last)])
        if [word.lower() for word in scheme] == ["basic"]:
            with contextlib.suppress(ValueError):
                yield from secrets_in_login(binascii.a2b_base64(f"{last}==").decode())
