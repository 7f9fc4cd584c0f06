"""The background tasks of one client."""

from __future__ import annotations

import contextvars
import logging
from collections.abc import Awaitable, Callable

import anyio
import anyio.lowlevel

_log = logging.getLogger("lurus")


def is_cancellation(error: BaseException) -> bool:
    """Say whether an exception ends the task, and so is no failure of the code that it ran."""
    if isinstance(error, GeneratorExit):  # there may be no loop any more
        return True
    if not isinstance(error, anyio.get_cancelled_exc_class()):
        return False
    if _is_trio():
        return True
    from asyncio import current_task

    # asyncio also raises it to whoever awaits a future that someone else has cancelled.
    return bool((task := current_task()) and task.cancelling())


def _is_trio() -> bool:
    return anyio.get_cancelled_exc_class().__module__.startswith("trio")


class Tasks:
    """Tasks that belong to the event loop, and run until `stop`.

    A task group would have to be left by the task that entered it. Programs often close a client
    elsewhere: in a shutdown handler, a fixture's teardown or a notebook's next cell.
    """

    def __init__(self) -> None:
        self._loop = anyio.lowlevel.current_token()
        self._running: dict[anyio.CancelScope, object] = {}  # asyncio holds its tasks only weakly
        self._is_stopped = False
        self._ended = anyio.Event()

    def check_loop(self) -> None:
        """Refuse a caller who would wait for ever for tasks that its loop does not run."""
        if not self._is_stopped and anyio.lowlevel.current_token() != self._loop:
            raise RuntimeError("This lurus client belongs to another event loop. Open one here.")

    def start(self, function: Callable[[], Awaitable[None]], context: contextvars.Context) -> bool:
        """Start a task in a copy of `context` and return True, unless the tasks are stopped."""
        if self._is_stopped:
            return False
        scope, context = anyio.CancelScope(), context.copy()
        if _is_trio():
            from trio.lowlevel import spawn_system_task

            self._running[scope] = spawn_system_task(self._run, scope, function, context=context)
        else:
            from asyncio import Task

            # The loop's task factory may be eager, and would run the user's code in our midst.
            self._running[scope] = task = Task(self._run(scope, function), context=context)
            task.add_done_callback(lambda _: self._forget(scope))  # it may never take a step
        return True

    def stop(self) -> None:
        self._is_stopped = True
        for scope in self._running:
            scope.cancel()

    async def join(self) -> None:
        """Wait for the stopped tasks to end."""
        if self._running:
            await self._ended.wait()

    async def _run(self, scope: anyio.CancelScope, function: Callable[[], Awaitable[None]]) -> None:
        try:
            with scope:
                await function()
        except Exception:  # trio would end the whole program
            _log.exception("A task of the lurus client failed.")
        finally:
            self._forget(scope)

    def _forget(self, scope: anyio.CancelScope) -> None:
        self._running.pop(scope, None)
        if self._is_stopped and not self._running:
            self._ended.set()
