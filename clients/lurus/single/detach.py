"""Starts a prompt in a kept session, and leaves it running."""

from __future__ import annotations

import contextlib
from argparse import Namespace
from typing import TYPE_CHECKING

from lurus.client.blocking import BlockingConnection
from lurus.client.core import Request
from lurus.client.process import Daemon
from lurus.shared import console, kept
from lurus.shared.interruption import raise_on_signal
from lurus.shared.options import prompt_options
from lurus.shared.progress import ProgressDisplay
from lurus.shared.stdin import prompt_content
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import Holds, fields_of, options_for

if TYPE_CHECKING:
    from lurus_protocol.events import Accepted


def detach(daemon: Daemon, options: Namespace, *, as_json: bool) -> int:
    """Run `lurus chat --detach` on a daemon that has no session yet. Raises LurusError."""
    raise_on_signal()
    display = ProgressDisplay(activity=False)

    def warn(text: str) -> None:
        display.line(f"lurus: {text}")

    with BlockingConnection(daemon) as connection:
        try:
            # Read first, so that bad input starts no keeper.
            fields = {**prompt_options(options, warn), **prompt_content(options, warn)}
            accepted = _start(connection, options, {"type": "prompt", **fields}, display)
        finally:
            display.clear()
        session_id = accepted["sessionId"] or ""
        if as_json:
            console.out_json(accepted)
        else:
            console.out(session_id)
        if not options.quiet:
            warn(f"Started. {kept.describe_ways_back(session_id)}")
    return 0


def _start(
    connection: BlockingConnection, options: Namespace, prompt: Request, display: ProgressDisplay
) -> Accepted:
    opening = fields_of(options, options_for(Holds.FIRST))
    resumes = options.resume or "resumeLatest" in opening
    if resumes and (session_id := kept.attach(connection, display.show, **opening)):
        try:
            return _send_and_leave(connection, session_id, prompt)
        except LurusError as error:
            if not connection.core.busy:
                raise
            doubt = f"The prompt may go on. {kept.describe_ways_back(session_id)}"
            raise LurusError(error.code, f"{error.message} {doubt}") from None
    request = {"type": "session_start", "canAnswer": True, **opening}
    session_id = connection.request(request, display.show)["sessionId"]
    try:
        return _send_and_leave(connection, session_id, prompt)
    except LurusError:
        with contextlib.suppress(LurusError):  # the first failure is the one to report
            connection.request({"type": "session_close", "sessionId": session_id})
        raise


def _send_and_leave(connection: BlockingConnection, session_id: str, prompt: Request) -> Accepted:
    sent = connection.core.open({**prompt, "sessionId": session_id})
    # Right behind the prompt, or a quick one would end in our presence and notify nobody.
    try:
        connection.request({"type": "session_detach", "sessionId": session_id})
    except LurusError:
        if not sent.messages:  # a signal, since whatever else ends this request ends the prompt
            raise
    return kept.acceptance(sent.messages)
