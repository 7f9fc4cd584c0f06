"""Decides whether a call may run: first the hooks, then the rules, then the client."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from lurus_server.agent.agent_context import AgentContext
from lurus_server.core.conversation import Json, map_text
from lurus_server.core.errors import ToolError
from lurus_server.core.text import one_line
from lurus_server.environment.hooks.output import HookOutcome
from lurus_server.policy.access import ROUTINE, Access, Verdict
from lurus_server.sandbox.kinds import sandbox_choice, sandbox_kind
from lurus_server.tools.base import Change, Part, Tool
from lurus_server.tools.files.view import Files

if TYPE_CHECKING:
    from lurus_protocol.common import Approvals, Category, Denial
    from lurus_protocol.events import Approval, Scope
    from lurus_protocol.requests import ApprovalResponse
    from lurus_server.config.formats import HookEvent

MAX_REWRITES = 10
_PERSON_SECONDS = 1  # a program answers sooner, and then there is nobody to call
_HOOKS_MAY_ALLOW = (*ROUTINE, "outside")  # like a broad rule, a hook never covers the rest
_VERBS = {
    "command": "Run",
    "unsandboxed": "Run outside the sandbox:",
    "mcp": "Call",
    "network": "Connect to",
    "credential": "Use the credential",
}
# Each says what may still be done: told only to stop, models give up the whole task.
_USUAL_ADVICE = "Do not try that same thing another way. Do the rest, and say what you left out."
_ADVICE = {
    "plan": "Stay in plan mode. Revise the plan if asked to; else give it as your answer.",
    "outside": "Go on with what the project holds. If you need that path, tell the user that "
    "--add-dir or the setting sandbox.readable opens it.",
    "secret": "Leave its content alone. You may still use a template such as .env.example, make "
    "test values of your own, and run the project's programs.",
    "dangerous": "Use a way that loses nothing and writes only to the project and $TMPDIR, if "
    "there is one. Else do the rest, and say what you left out.",
    "protected": "Do the rest, and tell the user which change to make there.",
}
_ADVICE_IF_DISPOSABLE = _ADVICE | {
    "dangerous": "Use a way that loses nothing, if there is one. Else do the rest, and say what "
    "you left out.",
}


class Denied(Exception):
    """A call may not run. The exception's text is for the model."""

    def __init__(self, denial: Denial) -> None:
        by_category = _ADVICE_IF_DISPOSABLE if sandbox_choice() == "external" else _ADVICE
        advice = by_category.get(denial["category"], _USUAL_ADVICE)
        super().__init__(f"Denied: {denial['reason']} {advice}")
        self.denial = denial


class Grant(NamedTuple):
    """Leave for a call, with the input that was allowed."""

    input: Json
    category: Category | None
    approved: Change | None
    notes: list[str]  # for the model, beside the result
    parts: tuple[Part, ...] = ()
    amended: bool = False  # the user changed an edit, so the model is owed its diff
    has_user_note: bool = False


class _Case(NamedTuple):
    """A parsed call that is up for a decision."""

    tool: Tool
    input: Json
    call_id: str | None
    access: Access
    mask: Callable[[str], str]  # a hook may have put a secret into the input

    @property
    def summary(self) -> str:
        if self.access.kind == "plan":
            return "Carry out this plan in agent mode"
        verb = self.access.verb or _VERBS.get(self.access.kind, self.access.tool)
        return one_line(self.mask(f"{verb} {self.access.target}"), 300)

    def denied(self, category: Category | None, reason: str) -> Denied:
        return Denied(
            {
                "toolUseId": self.call_id,
                "tool": self.access.tool,
                "category": category or "rule",
                "summary": self.summary,
                "reason": self.mask(reason),
            }
        )


