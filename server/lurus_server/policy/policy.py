"""The verdict on a tool call: what it would do, weighed against the rules and the mode."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

from lurus_server.core.sensitive import is_secret_name
from lurus_server.policy import scopes
from lurus_server.policy.access import ROUTINE, Verdict
from lurus_server.policy.findings import MAX_PATH_CHARS, Finding, excerpt, touch
from lurus_server.policy.grants import finding_of
from lurus_server.policy.places import Places
from lurus_server.policy.rulebook import Rulebook

if TYPE_CHECKING:
    from collections.abc import Sequence
    from contextlib import AbstractContextManager
    from pathlib import Path

    from lurus_protocol.common import Category, Mode
    from lurus_server.config.formats import Permissions
    from lurus_server.core.workspace import Workspace
    from lurus_server.policy.access import Access
    from lurus_server.policy.findings import Use

_STRICTNESS = (
    None,
    "edit",
    "mcp",
    "command",
    "outside",
    "network",
    "credential",
    "plan",
    "secret",
    "protected",
    "dangerous",
)


class Policy:
    def __init__(
        self,
        workspace: Workspace,
        permissions: Sequence[Permissions],
        *,
        sandboxed: bool,
        disposable: bool = False,
    ) -> None:
        self._workspace = workspace
        self._places = Places(workspace, disposable=disposable)
        self.made = self._places.made
        self._rules = Rulebook(self._places, permissions)
        self._sandboxed = sandboxed
        self._judged: tuple[Access, list[Finding]] | None = None  # the latest, for `running`

    def judge(self, access: Access, mode: Mode) -> Verdict:
        try:
            return self._judge(access, mode)
        except Exception as error:  # the call must not run, since a rule may forbid it
            reason = f"The call could not be judged ({type(error).__name__}); try a simpler one."
            return Verdict("deny", "dangerous", reason)

    def _judge(self, access: Access, mode: Mode) -> Verdict:
        try:
            findings = sorted(self._findings(access, mode), key=_strictness, reverse=True)
        except PermissionError as error:  # a link that may not be read, as under /proc
            reason = (
                f"Where {excerpt(str(error.filename))} leads cannot be seen. Name another path."
            )
            return Verdict("deny", "dangerous", reason)
        self._judged = access, findings
        category, reason = findings[0][:2]
        if rule := self._rules.denying(access, findings):
            reason = f"The rule {excerpt(rule)} in the settings forbids this."
            return Verdict("deny", _ruled(category), reason, by_rule=True)
        if mode != "agent" and (refusal := self._refusal(access, findings, mode)):
            return Verdict("deny", category or "edit", refusal)
        if rule := self._rules.asking(access, findings):
            reason = f"The rule {excerpt(rule)} in the settings asks for approval."
            return Verdict("ask", _ruled(category), reason, by_rule=True)
        if category is None:
            return Verdict("allow")
        remaining = [f for f in findings if f.category and not self._rules.allows(access, f)]
        if not remaining:
            return Verdict("allow", category, "A rule allows this.", by_rule=True)
        if category == "mcp":
            offered = scopes.for_tool(access.tool)
        elif access.kind in ("network", "credential"):
            offered = scopes.for_target(access)
        else:
            offered = scopes.for_findings(access, remaining, self._places)
        return Verdict("ask", remaining[0].category, remaining[0].reason, offered)

    def forbids_tool(self, name: str) -> bool:
        return self._rules.denies_every_call(name)

    def allows_every_host(self) -> bool:
        return self._rules.allows_all("Network")

    def running(self, access: Access, granted: Category | None) -> AbstractContextManager[None]:
        """Notes what an allowed call makes, while it runs. A copy of a secret stays secret."""
        if access.kind not in ("write", "command") or granted not in ("edit", "command"):
            return contextlib.nullcontext()
        is_latest = self._judged and self._judged[0] == access
        findings = (
            self._judged[1] if self._judged and is_latest else self._findings(access, "agent")
        )
        named = {each.path for each in findings if each.path and each.use in (None, "write")}
        return self.made.during_call(named, runs_programs=access.kind == "command")

    def set_rules(self, permissions: Sequence[Permissions]) -> None:
        self._rules = Rulebook(self._places, permissions)

    def remember(self, rules: Sequence[str]) -> None:
        self._rules.allow(rules)

    def may_show(self, path: Path) -> bool:
        """Tells whether a search that was allowed may show this file's contents."""
        return self._may("Grep", "read", str(path))

    def may_list(self, path: Path) -> bool:
        """Tells whether a listing that was allowed may show this name."""
        return self._may("Glob", "list", str(path))

    def _may(self, tool: str, use: Use, path: str) -> bool:
        finding = touch(self._places, use, path, self._places.cwd, shell=False)
        if self._rules.restricts(tool, finding):
            return False
        # The folder that is searched was judged already, but not where a link in it leads.
        escapes = finding.category == "outside" and finding.path != finding.written
        if use == "list" and finding.path != finding.written:
            return self._places.classify_path(finding.written) not in ("state", "store")
        return not (escapes or finding.category == "secret") or self._rules.allows_path(
            tool, finding
        )

    def _findings(self, access: Access, mode: Mode) -> list[Finding]:
        if access.kind == "mcp":
            return [Finding("mcp", f"{excerpt(access.tool)} is a tool of an MCP server.")]
        if access.kind in ("network", "credential"):
            return [finding_of(access)]
        if access.kind == "plan":
            return [Finding("plan", "Approving the plan switches to agent mode.")]
        if access.kind in ("agent", "none"):
            return [Finding(None)]
        if not _is_text(access.target):
            return [Finding("dangerous", "It holds a NUL or a lone surrogate; remove that.")]
        if access.kind in ("read", "write"):
            return [self._file(access)]
        from lurus_server.policy.shell.walk import findings_of

        watched = self._rules.watches
        findings = findings_of(access.target, self._places, watched, read_only=mode != "agent")
        if access.kind == "unsandboxed" and not self._places.disposable:
            findings.insert(0, Finding("dangerous", "The command would run outside the sandbox."))
        return _without_new_secrets(findings) or [Finding(None)]

    def _file(self, access: Access) -> Finding:
        name = self._workspace.expand(access.target)
        if len(name) > MAX_PATH_CHARS:
            return Finding("dangerous", f"The path is longer than {MAX_PATH_CHARS:,} characters.")
        use: Use = (
            "write" if access.kind == "write" else "list" if access.tool == "Glob" else "read"
        )
        return touch(self._places, use, name, self._places.cwd, shell=False)

    def _refusal(self, access: Access, findings: list[Finding], mode: Mode) -> str | None:
        """Returns why ask or plan mode cannot allow this, whoever approves."""
        if access.kind == "write":
            return f"Files cannot be changed in {mode} mode."
        if access.kind == "unsandboxed":
            return f"Commands cannot leave the sandbox in {mode} mode."
        if access.kind != "command":
            return None
        for finding in findings:
            if finding.use in ("write", "delete") and finding.category:
                name = excerpt(os.path.basename(finding.path))
                return (
                    f"The command would change {name}, but in {mode} mode only $TMPDIR is writable."
                )
            if not self._sandboxed and finding.category and not finding.use:
                return (
                    f"With no sandbox, {mode} mode runs read-only commands only: {finding.reason}"
                )
        return None


def _without_new_secrets(findings: list[Finding]) -> list[Finding]:
    """Lets a command read a `.env` or a key that it makes itself."""
    written = (each for each in findings if each.use == "write" and each.category == "command")
    named = {each.path for each in written if is_secret_name(os.path.basename(each.path))}
    new = {path for path in named if not os.path.lexists(path)}
    return [
        each._replace(category=None) if each.category == "secret" and each.path in new else each
        for each in findings
    ]


def _strictness(finding: Finding) -> int:
    return _STRICTNESS.index(finding.category)


def _ruled(category: Category | None) -> Category:
    """Returns the category of what a rule stops, which an unattended run must not approve."""
    return "rule" if category is None or category in ROUTINE else category


def _is_text(target: str) -> bool:
    try:
        return b"\0" not in target.encode()
    except UnicodeEncodeError:
        return False
