"""A session's permission rules: where each comes from, and changing them while it is open."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from lurus_protocol.errors import LurusError
from lurus_server.core.reporter import Reporter
from lurus_server.core.workspace import Workspace
from lurus_server.policy.created import CreatedFiles
from lurus_server.project.configuration import Configuration, host_layer
from lurus_server.sandbox.kinds import sandbox_choice, sandbox_kind
from lurus_server.storage.journal import Journal

if TYPE_CHECKING:
    from lurus_protocol.common import Permissions
    from lurus_protocol.events import Scope
    from lurus_protocol.requests import RuleEntry
    from lurus_server.policy.policy import Policy
    from lurus_server.project.configuration import RuleLayer

_EFFECTS: tuple[Literal["deny", "ask", "allow"], ...] = ("deny", "ask", "allow")
_REMEDIES = {
    "user": "It is in your settings. Take it out there, and open the session again.",
    "project": "It is in the project's settings. Take it out there, and open the session again.",
    "run": "The run was given it. Start or resume the session with other rules.",
}


class Rules:
    """The rules in force for one session, and the policy that follows from them.

    Those of the settings and the run are fixed. The user may add and remove the others: `always`
    rules, which are stored with the project's trust, and `session` rules, which are in the journal.
    The policy holds no state of its own, so it is derived anew after each change. Ask for it when
    you need it, and do not keep it.
    """

    def __init__(
        self, workspace: Workspace, config: Configuration, journal: Journal, reporter: Reporter
    ) -> None:
        self._workspace, self._project, self._journal = workspace, config.project, journal
        run = config.options
        self._fixed = [*config.rule_layers(reporter), ("run", run.get("permissions", {}))]
        self._has_fixed = any(any(rules.values()) for _, rules in self._fixed)
        hosts = list(run.get("allowHosts", ()))
        if sandbox_choice() == "external":
            hosts.append("*")
        self._hosts = [*config.host_layers(), host_layer("run", hosts)]
        self._always = list(config.project.allow_rules)
        self._created = CreatedFiles(workspace, journal)
        # A bad rule must fail the start.
        self._policy = self._derive(self._always, journal.facts.rules) if self._exist else None

    @property
    def policy(self) -> Policy:
        if self._policy is None:
            self._policy = self._derive(self._always, self._journal.facts.rules)
        return self._policy

    def refresh(self) -> None:
        """Have the policy follow a change of the rules or of the project's folders."""
        self._policy = None

    # Without rules these three need no policy, so a first request does not wait for its code.

    def forbids_tool(self, name: str) -> bool:
        return self._exist and self.policy.forbids_tool(name)

    def may_list(self, path: Path) -> bool:
        return not self._exist or self.policy.may_list(path)

    def may_show(self, path: Path) -> bool:
        return not self._exist or self.policy.may_show(path)

    def given_hosts(self, effect: Literal["deny", "ask", "allow"]) -> list[str]:
        """Return the patterns of the Network rules that cannot change while the session is open."""
        rules = (
            rule for _, layer in (*self._fixed, *self._hosts) for rule in layer.get(effect, ())
        )
        found = (re.fullmatch(r"Network(?:\((\S+)\))?", rule.strip()) for rule in rules)
        return list(dict.fromkeys(each[1] or "*" for each in found if each))

    def entries(self) -> list[RuleEntry]:
        return [
            {"rule": rule, "effect": effect, "source": source}
            for effect in _EFFECTS
            for source, rules in self._layers(self._always, self._journal.facts.rules)
            for rule in dict.fromkeys(rules.get(effect, ()))
        ]

    async def grant(self, scope: Scope) -> None:
        """Put the rules of a lasting decision in force."""
        if scope["decision"] == "allow_always":
            await self._project.allow_always(scope["rules"])
            self._always += scope["rules"]
            self.refresh()
        else:
            denies = scope["decision"] == "deny_session"
            add: Permissions = {"deny": scope["rules"]} if denies else {"allow": scope["rules"]}
            self._set_own(_changed(self._journal.facts.rules, add, []))

    def check(self, add: Permissions, remove: list[str]) -> bool:
        """Raise if the change cannot be made. Return whether it opens or closes the network."""
        sources = {each["rule"]: each["source"] for each in self.entries()}
        for rule in remove:
            if rule not in sources:
                raise LurusError(
                    "not_found", f"There is no rule {rule!r}. Give one as it is listed."
                )
            if remedy := _REMEDIES.get(sources[rule]):
                raise LurusError("invalid_request", f"Cannot remove {rule!r}. {remedy}")
        always = [rule for rule in self._always if rule not in remove]
        trial = self._derive(always, _changed(self._journal.facts.rules, add, remove))
        return trial.allows_every_host() != self.policy.allows_every_host()

    async def change(self, add: Permissions, remove: list[str]) -> None:
        """Make a change that `check` has passed: all of it, or none."""
        forgotten = [rule for rule in remove if rule in self._always]
        if forgotten:
            await self._project.forget_rules(forgotten)
        try:
            self._set_own(_changed(self._journal.facts.rules, add, remove))
        except LurusError:
            if forgotten:
                await self._project.allow_always(forgotten)
            raise
        self._always = [rule for rule in self._always if rule not in remove]
        self.refresh()

    @property
    def _exist(self) -> bool:
        """Say whether there are any rules, hosts aside."""
        return self._has_fixed or bool(self._always or self._journal.facts.rules)

    def _set_own(self, rules: Permissions) -> None:
        if rules != self._journal.facts.rules:
            self._journal.append({"kind": "rules", "permissions": rules})
            self.refresh()

    def _layers(self, always: list[str], own: Permissions) -> list[RuleLayer]:
        return [*self._fixed, *self._hosts, ("always", {"allow": always}), ("session", own)]

    def _derive(self, always: list[str], own: Permissions) -> Policy:
        from lurus_server.policy.policy import Policy

        return Policy(
            self._workspace,
            [rules for _, rules in self._layers(always, own)],
            sandboxed=sandbox_kind() != "none",
            disposable=sandbox_choice() == "external",
            created=self._created,
        )


def _changed(rules: Permissions, add: Permissions, remove: list[str]) -> Permissions:
    changed: Permissions = {}
    for effect in _EFFECTS:
        kept = [rule for rule in rules.get(effect, ()) if rule not in remove]
        if together := list(dict.fromkeys([*kept, *add.get(effect, ())])):
            changed[effect] = together
    return changed
