"""Says in words what an apply did, and where a worktree's changes wait until then."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus.shared import console
from lurus.shared.changes import safe_names
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.requests import Applied, DiffReport


def undo_command(session_id: str, *, needs_trust: bool) -> str:
    """Return the command that undoes a session's apply or rewind, but for that one's number."""
    return f"lurus sessions undo {'--trust ' if needs_trust else ''}{session_id}"


def describe_apply(applied: Applied, session_id: str | None) -> list[str]:
    """Return the lines of a report. Give no session for a chat that goes on, and has `/undo`."""
    deleted, checkout = set(applied["deleted"]), applied["checkout"]
    lines = [f"Applied to {checkout}." if applied["files"] else f"Nothing to apply to {checkout}."]
    lines += [f"{'Deleted' if name in deleted else 'Wrote  '}  {name}" for name in applied["files"]]
    lines += describe_set_aside(applied)
    if applied["undoNumber"]:
        needs_trust = applied.get("needsTrust", False)
        command = undo_command(session_id, needs_trust=needs_trust) if session_id else "/undo"
        lines.append(f"`{command} {applied['undoNumber']}` takes that back.")
    return [console.safe_text(line, one_line=True) for line in lines]


def describe_set_aside(report: Applied | DiffReport) -> list[str]:
    """Say where a stash or a switch makes a worktree's patch differ from what the prompts did."""
    groups = {
        "Kept your work, which a stash or a switch took out of the worktree": report.get(
            "keptPaths"
        ),
        "Left out the changes that are only in these stashes or branches": report.get("otherRefs"),
    }
    return [f"{label}: {safe_names(names)}" for label, names in groups.items() if names]


def describe_left_out(report: DiffReport) -> list[str]:
    """Say what a diff leaves out on purpose."""
    lines = describe_set_aside(report)
    if ignored := report["ignoredPaths"]:
        kinds = "ignored, as dependencies or as output of --verify"
        lines.append(f"Left out as {kinds}: {safe_names(ignored)}")
    return lines


def incomplete_patch(report: DiffReport) -> LurusError | None:
    """Return an error if a diff lacks some of the changes."""
    causes = " ".join(f"{each['path']}: {each['reason']}" for each in report["skipped"][:10])
    return LurusError("storage_failed", f"The patch is not whole. {causes}") if causes else None


def describe_waiting(session_id: str) -> str:
    return f"What it changed is in a worktree. `lurus sessions apply {session_id}` brings it home."
