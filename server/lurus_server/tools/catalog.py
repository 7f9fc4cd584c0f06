"""The built-in tools by name, and the description of a call that clients are sent.

A description depends only on the call and the working folder. So a replay, which has no tools at
hand, gives what was sent live.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_server.core.text import one_line, unquoted
from lurus_server.core.workspace import MAX_PATH_CHARS, real
from lurus_server.tools.agent import AgentTool
from lurus_server.tools.base import Tool
from lurus_server.tools.bash import Bash
from lurus_server.tools.file_tools import ApplyPatch, Edit, Glob, Grep, Read, Write
from lurus_server.tools.interaction import AskUser, ExitPlanMode
from lurus_server.tools.job import JobTool
from lurus_server.tools.skill import SkillTool
from lurus_server.tools.todos import TodoWrite
from lurus_server.tools.web_fetch import WebFetch

if TYPE_CHECKING:
    from lurus_protocol.events import CallDescription
    from lurus_server.core.messages import ToolCallBlock

MAX_TITLE_CHARS = 1000
MAX_PATHS = 400  # a patch takes 200 files, and may move each

BUILT_IN: dict[str, type[Tool]] = {
    "Read": Read,
    "Write": Write,
    "Edit": Edit,
    "apply_patch": ApplyPatch,
    "Bash": Bash,
    "Job": JobTool,
    "Grep": Grep,
    "Glob": Glob,
    "TodoWrite": TodoWrite,
    "WebFetch": WebFetch,
    "Agent": AgentTool,
    "Skill": SkillTool,
    "AskUser": AskUser,
    "ExitPlanMode": ExitPlanMode,
}


def declaration(name: str) -> type[Tool]:
    """Return the class that describes the calls of a tool. `Tool` itself describes all others."""
    return BUILT_IN.get(name, Tool)


def describe(call: ToolCallBlock, cwd: Path | str) -> CallDescription:
    """Describe a call, however malformed it is."""
    tool = declaration(call["name"])
    subject = tool.title(call["input"])
    if tool.kind in ("read", "edit"):
        subject = f" {subject}".replace(f" {cwd}/", " ")
    written = [path for path in tool.paths(call["input"])[:MAX_PATHS] if _is_usable(path)]
    description: CallDescription = {
        "kind": tool.kind,
        "title": one_line(f"{one_line(call['name'])} {subject}", MAX_TITLE_CHARS),
        "paths": list(dict.fromkeys(_absolute(path, cwd) for path in written)),
    }
    if tool.role:
        description["role"] = tool.role
    if body := tool.body(call["input"]):
        description["body"] = body
    return description


def _is_usable(path: str) -> bool:
    # $TMPDIR is another folder in each run, so a replay could not spell it out.
    is_scratch = path.partition("/")[0] in ("$TMPDIR", "${TMPDIR}")
    return len(path) <= MAX_PATH_CHARS and "\0" not in path and not is_scratch


def _absolute(path: str, cwd: Path | str) -> str:
    """Make a path absolute. Its links stay, since they may lead elsewhere by the next replay."""
    first, slash, rest = unquoted(path).partition("/")
    if first == "~":
        first = str(real(os.path.expanduser("~")))
    return codec.clean(os.path.normpath(os.path.join(cwd, first + slash + rest)))
