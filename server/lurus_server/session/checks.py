"""What an answer must pass before its prompt counts as a success."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.agent.agent_context import AgentContext
from lurus_server.agent.gate import Gate
from lurus_server.core.text import clip
from lurus_server.environment.shell.command import ShellCommand
from lurus_server.session.check_environment import check_environment
from lurus_server.tools.bash import Bash

if TYPE_CHECKING:
    from lurus_protocol.requests import CheckReport, Prompt
    from lurus_server.session.structured import AnswerSchema

MAX_REPAIRS = 2
DEFAULT_VERIFY_TRIES = 3
VERIFY_SECONDS = 3600


class Checks:
    """One prompt's JSON Schema and `verify` command."""

    def __init__(
        self, request: Prompt, context: AgentContext, gate: Gate, *, enforced: bool
    ) -> None:
        """Take the checks from the request, and raise if one is not valid."""
        self.schema: AnswerSchema | None = None
        self.requirements = ""  # to follow the prompt's text
        self._verify = request.get("verify")
        self._verify_tries = request.get("verifyTries", DEFAULT_VERIFY_TRIES)
        self._context = context
        self._gate = gate
        self._reporter = context.reporter
        self._repairs = self._verify_failures = 0
        if self._verify:
            require_runnable(self._verify)
            if (editable := context.environment.editable) and editable.unturned:
                raise LurusError(
                    "setup_failed",
                    f"The active Python environment imports {editable.unturned[0]}, so `verify` "
                    "would test your checkout and not the worktree. Deactivate it, and have "
                    "--setup make one in the worktree.",
                )
            self.requirements += f"\n\nWhen you finish, this command must pass: {self._verify}"
        elif "verifyTries" in request:
            raise LurusError("invalid_request", "`verifyTries` only applies to `verify`. Add one.")
        if "jsonSchema" in request:
            self.requirements += (
                "\n\nYour final answer must be one JSON value and nothing else, valid against "
                f"this JSON Schema:\n{codec.dumps(request['jsonSchema']).decode()}"
            )
            if enforced:
                from lurus_server.session.structured import AnswerSchema

                self.schema = AnswerSchema(request["jsonSchema"])
        elif "schemaMode" in request:
            raise LurusError(
                "invalid_request", "`schemaMode` only applies to `jsonSchema`. Add one."
            )

    async def feedback(self, answer: str) -> str | None:
        """Return what the model must mend. `verify` comes last, so nothing changes after it."""
        return self._schema_feedback(answer) or await self._verify_feedback()

    def _schema_feedback(self, answer: str) -> str | None:
        if not self.schema or not (violations := self.schema.violations(answer)):
            return None
        if self._repairs == MAX_REPAIRS:
            raise LurusError(
                "schema_violation",
                f"The answer still breaks the schema after {MAX_REPAIRS} repairs. "
                f"Loosen the schema, or try another model.\n{violations}",
            )
        self._repairs += 1
        self._reporter.notice("schema_repair", f"The answer goes back to the model:\n{violations}")
        return f"Your answer breaks the schema:\n{violations}\nReply with the corrected JSON only."

    async def _verify_feedback(self) -> str | None:
        if not self._verify:
            return None
        lacks = ""
        if withheld := check_environment(self._context.environment.pass_env)[1]:
            lacks = f"The check runs without {', '.join(withheld)}, which may hold secrets."
            if not self._verify_failures:
                remedy = "If it needs one, pass it with --pass-env NAME."
                self._reporter.notice("verify_environment", f"{lacks} {remedy}")
        async with self._context.environment.checkpoints.window(is_check=True):
            report = await run_check(self._context, self._gate, self._verify)
        self._reporter.system("verified", **report)
        if report["passed"]:
            return None
        output = report["output"]
        if (tries := self._verify_failures) == self._verify_tries:
            more = f"{tries} more {'try' if tries == 1 else 'tries'}"
            fails = f"still fails after {more}" if tries else "fails"
            raise LurusError(
                "verify_failed",
                f"`{self._verify}` {fails}. Resume the session with a hint.\n{clip(output, 2000)}",
            )
        self._verify_failures += 1
        advice = f"Fix the cause, then answer again. {lacks}".rstrip()
        return f"`{self._verify}` failed:\n{output}\n{advice}"


async def run_check(
    context: AgentContext, gate: Gate, text: str, seconds: float = VERIFY_SECONDS
) -> CheckReport:
    """Run a `verify` command. It is confined, since it runs code that the model wrote."""
    environment = context.environment
    await environment.secrets.scanned()
    command = ShellCommand(
        text,
        read_only=context.mode != "agent",
        variables=check_environment(environment.pass_env)[0],
        grants=gate.grants(Bash(), "verify", {"command": text}, None),
    )
    result = await environment.shell.run(command, timeout=seconds, output=_ignore)
    gate.report_undone(result.undone, "verify", None)
    return {"passed": not result.failed, "output": environment.mask(result.text)}


def require_runnable(text: str) -> None:
    if "\0" in text:
        raise LurusError("invalid_request", "`verify` holds a NUL character. Remove it.")


async def _ignore(output: str) -> None:
    pass
