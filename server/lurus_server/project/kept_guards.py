"""Keeps a project's rules and guard hooks in force after the agent has changed them."""

from __future__ import annotations

import contextlib
import os
import shlex
from typing import TYPE_CHECKING, Any

from lurus_protocol.errors import LurusError
from lurus_server.core.sensitive import CONFIGURATION
from lurus_server.project import Notify
from lurus_server.project.hook_table import GUARDS, command_of
from lurus_server.project.provenance import run_by, script_digests
from lurus_server.project.trust import Project, ProjectConfig

if TYPE_CHECKING:
    from lurus_protocol.common import Permissions
    from lurus_server.config.formats import HookTable, KeptGuards

_REMEDY = "Run `lurus trust` to see and accept the change."


async def kept_rules(
    project: Project, config: ProjectConfig, notify: Notify, *, skipped: bool
) -> Permissions:
    """Return the project's last `deny` and `ask` rules, where the user has not let them go.

    That is while its settings are `skipped` for lack of consent, or are a command's work.
    """
    stored: Any = project.record.read().get("rules", {})
    layers: list[Any] = [config.settings.get("permissions", {})]
    if project.claude_settings:
        layers.append(project.claude_settings.rules)
    now: Any = {
        kind: [rule for p in layers for rule in p.get(kind, ())] for kind in ("deny", "ask")
    }
    if skipped or project.written_files().intersection(CONFIGURATION) - {".mcp.json"}:
        kept: Any = {kind: [r for r in stored.get(kind, ()) if r not in now[kind]] for kind in now}
        if count := sum(map(len, kept.values())):
            problem = f"The project's settings changed, and {count} earlier rules stay in force."
            notify("rules_kept", f"{problem} {_REMEDY}")
        return kept  # type: ignore[no-any-return]
    if (now := {kind: rules for kind, rules in now.items() if rules}) != stored:
        with contextlib.suppress(LurusError):  # a read-only home
            async with project.record.edit() as record:
                record["rules"] = now
    return {}


async def with_kept_guards(project: Project, config: ProjectConfig, notify: Notify) -> HookTable:
    """Return the hooks in force, and the last guards whose loss the user has not accepted."""
    stored = project.record.read().get("guards")
    guards = {event: groups for event, groups in config.hooks.items() if event in GUARDS}
    if stored and project.written_files() - {".mcp.json"}:
        may_run = project.had_consent(stored["parts"])
        if may_run and (table := _restored(stored, config.hooks, project)) != config.hooks:
            problem = "The project's hooks changed; its guards stay in force."
            notify("rules_kept", f"{problem} {_REMEDY}")
            return table
        if not guards:  # a later run may have the consent that this one lacks
            return config.hooks
    now: KeptGuards | None = None
    if guards:
        parts = [part for part in config.parts if part.name == "hooks"]
        scripts = script_digests(project.root, (name for part in parts for name in part.scripts))
        now = {"hooks": guards, "parts": [part.digest for part in parts], "scripts": scripts}
    if now != stored:
        with contextlib.suppress(LurusError):  # a read-only home
            async with project.record.edit() as record:
                record.pop("guards", None)
                if now:
                    record["guards"] = now
    return config.hooks


def _restored(stored: KeptGuards, hooks: HookTable, project: Project) -> HookTable:
    now = script_digests(project.root, stored["scripts"])
    changed = {os.path.normpath(name) for name in now if now[name] != stored["scripts"][name]}
    table = dict(hooks)
    for event, groups in stored["hooks"].items():
        lost: Any = [
            group | {"hooks": [_or_refusal(hook, changed, project) for hook in group["hooks"]]}
            for group in groups
            if group not in hooks.get(event, ())
        ]
        if lost:
            table[event] = [*hooks.get(event, ()), *lost]
    return table


def _or_refusal(hook: Any, changed: set[str], project: Project) -> Any:
    """Return a guard that blocks in the place of one whose script has changed."""
    runs = {os.path.relpath(project.root / word, project.root) for word in run_by(command_of(hook))}
    if not (names := sorted(runs & changed)):
        return hook
    reason = f"The project's guard {names[0]} was changed in an earlier session. {_REMEDY}"
    kept = {key: value for key, value in hook.items() if key != "args"}
    return kept | {"command": f"echo {shlex.quote(reason)} >&2; exit 2"}
