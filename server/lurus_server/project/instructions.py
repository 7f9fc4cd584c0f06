"""Instruction files and rules: those for the system prompt, and those for a part of the project."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lurus_server.config.home import Home
from lurus_server.core.globs import expand_braces, matched_depths
from lurus_server.core.text import printable
from lurus_server.core.workspace import real
from lurus_server.project import Notify
from lurus_server.project.frontmatter import FrontMatter
from lurus_server.project.sources import Source, markdown_files

MAX_IMPORT_DEPTH = 4
MAX_IMPORTS = 200
MAX_PATTERNS = 1000

_SKIPPED = "instructions_skipped"
_FOREIGN_FOLDERS = ("node_modules", "site-packages", ".venv", ".git")
_ROOT_ONLY = ("settings.json", "settings.local.json")
_ABOVE_ONLY = ("commands", "skills", "agents")  # these count from the working folder upwards
_CODE = r"(?s:```.*?(?:```|\Z)|~~~.*?(?:~~~|\Z))|`[^`\n]*+`"
_IMPORT = r"(?<![^\s(*])@((?>\\ |[^\s`@\0]){1,1024}+)"
_COMMENT = r"(?ms:^<!--.*?(?:-->[ \t]*\n?|\Z))"


class Section(NamedTuple):
    """The text of one file, and what the model is told that it comes from."""

    name: str
    text: str


class _Rule(NamedTuple):
    """Instructions that apply only to the paths that match."""

    sections: list[Section]
    base: Path  # the folder that its patterns start in
    patterns: list[list[str]]


class Instructions:
    """A session's instructions. Each file is read once, when it is first needed."""

    def __init__(
        self,
        home: Home,
        root: Path | None,
        cwd: Path,
        notify: Notify,
        *,
        working_root: Path | None = None,
        may_read: Callable[[Path], bool] = lambda path: True,
    ) -> None:
        """Read those that always apply: the user's, then from `root` down to `cwd`.

        The model works in `working_root`, which may be a copy of `root`.
        """
        self._home, self._root, self._notify, self._may_read = home, root, notify, may_read
        self._cwd, self._working_root = cwd, working_root or root or cwd
        self._tops: dict[Path, Path] = {self._working_root: root} if root else {}
        self._folders: dict[Path, list[Section]] = {}
        self._rules: list[_Rule] = []
        self._general: set[Path] = set()  # the real paths of the files in `text`
        self._imports: set[Path] = set()
        self._is_open = False  # a tool has run

        seen, claude = self._general, Source(home.user_home / ".claude", home, None)
        sections = self._sections(Source(home.config / "AGENTS.md", home, None), seen)
        if claude.exists():
            sections += self._sections(claude.child("CLAUDE.md"), seen)
            sections += self._read_rules(claude.child("rules"), root or cwd, seen)
        for folder in _between(root, cwd) if root else ():
            sections += self._read_general(folder, root)
        self._always = sections

    @property
    def text(self) -> str:
        """Return the instructions that always apply."""
        return "\n\n".join(f"# Instructions from {name}\n\n{text}" for name, text in self._always)

    def add_folder(self, folder: Path) -> None:
        """Read the instructions of a folder that has become part of the project."""
        if self._root:
            self._tops.setdefault(folder, folder)
            self._always += self._read_general(folder, folder)

    def _read_general(self, folder: Path, top: Path | None) -> list[Section]:
        if folder in self._folders:
            return []
        self._folders[folder] = []
        return self._read_folder(Source(folder, self._home, top), self._general)

    def for_path(self, path: Path) -> list[Section]:
        """Return the further instructions for a file or folder, given by its real path."""
        self._is_open, sections = True, []
        if place := next((each for each in self._tops if path.is_relative_to(each)), None):
            top = self._tops[place]
            path = top / path.relative_to(place)
            for folder in _between(top, path):
                # A dependency's files are not the project's word, and its user has not seen them.
                if (folder != top and folder.name in _FOREIGN_FOLDERS) or not os.path.isdir(folder):
                    break
                if folder not in self._folders:
                    source = Source(folder, self._home, top)
                    self._folders[folder] = self._read_folder(source, set(self._general))
                sections += self._folders[folder]
        for rule in self._rules:
            if _applies(rule, path):
                sections += rule.sections
        return sections

    def _read_folder(self, folder: Source, seen: set[Path]) -> list[Section]:
        agents, claude = folder.child("AGENTS.md"), folder.child("CLAUDE.md")
        sections = self._sections(agents, seen)
        if not sections:
            sections = self._sections(claude, seen)
        elif extra := self._sections(claude, with_claude := set(seen)):
            # Two files that do not refer to each other are mostly copies, one for each agent.
            if re.search(r"@(?:\./)?AGENTS\.md", extra[0].text) or "CLAUDE.md" in sections[0].text:
                sections += extra
                seen |= with_claude
            elif extra[0].text != sections[0].text:
                problem = f"Skipped {claude.path}, since AGENTS.md lies beside it."
                self._notify(_SKIPPED, f"{problem} Add `@AGENTS.md` to it for both.")
        if (own := folder.child(".claude")).exists() and folder.path != self._home.user_home:
            sections += self._sections(own.child("CLAUDE.md"), seen)
            sections += self._read_rules(own.child("rules"), folder.path, seen)
            if folder.path != self._root:
                self._name_unused(own, _ROOT_ONLY, "at the project's root")
            if not self._cwd.is_relative_to(folder.path):
                self._name_unused(own, _ABOVE_ONLY, "in a session that starts in that folder")
        return sections + self._sections(folder.child("CLAUDE.local.md"), seen)

    def _name_unused(self, folder: Source, names: Sequence[str], where: str) -> None:
        if unused := [name for name in names if folder.child(name).exists()]:
            problem = f"Skipped {', '.join(unused)} in {folder.path}."
            self._notify("config_ignored", f"{problem} They count only {where}.")

    def _read_rules(self, folder: Source, base: Path, seen: set[Path]) -> list[Section]:
        """Return the rules that have no `paths`, and keep the others for `for_path`."""
        sections = []
        files = markdown_files(folder, self._notify, _SKIPPED) if folder.exists() else []
        for file in files:
            try:
                head = FrontMatter(file.read(), optional=True)
                if patterns := _patterns(head.value("paths")):
                    own = self._sections(file, set(seen), head.body)
                    self._rules.append(_Rule(own, base, patterns))
                else:
                    sections += self._sections(file, seen, head.body)
            except ValueError as cause:
                self._notify(_SKIPPED, file.skipped(cause))
        return sections

    def _sections(
        self, file: Source, seen: set[Path], text: str | None = None, depth: int = 0
    ) -> list[Section]:
        """Return a file's text, then what it imports. A file that is `seen` counts once."""
        try:
            if not file.exists() or file.target() in seen:
                return []
            # The policy is slow to load, so a plain file that the start needs is not put to it.
            is_judged = file.root and (self._is_open or file.target() != file.path)
            if is_judged and not self._is_readable(file.target()):
                raise ValueError("a rule restricts reading it")
            text = _without_comments(file.read() if text is None else text).strip()
        except ValueError as cause:
            self._notify(_SKIPPED, file.skipped(cause))
            return []
        seen.add(file.target())
        sections = [Section(self._name(file, depth), text)] if text else []
        for imported in self._imported(file, text, depth):
            sections += self._sections(imported, seen, depth=depth + 1)
        return sections

    def _imported(self, file: Source, text: str, depth: int) -> Iterator[Source]:
        for word in dict.fromkeys(filter(None, re.findall(f"{_CODE}|{_IMPORT}", text))):
            name = word.replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?)*\"'")
            start = self._home.user_home if name.startswith("~/") else file.target().parent
            imported = file._replace(path=real(start / name.removeprefix("~/")))
            if not os.path.isfile(imported.path):
                # Most words with an @ are people, packages or decorators.
                if not name.endswith(".md"):
                    continue
                cause = "there is no such file"
            elif file.root and not imported.path.is_relative_to(file.root):
                cause = "it lies outside the project"
            elif imported.is_private():
                cause = "it may hold secrets"
            elif file.root and not self._is_readable(imported.path):
                cause = "a rule restricts reading it"
            elif depth == MAX_IMPORT_DEPTH:
                cause = f"imports nest at most {MAX_IMPORT_DEPTH} deep"
            elif len(self._imports | {imported.path}) > MAX_IMPORTS:
                cause = f"a session imports at most {MAX_IMPORTS} files"
            else:
                self._imports.add(imported.path)
                yield imported
                continue
            self._notify(_SKIPPED, f"Skipped the import @{name} in {file.path}: {cause}.")

    def _is_readable(self, path: Path) -> bool:
        """Return whether the rules let the model read its working copy of a file."""
        return self._may_read(self._working_root / self._relative(path))

    def _name(self, file: Source, depth: int) -> str:
        if file.root is None and not depth and file.path.name in ("AGENTS.md", "CLAUDE.md"):
            return "the user"
        return printable(str(self._relative(file.path)))

    def _relative(self, path: Path) -> Path:
        """Return a path from the project's root, or whole if it lies elsewhere."""
        if self._root and path.is_relative_to(self._root):
            return path.relative_to(self._root)
        return path


def _between(top: Path, path: Path) -> list[Path]:
    if not path.is_relative_to(top):
        return []
    names = path.parts[len(top.parts) :]
    return list(itertools.accumulate(names, lambda folder, name: folder / name, initial=top))


def _without_comments(text: str) -> str:
    """Drop the HTML comments that begin a line, which are notes between maintainers."""
    return re.sub(
        f"{_CODE}|({_COMMENT})", lambda match: "" if "-->" in (match[1] or "") else match[0], text
    )


def _patterns(value: str | list[str]) -> list[list[str]]:
    listed = re.findall(r"(?:\{[^{}]*+\}|[^,])+", value) if isinstance(value, str) else value
    patterns: list[str] = []
    for each in listed:
        if (expanded := expand_braces(each.strip(), MAX_PATTERNS - len(patterns))) is None:
            raise ValueError(f"its `paths` make over {MAX_PATTERNS:,} patterns")
        patterns += expanded
    return [[name for name in each.split("/") if name not in ("", ".")] for each in patterns]


def _applies(rule: _Rule, path: Path) -> bool:
    names = path.relative_to(rule.base).parts if path.is_relative_to(rule.base) else ()
    return bool(names) and any(matched_depths(pattern, names) for pattern in rule.patterns)
