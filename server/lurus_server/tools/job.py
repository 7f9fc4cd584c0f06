"""The Job tool, which reads, types to and stops the commands that Bash left running.

Theory of operation

A command gets a terminal only with an approval of its own, and that covers what the model then
types to its program. But what a shell would read is a command like any other. So while a job has a
shell that takes commands, each input stands for a call of Bash, and passes Bash's hooks, rules and
approval. It must then be whole lines that the shell would run as they stand.
"""

from __future__ import annotations

from collections.abc import Sequence

from lurus_server.changes.tracker import Effect
from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.text import one_line
from lurus_server.environment.environment import Environment
from lurus_server.environment.shell.jobs import BackgroundJob
from lurus_server.policy.access import Access, is_text
from lurus_server.policy.shell.typed import is_whole, reads_commands, runs_as_typed
from lurus_server.sandbox.kinds import sandbox_kind
from lurus_server.secrets.masking import MASK
from lurus_server.tools.arguments import text_argument
from lurus_server.tools.base import Call, Tool, ToolResult, tool_spec
from lurus_server.tools.bash import Bash, command_result, seconds

_INTERRUPTS = ("\x03", "\x04")  # Ctrl+C and Ctrl+D


class JobTool(Tool):
    role = "job"
    spec = tool_spec(
        "Job",
        "Read new output of a background or tty command, type to it, or stop it.",
        {"id": {"type": "integer"}},
        {
            "input": {"type": "string", "description": "Keys for a tty: \\n Enter, \\u001b[B Down"},
            "until": {"type": "string", "description": "Regex in the output to await"},
            "wait": {"type": "integer", "minimum": 0, "description": "Milliseconds at most"},
            "stop": {"type": "boolean"},
        },
    )

    @classmethod
    def title(cls, input_: Json) -> str:
        if text := text_argument(input_, "input"):
            return f"type to {input_.get('id', '')}: {one_line(repr(text)[1:-1], 500)}"
        return f"{'stop' if input_.get('stop') else 'read'} {input_.get('id', '')}"

    def effect(self, call: Call) -> Effect:
        return "anything"  # the job goes on working while the call waits

    def access(self, input_: Json) -> Access:
        if text := input_.get("input"):
            return Access("Job", "input", text, f"Type to job {input_['id']}:")
        verb = "Stop" if input_.get("stop") else "Read"
        return Access("Job", "none", f"{verb} background job {input_['id']}")

    def parts(self, input_: Json, environment: Environment) -> list[tuple[Tool, Json]]:
        if not (text := input_.get("input")):
            return []
        kept = environment.jobs.find(input_["id"])
        if not _goes_to_shell(text, kept, environment):
            return []
        earlier = (kept.job.command.text, *kept.terminal().commands)
        return [(_TypedCommand(kept.number, earlier), {"command": _as_lines(text).strip("\n")})]

    async def run(self, call: Call) -> ToolResult:
        given, environment = call.input, call.environment
        if text := given.get("input", ""):
            await _type(text, environment.jobs.find(given["id"]), call)
        result = await environment.shell.read_job(
            given["id"],
            has_typed=bool(text),
            until=given.get("until", ""),
            wait=seconds(given["wait"]) if given.get("wait") else None,
            stop=given.get("stop", False),
            grants=call.grants,
        )
        return command_result(result)


class _TypedCommand(Bash):
    """A command for a shell in a job. It is judged like any other, and run by being typed."""

    def __init__(self, number: int, earlier: Sequence[str]) -> None:
        self._number, self._earlier = number, tuple(earlier)

    def access(self, input_: Json) -> Access:
        verb = f"Run in job {self._number}'s shell:"
        return Access("Bash", "command", input_["command"], verb, earlier=self._earlier)


async def _type(text: str, kept: BackgroundJob, call: Call) -> None:
    def refuse_shell(rest: str) -> None:
        if kept.running and _goes_to_shell(rest, kept, call.environment):
            raise ToolError(
                f"A shell has just started in the job, so {rest[:200]!r} was not typed. "
                "Send that again."
            )

    terminal = kept.terminal()
    if call.parts:  # which a hook or the user may have changed
        text = _as_lines(f"{call.parts[0].input['command']}\n")
        terminal.commands.append(text)
    await terminal.type(text, None if call.parts else refuse_shell)


def _goes_to_shell(text: str, kept: BackgroundJob, environment: Environment) -> bool:
    """Tell whether a shell may read the text. Raise if the model cannot type it at all."""
    job = kept.job
    kept.terminal()
    if MASK in text or not is_text(text):
        raise ToolError(f"Nothing was typed, since the input holds {MASK} or a NUL. Remove that.")
    if text in _INTERRUPTS:
        return False
    if not job.command.sandboxed and sandbox_kind() != "none":
        problem = f"Job {kept.number} runs outside the sandbox, so only the user can type to it."
        raise ToolError(f"{problem} Tell them what it asks for.")
    # One that the command names may read it later, even if another program runs now.
    is_named = environment.policy.starts_shell(job.command.text)
    return is_named or any(map(reads_commands, job.command_lines()))


def _as_lines(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not runs_as_typed(text):
        raise ToolError(
            "Nothing was typed. A shell reads this terminal, so send whole lines that end with a "
            "newline, or Ctrl+C or Ctrl+D alone: no tabs, other keys, aliases, `!` references or "
            "commands in a prompt. Start a program that needs such keys as a job of its own."
        )
    if not is_whole(text):
        raise ToolError(
            "Nothing was typed. A shell reads this terminal, so each input must be whole, valid "
            "bash commands. Start a program that takes other input as a job of its own."
        )
    return text
