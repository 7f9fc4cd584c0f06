"""A session's permission rules: where each comes from, and changing them while it is open."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from lurus_protocol.errors import LurusError
from lurus_server.sandbox.kinds import sandbox_choice, sandbox_kind

if TYPE_CHECKING:
    from collections.abc import Iterable

    from lurus_protocol.common import Permissions
    from lurus_protocol.events import Scope
    from lurus_protocol.results import RuleEntry, RuleSource
    from lurus_server.core.workspace import Workspace
    from lurus_server.policy.policy import Policy
    from lurus_server.session.trust import Project
    from lurus_server.storage.journal import Journal
    from lurus_server.storage.records import SavedOptions

    Layer = tuple[RuleSource, Permissions]

_EFFECTS: tuple[Literal["deny", "ask", "allow"], ...] = ("deny", "ask", "allow")
_REMEDIES = {
    "user": "It is in your settings. Take it out there, and open the session again.",
    "project": "It is in the project's settings. Take it out there, and open the session again.",
    "run": "The run was given it. Start or resume the session with other rules.",
}


class Rules:
    def __init__(
        self,
        files: list[Layer],
        hosts: list[Layer],
        project: Project,
        journal: Journal,
        run: SavedOptions,
        own: Permissions,
        made: dict[str, list[int]],
    ) -> None:
        """`own` are the rules that were added during the session, and `hosts` stand for hosts."""
        self._project, self._journal = project, journal
        self._fixed: list[Layer] = [*files, ("run", run.get("permissions", {}))]
        self._has_fixed = any(rules for _, rules in self._fixed)
        external = ["*"] * (sandbox_choice() == "external")
        self._hosts = [*hosts, host_layer("run", [*run.get("allowHosts", ()), *external])]
        self._always, self._own = list(project.allow_rules), own
        self._made = made

    def apply_to(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._policy: Policy | None = None
        if self.exist:
            self.policy()  # a bad rule must fail the start

    @property
    def exist(self) -> bool:
        """Say whether there are any, hosts aside. Without, a first request needs no policy."""
        return self._has_fixed or bool(self._always or self._own)

    def policy(self) -> Policy:
        if self._policy is None:
            self._policy = self._new_policy(self._layers(self._always, self._own))
            self._policy.made.resume(self._made, self._keep_made)
        return self._policy

    def forbids_tool(self, name: str) -> bool:
        return self.exist and self.policy().forbids_tool(name)

    def entries(self) -> list[RuleEntry]:
        return [
            {"rule": rule, "effect": effect, "source": source}
            for effect in _EFFECTS
            for source, rules in self._layers(self._always, self._own)
            for rule in dict.fromkeys(rules.get(effect, ()))
        ]

    async def save(self, scope: Scope) -> None:
        """Keep the rules of a lasting decision, which the policy has already."""
        if scope["decision"] == "allow_always":
            self._always += scope["rules"]
            await self._project.allow_always(scope["rules"])
        elif scope["rules"]:
            self._keep(_changed(self._own, {"allow": scope["rules"]}, []))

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
        trial = self._new_policy(self._layers(always, _changed(self._own, add, remove)))
        return trial.allows_every_host() != self.policy().allows_every_host()

    async def change(self, add: Permissions, remove: list[str]) -> None:
        if forgotten := [rule for rule in remove if rule in self._always]:
            await self._project.forget_rules(forgotten)
            self._always = [rule for rule in self._always if rule not in remove]
        self._keep(_changed(self._own, add, remove))
        self.policy().set_rules([rules for _, rules in self._layers(self._always, self._own)])

    def _keep(self, own: Permissions) -> None:
        if own != self._own:
            self._journal.append({"kind": "rules", "permissions": own})
            self._own = own

    def _keep_made(self, paths: dict[str, list[int]]) -> None:
        self._made |= paths
        self._journal.append({"kind": "made", "paths": paths})

    def _layers(self, always: list[str], own: Permissions) -> list[Layer]:
        return [*self._fixed, *self._hosts, ("always", {"allow": always}), ("session", own)]

    def _new_policy(self, layers: list[Layer]) -> Policy:
        from lurus_server.policy.policy import Policy

        sandboxed, disposable = sandbox_kind() != "none", sandbox_choice() == "external"
        rules = [each for _, each in layers]
        return Policy(self._workspace, rules, sandboxed=sandboxed, disposable=disposable)


def host_layer(source: RuleSource, hosts: Iterable[str]) -> Layer:
    return source, {"allow": [f"Network({host})" for host in hosts]}


def _changed(rules: Permissions, add: Permissions, remove: list[str]) -> Permissions:
    changed: Permissions = {}
    for effect in _EFFECTS:
        kept = [rule for rule in rules.get(effect, ()) if rule not in remove]
        if together := list(dict.fromkeys([*kept, *add.get(effect, ())])):
            changed[effect] = together
    return changed
