"""Permission rules: their syntax, and what each one matches."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from lurus_protocol.errors import LurusError
from lurus_server.core.globs import matched_depths
from lurus_server.core.workspace import Workspace, within
from lurus_server.policy.access import excerpt, is_text

MAX_RULE_CHARS = 8192
PATH_TOOLS = ("Read", "Grep", "Glob", "Edit", "Write")
# Wildcards and quotes, and what would make a rule read as another command than it came from.
_SPECIAL = "\\*?\"'$`;&|<>(){}[]~#"
_TOOLS = {name.lower(): name for name in (*PATH_TOOLS, "Bash", "Agent", "Network", "Credential")}


class Rule:
    """A permission rule, written `Tool` or `Tool(pattern)`."""

    def __init__(self, text: str, workspace: Workspace, *, allows: bool) -> None:
        self.text = text = text.strip()
        self.tool, self.pattern = split_rule(text)
        self.paths: list[PathPattern] = []
        self.exact = False
        self._globs = ["*"]
        if self.pattern is None:
            return
        if self.tool in PATH_TOOLS:
            self.paths = _path_patterns(self.pattern, workspace, allows)
            return
        names_host = self.tool == "WebFetch" and self.pattern.startswith("domain:")
        if self.tool == "Network" or names_host:
            self.pattern = self.pattern.lower().removesuffix(".")
        pattern = self.pattern
        if self.tool != "Credential" and not names_host:
            pattern = re.sub(r"(?<!\\):\*$", " *", pattern)
        glob, self.exact = _glob(_unquoted(pattern) if self.tool == "Bash" else pattern, "*")
        # `npm test *` covers a bare `npm test`, but not `npm testify`.
        self._globs = [glob, glob.removesuffix(" *")]
        if self.tool == "Credential":  # `gh` covers `gh:github.com`
            self._globs.append(f"{glob}:*")

    def names(self, tool: str) -> bool:
        if "*" in self.tool:
            return fnmatchcase(tool, self.tool)
        whole_server = self.tool.startswith("mcp__") and self.tool.count("__") == 1
        return tool == self.tool or (whole_server and tool.startswith(f"{self.tool}__"))

    def matches(self, text: str) -> bool:
        return any(fnmatchcase(text, glob) for glob in self._globs)

    def covers(self, path: str) -> bool:
        return self.pattern is None or any(pattern.covers(path) for pattern in self.paths)


class PathPattern:
    """A folder or file, and the globs for the names below it. It covers all under a match."""

    def __init__(self, base: str, globs: Sequence[str], *, fold: bool) -> None:
        self.base = base
        self.globs = globs
        self._fold = str.lower if fold else str

    def covers(self, path: str) -> bool:
        path, base, *globs = map(self._fold, (path, self.base, *self.globs))
        names = path[len(base) :].strip("/").split("/")
        return within(path, base) and bool(matched_depths(globs, names))


def literal(text: str) -> str:
    """Escape `text` into a pattern that matches nothing else."""
    return "".join(f"\\{c}" if c in _SPECIAL else c for c in text)


def right_case(tool: str) -> str:
    """Return a name as it is spelt, if it is a tool's that differs only in case."""
    return _TOOLS.get(tool.lower(), tool)


def split_rule(text: str) -> tuple[str, str | None]:
    """Return a rule's tool and pattern, or raise if it is no rule."""
    tool, opened, rest = text.partition("(")
    tool, pattern = tool.strip(), rest[:-1].strip()
    if len(text) > MAX_RULE_CHARS:
        problem = f"it is longer than {MAX_RULE_CHARS:,} characters. Shorten it with a *"
    elif not re.fullmatch(r"[\w.*-]+", tool):
        problem = "it must start with a tool's name. Write it like Bash(npm test *) or Read(./.env)"
    elif right_case(tool) != tool:
        problem = f"the tool is called {right_case(tool)}. Correct the name"
    elif opened and not rest.endswith(")"):
        problem = "it must end with the closing parenthesis. Give each rule its own entry"
    elif opened and (not pattern or tool.startswith("mcp__")):
        problem = f"the parentheses would match nothing. Write {tool} alone to cover every call"
    elif tool == "Network" and ("/" in pattern or pattern.count(":") == 1):
        problem = "it must name a host without scheme, port or path, as in Network(*.example.com)"
    elif not is_text(text):
        problem = "it holds a character that no command or path can. Remove that"
    else:
        return tool, pattern if opened else None
    raise LurusError(
        "invalid_settings", f'The permission rule "{excerpt(text)}" is wrong: {problem}.'
    )


def _unquoted(command: str) -> str:
    """Remove the quotes from a command.

    Commands are compared as their arguments, joined by single spaces.
    """

    def plain(match: re.Match[str]) -> str:
        if match[0].isspace():
            return " "
        return match[0] if match[0].startswith("\\") else match[0][1:-1]

    return re.sub(r"""\\[\s\S]|"(?>[^"\\]|\\.)*+"|'[^']*+'|\s+""", plain, command)


def _glob(pattern: str, wildcards: str) -> tuple[str, bool]:
    """Return the pattern for `fnmatch`, and whether it is free of wildcards."""
    glob, exact = [], True
    for token in re.findall(r"\\[^\w]|[\s\S]", pattern):
        if token in wildcards:
            exact = False
        is_literal_wildcard = token not in wildcards and token[-1] in "*?["
        glob.append(f"[{token[-1]}]" if is_literal_wildcard else token[-1])
    return "".join(glob), exact


def _path_patterns(pattern: str, workspace: Workspace, allows: bool) -> list[PathPattern]:
    root = str(workspace.root)
    if pattern.startswith("//"):
        anchors = ["/"]
    elif pattern == "~" or pattern.startswith("~/"):
        anchors, pattern = [str(workspace.user_home)], pattern[1:]
    elif pattern.startswith("/"):
        anchors = [root]
    else:
        anchors = [root, str(workspace.cwd)]
        if "/" not in pattern.rstrip("/") and pattern not in (".", ".."):
            pattern = f"**/{pattern}"  # a bare name counts at any depth, as in .gitignore
    names = [name for name in pattern.split("/") if name]
    fixed = []
    while names and _glob(names[0], "*?")[1]:
        fixed.append(re.sub(r"\\([^\w])", r"\1", names.pop(0)))
    globs = [_glob(name, "*?")[0] for name in names]
    bases = {os.path.normpath(os.path.join(anchor, *fixed)) for anchor in anchors}
    # A link in a cloned project must not carry an allow rule to somewhere else.
    bases |= {os.path.realpath(b) for b in bases if not (allows and within(b, root))}
    return [PathPattern(base, globs, fold=not allows) for base in bases]
