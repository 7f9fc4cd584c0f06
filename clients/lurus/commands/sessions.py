"""`lurus sessions`: lists, searches, shows and changes saved sessions."""

from __future__ import annotations

import itertools
import os
import re
import time
from argparse import ArgumentTypeError
from typing import TYPE_CHECKING

from lurus.commands.common import add_json_flag, connect, print_result, table
from lurus.shared import console
from lurus.shared.options import add_actions, command_parser, with_action
from lurus.shared.progress import ProgressDisplay, describe_call
from lurus_protocol.flags import SESSION_FLAGS, Parser, count, daemon_arguments
from lurus_protocol.names import attachment_name

if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Iterable, Iterator

    from lurus.client.blocking import Connection
    from lurus_protocol.events import Event
    from lurus_protocol.results import DiffReport, Rewound, SessionEntry

_EXAMPLES = """
    lurus sessions
    lurus sessions list --all --json
    lurus sessions list --query "login timeout"
    lurus sessions rename ID "Login fix"
    lurus sessions show ID
    lurus sessions export ID > session.md
    lurus sessions diff ID 3
    lurus sessions rewind ID 3 --dry-run
    lurus sessions prune --older-than 30
    lurus chat --resume "$(lurus sessions fork ID)" "Try another way"
"""


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(with_action(arguments, "list"))
    with connect(*daemon_arguments(options)) as connection:
        code: int = options.run(connection, options)
    return code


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
    rewind = add("rewind", _rewind, "return a session and its files to before a prompt")
    diff = add("diff", _diff, "print what a session, or one prompt of it, did to files")
    for action in (show, fork, export, rewind, diff, rename):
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
    target.add_argument("--undo", action="store_true", help="take back the last rewind")
    rewind.add_argument("--force", action="store_true", help="overwrite later changes too")
    rewind.add_argument("--keep-files", action="store_true", help="leave files as they are")
    for action, flag in itertools.product((fork, rewind), ("--trust", "--model")):
        action.add_argument(flag, **SESSION_FLAGS[flag])
    prune = add("prune", _prune, "delete this project's sessions that were long unused")
    prune.add_argument(
        "--older-than", type=_days, required=True, metavar="DAYS", help="how long they were unused"
    )
    prune.add_argument("--all", action="store_true", help="include every project's sessions")
    for action in (rewind, prune):
        action.add_argument("--dry-run", action="store_true", help="only say what would change")
    for action in (listing, show, fork, rewind, diff, prune, rename):
        add_json_flag(action)
    add("delete", _delete, "delete sessions for good").add_argument("ids", nargs="+", metavar="ID")
    return parser


def _days(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?d?", text):
        raise ArgumentTypeError(f"{text!r} is not a number of days, such as 30")
    return float(text.removesuffix("d"))


def _list(connection: Connection, options: Namespace) -> int:
    request = {"type": "session_list", "allProjects": options.all, "query": options.query}
    entries = connection.paged(request, "sessions")
    sessions: list[SessionEntry] = list(itertools.islice(entries, options.limit))
    if options.json:
        console.out_json({"sessions": sessions})
    elif sessions:
        console.out(table([_row(entry, with_folder=options.all) for entry in sessions]))
    else:
        none = "No sessions hold those words" if options.query else "No sessions"
        console.note(f"{none}." if options.all else f"{none} in this project. Try --all.")
    return 0


def _row(entry: SessionEntry, *, with_folder: bool) -> list[str]:
    used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry["updatedAt"]))
    title = entry["title"] + (f"  ({entry['match']})" if "match" in entry else "")
    return [entry["sessionId"], used, *([entry["cwd"]] if with_folder else []), title]


def _rename(connection: Connection, options: Namespace) -> int:
    request = {"type": "session_rename", "sessionId": options.id, "title": options.title}
    renamed = connection.request(request)
    if options.json:
        print_result(renamed)
    else:
        console.out(f"Renamed {options.id} to: {renamed['title']}")
    return 0


def _show(connection: Connection, options: Namespace) -> int:
    events = connection.paged({"type": "session_history", "sessionId": options.id}, "events")
    if options.json:
        for event in events:
            console.out_json(event)
    else:
        console.out("".join(_transcript(events)).strip())
    return 0


