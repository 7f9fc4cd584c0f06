"""Runs a command that the user typed, and adds it with its output to the conversation."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.agent.agent_context import AgentContext
from lurus_server.core.errors import ToolError
from lurus_server.core.text import MAX_OUTPUT_CHARS
from lurus_server.environment.shell.command import ShellCommand
from lurus_server.session.check_environment import check_environment
from lurus_server.tools.catalog import describe

if TYPE_CHECKING:
    from lurus_protocol.requests import Prompt
    from lurus_server.core.messages import ToolCallBlock, ToolResultBlock

_FIELDS = {"type", "id", "sessionId", "text", "shell", "timeoutSeconds"}


def check_command(request: Prompt) -> None:
    if others := [name for name, value in request.items() if name not in _FIELDS and value != []]:
        problem = f"`{others[0]}` does not apply to a `shell` prompt, which asks no model."
        raise LurusError("invalid_request", f"{problem} Leave it out.")


async def run_command(context: AgentContext, command: str) -> None:
    """Run it unasked and unconfined, in any mode: it is the user's act, not the model's."""
    await context.environment.secrets.scanned()
    id_, reporter, history = f"shell_{os.urandom(6).hex()}", context.reporter, context.history
    shown = context.environment.mask(command)
    call: ToolCallBlock = {
        "type": "tool_call",
        "id": id_,
        "name": "Bash",
        "input": {"command": shown},
    }
    result: ToolResultBlock = {"type": "tool_result", "id": id_, "status": "cancelled", "text": ""}

    async def output(text: str) -> None:
        result["text"] = (result["text"] + text)[-MAX_OUTPUT_CHARS:]  # in case it is cancelled
        await reporter.tool_output(id_, text)

    reporter.tool_begin(call, describe(call, context.environment.workspace.cwd))
    start = trio.current_time()
    try:
        variables, _ = check_environment(context.environment.pass_env, with_agents=True)
        own = ShellCommand(
            command, sandboxed=False, is_the_users=True, approved=True, variables=variables
        )
        async with context.environment.checkpoints.window():
            ran = await context.environment.shell.run(own, timeout=None, output=output)
        result["status"], result["text"] = "error" if ran.failed else "success", ran.text
        if ran.exit_code is not None:
            result["exitCode"] = ran.exit_code
    except (ToolError, OSError) as error:
        result["status"], result["text"] = "error", str(error)
    finally:
        result["text"] = codec.clean(context.environment.mask(result["text"]))
        result["durationMs"] = round((trio.current_time() - start) * 1000)
        try:
            context.recorder.record(
                {"kind": "command", "prompt": history.prompt, "call": call, "result": result}
            )
        finally:
            reporter.tool_end(result)
