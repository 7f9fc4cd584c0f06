"""Runs one terminal chat, serving what the user submits one thing at a time."""

from __future__ import annotations

import contextlib
import math
import signal
import time
from typing import TYPE_CHECKING

import anyio

from lurus.terminal.commands import COMMANDS, MODES, Commands, parse
from lurus.terminal.conversation import Conversation
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine

    from lurus.client.asynchronous import Connection

    Action = Callable[[], Coroutine[None, None, None]]


class Chat:
    def __init__(self, connection: Connection, *, is_saved: bool) -> None:
        self.conversation = Conversation(connection, is_saved=is_saved)
        self.commands = Commands(self.conversation)
        self.failure: LurusError | None = None
        self._submit, self._submitted = anyio.create_memory_object_stream["Action"](math.inf)
        self._whole = anyio.CancelScope()
        self._action_scope = anyio.CancelScope()

    @property
    def is_busy(self) -> bool:
        return self.conversation.is_running or bool(self.conversation.activity)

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
                await self._open(opening)
                group.start_soon(self._learn_commands)
                async for action in self._submitted:
                    await self._attempt(action)

    def submit(self, text: str) -> None:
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
            assert self.conversation.state
            modes = list(MODES)
            mode = modes[(modes.index(self.conversation.state["mode"]) + 1) % len(modes)]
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
            self._whole.cancel()

    async def _open(self, opening: dict[str, object]) -> None:
        conversation = self.conversation
        conversation.activity, conversation.busy_since = "Starting", time.monotonic()
        try:
            await conversation.open(**opening)
        except LurusError as error:
            self.leave(error)
        conversation.activity = ""
        conversation.changed()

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
        conversation.changed()

    async def _learn_commands(self) -> None:
        with contextlib.suppress(LurusError):  # typing a command asks again, and shows why not
            await self.commands.learn()
        self.conversation.changed()

    async def _follow(self) -> None:
        await self.conversation.follow()
        self.leave(self.conversation.connection.core.ended)

    async def _watch_signals(self) -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            async for number in signals:
                if number != signal.SIGINT:
                    self.leave(LurusError("interrupted", f"Interrupted by {number.name}."))
                elif self.is_busy or self.conversation.dialog:
                    self.interrupt()
                else:
                    self.conversation.transcript.note("Ctrl-D or /exit leaves.")
                    self.conversation.changed()
