"""`lurus sessions`: lists, searches, shows and changes saved sessions."""

from __future__ import annotations

import itertools
import os
import re
import time
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from lurus.client.blocking import BlockingConnection
from lurus.client.core import request_of
from lurus.commands import kept, worktrees
from lurus.commands import rewind as rewinding
from lurus.commands.common import add_json_flag, connect, open_session, print_result, table
from lurus.shared import console
from lurus.shared.applying import describe_left_out
from lurus.shared.changes import describe_skipped
from lurus.shared.kept import describe_state
from lurus.shared.options import (
    OUTCOME_FLAGS,
    add_actions,
    add_output_format,
    command_parser,
    given_id,
    with_action,
)
from lurus_protocol.display import attachment_name, why_cancelled
from lurus_protocol.flags import SESSION_FLAGS, Parser, add_flags, count, daemon_arguments

if TYPE_CHECKING:
    from lurus_protocol.events import Event
    from lurus_protocol.requests import DiffReport, SessionEntry

_EXAMPLES = """
    lurus sessions
    lurus sessions list --all --json
    lurus sessions list --query "login timeout"
    lurus sessions rename ID "Login fix"
    lurus sessions show ID
    lurus sessions export ID > session.md
    lurus sessions diff ID 3
    lurus sessions rewind ID 3 --dry-run
    lurus sessions undo ID --list
    lurus sessions apply ID
    lurus sessions wait ID
    lurus sessions stop ID
    lurus sessions prune --older-than 30
    lurus chat --resume "$(lurus sessions fork ID)" "Try another way"
"""


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(with_action(arguments, "list"))
    with connect(*daemon_arguments(options)) as connection:
        return options.run(connection, options) or 0


def _parser() -> Parser:
    parser = command_parser("sessions", "Work with saved sessions.", _EXAMPLES)
    add = add_actions(parser)
    listing = add("list", _list, "list this project's sessions, latest first (the default)")
    listing.add_argument("--all", action="store_true", help="include every project's sessions")
    listing.add_argument("--limit", type=count, metavar="N", help="only the latest N")
    listing.add_argument(
        "--query",
        default="",
        metavar="WORDS",
        help="only sessions with all these words in their title, prompts or answers",
    )
    rename = add("rename", _rename, "give a session a title")
    show = add("show", _show, "print a session's prompts, answers and tool calls", "history")
    fork = add("fork", _fork, "copy a session, and print the copy's id")
    export = add("export", _export, "print a session as Markdown, or its journal")
    export.add_argument("--format", choices=("markdown", "jsonl"), default="markdown")
    rewind = add("rewind", rewinding.rewind, "return a session and its files to before a prompt")
    undo = add("undo", rewinding.undo, "take back a rewind or an apply")
    diff = add("diff", _diff, "print what a session, or one prompt of it, did to files")
    for action in (show, fork, export, rewind, undo, diff, rename):
        action.add_argument("id", metavar="ID")
    rename.add_argument("title", metavar="TITLE")
    fork.add_argument("--before", type=count, metavar="N", help="leave out prompt N and later")
    target = rewind.add_mutually_exclusive_group(required=True)
    for each in (target, diff):
        each.add_argument(
            "number",
            nargs="?",
            type=count,
            metavar="N",
            help="a prompt's number, as `show` prints it",
        )
    target.add_argument("--undo", action="store_true", help="the same as `lurus sessions undo ID`")
    which = undo.add_mutually_exclusive_group()
    which.add_argument(
        "number", nargs="?", type=count, metavar="N", help="default: the last that is not undone"
    )
    which.add_argument("--list", action="store_true", help="list what can be undone, by number")
    for action in (rewind, undo):
        action.add_argument(
            "--force", action="store_true", help="take uncertain and later changes too"
        )
        action.add_argument("--yes", action="store_true", help="ask nothing at a terminal")
    rewind.add_argument("--keep-files", action="store_true", help="leave files as they are")
    for action, flag in itertools.product((fork, rewind, undo), ("--trust", "--model")):
        action.add_argument(flag, **SESSION_FLAGS[flag])
    prune = add("prune", worktrees.prune, "delete this project's sessions that were long unused")
    prune.add_argument(
        "--older-than", type=_days, required=True, metavar="DAYS", help="how long they were unused"
    )
    prune.add_argument("--all", action="store_true", help="include every project's sessions")
    for action in (rewind, undo, prune):
        action.add_argument("--dry-run", action="store_true", help="only say what would change")
    for action in (listing, show, fork, rewind, undo, diff, prune, rename):
        add_json_flag(action)
    apply = add("apply", worktrees.apply, "bring the changes of a session's worktree home")
    apply.add_argument("id", metavar="ID")
    add_json_flag(apply)
    wait = add("wait", kept.wait, "wait for a kept session, and print its last prompt's outcome")
    wait.add_argument("id", type=given_id, metavar="ID")
    add_output_format(wait)
    add_flags(wait, OUTCOME_FLAGS)
    stop = add("stop", kept.stop, "close kept sessions, which cancels their prompts and jobs")
    stop.add_argument("ids", nargs="+", type=given_id, metavar="ID")
    delete = add("delete", worktrees.delete, "delete sessions for good")
    delete.add_argument("ids", nargs="+", metavar="ID")
    for action in (delete, prune):
        action.add_argument("--force", action="store_true", help="even with changes never applied")
    return parser


