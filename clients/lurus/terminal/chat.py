"""Runs one terminal chat, serving what the user submits one thing at a time."""

import contextlib
import math
import signal
import time
from collections.abc import Callable, Coroutine

import anyio

from lurus.client.asynchronous import Connection
from lurus.terminal.commands import COMMANDS, MODES, ChatCommands, parse
from lurus.terminal.conversation import Conversation
from lurus_protocol.errors import LurusError

Action = Callable[[], Coroutine[None, None, None]]
_LEAVING_SECONDS = 5


class Chat:
    """One chat's tasks, and its queue of what the user has submitted.

    The session opens first. Then each action runs alone, in the order of submission. A prompt's
    action only sends it, so later actions run beside the prompt. `leave` cancels every task.
    """

    def __init__(self, connection: Connection, *, is_saved: bool) -> None:
        self.conversation = Conversation(connection, self.leave, is_saved=is_saved)
        self.commands = ChatCommands(self.conversation)
        self.failure: LurusError | None = None
        self._submit, self._submitted = anyio.create_memory_object_stream[Action](math.inf)
        self._unserved = 0  # the submissions that still waited when the user left
        self._whole = anyio.CancelScope()
        self._action_scope = anyio.CancelScope()

    @property
    def is_busy(self) -> bool:
        return self.conversation.is_running or bool(self.conversation.activity)

    @property
    def can_interrupt(self) -> bool:
        return self.is_busy or self.conversation.dialog is not None

    @property
    def is_waiting(self) -> bool:
        """Return whether the chat waits for the user, with nothing left to serve."""
        return not self.is_busy and self._submitted.statistics().tasks_waiting_receive > 0

    async def run(self, opening: dict[str, object], *beside: Action) -> None:
        """Run the chat until the user leaves, or there is a `failure`."""
        with self._whole, self._submit, self._submitted:
            async with anyio.create_task_group() as group:
                for task in (*beside, self._follow, self._watch_signals):
                    group.start_soon(task)
                await self._attempt(lambda: self._open(opening))
                group.start_soon(self._learn_commands)
                async for action in self._submitted:
                    await self._attempt(action)
        if self.conversation.is_kept:
            await self._leave_kept()

    def submit(self, text: str) -> None:
        self.conversation.dismiss()
        command = parse(text)
        if command in (("exit", ""), ("quit", "")):
            self.leave()
        elif command:
            self._submit.send_nowait(lambda: self.commands.run(*command))
        else:
            self._submit.send_nowait(lambda: self.conversation.say(text))

    def queue(self, text: str) -> None:
        """Run a prompt once the others have ended. A built-in command does not wait."""
        if (command := parse(text)) and command[0] in COMMANDS:
            self.submit(text)
        else:
            self._submit.send_nowait(lambda: self.commands.run("queue", text))

    def next_mode(self) -> None:
        async def switch() -> None:
            modes = list(MODES)
            mode = modes[(modes.index(self.conversation.open_state["mode"]) + 1) % len(modes)]
            if self.conversation.is_running:  # which says that the run keeps its mode
                await self.commands.run("mode", mode)
            else:
                await self.conversation.request("settings_update", settings={"mode": mode})

        self._submit.send_nowait(switch)

    def interrupt(self) -> None:
        """Cancel whatever is under way."""
        if self.conversation.session_id is None:
            self.leave(LurusError("interrupted", "Interrupted."))
            return
        if self.conversation.waits_alone:  # a run beside it is for the next Ctrl-C
            self._action_scope.cancel()
        else:
            self.conversation.cancel()

    def leave(self, failure: LurusError | None = None) -> None:
        if not self._whole.cancel_called:
            self.failure = failure
            self._unserved = self._submitted.statistics().current_buffer_used
            self._whole.cancel()

    async def _leave_kept(self) -> None:
        """See that our exit overtakes no prompt, answer or cancel, and say what was never sent."""
        with anyio.move_on_after(_LEAVING_SECONDS) as waited:
            await self.conversation.let_go()
        if waited.cancelled_caught or self._unserved:
            problem = "What you submitted last may not have reached the session."
            self.conversation.transcript.note(f"{problem} Attach to check.", "yellow")

    async def _open(self, opening: dict[str, object]) -> None:
        self.conversation.activity = "Starting"
        try:
            await self.conversation.open(**opening)
        except LurusError as error:
            self.leave(error)

    async def _attempt(self, action: Action) -> None:
        conversation = self.conversation
        if not conversation.is_running:
            conversation.busy_since = time.monotonic()
        try:
            with anyio.CancelScope() as self._action_scope:
                await action()
        except LurusError as error:
            if not conversation.connection.core.ended:
                conversation.transcript.error(error.message)
        conversation.activity, conversation.waits_alone = "", False
        conversation.changed.set()

    async def _learn_commands(self) -> None:
        with contextlib.suppress(LurusError):  # typing a command asks again, and shows why not
            await self.commands.learn()
        self.conversation.changed.set()

    async def _follow(self) -> None:
        await self.conversation.follow()
        self.leave(self.conversation.connection.core.ended)

    async def _watch_signals(self) -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            async for number in signals:
                if number != signal.SIGINT:
                    self.leave(LurusError("interrupted", f"Interrupted by {number.name}."))
                elif self.can_interrupt:
                    self.interrupt()
                else:
                    self.conversation.transcript.note("Ctrl-D or /exit leaves.")
                    self.conversation.changed.set()
