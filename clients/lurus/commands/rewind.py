"""`lurus sessions rewind` and `undo`: take a session's prompts, rewinds and applies back."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from lurus.client.blocking import BlockingConnection
from lurus.commands.common import ask, can_ask, open_session, print_result, table
from lurus.commands.kept import require_idle
from lurus.shared import console, rewinding
from lurus.shared.applying import undo_command
from lurus.shared.rewinding import Fields, Preview, Verdict

if TYPE_CHECKING:
    from lurus_protocol.requests import Rewound, UndoReport


def rewind(connection: BlockingConnection, options: Namespace) -> int:
    which: Fields = {"undo": True} if options.undo else {"promptNumber": options.number}
    return _take_back(connection, options, which | {"files": not options.keep_files})


def undo(connection: BlockingConnection, options: Namespace) -> int:
    if not options.list:
        which = {"undoNumber": options.number} if options.number else {}
        return _take_back(connection, options, {"undo": True, **which})
    report: UndoReport = connection.request({"type": "undo_list", "sessionId": options.id})
    rows = [(str(each["undoNumber"]), rewinding.describe_entry(each)) for each in report["entries"]]
    print_result(options, report, table(rows), rewinding.NOTHING_TO_UNDO)
    return 0


def _take_back(connection: BlockingConnection, options: Namespace, which: Fields) -> int:
    session_id = open_session(connection, resume=options.id)
    fields = {"type": "rewind", "sessionId": session_id, "force": options.force, **which}
    state = connection.core.sessions.get(session_id)
    if is_kept := state and state.get("keepAlive"):
        require_idle(connection, session_id)
    if can_ask() and not (options.yes or options.json or options.dry_run):
        preview = _preview(connection, fields)
        verdict = _ask(preview) if preview.needs_asking else "yes"
        if verdict == "no":
            console.note(rewinding.DECLINED)
            return 1
        if is_kept and preview.needs_asking:  # the person may have taken a while
            require_idle(connection, session_id)
            preview.require_same(_preview(connection, fields))
        fields = preview.agreed(verdict)
    fields["dryRun"] = options.dry_run
    rewound: Rewound = connection.request(fields)
    lines = rewinding.describe_rewound(fields, rewound)
    if not options.dry_run:
        command = undo_command(session_id, needs_trust=bool(options.trust))
        lines += rewinding.describe_way_back(rewound, command)
    print_result(options, rewound, "\n".join(lines))
    return 1 if rewound["skipped"] else 0


def _preview(connection: BlockingConnection, fields: Fields) -> Preview:
    plain = forced = connection.request(fields | {"dryRun": True, "force": False})
    if plain["skipped"]:
        forced = connection.request(fields | {"dryRun": True, "force": True})
    return Preview(fields, plain, forced)


def _ask(preview: Preview) -> Verdict:
    console.note("\n".join(preview.lines()))
    keys = "[y/N, or f to force]" if preview.can_force else "[y/N]"
    typed = ask(f"{preview.question} {keys} ").lower()
    if preview.can_force and typed in ("f", "force"):
        return "force"
    return "yes" if typed in ("y", "yes") else "no"
