"""What the daemon concludes from a call whose process it can no longer read."""

import os
import queue
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lurus_server.sandbox import host, linux, seccomp
from lurus_server.sandbox.listener import Listener, UnreadableError


@pytest.mark.skipif(sys.platform != "linux", reason="needs seccomp")
def test_a_caller_that_was_killed_is_not_taken_for_one_that_hides_its_memory():
    calls, flags = seccomp.CALLS, host.this_host().listener_flags
    if not (calls and flags):
        pytest.skip("this host has no listener")
    children, outcomes = queue.Queue(), queue.Queue()

    def connect(call):
        os.kill(call.thread, signal.SIGKILL)  # as `job_stop` may, at any moment
        children.get().wait()
        try:
            outcomes.put(call.read(1, 2))
        except OSError as error:
            outcomes.put(error)

    starter = ThreadPoolExecutor(1)
    program = seccomp.listener_filter(calls, [calls.connect], ip_sockets=False)
    starter.submit(linux.forbid_new_privileges).result()
    descriptor = starter.submit(linux.listen_to_filter, calls.seccomp, program, flags).result()
    handlers = {calls.connect: connect, calls.socket: lambda call: call.go_on()}
    listener = Listener(starter, descriptor, handlers)
    code = "import socket; socket.socket(socket.AF_UNIX).connect('none')"
    children.put(starter.submit(subprocess.Popen, [sys.executable, "-c", code]).result())
    outcome = outcomes.get()
    listener.close()
    assert isinstance(outcome, OSError) and not isinstance(outcome, UnreadableError)
