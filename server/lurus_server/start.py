"""The daemon's first moments, in an order that wastes no waiting.

It claims the pipe and says `ready` before anything slow is imported. It then loads just enough to
tell the model's host, and a thread connects there while trio and the rest are imported. So the
order of the imports in `serve` matters.
"""

from __future__ import annotations

import gc
import os
import signal
import sys

from lurus_protocol import FLAGS_DESCRIPTOR, FLAGS_FOLLOW, PROTOCOL_VERSION, VERSION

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
    from lurus_server.models.head_start import connect_early
    from lurus_server.sandbox.kinds import harden_process, prepare_process

    prepare_process()  # which changes the environment, so no other thread may be reading it
    if arguments == [FLAGS_FOLLOW]:
        arguments = _late_flags()
    # The connecting thread needs the interpreter for a moment at each step, and would wait 5 ms.
    usual_interval = sys.getswitchinterval()
    sys.setswitchinterval(0.0001)
    early = connect_early(arguments)
    from lurus_server.daemon.lifetime import run

    harden_process()
    sys.setswitchinterval(usual_interval)
    gc.freeze()
    gc.enable()
    # Everything is saved by now, and the interpreter's teardown would cost 35 ms.
    os._exit(run(arguments, stdin, stdout, parent, STOP_SIGNALS, early))


def keep(arguments: list[str]) -> NoReturn:
    """Be the keeper of one session. Stdin is the connection to the daemon that started us."""
    if os.fork():  # so that whoever ends a client's tree of processes does not find us in it
        os._exit(0)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    first, stdout = _claim_pipe()
    os.close(stdout)
    gc.disable()
    from lurus_server.sandbox.kinds import harden_process, prepare_process

    prepare_process()
    from lurus_server.daemon.kept.keeper import KeeperLifetime

    harden_process()
    gc.freeze()
    gc.enable()
    os._exit(KeeperLifetime(first).run(arguments, STOP_SIGNALS))


def _late_flags() -> list[str]:
    """Read the flags of a client that started us before it had parsed them."""
    import select

    if not select.select([FLAGS_DESCRIPTOR], [], [], 0)[0]:
        import lurus_server.daemon.lifetime  # noqa: F401 (the client is slow, so use the wait)
    with open(FLAGS_DESCRIPTOR, "rb") as late:
        *arguments, rest = os.fsdecode(late.read()).split("\0")
    if rest or not arguments:  # the client is gone
        os._exit(1)
    return arguments


def _claim_pipe() -> tuple[int, int]:
    """Move stdin and stdout to private descriptors, which no library or child can touch."""
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass  # a standard stream was closed, and its number must not go to one of our files
    stdin, stdout = os.dup(0), os.dup(1)
    os.dup2(null, 0)
    os.dup2(2, 1)
    os.close(null)
    return stdin, stdout
