"""Turns the `hooks` of a settings file into those that can run, and names the others."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from lurus_protocol.errors import LurusError
from lurus_server.core.text import one_line
from lurus_server.policy.rules import right_case, split_rule
from lurus_server.project import Notify

if TYPE_CHECKING:
    from lurus_server.config.formats import Hook, HookGroup, HookTable

DEFAULT_TIMEOUT_SECONDS = 60
TOOL_GUARDS = ("PreToolUse", "PermissionRequest")
GUARDS = (*TOOL_GUARDS, "UserPromptSubmit")
TOOL_EVENTS = (*TOOL_GUARDS, "PostToolUse", "PostToolUseFailure")
EVENTS = (
    *TOOL_EVENTS, "SessionStart", "SessionEnd", "UserPromptSubmit", "Notification", "Stop",
    "SubagentStart", "SubagentStop", "PreCompact", "PostCompact",
)  # fmt: skip

_NAMES = r"[\w|, -]+"
_NO_SUBJECT = ("UserPromptSubmit", "Stop")
_CLAUDE_NAMES = {"Agent": "Task", "AskUser": "AskUserQuestion"}


class CompiledHook(NamedTuple):
    """One command of a settings file's `hooks`, and when it runs."""

    event: str
    matcher: re.Pattern[str] | None
    command: str
    timeout: float
    condition: str = ""  # a permission rule that the call must match
    in_background: bool = False
    status: str = ""
    lenient: bool = False  # it was written for Claude Code, where exit code 1 is only a warning
    confined: bool = False

    def matches(self, subject: str) -> bool:
        if self.matcher is None:
            return subject != "compact"  # a start-up hook is repeated only if it asks to be
        return any(map(self.matcher.search, {subject, _CLAUDE_NAMES.get(subject, subject)}))


def compile_table(table: HookTable, notify: Notify, *, confined: bool) -> Iterator[CompiledHook]:
    """Yield each hook that can run, and give one notice for all the others."""
    skipped: dict[str, None] = {}
    for event, groups in table.items():
        for group in groups:
            matcher = check_group(event, group)
            for name in _names_in(group.get("matcher", "")) if event in TOOL_EVENTS else ():
                if matcher and not matcher.search(tool := right_case(name)):
                    skipped[f"{event} for {tool} (its matcher says `{name}`)"] = None
            for hook in group["hooks"]:
                if cause := _unsupported(event, hook):
                    skipped[f"{event} ({cause})"] = None
                    continue
                yield CompiledHook(
                    event,
                    matcher,
                    command_of(hook),
                    hook.get("timeout", DEFAULT_TIMEOUT_SECONDS),
                    hook.get("if", "").strip(),
                    hook.get("async", False) or hook.get("asyncRewake", False),
                    one_line(hook.get("statusMessage", "")),
                    hook.get("lenient", False),
                    hook.get("sandbox", confined),
                )
    if skipped:
        notify("hook_skipped", f"These hooks will not run: {'; '.join(skipped)}.")


def check_group(event: str, group: HookGroup) -> re.Pattern[str] | None:
    """Return the group's matcher, or None if it matches everything. Raise for a mistake."""
    for hook in group["hooks"]:
        if hook["type"] == "command" and "command" not in hook:
            raise LurusError("invalid_settings", f"A {event} hook has no `command`. Add one.")
        if condition := hook.get("if", "").strip():
            split_rule(condition)
    source = group.get("matcher", "").strip()
    if source in ("", "*") or event in _NO_SUBJECT:
        return None
    if re.fullmatch(_NAMES, source):
        return re.compile(rf"\A(?:{'|'.join(_names_in(source))})\Z")
    try:
        return re.compile(source)
    except (re.error, RecursionError, OverflowError) as error:
        problem = f"The {event} hook matcher `{one_line(source)}` is a bad regex ({error})."
        raise LurusError("invalid_settings", f"{problem} Correct it in the settings.") from None


def commands_in(table: HookTable) -> list[str]:
    groups = [group for groups in table.values() for group in groups]
    return [command_of(hook) for group in groups for hook in group["hooks"]]


def command_of(hook: Hook) -> str:
    """Return the hook as a shell command. With `args`, each word stays one word."""
    if "args" not in hook:
        return hook.get("command", "")
    root = "${CLAUDE_PROJECT_DIR}"
    words = (word.split(root) for word in (hook.get("command", ""), *hook["args"]))
    return " ".join(f'"{root}"'.join(map(shlex.quote, parts)) for parts in words)


def _names_in(matcher: str) -> list[str]:
    """Return the names that a matcher lists, or none if it is a regular expression."""
    return re.findall(r"[\w-]+", matcher) if re.fullmatch(_NAMES, matcher.strip()) else []


def _unsupported(event: str, hook: Hook) -> str | None:
    if event not in EVENTS:
        return "lurus has no such event"
    if hook["type"] != "command":
        return f"its type is `{hook['type']}`, not `command`"
    if hook.get("shell", "bash") != "bash" and "args" not in hook:
        return "its `shell` is not bash"
    if hook.get("if") and event not in TOOL_EVENTS:
        return "`if` only applies to tool calls"
    return None
