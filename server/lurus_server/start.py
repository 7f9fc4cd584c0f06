"""The daemon's first moments: claim the pipe and say `ready`, before anything slow is imported."""

from __future__ import annotations

import gc
import os
import signal

from lurus_protocol import PROTOCOL_VERSION, VERSION

TYPE_CHECKING = False  # `typing` itself is too slow to come before `ready`
if TYPE_CHECKING:
    from typing import NoReturn

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def serve(arguments: list[str]) -> NoReturn:
    # Held back until the daemon can answer them with an orderly exit.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    parent = os.getppid()
    stdin, stdout = _claim_pipe()
    ready = f'{{"type":"ready","protocolVersion":{PROTOCOL_VERSION},"version":"{VERSION}"}}\n'
    try:
        os.write(stdout, ready.encode())
    except OSError:
        os._exit(1)

    # Imports make only objects that live for ever, so collecting among them is wasted time.
    gc.disable()
    from lurus_server.daemon.lifetime import run

    gc.freeze()
    gc.enable()
    # Everything is saved by now, and the interpreter's teardown would cost 35 ms.
    os._exit(run(arguments, stdin, stdout, parent, STOP_SIGNALS))


def _claim_pipe() -> tuple[int, int]:
    """Move stdin and stdout to private descriptors, which no library or child can touch."""
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass  # a standard stream was closed, and its number must not go to one of our files
    stdin, stdout = os.dup(0), os.dup(1)
    os.dup2(null, 0)
    os.dup2(2, 1)
    os.close(null)
    return stdin, stdout
