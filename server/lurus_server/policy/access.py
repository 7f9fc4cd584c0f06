"""What a tool call wants to do, and what the policy says to it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    from lurus_protocol.common import Category
    from lurus_protocol.events import Scope

Kind = Literal[
    "read",  # target: a file or folder to read, list or search
    "write",  # target: a file
    "command",  # target: a shell command
    "unsandboxed",  # target: a shell command that is to run outside the sandbox
    "input",  # target: keys for a program in a terminal, where no shell reads them
    "network",  # target: a host
    "credential",  # target: its name, such as `gh:github.com`
    "mcp",  # target: the tool's name
    "agent",  # target: the subagent's name
    "plan",  # target: the plan, whose approval switches to agent mode
    "none",  # nothing to judge but rules that name the tool; target: a few words for the user
]

ROUTINE = (None, "edit", "command", "mcp")  # the categories that an unattended client allows


class Access(NamedTuple):
    """What one tool call wants to do."""

    tool: str
    kind: Kind
    target: str  # as the model wrote it
    verb: str = ""  # for the user, where the name of the tool would mislead
    has_terminal: bool = False  # the command will take typed input
    earlier: tuple[str, ...] = ()  # the commands that the same shell has run before


class Verdict(NamedTuple):
    """The policy's answer to an access."""

    outcome: Literal["allow", "ask", "deny"]
    category: Category | None = None  # None only with `allow`
    reason: str = ""  # one sentence, for the user and the model
    scopes: tuple[Scope, ...] = ()
    by_rule: bool = False  # a rule in settings decided, which no hook may overrule


class Grants(Protocol):
    """The way in which one running call asks for more than it was approved for."""

    async def reach(self, host: str) -> None:
        """Get leave to connect to `host`, asking the user where needed.

        Without leave it raises, and the call ends as denied: let that exception pass.
        """

    async def refusal(self, access: Access, verdict: Verdict) -> str | None:
        """Return why an access is refused, or None. The call goes on either way."""


def host_access(host: str) -> Access:
    return Access("Network", "network", host)


def credential_access(name: str) -> Access:
    return Access("Credential", "credential", name)


def excerpt(text: str) -> str:
    """Return `text` shortened and on one line, to stand in the reason of a verdict."""
    shown = "".join(c if c.isprintable() and c not in "\ufffb\ufffc" else "…" for c in text[:120])
    return f"{shown}…" if len(text) > 120 else shown


def is_text(text: str) -> bool:
    """Return whether a command or a path can hold this: no NUL, and no lone surrogate."""
    return not re.search("[\0\ud800-\udfff]", text)
