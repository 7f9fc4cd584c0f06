"""Runs one hook's command, and turns how it ended into an outcome."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.conversation import Json
from lurus_server.core.text import clip, one_line
from lurus_server.environment.base import BaseEnvironment
from lurus_server.environment.hooks.input import meets, shaped
from lurus_server.environment.hooks.output import NO_REASON, HookOutcome, interpret, is_opening
from lurus_server.environment.hooks.variables import Export
from lurus_server.environment.shell.launcher import CommandLauncher
from lurus_server.process import children
from lurus_server.process.environment import child_environment
from lurus_server.project.hook_table import GUARDS, TOOL_GUARDS, CompiledHook, compile_table
from lurus_server.sandbox.kinds import sandbox_kind

MAX_ENV_BYTES = 256 * 1024
_ONLY_WATCH = (
    "SessionStart", "SessionEnd", "SubagentStart", "PreCompact", "PostCompact", "Notification",
)  # fmt: skip
_SHOWN_STDERR_CHARS = 2000


class _WarningExit(ValueError):
    """A failure after which even a guard lets the work go on."""


class HookRunner:
    """The hooks of a session's configuration, and all that it takes to run one."""

    def __init__(self, environment: BaseEnvironment, launcher: CommandLauncher) -> None:
        self._environment, self._launcher = environment, launcher
        self._workspace, self._secrets = environment.workspace, environment.secrets
        self._reporter = environment.reporter
        config, notice = environment.config, environment.reporter.notice
        self.hooks: dict[str, list[CompiledHook]] = {}  # by event, the user's first
        for hook in (
            *compile_table(config.user.get("hooks", {}), notice, confined=False),
            *compile_table(config.consented.hooks, notice, confined=True),
        ):
            self.hooks.setdefault(hook.event, []).append(hook)

    def applies(self, hook: CompiledHook, subject: str, payload: Json) -> bool:
        if not hook.matches(subject):
            return False
        return not hook.condition or meets(hook.condition, payload, self._workspace)

    async def run(self, hook: CompiledHook, payload: Json) -> HookOutcome:
        if hook.status and not hook.in_background:
            self._reporter.progress(hook.status, 0, None)
        stderr = ""
        try:
            async with self._environment.checkpoints.window():
                finished = await self._execute(hook, payload)
            self._secrets.scan(self._workspace)  # what it printed may come from a `.env` file
            stderr = _text(finished.stderr)
            outcome, message = _judge(hook, finished, stderr)
        except (OSError, ValueError) as error:
            cause = f"could not start ({error})" if isinstance(error, OSError) else str(error)
            remedy = "Mend it, or remove it from the settings."
            if _is_confined(hook):
                remedy += ' It ran in the sandbox, which `"sandbox": false` in its entry lifts.'
            if stderr:
                remedy += f" Its stderr:\n{clip(self._secrets.mask(stderr), _SHOWN_STDERR_CHARS)}"
            return self.report_failure(hook, cause, remedy, warns=isinstance(error, _WarningExit))
        if message:
            self._tell(message)
        if hook.event in _ONLY_WATCH and (reason := outcome.blocked or outcome.stop):
            self._tell(f"A {hook.event} hook objected, but that event cannot be blocked: {reason}")
        elif hook.event in ("Stop", "SubagentStop") and outcome.stop:
            self._tell(outcome.stop)  # no error will carry its reason
        return outcome._replace(
            blocked=outcome.blocked and self._shown(outcome.blocked),
            stop=outcome.stop and self._shown(outcome.stop),
            context=self._shown(outcome.context),
        )

    def report_failure(
        self, hook: CompiledHook, cause: str, remedy: str, *, warns: bool = False
    ) -> HookOutcome:
        """Return a block if the hook is a guard, and else give a notice."""
        mask = self._secrets.mask
        problem = f"The {hook.event} hook `{one_line(mask(hook.command))}` {mask(cause)}."
        if hook.event in GUARDS and not hook.in_background and not warns:
            return HookOutcome(blocked=f"{problem} A guard that fails blocks. {remedy}")
        self._reporter.notice("hook_failed", f"{problem} {remedy}")
        return HookOutcome()

    async def _execute(self, hook: CompiledHook, payload: Json) -> children.Finished:
        root, journal = str(self._workspace.root), self._environment.journal
        common = {
            "session_id": journal.id,
            "transcript_path": str(journal.path),
            "cwd": str(self._workspace.cwd),
            "hook_event_name": hook.event,
        }
        async with contextlib.AsyncExitStack() as stack:
            if _is_confined(hook):
                confine, env = await stack.enter_async_context(self._launcher.for_hook())
            else:
                confine, env = None, child_environment("hook")
            if is_opening(hook.event, payload) and not hook.in_background:
                env["CLAUDE_ENV_FILE"] = stack.enter_context(self._env_file(hook, payload))
            return await children.run(
                ["bash", "-c", hook.command],
                cwd=self._workspace.cwd,
                env=env | {"CLAUDE_PROJECT_DIR": root, "LURUS_PROJECT_DIR": root},
                stdin=codec.encode(common | shaped(payload, self._workspace)),
                timeout=hook.timeout,
                confine=confine,
            )

    @contextlib.contextmanager
    def _env_file(self, hook: CompiledHook, payload: Json) -> Iterator[str]:
        """Yield a file for one run. Only its text is kept, since commands can write its folder."""
        descriptor, path = tempfile.mkstemp(".sh", dir=self._workspace.temp)
        with open(descriptor, "rb") as file:
            yield path
            data = file.read(MAX_ENV_BYTES + 1)
        with contextlib.suppress(OSError):
            os.unlink(path)
        if len(data) > MAX_ENV_BYTES or b"\0" in data:
            raise ValueError(f"wrote a NUL or over {MAX_ENV_BYTES >> 10} KiB to CLAUDE_ENV_FILE")
        if script := _text(data):
            export = Export(hook.command, payload.get("source", ""), script, _is_confined(hook))
            try:
                self._environment.hook_variables.add(export)
            except LurusError as unsaved:
                self._tell(f"A resume will lack the variables of a hook. {unsaved}")

    def _tell(self, message: str) -> None:
        self._reporter.notice("hook_message", self._shown(message))

    def _shown(self, text: str) -> str:
        # In this order, since a secret cut in two would no longer be recognised.
        return clip(self._secrets.mask(text))


def _is_confined(hook: CompiledHook) -> bool:
    return hook.confined and sandbox_kind() != "none"


def _judge(hook: CompiledHook, finished: children.Finished, stderr: str) -> tuple[HookOutcome, str]:
    """Return the outcome and the message for the user, or raise ValueError for a failure."""
    if finished.code == 2:
        return HookOutcome(blocked=stderr or NO_REASON), ""
    if finished.code is None:
        raise ValueError(f"was still running after its timeout of {hook.timeout:g} s")
    if finished.code < 0:
        raise ValueError(f"was killed by signal {-finished.code}")
    if finished.code == 1 and hook.lenient:
        raise _WarningExit("exited with code 1")
    if finished.code > 0:
        raise ValueError(f"exited with code {finished.code}")
    if finished.truncated:
        raise ValueError("printed too much")
    stdout = _text(finished.stdout)
    # Claude Code takes a guard's plain text for a log, and so do the scripts written for it.
    is_log = hook.lenient and hook.event in TOOL_GUARDS and not re.search(r'\{\s*"', stdout)
    return interpret(hook.event, "" if is_log else stdout)


def _text(output: bytes) -> str:
    return output.decode("utf-8-sig", "replace").strip()
