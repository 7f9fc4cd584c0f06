"""What a tool call wants to do, and what the policy says to it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from lurus_protocol.common import Category
    from lurus_protocol.events import Scope

Kind = Literal[
    "read",  # target: a file or folder to read, list or search
    "write",  # target: a file
    "command",  # target: a shell command
    "unsandboxed",  # target: a shell command that is to run outside the sandbox
    "network",  # target: a host
    "credential",  # target: its name, such as `gh:github.com`
    "mcp",  # target: the tool's name
    "agent",  # target: the subagent's name
    "plan",  # target: the plan, whose approval switches to agent mode
    "none",  # nothing to judge but rules that name the tool; target: a few words for the user
]

ROUTINE = (None, "edit", "command", "mcp")  # the categories that an unattended client allows


class Access(NamedTuple):
    tool: str
    kind: Kind
    target: str  # as the model wrote it
    verb: str = ""  # for the user, where the name of the tool would mislead


class Verdict(NamedTuple):
    outcome: Literal["allow", "ask", "deny"]
    category: Category | None = None  # None only with `allow`
    reason: str = ""  # one sentence, for the user and the model
    scopes: tuple[Scope, ...] = ()
    by_rule: bool = False  # a rule in settings decided, which no hook may overrule
