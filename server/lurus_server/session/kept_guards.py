"""Keeps a project's guard hooks in force after the agent has removed or changed them."""

from __future__ import annotations

import contextlib
import os
import shlex
from typing import TYPE_CHECKING, Any

from lurus_protocol.errors import LurusError
from lurus_server.extensions.hooks import GUARDS
from lurus_server.session.provenance import script_digests, written_files

if TYPE_CHECKING:
    from lurus_server.config.formats import HookTable, KeptGuards
    from lurus_server.config.home import Home
    from lurus_server.extensions import Notify
    from lurus_server.session.trust import Project, ProjectConfig

_REMEDY = "Run `lurus trust` to see and accept the change."


async def with_kept_guards(
    home: Home, project: Project, config: ProjectConfig, notify: Notify
) -> HookTable:
    """Returns the hooks in force, and the last guards whose loss the user has not accepted."""
    document = home.project_record(project.root)
    stored = document.read().get("guards")
    guards = {event: groups for event, groups in config.hooks.items() if event in GUARDS}
    if stored and written_files(home, project.root) - {".mcp.json"}:
        may_run = project.had_consent(stored["parts"])
        if may_run and (table := _restored(stored, config.hooks, project)) != config.hooks:
            notify(
                "rules_kept", f"The project's hooks changed; its guards stay in force. {_REMEDY}"
            )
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
            async with document.edit() as record:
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
    """Returns a guard that blocks in the place of one whose script has changed."""
    from lurus_server.extensions.hook_table import command_of
    from lurus_server.extensions.scripts import run_by

    runs = {os.path.relpath(project.root / word, project.root) for word in run_by(command_of(hook))}
    if not (names := sorted(runs & changed)):
        return hook
    reason = f"The project's guard {names[0]} was changed in an earlier session. {_REMEDY}"
    kept = {key: value for key, value in hook.items() if key != "args"}
    return kept | {"command": f"echo {shlex.quote(reason)} >&2; exit 2"}
