"""The actions of `lurus sessions` that apply a worktree's changes, or might lose them."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from lurus.client.blocking import BlockingConnection
from lurus.commands.common import can_ask, confirm, print_result
from lurus.shared import console
from lurus.shared.applying import describe_apply
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.requests import Applied, SessionsPruned


def apply(connection: BlockingConnection, options: Namespace) -> None:
    applied: Applied = connection.request({"type": "session_apply", "sessionId": options.id})
    print_result(options, applied, "\n".join(describe_apply(applied, options.id)))


def delete(connection: BlockingConnection, options: Namespace) -> None:
    for session_id in options.ids:
        request = {"type": "session_delete", "sessionId": session_id}
        try:
            connection.request({**request, "force": options.force})
        except LurusError as error:
            if error.code != "unapplied_changes" or not can_ask():
                raise
            console.note(error.message)
            if not confirm("Delete it all the same?"):
                raise LurusError(error.code, f"{session_id} was not deleted.") from None
            connection.request({**request, "force": True})
        console.out(f"Deleted {session_id}.")


def prune(connection: BlockingConnection, options: Namespace) -> None:
    request = {"type": "session_prune", "olderThanDays": options.older_than}
    which = {"allProjects": options.all, "dryRun": options.dry_run, "force": options.force}
    pruned: SessionsPruned = connection.request(request | which)
    verb, unapplied = "Would delete" if options.dry_run else "Deleted", pruned["unapplied"]
    lost = ", with changes that were never applied"
    lines = [f"{verb} {id_}{lost if id_ in unapplied else ''}." for id_ in pruned["sessionIds"]]
    if not options.force:
        lines += [f"Kept {id_}{lost}. Apply it, or give --force." for id_ in unapplied]
    print_result(options, pruned, "\n".join(lines) or "No closed session is that old.")
