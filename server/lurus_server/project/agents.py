"""Custom agents: what a Markdown file says about a subagent."""

from __future__ import annotations

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lurus_server.config.home import Home
from lurus_server.core.text import one_line
from lurus_server.project import OUR_TOOL_NAMES, Notify
from lurus_server.project.frontmatter import FrontMatter
from lurus_server.project.sources import (
    AT_ROOT,
    MAX_DESCRIPTION_CHARS,
    ProjectView,
    Source,
    checked_name,
    load_definitions,
    markdown_files,
)

if TYPE_CHECKING:
    from lurus_protocol.common import Effort

# Other agents know a level between `high` and `max`.
_EFFORTS: dict[str, Effort | None] = {
    "": None, "low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "max",
}  # fmt: skip
_TOOL = r"[\s,]*([\w.*-]+)(\([^()]*\))?[\s,]*"
_UNSUPPORTED = ("hooks", "skills", "mcpServers", "memory", "isolation", "background")


class AgentDefinition(NamedTuple):
    """A kind of subagent: its prompt, and the limits that it works within."""

    name: str
    description: str
    prompt: str
    tools: frozenset[str] | None = None  # None for all of the parent's
    disallowed_tools: frozenset[str] = frozenset()
    model: str | None = None  # None for the parent's
    effort: Effort | None = None
    max_turns: int | None = None
    read_only: bool = False  # it works in ask mode, whatever its parent's is
    ignored: tuple[str, ...] = ()  # the keys of its file that have no effect here

    @property
    def mcp_tools(self) -> list[str]:
        return [name for name in self.tools or () if name.startswith("mcp__")]

    def unusable(self, available: Collection[str]) -> str | None:
        """Return the problem if it lists tools, and none of them is `available`."""
        if not self.tools or len(missing := self.missing(available)) < len(self.tools):
            return None
        problem = f"The agent {self.name} lists only tools that it cannot have here"
        return f"{problem} ({', '.join(missing)}). Correct `tools` in its file."

    def missing(self, available: Collection[str]) -> list[str]:
        """List the names in `tools` that stand for none of the `available` tools."""
        listed = sorted(self.tools or ())
        return [name for name in listed if not any(_covers([name], tool) for tool in available)]

    def allows(self, tool_name: str) -> bool:
        listed = self.tools is None or _covers(self.tools, tool_name)
        return listed and not _covers(self.disallowed_tools, tool_name)


def _covers(patterns: Collection[str], tool_name: str) -> bool:
    """Return whether a pattern names the tool. `mcp__SERVER` stands for all of that server's."""
    return any(fnmatchcase(tool_name, p) or tool_name.startswith(f"{p}__") for p in patterns)


def load_agents(
    home: Home, root: Path | None, notify: Notify, view: ProjectView = AT_ROOT
) -> list[AgentDefinition]:
    """Load the agents. A project's hides the user's of the same name."""

    def define(_folder: Source, file: Source) -> AgentDefinition:
        head = FrontMatter(file.read())
        agent = _define(file, head)
        if narrowed := [name + rule for name, rule in _tool_list(head, "tools") or () if rule]:
            problem = f"{file.path}: `tools` takes whole tools, so {narrowed[0]} grants nothing."
            notify("agent_tool_ignored", f"{problem} Name the tool and limit it by a rule.")
        return agent

    folders = view.markdown_folders(home, root, "agents")
    return load_definitions(folders, markdown_files, define, notify, "agent_skipped")


def _define(file: Source, head: FrontMatter) -> AgentDefinition:
    name = checked_name(head.text("name") or file.path.stem)
    if not (description := head.prose("description")):
        raise ValueError("its front matter has no `description`")
    mode = head.text("permissionMode")
    tools = _tool_list(head, "tools")
    model, effort, turns = head.text("model"), head.text("effort").lower(), head.text("maxTurns")
    if not model.isprintable():
        raise ValueError("`model` is not a name on one line")
    if effort not in _EFFORTS:
        raise ValueError("`effort` is not low, medium, high or max")
    if turns and not re.fullmatch(r"[1-9][0-9]{0,8}", turns):
        raise ValueError("`maxTurns` is not a whole number from 1 to 999999999")
    ignored = head.given(*_UNSUPPORTED)
    if mode not in ("", "default", "plan"):
        ignored += ("permissionMode",)
    return AgentDefinition(
        name,
        one_line(description, MAX_DESCRIPTION_CHARS),
        head.body,
        # A part of a tool, as in `Bash(git *)`, is read the way that grants less.
        tools=None if tools is None else frozenset(tool for tool, rule in tools if not rule),
        disallowed_tools=frozenset(tool for tool, _ in _tool_list(head, "disallowedTools") or ()),
        model=model if model == "local" or all(model.partition("/")) else None,
        effort=_EFFORTS[effort],
        max_turns=int(turns) if turns else None,
        read_only=mode == "plan",
        ignored=ignored,
    )


def _tool_list(head: FrontMatter, key: str) -> list[tuple[str, str]] | None:
    """Return each tool's name with what follows it in brackets, or None if `key` has no value."""
    if (value := head.value(key)) == "":
        return None
    text = value if isinstance(value, str) else ",".join(value)
    tools, position, pattern = [], 0, re.compile(_TOOL)
    while position < len(text):
        if not (match := pattern.match(text, position)):
            raise ValueError(f"`{key}` is not a list of tool names, such as `Read, Grep`")
        tools.append((OUR_TOOL_NAMES.get(match[1], match[1]), match[2] or ""))
        position = match.end()
    return tools
