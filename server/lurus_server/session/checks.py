"""What an answer must pass before its prompt counts as a success."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.agent.stop_hooks import StopHooks
from lurus_server.core.text import clip
from lurus_server.tools.bash import Bash

if TYPE_CHECKING:
    from lurus_protocol.requests import Prompt
    from lurus_server.agent.context import AgentContext
    from lurus_server.agent.gate import Gate
    from lurus_server.session.structured import AnswerSchema

MAX_REPAIRS = 2
MAX_VERIFY_RETRIES = 3
VERIFY_SECONDS = 3600


class Checks:
    def __init__(
        self,
        request: Prompt,
        context: AgentContext,
        gate: Gate,
        *,
        enforced: bool,
    ) -> None:
        """Take the checks from the request, and raise if one is not valid."""
        self.schema: AnswerSchema | None = None
        self.requirements = ""  # to follow the prompt's text
        self._verify = request.get("verify")
        self._context = context
        self._gate = gate
        self._reporter = context.reporter
        self._stop_hooks = StopHooks(context, "Stop")
        self._repairs = self._verify_failures = 0
        if self._verify:
            if "\0" in self._verify:
                raise LurusError("invalid_request", "`verify` holds a NUL character. Remove it.")
            self.requirements += f"\n\nWhen you finish, this command must pass: {self._verify}"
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

    async def objection(self, answer: str) -> str | None:
        """Return what the model must mend. `verify` comes last, so nothing changes after it."""
        return (
            await self._stop_hooks.objection(answer)
            or self._schema_objection(answer)
            or await self._verify_objection()
        )

    def _schema_objection(self, answer: str) -> str | None:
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

    async def _verify_objection(self) -> str | None:
        if not self._verify:
            return None
        from lurus_server.session.check_environment import check_environment

        variables, withheld = check_environment(self._context.shell.pass_env)
        lacks = ""
        if withheld:
            lacks = f"The check runs without {', '.join(withheld)}, which may hold secrets."
            if not self._verify_failures:
                remedy = "If it needs one, pass it with --pass-env NAME."
                self._reporter.notice("verify_environment", f"{lacks} {remedy}")
        await self._context.secrets.scanned()
        async with self._context.checkpoints.window():
            result = await self._context.shell.run(
                self._verify,
                timeout=VERIFY_SECONDS,
                output=_ignore,
                grants=self._gate.grants(Bash(), "verify", {"command": self._verify}, None),
                read_only=self._context.mode != "agent",
                variables=variables,
            )
        self._gate.report_undone(result.undone, "verify", None)
        output = self._context.mask(result.text)
        self._reporter.emit(
            {
                "type": "system",
                "subtype": "verified",
                **self._reporter.address,
                "passed": not result.failed,
                "output": output,
            }
        )
        if not result.failed:
            return None
        if self._verify_failures == MAX_VERIFY_RETRIES:
            raise LurusError(
                "verify_failed",
                f"`{self._verify}` still fails after {MAX_VERIFY_RETRIES} more tries. "
                f"Resume the session with a hint.\n{clip(output, 2000)}",
            )
        self._verify_failures += 1
        advice = f"Fix the cause, then answer again. {lacks}".rstrip()
        return f"`{self._verify}` failed:\n{output}\n{advice}"


async def _ignore(output: str) -> None:
    pass