class Permission:
    """One agent's way to get leave for its calls.

    A call's input goes round this loop until it is allowed or denied:

    1. The PreToolUse hooks may block it, rewrite it, allow it or demand approval.
    2. The policy judges it. Its denial is final, and so is its allowance.
    3. The PermissionRequest hooks may answer in the user's place, but only for routine calls.
    4. The client is asked.

    If step 3 or 4 allows a changed input, that starts again at step 1. It needs no second approval
    if it stays in the category that was approved.
    """

    def __init__(self, context: AgentContext) -> None:
        self.stop: str | None = None  # why a hook wants the prompt to end
        self._context = context

    async def obtain(self, tool: Tool, input_: Json, call_id: str | None, files: Files) -> Grant:
        """Get leave for a call. Raise Denied, or ToolError if it could never work."""
        grant = await self._obtain(tool, input_, call_id, files)
        wanted, parts = tool.parts(grant.input, self._context.environment), []
        if len(wanted) > 1:
            await self._rehearse([self._case(*part, call_id) for part in wanted], files)
        for each, fields in wanted:
            given = await self._obtain(each, fields, call_id, files)
            parts.append(Part(each, given.input, given.approved, given.category))
            grant.notes.extend(given.notes)
            grant = grant._replace(
                amended=grant.amended or given.amended,
                has_user_note=grant.has_user_note or given.has_user_note,
            )
        return grant._replace(notes=list(dict.fromkeys(grant.notes)), parts=tuple(parts))

    async def _rehearse(self, cases: list[_Case], files: Files) -> None:
        """Raise now if a later part must fail, so that nobody approves the first in vain."""
        verdicts = [self._judge(case, HookOutcome()) for case in cases]
        if any(verdict.outcome == "ask" for verdict in verdicts):
            for case, verdict in zip(cases, verdicts, strict=True):
                if not await self._preview(case, verdict, files):
                    break  # it may not be read yet, and the next part may be where it moves to

    async def _obtain(self, tool: Tool, input_: Json, call_id: str | None, files: Files) -> Grant:
        notes: list[str] = []
        agreed: Category | None = None  # under which the client allowed the input that it wrote
        amended = has_user_note = False

        def grant(approved: Change | None = None) -> Grant:
            return Grant(case.input, verdict.category, approved, notes, (), amended, has_user_note)

        for _ in range(MAX_REWRITES):
            case = self._case(tool, input_, call_id)
            hook = await self._guard("PreToolUse", case)
            if hook.updated_input is not None:
                case = self._case(tool, hook.updated_input, call_id)
            notes.append(hook.context)
            verdict = self._judge(case, hook)
            if verdict.outcome == "allow" or verdict.category == agreed:
                return grant()

            hook = await self._guard("PermissionRequest", case)
            if _hook_allows(hook, verdict):
                if hook.updated_input in (None, case.input):
                    return grant()
                input_, agreed = hook.updated_input or {}, verdict.category
                continue

            writes = case.access.kind == "write"
            change = await self._preview(case, verdict, files) if writes else None
            response = await self._ask(case, verdict, change)
            if response.get("message"):
                notes.append(f"The user adds: {response['message']}")
                has_user_note = True
            if change and "hunks" in response:
                amended = has_user_note = True
                return grant(change._replace(hunks=frozenset(response["hunks"])))
            if "input" not in response or response["input"] == map_text(case.input, case.mask):
                return grant(change)
            input_, agreed = response["input"], verdict.category
            amended, has_user_note = writes, True
            told = "" if writes else f" to {one_line(repr(input_), 2000)}"
            notes.append(f"The user changed the call's input{told}.")
        raise case.denied("rule", f"Its input was rewritten {MAX_REWRITES} times.")

    async def obtain_more(
        self, tool: Tool, input_: Json, call_id: str | None, access: Access, verdict: Verdict
    ) -> None:
        """Get leave for something that a running call needs, or raise Denied."""
        case = _Case(tool, input_, call_id, access, self._context.environment.mask)
        if verdict.outcome == "deny":
            raise case.denied(verdict.category, verdict.reason)
        await self._ask(case, verdict, None)

    def _case(self, tool: Tool, input_: Json, call_id: str | None) -> _Case:
        if tool.only_in == "plan" and self._context.mode != "plan":
            raise ToolError("This is not plan mode. Go on without a plan.")
        parsed = tool.parse(input_)
        return _Case(tool, parsed, call_id, tool.access(parsed), self._context.environment.mask)

    async def _guard(self, event: HookEvent, case: _Case) -> HookOutcome:
        name = case.access.tool
        if self.stop is None:
            outcome = await self._context.run_hooks(
                event, name, tool_name=name, tool_input=case.input, tool_use_id=case.call_id or ""
            )
            if outcome.stop is not None:
                self.stop = outcome.stop
            elif outcome.blocked is not None:
                raise case.denied("rule", f"A hook blocked it: {outcome.blocked}")
            else:
                return outcome
        raise case.denied("rule", f"A hook stopped the prompt: {self.stop}")

    def _judge(self, case: _Case, hook: HookOutcome) -> Verdict:
        mode = self._context.mode
        if case.tool.only_in == "agent" and mode != "agent":
            raise case.denied("edit", f"Nothing can be changed in {mode} mode.")
        verdict = self._context.environment.policy.judge(case.access, mode)
        if verdict.outcome == "deny":
            raise case.denied(verdict.category, verdict.reason)
        if hook.permission == "ask":
            category: Category | None = "rule" if verdict.category in ROUTINE else verdict.category
            return Verdict("ask", category, "A hook wants this call approved.", by_rule=True)
        if _hook_allows(hook, verdict):
            return verdict._replace(outcome="allow")
        return _with_approvals(verdict, self._context.settings.approvals)

    async def _preview(self, case: _Case, verdict: Verdict, files: Files) -> Change | None:
        """Work out the change, if the file may be read: even a failed match tells of its text."""
        context, target = self._context, case.access.target
        reading = context.environment.policy.judge(Access("Read", "read", target), context.mode)
        if reading.outcome != "allow" and os.path.exists(
            context.environment.workspace.resolve(target)
        ):
            return None
        try:
            return await case.tool.preview(case.input, files)
        except (ToolError, OSError):
            if verdict.category == "edit":
                raise
            return None

    async def _ask(self, case: _Case, verdict: Verdict, change: Change | None) -> ApprovalResponse:
        context = self._context
        approval: Approval = {
            "toolUseId": case.call_id,
            "category": verdict.category or "rule",
            "summary": case.summary,
            "scopes": list(verdict.scopes),
            "tool": case.access.tool,
            "input": case.input,
            "details": case.access.target if case.access.kind == "plan" else verdict.reason,
        }
        texts = {}
        if case.access.kind == "write":
            approval["path"] = str(context.environment.workspace.resolve(case.access.target))[:4096]
        if change:
            approval["diff"] = change.diff
            sides = {"before": change.before, "after": change.after}
            texts = {
                side: context.environment.mask(text)
                for side, text in sides.items()
                if text is not None
            }
        approval = map_text(approval, context.environment.secrets.mask)
        message = f"lurus needs your permission: {case.summary}"
        reminder = context.environment.hooks.remind("permission_prompt", message, _PERSON_SECONDS)
        try:
            response = await context.environment.client.approve(
                context.reporter.address, approval, texts
            )
        finally:
            reminder.cancel()
        for scope in verdict.scopes:
            if scope["decision"] == response["decision"]:
                await context.environment.rules.grant(scope)
                if scope["decision"] == "allow_sandboxed":
                    context.settings.change({"approvals": "sandboxed"}, context.reporter)
                break
        if response["decision"] in ("deny", "deny_session"):
            because = "" if verdict.category in (*ROUTINE, "plan") else verdict.reason
            reason = f"{because} {response.get('message') or 'The user did not allow it.'}"
            raise case.denied(verdict.category, reason.strip())
        return response


def _with_approvals(verdict: Verdict, setting: Approvals) -> Verdict:
    """Allow what the `approvals` setting covers, or else offer the setting where it would."""
    confined = sandbox_kind() != "none" or sandbox_choice() == "external"
    covered = ("edit", "command") if confined else ("edit",)
    if verdict.outcome != "ask" or verdict.category not in covered:
        return verdict
    if setting == "sandboxed":
        return verdict._replace(outcome="allow")
    if not confined:
        return verdict
    offer: Scope = {
        "decision": "allow_sandboxed",
        "description": "Allow all edits and sandboxed commands for this session",
        "rules": [],
    }
    return verdict._replace(scopes=(*verdict.scopes, offer))


def _hook_allows(hook: HookOutcome, verdict: Verdict) -> bool:
    return (
        hook.permission == "allow" and not verdict.by_rule and verdict.category in _HOOKS_MAY_ALLOW
    )
