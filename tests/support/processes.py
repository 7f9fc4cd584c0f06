"""Watching processes that are not our own children."""

import contextlib
import os
import signal
import time

import psutil


def descendants(pid):
    found = psutil.Process(pid).children(recursive=True)
    assert found, "there is no child to watch"
    return found


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition, seconds=20):
    """For what gives no sign that could be waited on, such as another process's file."""
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return met


def skip_a_minute(process):
    """Move the clock of a daemon or of `lurus review`, as `tap/sitecustomize.py` allows."""
    process.send_signal(signal.SIGUSR2)


@contextlib.contextmanager
def open_stdin(text):
    """A stdin that stays open, and holds the text before its process can begin or end."""
    theirs, ours = os.pipe()
    try:
        os.write(ours, text.encode())
        yield theirs
    finally:
        os.close(theirs)
        os.close(ours)


def all_gone(processes):
    return eventually(lambda: not any(map(is_alive, processes)))
