"""Runs the event loop, and the tasks that join the editor to the daemon."""

import asyncio
import os
import selectors
from argparse import Namespace

from lurus.acp.editor import Editor
from lurus.acp.methods import Methods
from lurus.client.process import Daemon
from lurus.shared.console import STDOUT


def serve(daemon: Daemon, daemon_flags: list[str], options: Namespace) -> None:
    """Serve the editor until it has closed stdin and has every response."""
    was_blocking = os.get_blocking(STDOUT)
    # An editor that is busy writing a large prompt must not be waited for.
    os.set_blocking(STDOUT, os.isatty(STDOUT) and was_blocking)
    # Stdin may be a file or /dev/null, which epoll refuses.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    try:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(_serve(daemon, daemon_flags, options))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finally:
        os.set_blocking(STDOUT, was_blocking)


async def _serve(daemon: Daemon, daemon_flags: list[str], options: Namespace) -> None:
    editor = Editor()
    methods = Methods(editor, daemon, daemon_flags, options)
    link = methods.link
    try:
        async with link.tasks as tasks:
            tasks.start_soon(link.follow)
            tasks.start_soon(editor.write)
            await editor.read(methods, tasks)
            await methods.leave()
            await editor.wait_until_idle()
            tasks.cancel_scope.cancel()
    finally:
        await link.connection.aclose()
