"""Lists a session's commands, and expands a message that starts with one."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol.errors import LurusError
from lurus_server.agent.agent_context import AgentContext
from lurus_server.agent.context.carried import tagged
from lurus_server.agent.gate import Gate
from lurus_server.project.commands import Command, load_commands
from lurus_server.project.templates import Piece
from lurus_server.session.review.command import prepare_review
from lurus_server.tools.bash import Bash

if TYPE_CHECKING:
    from lurus_protocol.requests import Attachment


class Expansion(NamedTuple):
    request: str  # for the model
    written: str  # what people wrote, in which an `@path` counts
    skill: str = ""  # a block that goes before the request
    attachments: Sequence[Attachment] = ()
    is_read_only: bool = False


async def _as_typed(arguments: str) -> list[Piece]:
    return [Piece(arguments)]


_REVIEW = Command(
    "review",
    "Review the uncommitted change, or else the branch",
    "[--base REF] [instructions]",
    _as_typed,
)


async def list_commands(context: AgentContext, wanted: str | None = None) -> dict[str, Command]:
    """Return the commands by name, from every source that may have the `wanted` one."""
    notify, skipped = context.reporter.notice, list[tuple[str, str]]()
    environment, briefing = context.environment, context.briefing
    commands = await trio.to_thread.run_sync(
        load_commands,
        environment.config.home,
        briefing.root,
        briefing.view,
        briefing.skills,
        environment.workspace.root,
        environment.journal.id,
        notify,
        lambda *notice: skipped.append(notice),
    )
    for notice in skipped:
        notify(*notice)
    if context.toolbox.mcp:
        from lurus_server.mcp.prompts import prompt_commands

        commands = [*commands, *await prompt_commands(context.toolbox.mcp, wanted)]
    if not any(each.name.rpartition(":")[2] == _REVIEW.name for each in commands):
        commands = [*commands, _REVIEW]
    return dict(sorted({each.name: each for each in reversed(commands)}.items()))


async def expand(context: AgentContext, gate: Gate, text: str) -> Expansion:
    """Expand `/name arguments`. Any other text, such as a path, stays as it is."""
    if not (match := re.match(r"/([^\s/]{1,128})(?:\s+|\Z)", text)):
        return Expansion(text, text)
    name, commands = match[1], await list_commands(context, match[1])
    # A command in a folder also answers to its file's name, if no other does.
    fitting = [name] if name in commands else [n for n in commands if n.endswith(f":{name}")]
    if len(fitting) > 1:
        raise LurusError("invalid_request", f"/{name} could be /{' or /'.join(fitting)}. Name one.")
    if not fitting:
        if re.fullmatch(r"[\w:-]+", name) and not os.path.lexists(f"/{name}"):
            problem = f"There is no command /{name}, so the message was sent as it is."
            context.reporter.notice("unknown_command", problem)
        return Expansion(text, text)
    command = commands[fitting[0]]
    pieces = await command.expand(text[match.end() :].strip())
    parts = [await _output(gate, name, each.text) if each.runs else each.text for each in pieces]
    whole = "".join(parts).strip() or text
    written = " ".join(each.text for each in pieces if not each.runs)
    if command is _REVIEW:
        review = await prepare_review(context, written)
        return Expansion(review.text, written, attachments=review.attachments, is_read_only=True)
    if command.is_skill:
        return Expansion(text, written, tagged("skill", command.name, whole))
    return Expansion(whole, written if command.mentions_files else text)


async def _output(gate: Gate, name: str, command: str) -> str:
    """Run a command of the template as one of the model's would be run."""
    outcome = await gate.use(Bash(), {"command": command}, None)
    gate.check_stop()
    if outcome.status == "success":
        return outcome.text.rstrip("\n")
    return f"[`{command}`, from /{name}, did not succeed: {outcome.text}]"