def _days(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?d?", text):
        raise ArgumentTypeError(f"{text!r} is not a number of days, such as 30")
    return float(text.removesuffix("d"))


def _list(connection: BlockingConnection, options: Namespace) -> None:
    request = {"type": "session_list", "allProjects": options.all, "query": options.query}
    entries = connection.paged(request, "sessions")
    sessions: list[SessionEntry] = list(itertools.islice(entries, options.limit))
    with_state = any(map(describe_state, sessions))
    text = table([_row(each, with_state=with_state, with_folder=options.all) for each in sessions])
    none = "No sessions hold those words" if options.query else "No sessions"
    where = "." if options.all else " in this project. Try --all."
    print_result(options, {"sessions": sessions}, text, none + where)


def _row(entry: SessionEntry, *, with_state: bool, with_folder: bool) -> list[str]:
    used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry["updatedAt"]))
    title = entry["title"] + (f"  ({entry['match']})" if "match" in entry else "")
    state = [describe_state(entry)] if with_state else []
    return [entry["sessionId"], used, *state, *([entry["cwd"]] if with_folder else []), title]


def _rename(connection: BlockingConnection, options: Namespace) -> None:
    request = {"type": "session_rename", "sessionId": options.id, "title": options.title}
    renamed = connection.request(request)
    print_result(options, renamed, f"Renamed {options.id} to: {renamed['title']}")


def _show(connection: BlockingConnection, options: Namespace) -> None:
    events = connection.paged({"type": "session_history", "sessionId": options.id}, "events")
    if options.json:
        for event in events:
            console.out_json(event)
    else:
        console.out("".join(_transcript(events)).strip())


def _transcript(events: Iterable[Event]) -> Iterator[str]:
    in_text = False
    for event in events:
        if "parentToolUseId" in event:
            continue
        if event["type"] == "assistant" and event["subtype"] == "text":
            yield event["text"] if in_text else f"\n{event['text']}"
        elif event["type"] == "user_message":
            label = "steering" if event["steer"] else event["promptNumber"]
            typed = f"!{event['text']}" if "shell" in event else event["text"]
            yield f"\n\n[{label}] {typed}"
            for attachment in event.get("attachments", ()):
                yield f"\n(attached: {attachment_name(attachment)})"
        elif event["type"] == "tool_input":
            yield f"\n• {event['title']}"
        elif event["type"] == "system" and event["subtype"] == "notice":
            yield f"\n({event['message']})"
        elif event["type"] == "done" and event["error"]:
            yield f"\n({event['error']['message']})"
        elif event["type"] == "done" and event["status"] != "success":
            yield f"\n({event['status']}{why_cancelled(event)})"
        in_text = event["type"] == "assistant" and event["subtype"] == "text"


def _fork(connection: BlockingConnection, options: Namespace) -> None:
    session_id = open_session(connection, fork=options.id, forkBefore=options.before)
    print_result(options, {"sessionId": session_id}, session_id)


def _export(connection: BlockingConnection, options: Namespace) -> None:
    request = {"type": "session_export", "sessionId": options.id, "format": options.format}
    console.out(connection.request(request)["text"])


def _diff(connection: BlockingConnection, options: Namespace) -> int:
    request = request_of("diff", sessionId=options.id, promptNumber=options.number)
    report: DiffReport = connection.request(request)
    if options.json or os.isatty(console.STDOUT):
        if_none = "No change can be shown." if report["skipped"] else "No file was changed."
        print_result(options, report, report["diff"] or if_none)
    else:  # byte for byte, for `git apply`
        console.write_stdout(report["diff"].encode())
    for line in describe_skipped("Not in the diff", report["skipped"]) + describe_left_out(report):
        console.note(line)
    return 1 if report["skipped"] else 0
