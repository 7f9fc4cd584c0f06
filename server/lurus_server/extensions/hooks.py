"""Running the user's commands at the events of a session."""

from __future__ import annotations

import contextlib
import os
import re
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol import codec
from lurus_server.core.text import clip, one_line
from lurus_server.extensions.hook_output import NO_REASON, TOOL_GUARDS, HookOutcome, interpret
from lurus_server.process.environment import child_environment
from lurus_server.secrets.values import parse_env, secret_values

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from pathlib import Path

    from lurus_server.config.formats import HookEvent, HookTable
    from lurus_server.core.conversation import Json
    from lurus_server.core.workspace import Workspace
    from lurus_server.extensions import Notify
    from lurus_server.extensions.hook_table import CompiledHook
    from lurus_server.extensions.scripts import Scripts
    from lurus_server.process.children import Confine, Finished
    from lurus_server.secrets.masking import Secrets

    # Takes the transcript, which the hook may read, and gives its sandbox and environment.
    Confinement = Callable[
        [Path], contextlib.AbstractAsyncContextManager[tuple[Confine, dict[str, str]]]
    ]

__all__ = ["HookOutcome", "Hooks"]

IDLE_SECONDS = 60
MAX_ENV_BYTES = 256 * 1024

GUARDS = (*TOOL_GUARDS, "UserPromptSubmit")
_ONLY_WATCH = (
    "SessionStart",
    "SessionEnd",
    "SubagentStart",
    "PreCompact",
    "PostCompact",
    "Notification",
)
_SHOWN_STDERR_CHARS = 2000
_NOTHING = HookOutcome()


