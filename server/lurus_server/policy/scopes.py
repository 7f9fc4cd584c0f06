"""The lasting decisions that an approval request offers, as the narrowest useful rules."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lurus_server.policy.access import Access
from lurus_server.policy.findings import CommandPart, Finding
from lurus_server.policy.places import Places
from lurus_server.policy.rulebook import Rulebook
from lurus_server.policy.rules import MAX_RULE_CHARS, literal
from lurus_server.policy.shell import tables
from lurus_server.policy.shell.expansion import is_known

if TYPE_CHECKING:
    from lurus_protocol.events import Scope

MAX_SCOPE_RULES = 10
_CONTAINERS = (("docker", "run"), ("podman", "run"))


def offer_scopes(access: Access, findings: Sequence[Finding], places: Places) -> tuple[Scope, ...]:
    """Return the scopes that an approval can be remembered for.

    `findings` are those that no rule allows yet. Nothing is offered unless it covers all.
    """
    if findings[0].category == "edit":
        rules = [_path_rule("Edit", folder, places, "/**") for folder in places.projects]
        return (_for_session("all edits in the project", rules),)
    if access.kind in ("network", "credential"):
        rules = [f"{access.tool}({access.target})"]
    elif access.kind == "mcp":
        rules = [access.tool] if re.fullmatch(r"mcp__[\w.-]+__[\w.-]+", access.tool) else []
    elif access.has_terminal:
        rules = _exact_rule(access, findings, places)
    else:
        rules = _covering_rules(access, findings, places)
    if not rules:
        return ()
    shown = ", ".join(rules)
    scopes: list[Scope] = [
        _for_session(shown, rules),
        {"decision": "allow_always", "description": f"Always allow {shown}", "rules": rules},
    ]
    # Programs ask for these again at each run. The model has been told not to repeat the others.
    if access.kind in ("network", "credential"):
        description = f"Deny {shown} for this session"
        scopes.append({"decision": "deny_session", "description": description, "rules": rules})
    return tuple(scopes)


def _exact_rule(access: Access, findings: Sequence[Finding], places: Places) -> list[str]:
    """Return the rule for just this command, as no wider one covers a terminal."""
    rule = f"Bash({literal(access.target.strip())})"
    if not access.target.strip() or not _can_keep(rule):
        return []
    trial = Rulebook(places, [{"allow": [rule]}])
    covered = (each.category == "command" and trial.allows(access, each) for each in findings)
    return [rule] if all(covered) else []


def _covering_rules(access: Access, findings: Sequence[Finding], places: Places) -> list[str]:
    """Return rules that allow all of the findings, or none if there are no such rules."""
    rules: list[str] = []
    trial = Rulebook(places, [])
    for finding in findings:
        if not trial.allows(access, finding):
            rule = _rule(finding, places)
            if not rule or not _can_keep(rule) or len(rules) == MAX_SCOPE_RULES:
                return []
            rules.append(rule)
            trial = Rulebook(places, [{"allow": rules}])
            if not trial.allows(access, finding):
                return []
    return rules


def _can_keep(rule: str) -> bool:
    return len(rule) <= MAX_RULE_CHARS and rule.isprintable() and is_known(rule)


def _for_session(shown: str, rules: list[str]) -> Scope:
    description = f"Allow {shown} for this session"
    return {"decision": "allow_session", "description": description, "rules": rules}


def _rule(finding: Finding, places: Places) -> str | None:
    if finding.category == "outside":
        path = finding.path
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        if not places.is_vast(folder):
            return _path_rule("Read", folder, places, "/**")
        return None if folder == path else _path_rule("Read", path, places)
    if finding.category != "command":
        return None
    if finding.part:
        return _command_rule(finding.part)
    if finding.use and not os.path.isdir(finding.path):
        return _path_rule("Edit" if finding.use == "write" else "Read", finding.path, places)
    return None


def _path_rule(tool: str, path: str, places: Places, suffix: str = "") -> str:
    inside = f"{path}/".startswith(f"{places.root}/")
    return f"{tool}({literal(path[len(places.root) :] if inside else f'/{path}')}{suffix})"


def _command_rule(part: CommandPart) -> str | None:
    length = _prefix_length(part.words)
    if length is None and part.has_input:
        return None  # its input may be the code that it runs
    words = (*part.variables, *part.words[:length])
    if not words or not all(word and word == " ".join(word.split()) for word in words):
        return None
    return f"Bash({literal(' '.join(words))}{'' if length is None else ' *'})"


def _prefix_length(words: Sequence[str], depth: int = 0) -> int | None:
    """Return how many words say what the command does; None if any prefix would allow too much."""
    if not words or depth > 3:
        return None
    name = os.path.basename(words[0])
    if wrapper := tables.wrapper_of(words):
        row, rest = wrapper
        inner = rest[row.skips :]
        plain = inner and not any(word.startswith("-") for word in rest[: row.skips + 1])
        length = _prefix_length(inner, depth + 1) if plain and not row.joins else None
        return length and len(words) - len(inner) + length
    operands = [word for word in words[1:3] if word and not word.startswith("-")]
    follows = list(words[1 : 1 + len(operands)]) == operands and bool(operands)
    if name in tables.HAVE_SUBCOMMANDS:
        if not follows or words[1] in ("exec", "eval") or words[:2] in _CONTAINERS:
            return None
        if words[1] in tables.GROUPS:
            return 3 if len(operands) == 2 else None
        return 2
    if name in tables.SHELLS or tables.family(name) in tables.INTERPRETERS:
        if list(words[1:2]) == ["-m"]:
            length = _prefix_length(words[2:], depth + 1)
            return length and 2 + length
        return 2 if follows and not words[1].startswith("/dev/") else None
    whole = name in tables.REMEMBERED_WHOLE or name in tables.DOWNLOADERS or name in tables.USAGES
    return None if (whole and name not in ("mkdir", "touch")) or "=" in words[0] else 1
