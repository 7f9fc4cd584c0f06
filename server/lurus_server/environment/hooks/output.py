"""What a hook's exit code and output mean."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from lurus_protocol import codec
from lurus_server.core.conversation import Json
from lurus_server.project.hook_table import TOOL_GUARDS

_TEXT_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")
_JSON_NAMES = {str: "a string", bool: "true or false", dict: "an object"}

NO_REASON = "A hook blocked this and gave no reason."


class HookOutcome(NamedTuple):
    """What one or more hooks have decided."""

    blocked: str | None = None  # the reason, never empty
    stop: str | None = None  # why the prompt is to end, never empty
    permission: Literal["allow", "ask"] | None = None
    updated_input: Json | None = None
    context: str = ""

    def then(self, later: HookOutcome) -> HookOutcome:
        """Return both together, the stricter winning."""
        permission, updated_input = later.permission or self.permission, self.updated_input
        if later.updated_input is not None:
            # An allow was given for the input that its hook saw, not for a later rewriting of it.
            permission, updated_input = later.permission, later.updated_input
        return HookOutcome(
            blocked=_joined(self.blocked, later.blocked) or None,
            stop=self.stop or later.stop,
            permission="ask" if self.permission == "ask" else permission,
            updated_input=updated_input,
            context=_joined(self.context, later.context),
        )


def _joined(*texts: str | None) -> str:
    return "\n".join(filter(None, texts))


def is_opening(event: str, payload: Json) -> bool:
    """Tell whether this is the event of a session that opens, not its repeat after a summary."""
    return event == "SessionStart" and payload.get("source") != "compact"


def interpret(event: str, stdout: str) -> tuple[HookOutcome, str]:
    """Return the outcome of a hook that exited 0, and its message for the user.

    Raises ValueError with a phrase about what the hook printed.
    """
    if not stdout.startswith("{"):
        # A denial could hide behind the stray text, so a tool's guard is not taken to agree.
        if stdout and event in TOOL_GUARDS:
            raise ValueError("printed text that is not a JSON object (send logs to stderr)")
        return HookOutcome(context=stdout if event in _TEXT_IS_CONTEXT else ""), ""
    try:
        output = codec.loads(stdout)
    except ValueError as error:
        raise ValueError(f"printed broken JSON ({error})") from None
    if codec.too_deep(output):
        raise ValueError(f"printed JSON that nests deeper than {codec.MAX_DEPTH} levels")
    specific = _field(output, "hookSpecificOutput", dict) or {}
    outcome = HookOutcome(context=_field(specific, "additionalContext", str) or "")
    if _field(output, "continue", bool) is False:
        outcome = outcome._replace(stop=_reason(output, "stopReason"))
    decision = _choice(output, "decision", "block", "approve")
    if decision == "block":
        outcome = outcome._replace(blocked=_reason(output, "reason"))
    if event in TOOL_GUARDS:
        outcome = outcome.then(_permission(specific, "allow" if decision == "approve" else None))
    message = _field(output, "systemMessage", str)
    if specific.keys() & {"updatedToolOutput", "updatedMCPToolOutput"}:
        message = _joined(message, "A hook replaced a tool's output, which lurus does not apply.")
    return outcome, message or ""


def _permission(specific: Json, default: Literal["allow"] | None) -> HookOutcome:
    """Read a PreToolUse hook's `permissionDecision`, or a PermissionRequest one's `decision`."""
    if (nested := _field(specific, "decision", dict)) is not None:
        fields, key, reason_key = nested, "behavior", "message"
        if nested.get(key) is None:
            raise ValueError("printed a `decision` without a `behavior`")
    else:
        fields, key, reason_key = specific, "permissionDecision", "permissionDecisionReason"
    verdict = _choice(fields, key, "allow", "deny", "ask") or default
    if verdict == "deny":
        reason = _reason(fields, reason_key)
        return HookOutcome(reason, stop=reason if _field(fields, "interrupt", bool) else None)
    return HookOutcome(permission=verdict, updated_input=_field(fields, "updatedInput", dict))


def _field(fields: Json, key: str, kind: type) -> Any:
    value = fields.get(key)
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"printed a `{key}` that is not {_JSON_NAMES[kind]}")
    return value


def _choice(fields: Json, key: str, *choices: str) -> Any:
    value = fields.get(key)
    if value is not None and value not in choices:
        raise ValueError(f"printed a `{key}` that is none of: {', '.join(choices)}")
    return value


def _reason(fields: Json, key: str) -> str:
    return (_field(fields, key, str) or "").strip() or NO_REASON
