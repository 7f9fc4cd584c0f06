"""Previews and reports a rewind or an undo, in the same words for every client."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from lurus.shared.changes import describe_skipped
from lurus.shared.console import safe_text
from lurus_protocol.display import counted
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.requests import Rewound, UndoEntry

Fields = dict[str, Any]
"""The fields of a `rewind` request."""
Verdict = Literal["yes", "force", "no"]

DECLINED = "Nothing was changed."
NOTHING_TO_UNDO = "There is no rewind or apply to undo."
_HEAD_MOVED = "HEAD has moved since."
_HEAD_STAYS = "Commits and branches stay as they are, so the files may no longer match them."
_ARGUMENTS = re.compile(r"(?:([1-9][0-9]{0,8})\b)? *((?:--)?force)?")
_USAGE = {
    "rewind": "/rewind takes a prompt's number, and then maybe `force`. Give none to see them.",
    "undo": "/undo takes `list`, or a number from that list, and then maybe `force`.",
}


class Preview(NamedTuple):
    """What a request would do, from one dry run without `force` and one with it."""

    fields: Fields
    plain: Rewound
    forced: Rewound

    @property
    def planned(self) -> Rewound:
        return self.forced if self.fields.get("force") else self.plain

    @property
    def needs_asking(self) -> bool:
        """Whether it does more than to put back what the editing tools changed."""
        planned = self.planned
        surprises = self.plain["skipped"] or planned["byCommands"] or planned["deleted"]
        return bool(surprises) or _moves_files_from_head(planned)

    @property
    def can_force(self) -> bool:
        """Whether forcing is left to choose, and would take more."""
        return len(self.forced["restored"]) > len(self.planned["restored"])

    @property
    def question(self) -> str:
        """The question, which sums up a preview that may have scrolled away."""
        planned, deleted = self.planned, len(self.planned["deleted"])
        counts = {
            "restore": len(planned["restored"]) - deleted,
            "delete": deleted,
            "leave": len(planned["skipped"]),
        }
        parts = ", ".join(f"{verb} {count:,}" for verb, count in counts.items() if count)
        warning = f"{_HEAD_MOVED} " if _moves_files_from_head(planned) else ""
        return f"{warning}Take back {_subject(self.fields, planned)} (files: {parts})?"

    def lines(self) -> list[str]:
        lines = describe_rewound(self.fields | {"dryRun": True}, self.planned)
        extra = set(self.forced["restored"]).difference(self.plain["restored"])
        if self.fields.get("force"):
            overridden = [file for file in self.plain["skipped"] if file["path"] in extra]
            return lines + describe_skipped("Forced", overridden, whole=True)
        paths = [path for path in self.forced["restored"] if path in extra]
        return lines + _file_lines(self.forced, paths, "Force would restore", "Force would delete")

    def require_same(self, later: Preview) -> None:
        """Refuse to do more than was shown, as after another client's prompt."""
        if later.lines() != self.lines():
            problem = "The session or its files have changed since the preview."
            raise LurusError("busy", f"{problem} {DECLINED} Try again.", retryable=True)

    def agreed(self, verdict: Verdict) -> Fields:
        """Return the fields of the request that does what was shown."""
        fields = self.fields | {"force": True} if verdict == "force" else self.fields
        if undone := self.plain.get("undone"):
            return fields | {"undoNumber": undone["undoNumber"]}
        return fields


def describe_rewound(fields: Fields, rewound: Rewound) -> list[str]:
    """Return the report of a rewind or an undo, or with `dryRun` what it would do."""
    took, restored, deleted, left = (
        ("Would take", "Would restore", "Would delete", "Would leave")
        if fields.get("dryRun")
        else ("Took", "Restored", "Deleted", "Not restored")
    )
    concerns_head = rewound["headMoved"] and fields.get("files", True)
    lines = [f"{_HEAD_MOVED} {_HEAD_STAYS}"] if concerns_head else []
    if undone := rewound.get("undone"):
        talk = " Its prompts return." if undone["withConversation"] else " No prompt returns."
        talk = talk if undone["kind"] == "rewind" else ""
        lines.append(f"{took} back {_subject(fields, rewound)}.{talk}")
    else:
        lines.append(f"{took} back {_subject(fields, rewound)}: {abridged(rewound['text'])}")
    lines += _file_lines(rewound, rewound["restored"], restored, deleted)
    lines += describe_skipped(left, rewound["skipped"], whole=True)
    if ignored := safe_text(", ".join(rewound["ignoredPaths"]), one_line=True):
        lines.append(f"{left}: {ignored}: It is ignored, so no copy was kept.")
    return lines


