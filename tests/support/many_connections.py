"""Connects to itself COUNT times, and prints how many connections were lost and the seconds taken.

With `alarm` or `child`, it handles SIGALRM every 10 ms or the SIGCHLD of one child after another.
With `restart`, its handlers have SA_RESTART, as those of Go, Node and Java do.
"""

import os
import signal
import socket
import sys
import time

count, signals = int(sys.argv[1]), sys.argv[2:]


def start_child(*_):
    os.posix_spawnp("sleep", ["sleep", "0.01"], os.environ)


def handle(number, handler):
    signal.signal(number, handler)
    signal.siginterrupt(number, "restart" not in signals)


if "alarm" in signals:
    handle(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
server, lost, start = socket.create_server(("127.0.0.1", 0)), 0, time.perf_counter()
if "child" in signals:
    handle(signal.SIGCHLD, start_child)
    start_child()
for _ in range(count):
    try:
        with socket.socket() as client:
            client.connect(server.getsockname())
            client.sendall(b"x")
            server.accept()[0].close()
    except OSError:
        lost += 1
signal.signal(signal.SIGCHLD, signal.SIG_DFL)
signal.setitimer(signal.ITIMER_REAL, 0)
print(lost, round(time.perf_counter() - start, 3))
