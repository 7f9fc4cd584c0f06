"""The verdict on a tool call: what it would do, weighed against the rules and the mode.

A call's findings are sorted, the strictest first. The first of these that applies then decides:

1. A deny rule covers a finding: deny.
2. Ask or plan mode cannot allow it: deny.
3. An ask rule covers a finding: ask.
4. No finding has a category, or allow rules cover each that has one: allow.
5. Ask about the strictest finding that is left, and offer rules that would cover them all.

A call that cannot be judged is denied.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from lurus_server.core.sensitive import is_secret_name
from lurus_server.core.workspace import MAX_PATH_CHARS, Workspace
from lurus_server.policy.access import ROUTINE, Access, Verdict, excerpt, is_text
from lurus_server.policy.created import CreatedFiles
from lurus_server.policy.findings import CHANGES, Finding, Use, judge_path
from lurus_server.policy.places import Places
from lurus_server.policy.rulebook import Rulebook
from lurus_server.policy.scopes import offer_scopes
from lurus_server.policy.shell.expansion import is_known
from lurus_server.policy.shell.typed import possible_commands, reads_commands
from lurus_server.policy.shell.walk import findings_of

if TYPE_CHECKING:
    from lurus_protocol.common import Category, Mode
    from lurus_server.config.formats import Permissions

_STRICTNESS = (
    None, "edit", "mcp", "command", "outside", "network", "credential", "plan", "secret",
    "protected", "dangerous",
)  # fmt: skip


class Policy:
    """The judge of tool calls, for one set of folders and rules."""

    def __init__(
        self,
        workspace: Workspace,
        permissions: Sequence[Permissions],
        *,
        sandboxed: bool,
        disposable: bool = False,
        created: CreatedFiles | None = None,
    ) -> None:
        self._places = Places(workspace, disposable=disposable, created=created)
        self._rules = Rulebook(self._places, permissions)
        self._sandboxed = sandboxed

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
            problem = f"Where {excerpt(str(error.filename))} leads cannot be seen."
            return Verdict("deny", "dangerous", f"{problem} Name another path.")
        category = findings[0].category
        if rule := self._rules.deny_rule_for(access, findings):
            reason = f"The rule {excerpt(rule)} forbids this."
            return Verdict("deny", _category_under_rule(category), reason, by_rule=True)
        if mode != "agent" and (refusal := self._refusal(access, findings, mode)):
            return Verdict("deny", category or "edit", refusal)
        if rule := self._rules.ask_rule_for(access, findings):
            reason = f"The rule {excerpt(rule)} in the settings asks for approval."
            return Verdict("ask", _category_under_rule(category), reason, by_rule=True)
        if category is None:
            return Verdict("allow")
        remaining = [f for f in findings if f.category and not self._rules.allows(access, f)]
        if not remaining:
            return Verdict("allow", category, "A rule allows this.", by_rule=True)
        offered = offer_scopes(access, remaining, self._places)
        return Verdict("ask", remaining[0].category, remaining[0].reason, offered)

    def starts_shell(self, command: str) -> bool:
        """Tell whether a command names a shell that would take commands from its input."""
        findings = findings_of(command, self._places, self._rules.watches, read_only=False)
        return any(each.part and reads_commands(each.part.words) for each in findings)

    def forbids_tool(self, name: str) -> bool:
        return self._rules.denies_every_call(name)

    def allows_every_host(self) -> bool:
        return self._rules.allows_all("Network")

    def may_run_git(self, command: str, *, has_terminal: bool, read_only: bool) -> bool:
        """Tell whether a command line runs git itself, rather than through a script or a test."""
        try:
            findings = findings_of(command, self._places, self._rules.watches, read_only=False)
        except Exception:  # the user's own commands run even if they cannot be judged
            return True
        called = [each.part.words for each in findings if each.part and each.part.words]
        if any(os.path.basename(words[0]) == "git" for words in called):
            return True
        if has_terminal and any(map(reads_commands, called)):
            return True
        # The mere word counts where a program is unknown, or the code may be a stranger's.
        is_cut_short = any(each.category == "dangerous" and not each.part for each in findings)
        is_unsure = read_only or is_cut_short or not all(is_known(words[0]) for words in called)
        return is_unsure and bool(re.search(r"\bgit\b", command))

    def running(self, access: Access, granted: Category | None) -> AbstractContextManager[None]:
        """Note what an allowed call makes, while it runs. A copy of a secret stays secret."""
        if access.kind not in ("write", "command") or granted not in ("edit", "command"):
            return contextlib.nullcontext()
        findings = self._findings(access, "agent")
        named = {each.path for each in findings if each.path and each.use in (None, "write")}
        return self._places.created.during_call(named, runs_programs=access.kind == "command")

    def may_show(self, path: Path) -> bool:
        """Return whether a search that was allowed may show this file's contents."""
        return self._may_use("Grep", "read", path)

    def may_list(self, path: Path) -> bool:
        """Return whether a listing that was allowed may show this name."""
        return self._may_use("Glob", "list", path)

    def _may_use(self, tool: str, use: Use, path: Path) -> bool:
        finding = judge_path(self._places, use, str(path), self._places.cwd, shell=False)
        if self._rules.restricts(tool, finding):
            return False
        is_linked = finding.path != finding.written
        if use == "list" and is_linked:
            return self._places.classify_path(finding.written) not in ("state", "store")
        # The folder that is searched was judged already, but not where a link in it leads.
        if finding.category == "secret" or (finding.category == "outside" and is_linked):
            return self._rules.allows_path(tool, finding)
        return True

    def _findings(self, access: Access, mode: Mode) -> list[Finding]:
        if access.kind == "mcp":
            return [Finding("mcp", f"{excerpt(access.tool)} is a tool of an MCP server.")]
        if access.kind == "network":
            remedy = f"--allow-host {access.target} allows it"
            return [Finding("network", f"{access.target} is not an allowed host; {remedy}.")]
        if access.kind == "credential":
            problem = f"The command needs the user's credential {access.target}"
            remedy = f"--allow 'Credential({access.target})' grants it"
            return [Finding("credential", f"{problem}; {remedy}.")]
        if access.kind == "plan":
            return [Finding("plan", "Approving the plan switches to agent mode.")]
        if access.kind in ("agent", "none"):
            return [Finding(None)]
        if not is_text(access.target):
            return [Finding("dangerous", "It holds a NUL or a lone surrogate; remove that.")]
        if access.kind in ("read", "write"):
            return [self._file_finding(access)]
        watched = self._rules.watches
        if access.kind == "input":
            # The program was approved with its terminal. Only rules can stop what it is given.
            lines = possible_commands(access.target)
            each_line = (
                findings_of(line, self._places, watched, read_only=False) for line in lines
            )
            return [Finding(None), *(f._replace(category=None) for each in each_line for f in each)]
        findings = findings_of(
            access.target, self._places, watched, read_only=mode != "agent", earlier=access.earlier
        )
        if access.has_terminal:  # even a pager can be told to run any program
            findings.insert(0, Finding("command", "It gets a terminal, which the model types to."))
        if access.kind == "unsandboxed" and not self._places.disposable:
            findings.insert(0, Finding("dangerous", "The command would run outside the sandbox."))
        return _without_new_secrets(findings) or [Finding(None)]

    def _file_finding(self, access: Access) -> Finding:
        name = self._places.workspace.expand(access.target)
        if len(name) > MAX_PATH_CHARS:
            return Finding("dangerous", f"The path is longer than {MAX_PATH_CHARS:,} characters.")
        use: Use = "list" if access.tool == "Glob" else "read"
        if access.kind == "write":
            use = "write"
        return judge_path(self._places, use, name, self._places.cwd, shell=False)

    def _refusal(self, access: Access, findings: list[Finding], mode: Mode) -> str | None:
        """Return why ask or plan mode cannot allow this, whoever approves."""
        if access.kind == "write":
            return f"Files cannot be changed in {mode} mode."
        if access.kind == "unsandboxed":
            return f"Commands cannot leave the sandbox in {mode} mode."
        if access.kind == "input" or access.has_terminal or access.earlier:
            return f"Nothing can be typed to a terminal in {mode} mode."
        if access.kind != "command":
            return None
        for finding in findings:
            if finding.use in CHANGES and finding.category:
                problem = f"The command would change {excerpt(os.path.basename(finding.path))}"
                return f"{problem}, but in {mode} mode only $TMPDIR is writable."
            if not self._sandboxed and finding.category and not finding.use:
                limit = f"With no sandbox, {mode} mode runs read-only commands only"
                return f"{limit}: {finding.reason}"
        return None


def _without_new_secrets(findings: list[Finding]) -> list[Finding]:
    """Let a command read a `.env` or a key that it makes itself."""
    written = (each for each in findings if each.use == "write" and each.category == "command")
    named = {each.path for each in written if is_secret_name(os.path.basename(each.path))}
    new = {path for path in named if not os.path.lexists(path)}
    return [
        each._replace(category=None) if each.category == "secret" and each.path in new else each
        for each in findings
    ]


def _strictness(finding: Finding) -> int:
    return _STRICTNESS.index(finding.category)


def _category_under_rule(category: Category | None) -> Category:
    """Return the category of what a rule stops, which an unattended run must not approve."""
    return "rule" if category is None or category in ROUTINE else category
