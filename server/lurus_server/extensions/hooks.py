"""Running the user's commands at the events of a session."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.text import clip, one_line
from lurus_server.extensions.hook_output import NO_REASON, TOOL_GUARDS, HookOutcome, interpret
from lurus_server.process.environment import child_environment

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from lurus_server.config.formats import HookEvent, HookTable
    from lurus_server.core.conversation import Json
    from lurus_server.core.workspace import Workspace
    from lurus_server.extensions import Notify
    from lurus_server.extensions.scripts import Scripts
    from lurus_server.process.children import Finished
    from lurus_server.secrets.masking import Secrets

__all__ = ["HookOutcome", "Hooks"]

DEFAULT_TIMEOUT_SECONDS = 60

_GUARDS = (*TOOL_GUARDS, "UserPromptSubmit")
_NO_SUBJECT = ("UserPromptSubmit", "Stop")
_ONLY_WATCH = ("SessionStart", "SessionEnd", "SubagentStart", "PreCompact", "PostCompact")
_SHOWN_STDERR_CHARS = 2000
_NOTHING = HookOutcome()


class _CompiledHook(NamedTuple):
    matcher: re.Pattern[str] | None
    command: str
    timeout: float


class Hooks:
    def __init__(
        self,
        tables: Sequence[HookTable],
        *,
        workspace: Workspace,
        session_id: str,
        transcript: Path,
        secrets: Secrets,
        notify: Notify,
    ) -> None:
        self._workspace = workspace
        self._session_id = session_id
        self._transcript = transcript
        self._secrets = secrets
        self._notify = notify
        self._hooks: dict[HookEvent, list[_CompiledHook]] = {}
        for table in tables:
            for event, groups in table.items():
                self._hooks.setdefault(event, []).extend(
                    _CompiledHook(
                        _matcher(event, group.get("matcher", "").strip()),
                        hook["command"],
                        hook.get("timeout", DEFAULT_TIMEOUT_SECONDS),
                    )
                    for group in groups
                    for hook in group["hooks"]
                )
        self._scripts = self._read_scripts()

    def has(self, event: HookEvent) -> bool:
        return bool(self._hooks.get(event))

    async def run(self, event: HookEvent, subject: str = "", /, **payload: Any) -> HookOutcome:
        """Run the hooks that match `subject`. With none, this is not a checkpoint.

        They run in order, so that each sees the input as rewritten so far and no two formatters
        race for a file. All text is masked but `updated_input`, which is to be run as it is.
        """
        outcome = _NOTHING
        matching = {
            hook.command: hook
            for hook in self._hooks.get(event, ())
            if hook.matcher is None or hook.matcher.search(subject)
        }
        for hook in matching.values():
            outcome = outcome.then(await self._run_one(event, hook, payload))
            if outcome.updated_input is not None:
                payload["tool_input"] = outcome.updated_input
        if event == "SessionStart" and matching:  # they may have installed what the others run
            self._scripts = self._read_scripts()
        return outcome

    def _read_scripts(self) -> dict[str, Scripts]:
        if not self._hooks:
            return {}
        from lurus_server.extensions.scripts import Scripts

        cwd, projects = self._workspace.cwd, (self._workspace.root, *self._workspace.added)
        commands = {hook.command for hooks in self._hooks.values() for hook in hooks}
        return {command: Scripts(command, cwd, projects) for command in commands}

    async def _run_one(self, event: HookEvent, hook: _CompiledHook, payload: Json) -> HookOutcome:
        if event != "SessionStart" and (script := self._scripts[hook.command].changed()):
            name = self._workspace.display(script)
            problem = f"was not run, since {name} has changed and would run outside the sandbox"
            return self._failed(event, hook, problem, "", "Review it, then open a new session.")
        stderr = ""
        try:
            finished = await self._execute(event, hook, payload)
            self._secrets.scan(self._workspace)  # what it printed may come from a `.env` file
            stderr = _text(finished.stderr)
            outcome, message = _judge(event, hook, finished, stderr)
        except (OSError, ValueError) as error:
            cause = f"could not start ({error})" if isinstance(error, OSError) else error
            return self._failed(
                event, hook, cause, stderr, "Mend it, or remove it from the settings."
            )
        if message:
            self._notify("hook_message", self._shown(message))
        if event in _ONLY_WATCH and (reason := outcome.blocked or outcome.stop):
            problem = f"A {event} hook objected, but that event cannot be blocked: {reason}"
            self._notify("hook_message", self._shown(problem))
        elif event in ("Stop", "SubagentStop") and outcome.stop:  # no error will carry its reason
            self._notify("hook_message", self._shown(outcome.stop))
        return outcome._replace(
            blocked=outcome.blocked and self._shown(outcome.blocked),
            stop=outcome.stop and self._shown(outcome.stop),
            context=self._shown(outcome.context),
        )

    async def _execute(self, event: HookEvent, hook: _CompiledHook, payload: Json) -> Finished:
        from lurus_server.process import children  # most sessions have no hook

        root = str(self._workspace.root)
        common = {
            "session_id": self._session_id,
            "transcript_path": str(self._transcript),
            "cwd": str(self._workspace.cwd),
            "hook_event_name": event,
        }
        return await children.run(
            ["bash", "-c", hook.command],
            cwd=self._workspace.cwd,
            env=child_environment("hook") | {"CLAUDE_PROJECT_DIR": root, "LURUS_PROJECT_DIR": root},
            stdin=codec.encode(common | payload),
            timeout=hook.timeout,
        )

    def _failed(
        self, event: HookEvent, hook: _CompiledHook, cause: object, stderr: str, remedy: str
    ) -> HookOutcome:
        mask = self._secrets.mask
        report = f"The {event} hook `{one_line(mask(hook.command))}` {mask(str(cause))}."
        report += " A guard that fails blocks." * (event in _GUARDS)
        report += f" {remedy}"
        if stderr:
            report += f" Its stderr:\n{clip(mask(stderr), _SHOWN_STDERR_CHARS)}"
        if event in _GUARDS:
            return HookOutcome(blocked=report)
        self._notify("hook_failed", report)
        return _NOTHING

    def _shown(self, text: str) -> str:
        # In this order, since a secret cut in two would no longer be recognised.
        return clip(self._secrets.mask(text))


def _judge(
    event: HookEvent, hook: _CompiledHook, finished: Finished, stderr: str
) -> tuple[HookOutcome, str]:
    if finished.code == 2:
        return HookOutcome(blocked=stderr or NO_REASON), ""
    if finished.code is None:
        raise ValueError(f"was still running after its timeout of {hook.timeout:g} s")
    if finished.code < 0:
        raise ValueError(f"was killed by signal {-finished.code}")
    if finished.code > 0:
        raise ValueError(f"exited with code {finished.code}")
    if finished.truncated:
        raise ValueError("printed too much")
    return interpret(event, _text(finished.stdout))


def _text(output: bytes) -> str:
    return output.decode("utf-8-sig", "replace").strip()


def _matcher(event: HookEvent, source: str) -> re.Pattern[str] | None:
    """Compile a hook's matcher. None matches everything."""
    if source in ("", "*") or event in _NO_SUBJECT:
        return None
    if re.fullmatch(r"[\w|, -]+", source):
        names = "|".join(re.findall(r"[\w-]+", source))
        return re.compile(rf"\A(?:{names})\Z")
    try:
        return re.compile(source)
    except (re.error, RecursionError, OverflowError) as error:
        problem = f"The {event} hook matcher `{one_line(source)}` is a bad regex ({error})."
        raise LurusError("invalid_settings", f"{problem} Correct it in the settings.") from None
