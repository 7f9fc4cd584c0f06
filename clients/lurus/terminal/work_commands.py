"""The /commands that start, queue and stop work."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from lurus.shared.progress import job_ending
from lurus.terminal.session_commands import NUMBER
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus.terminal.commands import Commands

_INIT = """\
Write AGENTS.md at the project's root, for coding agents that work here. If it exists, improve \
it and keep what is still true. First read the README, the build and CI files, any rules for other \
agents, and enough code. Give the commands that build, lint and test (one test too), how the parts \
fit together, and the conventions that a newcomer would get wrong. State only what you saw, leave \
out general advice and file listings, and stay under 60 lines."""


async def init(commands: Commands, wishes: str) -> None:
    conversation = commands.conversation
    if conversation.state and conversation.state["mode"] == "ask":
        raise LurusError("usage", "/init writes a file, which ask mode cannot. Type /mode agent.")
    conversation.start(f"{_INIT}\n\n{wishes}".strip())


async def queue(commands: Commands, text: str) -> None:
    if not text:
        raise LurusError("usage", "/queue takes the prompt to run after this one.")
    commands.conversation.start(text)


async def unqueue(commands: Commands, place: str) -> None:
    ids = list(commands.conversation.queued)
    if not ids:
        raise LurusError("usage", "No prompt is queued.")
    if place and not (re.fullmatch(NUMBER, place) and int(place) <= len(ids)):
        raise LurusError(
            "usage", f"/unqueue takes a place from 1 to {len(ids)}, or none: the last."
        )
    await commands.conversation.request("cancel", promptId=ids[int(place or 0) - 1])


async def jobs(commands: Commands, argument: str) -> None:
    conversation = commands.conversation
    if stop := re.fullmatch(f"stop +({NUMBER})", argument):
        if int(stop[1]) not in conversation.running_jobs:
            raise LurusError("usage", f"Job {stop[1]} is not running. /jobs lists them.")
        conversation.activity = "Stopping"
        await conversation.request("job_stop", job=int(stop[1]))
        return
    if argument:
        raise LurusError("usage", "/jobs takes `stop` and a job's number, or nothing.")
    listed = (await conversation.request("job_list"))["jobs"]
    rows = [(f"{job['job']}  {job_ending(job)}", job["command"]) for job in listed]
    conversation.transcript.table(rows, "There are no background jobs.")
    if conversation.running_jobs:
        conversation.transcript.note("`/jobs stop N` stops one.")
