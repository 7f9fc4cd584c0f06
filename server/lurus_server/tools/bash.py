"""The Bash tool, which runs a command in the sandbox."""

from __future__ import annotations

import re
from functools import partial
from shlex import quote

from lurus_server.changes.tracker import Effect
from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.environment.shell.command import CommandResult, ShellCommand
from lurus_server.policy.access import Access, Kind
from lurus_server.process.bash import bash_is_old
from lurus_server.secrets.masking import MASK
from lurus_server.tools.arguments import text_argument
from lurus_server.tools.base import STRING, Call, Tool, ToolResult, tool_spec

DEFAULT_TIMEOUT_MS = 120_000
MAX_TIMEOUT_MS = 86_400_000
# Codex's shell takes a patch in this way. Later lines may be a file's text.
_PATCH_COMMAND = (
    r"\A\s*+(?:cd [^\n;&]++(?:&&|;|\n)\s*+)?(?:cat [^\n|]++\| *+)?apply_?patch(?:[\s<]|\Z)"
)


class Bash(Tool):
    spec = tool_spec(
        "Bash",
        "Run a bash command in the working directory, with no stdin. cd and variables "
        "do not persist.",  # the toolbox adds the limits in force
        {"command": STRING},
        {
            "workdir": STRING,
            "timeout": {
                "type": "integer",
                "minimum": 0,
                "description": f"Milliseconds, default {DEFAULT_TIMEOUT_MS}",
            },
            "run_in_background": {"type": "boolean", "description": "For servers"},
            "tty": {"type": "boolean", "description": "If it asks questions"},
            "unsandboxed": {"type": "boolean", "description": "Only if the sandbox blocked it"},
        },
    )
    kind = "command"

    @classmethod
    def title(cls, input_: Json) -> str:
        command, folder = text_argument(input_, "command"), text_argument(input_, "workdir")
        return f"(in {folder}) {command}" if folder else command

    @classmethod
    def body(cls, input_: Json) -> str:
        return cls.title(input_)

    def effect(self, call: Call) -> Effect:
        # Without a category, the policy has found that all its programs only read.
        may_write = call.mode == "agent" and call.granted is not None
        if may_write or call.input.get("unsandboxed"):
            return "anything"
        launcher = call.environment.shell.launcher
        return "nothing" if launcher.can_close_project(call.mode != "agent") else "anything"

    def parse(self, input_: Json) -> Json:
        parsed = super().parse(input_)
        if re.search(_PATCH_COMMAND, parsed["command"]):
            raise ToolError(
                "apply_patch is no program, so nothing of this command was run. Call the "
                "apply_patch tool with the patch as its input, or Edit and Write if you have those."
            )
        if bash_is_old():
            _refuse_if_misread(parsed["command"])
        return parsed

    def access(self, input_: Json) -> Access:
        kind: Kind = "unsandboxed" if input_.get("unsandboxed") else "command"
        return Access("Bash", kind, _script(input_), has_terminal=input_.get("tty", False))

    async def run(self, call: Call) -> ToolResult:
        script = _script(call.input)
        if not call.input["command"].strip():
            raise ToolError("The command is empty. Send the shell command to run in `command`.")
        if MASK in script:
            raise ToolError(
                f"{MASK} only stands for a secret value, so the command was not run. Read the "
                "value from its variable or file, or work on the text around it."
            )
        shell = call.environment.shell
        command = ShellCommand(
            script,
            read_only=call.mode != "agent",
            may_edit=self.effect(call) != "nothing",
            sandboxed=not call.input.get("unsandboxed"),
            has_terminal=call.input.get("tty", False),
            approved=call.granted == "protected",
            owner=call.reporter.address.get("parentToolUseId"),
            grants=call.grants,
        )
        if call.input.get("run_in_background"):
            started = await shell.run_in_background(command)
            note = " A job has no timeout: stop it with Job." if call.input.get("timeout") else ""
            return command_result(started._replace(text=started.text + note))
        timeout = seconds(call.input.get("timeout") or DEFAULT_TIMEOUT_MS)
        output = partial(call.reporter.tool_output, call.id)
        return command_result(await shell.run(command, timeout=timeout, output=output))


def _refuse_if_misread(command: str) -> None:
    from lurus_server.policy.shell.old_bash import find_difference

    if difference := find_difference(command):
        raise ToolError(
            "Nothing was run. The shell here is bash 3.2, which may misread "
            f"{difference.construct}. {difference.remedy}"
        )


def _script(input_: Json) -> str:
    """Return the command after a `cd` to its `workdir`, as one text to judge and to run."""
    command: str = input_["command"]
    folder = input_.get("workdir", ".")
    if folder in ("", ".", "./"):
        return command
    first, slash, rest = folder.partition("/")
    if start := {"~": "~", "$TMPDIR": '"$TMPDIR"', "${TMPDIR}": '"$TMPDIR"'}.get(first):
        word = start + slash + (rest and quote(rest))
    else:
        word = quote(f"./{folder}" if folder.startswith("-") else folder)
    return f"cd {word} || exit; {command}"


def command_result(command: CommandResult) -> ToolResult:
    return ToolResult(
        command.text, command.failed, undone=command.undone, exit_code=command.exit_code
    )


def seconds(milliseconds: int) -> float:
    return min(milliseconds, MAX_TIMEOUT_MS) / 1000
