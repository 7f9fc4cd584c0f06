"""Takes the rules and hooks from Claude Code's settings files, and names what it leaves."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.config.home import Home
from lurus_server.core.text import one_line
from lurus_server.core.validation import ValidationError, explain, validator
from lurus_server.policy.rules import split_rule
from lurus_server.project import Notify
from lurus_server.project.hook_table import check_group
from lurus_server.project.sources import Source

if TYPE_CHECKING:
    from lurus_protocol.common import Json, Permissions
    from lurus_server.config.formats import UserSettings

_RENAMED = {"Task": "Agent", "AskUserQuestion": "AskUser"}
_OF_FILES = {"MultiEdit": "Edit", "NotebookEdit": "Edit", "NotebookRead": "Read"}
_HOOK_KEYS = (
    "type", "command", "args", "timeout", "if", "async", "asyncRewake", "shell", "statusMessage",
)  # fmt: skip
_NAMED = 12


class ClaudeSettings:
    """The files' content together. Another program owns them, so a bad entry spoils no other."""

    def __init__(self, files: Sequence[Source]) -> None:
        self.rules: dict[str, list[str]] = {"deny": [], "ask": [], "allow": []}
        self.hooks: dict[str, list[Json]] = {}
        self.problems: list[str] = []  # what cannot be used as it is written
        self.unused: list[str] = []  # what lurus has no use for
        self.origin = " and ".join(f".claude/{file.path.name}" for file in files)
        disabled = False
        for file in files:
            content = self._read(file)
            disabled = content.pop("disableAllHooks", disabled) is True
            self._take(file, content)
        if disabled:
            self.hooks = {}

    def restrictions(self, notify: Notify, unused: Sequence[str]) -> Permissions:
        """Return the rules that need no consent, and give a notice of all that is passed over."""
        problems = self.problems[:_NAMED]
        if len(self.problems) > _NAMED:
            problems.append(f"And {len(self.problems) - _NAMED} more.")
        if problems:
            notify("config_ignored", " ".join(problems))
        for text in unused:
            notify("config_ignored", text)
        rules: Any = {kind: self.rules[kind] for kind in ("deny", "ask") if self.rules[kind]}
        return rules  # type: ignore[no-any-return]

    def left_to_claude(self, own: UserSettings) -> list[str]:
        """Name what the user granted to Claude Code alone, unless they have chosen for lurus."""
        left = []
        if self.hooks and "hooks" not in own:
            left.append("`hooks`")
        if self.rules["allow"] and "allow" not in own.get("permissions", {}):
            left.append("`allow`")
        problem = f"lurus does not take {' or '.join(left)} from ~/{self.origin}."
        return [f"{problem} Give that key, even empty, in lurus's own settings."] if left else []

    def _read(self, file: Source) -> Json:
        text = ""
        try:
            text = file.read()
            content = codec.loads(text.strip() or "{}")
            if not isinstance(content, dict) or codec.too_deep(content):
                raise ValueError("it is not an object of settings")
        except ValueError as cause:
            if '"deny"' in text or '"ask"' in text:  # going on would do what the file forbids
                problem = f"Cannot use the rules in {file.path}: it is not valid JSON ({cause})."
                raise LurusError("invalid_settings", f"{problem} Correct the file.") from None
            self.problems.append(file.skipped(cause))
            return {}
        return content

    def _take(self, file: Source, content: Json) -> None:
        permissions = self._section(file, content, "permissions", dict)
        for kind, rules in self.rules.items():
            for written in self._section(file, permissions, kind, list):
                try:
                    rules.append(_translated(written))
                except LurusError as error:
                    self.problems.append(f"Skipped a rule of `{kind}` in {file.path}. {error}")
        table = self._section(file, content, "hooks", dict)
        for event in list(table):
            for group in self._section(file, table, event, list):
                if problem := _fault(event, group):
                    where = f"a {one_line(event, 40)} hook in {file.path}"
                    self.problems.append(f"Skipped {where}: {problem}.")
                else:
                    self.hooks.setdefault(event, []).append(_known_keys(group))
        left = [*content, *(f"permissions.{key}" for key in permissions)]
        if names := [one_line(key, 40) for key in left if not key.startswith(("$", "_", "//"))]:
            listed = ", ".join(names[:_NAMED]) + (" and more" if len(names) > _NAMED else "")
            self.unused.append(f"lurus does not use these settings of {file.path}: {listed}.")

    def _section(self, file: Source, parent: Json, key: str, kind: type) -> Any:
        if isinstance(value := parent.pop(key, None), kind):
            return value
        if kind is list and isinstance(value, str):
            return [value]
        if value is not None:
            shape = "a list" if kind is list else "an object"
            self.problems.append(f"Skipped `{one_line(key, 40)}` in {file.path}: use {shape}.")
        return kind()


def read_claude_settings(home: Home, root: Path | None) -> ClaudeSettings | None:
    """Read Claude Code's settings for a project, or else the user's own, if there are any."""
    folder = Source((root or home.user_home) / ".claude", home, root)
    names = ("settings.json", "settings.local.json") if root else ("settings.json",)
    files = [file for file in map(folder.child, names) if file.exists()]
    return ClaudeSettings(files) if files else None


def merge(parts: Json) -> Json:
    """Add the consented parts from Claude Code's files to the project's own, by their keys."""
    settings, hooks = dict(parts.get("settings", {})), dict(parts.get("hooks", {}))
    if "claude_settings" in parts:
        rules = settings.get("permissions", {})
        allow = [*rules.get("allow", ()), *parts["claude_settings"]["permissions"]["allow"]]
        settings["permissions"] = rules | {"allow": allow}
    for event, groups in parts.get("claude_hooks", {}).items():
        marked = [g | {"hooks": [each | {"lenient": True} for each in g["hooks"]]} for g in groups]
        hooks[event] = [*hooks.get(event, ()), *marked]
    return parts | {"settings": settings, "hooks": hooks}


def _translated(rule: object) -> str:
    """Return the rule in our tools' names, or raise if it is none."""
    if not isinstance(rule, str):
        raise LurusError("invalid_settings", "It is not a string.")
    tool, pattern = split_rule(rule.strip())
    if tool.startswith("Notebook"):
        pattern = pattern or "*.ipynb"
    tool = _RENAMED.get(tool, _OF_FILES.get(tool, tool) if pattern else tool)
    return f"{tool}({pattern})" if pattern else tool


def _known_keys(group: Json) -> Json:
    """Drop the keys that cannot change what runs, so that a comment does not cost a guard."""
    known = {key: group[key] for key in ("matcher", "hooks") if group.get(key) is not None}
    if isinstance(hooks := known.get("hooks"), list) and all(isinstance(h, dict) for h in hooks):
        known["hooks"] = [{key: hook[key] for key in _HOOK_KEYS if key in hook} for hook in hooks]
    return known


def _fault(event: str, group: object) -> str | None:
    if not isinstance(group, dict):
        return "it is not an object"
    known: Any = _known_keys(group)
    try:
        validator("project_settings").validate_python({"hooks": {event: [known]}}, strict=True)
        check_group(event, known)
    except ValidationError as error:
        unknown_event = error.errors()[0]["loc"][-1] == "[key]"
        return "lurus has no such event" if unknown_event else explain(error)
    except LurusError as error:
        return error.message.rstrip(".")
    return None