def describe_way_back(rewound: Rewound, undo_command: str) -> list[str]:
    """Say how to undo what was just done, unless that would bring nothing back."""
    command = f"`{undo_command} {rewound['undoNumber']}`"
    if "undone" not in rewound:
        return [f"{command} undoes this."]
    return [f"{command} undoes this, for the files."] if rewound["restored"] else []


def describe_entry(entry: UndoEntry) -> str:
    """Return a row of the list of what can be undone, without its number."""
    files = counted(entry["fileCount"], "file")
    prompts = " and its prompts" if entry["withConversation"] else ""
    state = "" if entry["stands"] or entry["kind"] == "undo" else " (undone)"
    return f"{_name(entry)}{state}: {files}{prompts}"


def abridged(prompt: str) -> str:
    """Return the start of a prompt's text, on one line."""
    words = " ".join(prompt[:1000].split())
    return safe_text(words if len(words) <= 200 else f"{words[:199]}…", one_line=True)


def parse_command(name: Literal["rewind", "undo"], argument: str) -> Fields:
    """Return the request for a chat's `/rewind N [force]` or `/undo [N] [force]`."""
    found = _ARGUMENTS.fullmatch(argument)
    if not found or (name == "rewind" and not found[1]):
        raise LurusError("invalid_request", _USAGE[name])
    fields: Fields = {"force": bool(found[2])}
    if name == "rewind":
        return fields | {"promptNumber": int(found[1])}
    return fields | {"undo": True} | ({"undoNumber": int(found[1])} if found[1] else {})


async def rewind_in_chat(
    request: Callable[..., Awaitable[Any]],
    fields: Fields,
    ask: Callable[[Preview], Awaitable[Verdict]],
    *,
    is_kept: bool,
) -> tuple[Rewound | None, list[str]]:
    """Preview, ask where that matters, and rewind. Return the result, if any, and the report."""
    preview = await _preview(request, fields)
    verdict = await ask(preview) if preview.needs_asking else "yes"
    if verdict == "no":
        return None, [DECLINED]
    if is_kept and preview.needs_asking:
        preview.require_same(await _preview(request, fields))
    rewound = await request("rewind", **preview.agreed(verdict))
    return rewound, describe_rewound(fields, rewound) + describe_way_back(rewound, "/undo")


async def _preview(request: Callable[..., Awaitable[Any]], fields: Fields) -> Preview:
    try:
        plain = forced = await request("rewind", **fields | {"dryRun": True, "force": False})
    except LurusError as error:
        message = error.message.replace("lurus sessions undo ID --list", "/undo list")
        raise LurusError(error.code, message, retryable=error.retryable) from None
    if plain["skipped"]:
        forced = await request("rewind", **fields | {"dryRun": True, "force": True})
    return Preview(fields, plain, forced)


def _moves_files_from_head(rewound: Rewound) -> bool:
    return rewound["headMoved"] and bool(rewound["restored"])


def _subject(fields: Fields, rewound: Rewound) -> str:
    if undone := rewound.get("undone"):
        return f"the {_name(undone)}"
    return f"prompt {fields['promptNumber']} and all after it"


def _name(entry: UndoEntry) -> str:
    if "promptNumber" in entry:
        return f"rewind to before prompt {entry['promptNumber']}"
    return entry["kind"]


def _file_lines(rewound: Rewound, paths: list[str], restored: str, deleted: str) -> list[str]:
    """Return a line for each path, with the deletions last, where they stay in view."""
    gone, by_commands = set(rewound["deleted"]), set(rewound["byCommands"])
    lines = []
    for path in sorted(paths, key=gone.__contains__):
        verb = deleted if path in gone else restored
        origin = " (changed while a command ran)" if path in by_commands else ""
        lines.append(f"{verb} {safe_text(path, one_line=True)}{origin}")
    return lines
