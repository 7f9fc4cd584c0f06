"""The Bash tool, and Job for the commands that it leaves in the background."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lurus_server.core.errors import ToolError
from lurus_server.policy.access import Access
from lurus_server.secrets.masking import MASK
from lurus_server.tools.base import Tool, ToolResult, tool_spec

if TYPE_CHECKING:
    from lurus_server.core.conversation import Json
    from lurus_server.shell.shell import CommandResult
    from lurus_server.tools.base import Call

DEFAULT_TIMEOUT_MS = 120_000
MAX_TIMEOUT_MS = 86_400_000


class Bash(Tool):
    spec = tool_spec(
        "Bash",
        "Run a bash command in the working directory, with no stdin or terminal. cd and variables "
        "do not persist. Sandboxed: put scratch files in $TMPDIR, as /tmp may be closed. Localhost "
        "and package registries work; other hosts and the user's logins need approval.",
        {"command": {"type": "string"}},
        {
            "workdir": {"type": "string"},
            "timeout": {
                "type": "integer",
                "minimum": 0,
                "description": f"Milliseconds, default {DEFAULT_TIMEOUT_MS}",
            },
            "run_in_background": {"type": "boolean", "description": "For servers; see Job"},
            "unsandboxed": {"type": "boolean", "description": "Only if the sandbox blocked it"},
        },
    )
    begins_late = True

    def access(self, input_: Json) -> Access:
        leaves = input_.get("unsandboxed")
        return Access("Bash", "unsandboxed" if leaves else "command", _script(input_))

    async def run(self, call: Call) -> ToolResult:
        command = _script(call.input)
        if not call.input["command"].strip():
            raise ToolError("The command is empty. Send the shell command to run in `command`.")
        if MASK in command:
            raise ToolError(
                f"{MASK} only stands for a secret value, so the command was not run. Read the "
                "value from its variable or file, or work on the text around it."
            )
        sandboxed = not call.input.get("unsandboxed")
        approved = call.granted == "protected"
        limits: dict[str, Any] = {
            "read_only": call.mode != "agent",
            "sandboxed": sandboxed,
            "approved": approved,
            "grants": call.grants,
            "begin": call.begin,
        }
        limits["owner"] = call.reporter.address.get("parentToolUseId")
        if call.input.get("run_in_background"):
            started = await call.shell.run_in_background(command, **limits)
            note = " A job has no timeout: stop it with Job." * bool(call.input.get("timeout"))
            return _result(started._replace(text=started.text + note))
        timeout = _seconds(call.input.get("timeout") or DEFAULT_TIMEOUT_MS)
        return _result(await call.shell.run(command, timeout=timeout, output=call.output, **limits))


class JobTool(Tool):
    spec = tool_spec(
        "Job",
        "Read new output of a background command, or stop it.",
        {"id": {"type": "integer"}},
        {
            "wait": {
                "type": "integer",
                "minimum": 0,
                "description": "Milliseconds to await its end",
            },
            "stop": {"type": "boolean"},
        },
    )

    def access(self, input_: Json) -> Access:
        verb = "Stop" if input_.get("stop") else "Read"
        return Access("Job", "none", f"{verb} background job {input_['id']}")

    async def run(self, call: Call) -> ToolResult:
        stop, wait = call.input.get("stop", False), _seconds(call.input.get("wait", 0))
        return _result(
            await call.shell.read_job(call.input["id"], stop=stop, wait=wait, grants=call.grants)
        )


def _script(input_: Json) -> str:
    """Return the command after a `cd` to its `workdir`, as one text to judge and to run."""
    command: str = input_["command"]
    folder = input_.get("workdir", ".")
    if folder in ("", ".", "./"):
        return command
    from shlex import quote

    first, slash, rest = folder.partition("/")
    if start := {"~": "~", "$TMPDIR": '"$TMPDIR"', "${TMPDIR}": '"$TMPDIR"'}.get(first):
        word = start + slash + (rest and quote(rest))
    else:
        word = quote(f"./{folder}" if folder.startswith("-") else folder)
    return f"cd {word} || exit; {command}"


def _result(command: CommandResult) -> ToolResult:
    return ToolResult(
        command.text, command.failed, undone=command.undone, exit_code=command.exit_code
    )


def _seconds(milliseconds: int) -> float:
    return min(milliseconds, MAX_TIMEOUT_MS) / 1000
