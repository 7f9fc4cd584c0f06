"""The child: `python -P -m lurus_server.models.local NAME CACHE CONTEXT_WINDOW`.

The first line of stdin is the key, and the end of stdin ends the process. Stdout has JSON lines:
any number of `progress`, then `listening` or `failed`.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from pathlib import Path

import orjson

from lurus_protocol.errors import LurusError
from lurus_server.models.local.llama import load_library, serve
from lurus_server.models.local.names import source_of
from lurus_server.models.local.store import model_file

_SECONDS_BETWEEN_REPORTS = 0.25


class StatusWriter:
    """The child's stdout, on which it reports to the daemon."""

    def __init__(self) -> None:
        # llama.cpp and the hub's library print too, so stdout is taken away from them.
        self._output = os.dup(1)
        os.dup2(2, 1)
        self._label = ""
        self._due = 0.0

    def send(self, **report: object) -> None:
        os.write(self._output, orjson.dumps(report) + b"\n")

    def progress(self, label: str, completed: int, total: int | None) -> None:
        if label != self._label or completed == total or time.monotonic() >= self._due:
            self._label, self._due = label, time.monotonic() + _SECONDS_BETWEEN_REPORTS
            self.send(type="progress", label=label, completed=completed, total=total)


def exit_with_stdin() -> None:
    while os.read(0, 1):
        pass
    os._exit(0)


def main(name: str, cache: str, context_window: str) -> int:
    if not (key := sys.stdin.readline().strip()):
        return 0
    watcher = threading.Thread(target=exit_with_stdin, daemon=True)
    watcher.start()
    reporter = StatusWriter()
    try:
        load_library()  # before a download that would be in vain
        path = model_file(source_of(name), Path(cache), reporter.progress)
        server, window = serve(path, key, int(context_window))
    except LurusError as error:
        reporter.send(type="failed", message=error.message.encode(errors="replace").decode())
        return 1
    reporter.send(type="listening", url=f"{server.listening_address}/v1", contextWindow=window)
    watcher.join()
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
