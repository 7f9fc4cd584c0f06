"""Copies what a daemon prints into the folder LURUS_TEST_TAP, whichever client reads it.

It also keeps the daemon from real providers, to which it would connect as soon as it starts,
and moves trio's clock a minute on at each SIGUSR2, so that no test needs a short time limit.
LURUS_TEST_LIMITS lengthens the daemon's own, as `Scratch.lengthen` says.
"""

import _signal
import _socket
import os
import sys
import time

_write = os.write
_getaddrinfo = _socket.getaddrinfo
_perf_counter = time.perf_counter
_taps = {}
_skipped = []
_PROVIDERS = (
    "api.anthropic.com", "api.openai.com", "openrouter.ai", "generativelanguage.googleapis.com",
    "api.deepseek.com", "api.mistral.ai",
)  # fmt: skip


def write(descriptor, data):
    written = _write(descriptor, data)
    try:
        if not _taps and data[:15] == b'{"type":"ready"':
            path = f"{os.environ['LURUS_TEST_TAP']}/{os.getpid()}"
            _taps[descriptor] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        if descriptor in _taps and _write(_taps[descriptor], data[:written]) < written:
            raise OSError
    except OSError:  # a test of a full disk
        _taps[descriptor] = os.open(os.devnull, os.O_WRONLY)
    return written


def getaddrinfo(host, *rest, **options):
    if (host.decode() if isinstance(host, bytes) else host) in _PROVIDERS:
        # The line is no event, so it fails the test.
        with open(f"{os.environ['LURUS_TEST_TAP']}/hosts", "a") as file:
            file.write(f'{{"type": "the daemon tried to reach {host}"}}\n')
        raise _socket.gaierror("tests do not reach real providers")
    return _getaddrinfo(host, *rest, **options)


if "LURUS_TEST_TAP" in os.environ and {"--pipe", "lurus_server"} & set(sys.orig_argv):
    os.write, _socket.getaddrinfo = write, getaddrinfo
    for _limit in os.environ.get("LURUS_TEST_LIMITS", "").split():
        _module, _name, _seconds = _limit.split(":")
        setattr(__import__(_module, fromlist=[_name]), _name, float(_seconds))
if "LURUS_TEST_TAP" in os.environ and {"--pipe", "lurus_server", "review"} & set(sys.orig_argv):
    time.perf_counter = lambda: _perf_counter() + sum(_skipped)
    _signal.signal(_signal.SIGUSR2, lambda *_: _skipped.append(60))
