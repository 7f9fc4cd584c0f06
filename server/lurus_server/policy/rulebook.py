"""Applying a session's deny, ask and allow rules to the findings of a tool call."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Literal

from lurus_server.core.sensitive import is_secret_name
from lurus_server.core.workspace import within
from lurus_server.policy.access import Access
from lurus_server.policy.findings import CHANGES, CommandPart, Finding, judge_path
from lurus_server.policy.places import Places
from lurus_server.policy.rules import PATH_TOOLS, PathPattern, Rule
from lurus_server.policy.shell.tables import RUNNERS, family

if TYPE_CHECKING:
    from lurus_server.config.formats import Permissions

_GUARDED = ("secret", "dangerous", "protected")


class Rulebook:
    """The deny, ask and allow rules in force. Deny and ask match loosely, and allow narrowly."""

    def __init__(self, places: Places, permissions: Sequence[Permissions]) -> None:
        self._places = places

        def rules(effect: Literal["deny", "ask", "allow"]) -> list[Rule]:
            texts = [text for layer in permissions for text in layer.get(effect, ())]
            return [Rule(text, places.workspace, allows=effect == "allow") for text in texts]

        self._deny, self._ask, self._allow = rules("deny"), rules("ask"), rules("allow")
        self._restrictions = self._deny + self._ask

    def deny_rule_for(self, access: Access, findings: Sequence[Finding]) -> str | None:
        return next((rule.text for rule in self._deny if _stops(rule, access, findings)), None)

    def denies_every_call(self, tool: str) -> bool:
        return any(rule.pattern is None and rule.names(tool) for rule in self._deny)

    def ask_rule_for(self, access: Access, findings: Sequence[Finding]) -> str | None:
        return next((rule.text for rule in self._ask if _stops(rule, access, findings)), None)

    def restricts(self, tool: str, finding: Finding) -> bool:
        """Return whether a rule restricts the finding's path.

        A rule for the whole tool was applied to the call already.
        """
        return any(rule.paths and _stops_path(rule, tool, finding) for rule in self._restrictions)

    def watches(self, path: str) -> bool:
        return any(rule.paths and rule.covers(path) for rule in self._restrictions)

    def allows_all(self, tool: str) -> bool:
        """Return whether a rule allows every use of `tool`, and none restricts any."""
        allowed = any(r.tool == tool and r.pattern in (None, "*") for r in self._allow)
        return allowed and not any(rule.names(tool) for rule in self._restrictions)

    def allows(self, access: Access, finding: Finding) -> bool:
        if access.kind in ("unsandboxed", "plan"):
            return False  # these are the user's to decide, each time
        if access.kind in ("network", "credential"):  # which no rule for all tools covers
            return any(r.tool == access.tool and r.matches(access.target) for r in self._allow)
        if finding.use and self.allows_path(access.tool, finding):
            return True
        rules = [rule for rule in self._allow if rule.names(access.tool)]
        if access.kind == "mcp":
            return bool(rules)
        return access.kind == "command" and any(_allows_command(r, access, finding) for r in rules)

    def allows_path(self, tool: str, finding: Finding) -> bool:
        rules = [rule for rule in self._allow if _applies_to(rule, tool, finding)]
        if finding.category not in _GUARDED:
            return any(rule.covers(finding.path) for rule in rules)
        patterns = [pattern for rule in rules for pattern in rule.paths]
        return any(p.covers(finding.path) and self._is_specific(p, finding) for p in patterns)

    def _is_specific(self, pattern: PathPattern, finding: Finding) -> bool:
        """Return whether the pattern spells out the very thing that makes the path guarded."""
        place = self._places.classify_path(finding.path)
        if finding.category == "secret" and place not in ("state", "store"):
            last = pattern.globs[-1] if pattern.globs else os.path.basename(pattern.base)
            return is_secret_name(last.replace("*", ""))
        if self._places.is_vast(pattern.base) or not finding.use:
            return False
        use = "write" if finding.use == "delete" else finding.use
        at_base = judge_path(self._places, use, pattern.base, "/", shell=False)
        return at_base.category == finding.category


def _applies_to(rule: Rule, tool: str, finding: Finding) -> bool:
    if rule.tool not in PATH_TOOLS:
        return False
    if finding.use in CHANGES:
        return rule.tool in ("Edit", tool) or (rule.tool == "Write" and rule.pattern is not None)
    return rule.tool in ("Read", tool)


def _stops(rule: Rule, access: Access, findings: Sequence[Finding]) -> bool:
    may_be_run = access.kind == "input" and rule.names("Bash")
    if (rule.names(access.tool) or may_be_run) and not rule.paths:
        parts = {finding.part for finding in findings if finding.part}
        spellings = (text for part in parts for text in _spellings(part))
        if rule.matches(access.target.strip()) or any(map(rule.matches, spellings)):
            return True
    return any(_stops_path(rule, access.tool, finding) for finding in findings if finding.use)


def _stops_path(rule: Rule, tool: str, finding: Finding) -> bool:
    # An edit shows the file's text and a move renames it, so a Read rule stops those as well.
    if not (_applies_to(rule, tool, finding) or (rule.tool == "Read" and rule.paths)):
        return False
    if rule.pattern is None:
        return tool != "Bash" or finding.use != "list"
    if rule.covers(finding.path) or rule.covers(finding.written):
        return True
    # A command that descends into a folder reaches the files that rules name under it.
    return (
        finding.use in ("search", "delete")
        and _applies_to(rule, tool, finding)
        and any(_lies_under(pattern, finding) for pattern in rule.paths)
    )


def _lies_under(pattern: PathPattern, finding: Finding) -> bool:
    masked = finding.use == "search" and is_secret_name(os.path.basename(pattern.base))
    return (
        list(pattern.globs) in ([], ["*"], ["**"])
        and not masked
        and within(pattern.base, finding.path)
        and os.path.exists(pattern.base)
    )


def _spellings(part: CommandPart) -> Iterator[str]:
    """Yield the forms of a command that deny and ask rules are compared with.

    These include it without its folder, and without options before a subcommand.
    """
    if not part.words:
        return
    name, *arguments = part.words
    yield part.text
    yield " ".join(part.words)
    name = os.path.basename(name)
    yield " ".join((name, *arguments))
    for index, word in islice(enumerate(arguments), 16):
        if word.startswith("-"):
            yield " ".join((name, *arguments[index + 1 :]))
            yield " ".join((name, *arguments[index + 2 :]))
        elif not index or not arguments[index - 1].startswith("-"):
            break


def _allows_command(rule: Rule, access: Access, finding: Finding) -> bool:
    whole = rule.exact and "\\" not in rule.text and access.target.strip() == rule.pattern
    if finding.category != "command" and finding.use:
        # The same words lead elsewhere after a `cd` or a new link, so a place needs a path rule.
        name = os.path.basename(finding.path)
        return whole and finding.category == "secret" and is_secret_name(name) and name in rule.text
    if whole or (finding.category == "command" and rule.pattern in (None, "*")):
        return True
    part = finding.part
    if finding.category != "command":
        return bool(part and rule.exact and not part.has_input and rule.matches(part.text))
    # What a wrapper runs is covered by a rule that goes on to name it, as `uv run pytest *` does.
    inner = part
    while part:
        if rule.matches(part.text) and (part is inner or _reaches(rule, inner)):
            return True
        part = part.wrapper
    return False


def _reaches(rule: Rule, inner: CommandPart | None) -> bool:
    """Return whether a rule for a wrapper also covers the command that it runs.

    `uv run *` means whatever uv runs, but `git *` does not mean what `git rebase -x` does.
    """
    words = (rule.pattern or "*").replace(":*", " *").split()
    named = bool(inner and inner.words and inner.words[0] in words[1:])
    return rule.exact or named or family(os.path.basename(words[0])) in RUNNERS
