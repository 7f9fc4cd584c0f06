"""A download, as people see it with and without a terminal."""

import os

from lurus.shared.progress import ProgressDisplay


def download(display):
    for completed in range(0, 1001, 10):
        event = {"type": "system", "subtype": "progress", "label": "Fetching \x1b[2J"}
        display.show(event | {"completed": completed, "total": 1000})


def test_a_log_gets_a_few_plain_lines(capfd):
    download(ProgressDisplay())
    assert capfd.readouterr().err == "Fetching \\x1b[2J: 0%\nFetching \\x1b[2J: 100%\n"


def test_a_terminal_gets_one_line_that_is_erased_at_the_end(capfd, monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda _: True)
    monkeypatch.setenv("TERM", "xterm")
    download(ProgressDisplay())
    shown = capfd.readouterr().err
    assert f"{'█' * 10}{'░' * 10} Fetching \\x1b[2J: 50%" in shown
    assert "\n" not in shown and shown.endswith("\r\x1b[K")