def _transcript(events: Iterable[Event]) -> Iterator[str]:
    names = {}
    in_text = False
    for event in events:
        if "parentToolUseId" in event:
            continue
        if event["type"] == "assistant" and event["subtype"] == "text":
            yield event["text"] if in_text else f"\n{event['text']}"
        elif event["type"] == "user_message":
            label = "steering" if event["steer"] else event["promptNumber"]
            yield f"\n\n[{label}] {'!' * ('shell' in event)}{event['text']}"
            for attachment in event.get("attachments", ()):
                yield f"\n(attached: {attachment_name(attachment)})"
        elif event["type"] == "tool_use_begin":
            names[event["toolUseId"]] = event["name"]
        elif event["type"] == "tool_input":
            yield f"\n• {describe_call(names.get(event['toolUseId'], ''), event['input'])}"
        elif event["type"] == "done" and event["status"] != "success":
            yield f"\n({event['error']['message'] if event['error'] else event['status']})"
        in_text = event["type"] == "assistant" and event["subtype"] == "text"


def _fork(connection: Connection, options: Namespace) -> int:
    before = {"forkBefore": options.before} if options.before else {}
    session_id = _open(connection, fork=options.id, **before)
    if options.json:
        console.out_json({"sessionId": session_id})
    else:
        console.out(session_id)
    return 0


def _export(connection: Connection, options: Namespace) -> int:
    request = {"type": "session_export", "sessionId": options.id, "format": options.format}
    console.out(connection.request(request)["text"])
    return 0


def _diff(connection: Connection, options: Namespace) -> int:
    request = {"type": "diff", "sessionId": options.id}
    report: DiffReport = connection.request(
        request | ({"promptNumber": options.number} if options.number else {})
    )
    if options.json:
        print_result(report)
    elif os.isatty(console.STDOUT):
        console.out(report["diff"] or "No file was changed.")
    else:  # byte for byte, for `git apply`
        console.write_stdout(report["diff"].encode())
    for file in report["skipped"]:
        console.note(f"Not in the diff: {file['path']}: {file['reason']}")
    return 1 if report["skipped"] else 0


def _rewind(connection: Connection, options: Namespace) -> int:
    rewound: Rewound = connection.request(
        {
            "type": "rewind",
            "sessionId": _open(connection, resume=options.id),
            **({"undo": True} if options.undo else {"promptNumber": options.number}),
            "files": not options.keep_files,
            "dryRun": options.dry_run,
            "force": options.force,
        }
    )
    if options.json:
        print_result(rewound)
    else:
        took, restored = (
            ("Would take", "Would restore") if options.dry_run else ("Took", "Restored")
        )
        what = "the rewind." if options.undo else f"prompt {options.number}: {rewound['text']}"
        rows = [(restored, path) for path in rewound["restored"]]
        rows += [
            ("Not restored", f"{file['path']}: {file['reason']}") for file in rewound["skipped"]
        ]
        console.out(f"{took} back {what}\n{table(rows)}")
        if ignored := rewound["ignoredPaths"]:
            console.note(f"Changed too, but ignored by git and not restored: {', '.join(ignored)}")
        if rewound["headMoved"]:
            console.note("HEAD has moved since. Commits and branches are left as they are.")
    return 1 if rewound["skipped"] else 0


def _prune(connection: Connection, options: Namespace) -> int:
    pruned = connection.request(
        {
            "type": "session_prune",
            "olderThanDays": options.older_than,
            "allProjects": options.all,
            "dryRun": options.dry_run,
        }
    )
    if options.json:
        print_result(pruned)
    else:
        verb = "Would delete" if options.dry_run else "Deleted"
        lines = [f"{verb} {session_id}." for session_id in pruned["sessionIds"]]
        console.out("\n".join(lines) or "No closed session is that old.")
    return 0


def _delete(connection: Connection, options: Namespace) -> int:
    for session_id in options.ids:
        connection.request({"type": "session_delete", "sessionId": session_id})
        console.out(f"Deleted {session_id}.")
    return 0


def _open(connection: Connection, **which: object) -> str:
    session_id: str = connection.request({"type": "session_start", **which})["sessionId"]
    display = ProgressDisplay(activity=False)
    for event in connection.core.unclaimed:
        display.show(event)
    return session_id
