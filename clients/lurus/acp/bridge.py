"""Runs the event loop, and moves the editor's bytes through stdin and stdout."""

from __future__ import annotations

import asyncio
import os
import selectors
from typing import TYPE_CHECKING

import anyio

from lurus.acp.abilities import Abilities
from lurus.acp.editor import Editor
from lurus.acp.link import Link
from lurus.acp.methods import Methods
from lurus.shared.console import STDOUT
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from argparse import Namespace

    from lurus.client.process import Daemon

_STDIN = 0
_READ_BYTES = 64 * 1024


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
    editor = Editor(Abilities())
    link = Link(daemon, daemon_flags, editor)
    try:
        async with link.tasks as tasks:
            methods = Methods(editor, link, options)
            tasks.start_soon(link.follow)
            tasks.start_soon(_write, editor)
            while data := await _read():
                await editor.receive(data, tasks)
            await editor.receive(b"", tasks)
            methods.leave()
            await editor.wait_until_idle()
            tasks.cancel_scope.cancel()
    finally:
        await link.connection.aclose()


async def _read() -> bytes:
    while True:
        await anyio.wait_readable(_STDIN)
        try:
            return os.read(_STDIN, _READ_BYTES)
        except BlockingIOError:
            pass
        except OSError:  # a reset socket, or a terminal that has hung up
            return b""


async def _write(editor: Editor) -> None:
    while True:
        await editor.has_output.wait()
        try:
            editor.mark_written(os.write(STDOUT, editor.outgoing))
        except BlockingIOError:
            await anyio.wait_writable(STDOUT)
        except ConnectionError:
            raise BrokenPipeError from None
        except OSError as error:
            problem = f"Cannot write to stdout: {error.strerror}."
            raise LurusError("storage_failed", problem) from None