class _WarningExit(ValueError):
    """A failure after which even a guard lets the work go on."""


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
        nursery: trio.Nursery | None = None,
        show_status: Callable[[str], None] = lambda text: None,
        confinement: Confinement | None = None,
    ) -> None:
        """Of `tables` the first is the user's. The others' hooks get `confinement`, if any."""
        self._confinement = confinement
        self._workspace = workspace
        self._session_id = session_id
        self._transcript = transcript
        self._secrets = secrets
        self._notify = notify
        self.window: Callable[[], contextlib.AbstractAsyncContextManager[None]]  # around each run
        self.window = contextlib.nullcontext
        # Takes what a hook wrote to CLAUDE_ENV_FILE, and whether that hook was confined.
        self.export: Callable[[str, bool], None] = lambda script, confined: None
        self._nursery, self._show_status = nursery, show_status
        self._background: set[trio.Event] = set()  # each is set when its hook has ended
        self._news: list[str] = []
        self._idle = trio.CancelScope()
        self._hooks: dict[str, list[CompiledHook]] = {}
        for number, table in enumerate(tables):
            if not table:
                continue
            from lurus_server.extensions.hook_table import compile_table

            for event, hook in compile_table(table, notify, confined=number > 0):
                self._hooks.setdefault(event, []).append(hook)
        self._scripts = self._read_scripts()

    def has(self, event: HookEvent) -> bool:
        return bool(self._hooks.get(event))

    async def run(self, event: HookEvent, subject: str = "", /, **payload: Any) -> HookOutcome:
        """Run the hooks that match `subject`. With none, this is not a checkpoint.

        They run in order, so that each sees the input as rewritten so far and no two formatters
        race for a file. All text is masked but `updated_input`, which is to be run as it is.
        """
        if not self._hooks:
            return _NOTHING
        self._idle.cancel()
        outcome, ran = _NOTHING, set[str]()
        for hook in self._hooks.get(event, ()):
            if hook.command in ran or not (hook.matches(subject) and self._meets(hook, payload)):
                continue
            ran.add(hook.command)
            if hook.in_background and self._nursery:
                self._background.add(ended := trio.Event())
                self._nursery.start_soon(self._run_beside, event, hook, dict(payload), ended)
                continue
            if hook.status:
                self._show_status(hook.status)
            outcome = outcome.then(await self._run_one(event, hook, payload))
            if outcome.updated_input is not None:
                payload["tool_input"] = outcome.updated_input
        if ran and _is_opening(event, payload):  # they may have installed what the others run
            self._scripts = self._read_scripts()
        elif event == "Stop" and outcome.blocked is None:
            self._idle = self.remind("idle_prompt", "lurus is waiting for you.", IDLE_SECONDS)
        elif event == "SessionEnd":
            for ended in list(self._background):
                await ended.wait()
        return outcome

    @property
    def is_busy(self) -> bool:
        return bool(self._background)

    def take_news(self) -> str:
        """Return what the `async` hooks have had to tell the model since the last time."""
        news, self._news = self._news, []
        return clip("\n".join(news))

    def remind(self, kind: str, message: str, seconds: float) -> trio.CancelScope:
        """Run the Notification hooks after `seconds`, unless the scope is cancelled by then."""
        waiting = trio.CancelScope()

        async def notify() -> None:
            with waiting:
                await trio.sleep(seconds)
            if not waiting.cancel_called:
                fields = {"notification_type": kind, "title": "lurus", "message": message}
                await self.run("Notification", kind, **fields)

        if self._nursery and self.has("Notification"):
            self._nursery.start_soon(notify)
        return waiting

    def _meets(self, hook: CompiledHook, payload: Json) -> bool:
        if not hook.condition:
            return True
        from lurus_server.extensions.hook_input import meets

        return meets(hook.condition, payload, self._workspace)

    async def _run_beside(
        self, event: HookEvent, hook: CompiledHook, payload: Json, ended: trio.Event
    ) -> None:
        try:
            outcome = await self._run_one(event, hook, payload)
            for text in filter(None, (outcome.blocked, outcome.context)):
                self._news.append(f"A {event} hook that ran in the background says: {text}")
        finally:
            self._background.remove(ended)
            ended.set()

    def _read_scripts(self) -> dict[str, Scripts]:
        if not self._hooks:
            return {}
        from lurus_server.extensions.scripts import Scripts

        cwd, projects = self._workspace.cwd, (self._workspace.root, *self._workspace.added)
        commands = {hook.command for hooks in self._hooks.values() for hook in hooks}
        return {command: Scripts(command, cwd, projects) for command in commands}

    async def _run_one(self, event: HookEvent, hook: CompiledHook, payload: Json) -> HookOutcome:
        if not _is_opening(event, payload) and (script := self._scripts[hook.command].changed()):
            name = self._workspace.display(script)
            problem = f"was not run, since {name} has changed during this session"
            return self._failed(event, hook, problem, "", "Review it, then open a new session.")
        stderr = ""
        try:
            async with self.window():
                finished = await self._execute(event, hook, payload)
            self._secrets.scan(self._workspace)  # what it printed may come from a `.env` file
            stderr = _text(finished.stderr)
            outcome, message = _judge(event, hook, finished, stderr)
        except (OSError, ValueError) as error:
            cause = f"could not start ({error})" if isinstance(error, OSError) else error
            remedy = "Mend it, or remove it from the settings."
            if hook.confined and self._confinement:
                remedy += ' It ran in the sandbox, which `"sandbox": false` in its entry lifts.'
            return self._failed(event, hook, cause, stderr, remedy)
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

    async def _execute(self, event: HookEvent, hook: CompiledHook, payload: Json) -> Finished:
        from lurus_server.process import children  # most sessions have no hook

        if "tool_input" in payload:
            from lurus_server.extensions.hook_input import shaped

            payload = shaped(payload, self._workspace)
        root = str(self._workspace.root)
        common = {
            "session_id": self._session_id,
            "transcript_path": str(self._transcript),
            "cwd": str(self._workspace.cwd),
            "hook_event_name": event,
        }
        async with contextlib.AsyncExitStack() as stack:
            if hook.confined and self._confinement:
                confine, env = await stack.enter_async_context(self._confinement(self._transcript))
            else:
                confine, env = None, child_environment("hook")
            if _is_opening(event, payload) and not hook.in_background:
                env["CLAUDE_ENV_FILE"] = stack.enter_context(self._env_file(confine is not None))
            return await children.run(
                ["bash", "-c", hook.command],
                cwd=self._workspace.cwd,
                env=env | {"CLAUDE_PROJECT_DIR": root, "LURUS_PROJECT_DIR": root},
                stdin=codec.encode(common | payload),
                timeout=hook.timeout,
                confine=confine,
            )

    @contextlib.contextmanager
    def _env_file(self, confined: bool) -> Iterator[str]:
        """Yield a file for one run. Only its text is kept, since commands can write its folder."""
        import tempfile

        descriptor, path = tempfile.mkstemp(".sh", dir=self._workspace.temp)
        with open(descriptor, "rb") as file:
            yield path
            data = file.read(MAX_ENV_BYTES + 1)
        with contextlib.suppress(OSError):
            os.unlink(path)
        if len(data) > MAX_ENV_BYTES or b"\0" in data:
            raise ValueError(f"wrote a NUL or over {MAX_ENV_BYTES >> 10} KiB to CLAUDE_ENV_FILE")
        if script := _text(data):
            self._secrets.add(secret_values(list(parse_env(script))))
            self.export(script, confined)

    def _failed(
        self, event: HookEvent, hook: CompiledHook, cause: object, stderr: str, remedy: str
    ) -> HookOutcome:
        mask = self._secrets.mask
        report = f"The {event} hook `{one_line(mask(hook.command))}` {mask(str(cause))}."
        blocks = event in GUARDS and not hook.in_background and not isinstance(cause, _WarningExit)
        report += " A guard that fails blocks." * blocks
        report += f" {remedy}"
        if stderr:
            report += f" Its stderr:\n{clip(mask(stderr), _SHOWN_STDERR_CHARS)}"
        if blocks:
            return HookOutcome(blocked=report)
        self._notify("hook_failed", report)
        return _NOTHING

    def _shown(self, text: str) -> str:
        # In this order, since a secret cut in two would no longer be recognised.
        return clip(self._secrets.mask(text))


def _judge(
    event: HookEvent, hook: CompiledHook, finished: Finished, stderr: str
) -> tuple[HookOutcome, str]:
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
    is_log = hook.lenient and event in TOOL_GUARDS and not re.search(r'\{\s*"', stdout)
    return interpret(event, "" if is_log else stdout)


def _is_opening(event: HookEvent, payload: Json) -> bool:
    return event == "SessionStart" and payload.get("source") != "compact"


def _text(output: bytes) -> str:
    return output.decode("utf-8-sig", "replace").strip()
