"""Loads what tool calls need while the daemon waits for a model.

The daemon starts in two stages. The first is all that `lifetime` imports, and is enough to send a
request. The second is listed here. A function that needs a part of it imports that part itself, so
nothing depends on this having run: it only saves the first tool call a wait of about 50 ms.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

import trio

# In the order in which a usual prompt comes to need them.
MODULES = (
    "lurus_server.policy.policy",
    "lurus_server.tools.files.read",
    "lurus_server.tools.search.searching",
    "lurus_server.environment.shell.shell",
    f"lurus_server.sandbox.{'landlock' if sys.platform == 'linux' else 'seatbelt'}",
    "lurus_server.changes.watched",
    "lurus_server.tools.editing.changes",
    "lurus_server.daemon.requests",
)
# An answer that comes sooner, as a cached one does, would only be held up by the loading.
PATIENCE_SECONDS = 0.01


class SecondStage:
    """The loading of `MODULES`, which happens once, in a thread."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._has_begun = False

    @contextlib.contextmanager
    def while_waiting(self) -> Iterator[None]:
        """Begin to load if the block lasts longer than `PATIENCE_SECONDS`."""
        waiting = trio.CancelScope()
        if not self._has_begun:
            self._nursery.start_soon(self._load, waiting)
        try:
            yield
        finally:
            waiting.cancel()

    async def _load(self, waiting: trio.CancelScope) -> None:
        with waiting:
            await trio.sleep(PATIENCE_SECONDS)
        if not (waiting.cancel_called or self._has_begun):
            self._has_begun = True
            await trio.to_thread.run_sync(import_all, abandon_on_cancel=True)


def import_all() -> None:
    for name in MODULES:
        with contextlib.suppress(Exception):  # the call that needs the module will report it
            __import__(name)
