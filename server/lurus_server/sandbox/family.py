"""The threads from which one session's commands start on Linux.

A process inherits the confinement of the thread that starts it. Each thread here adds what many
commands share, and a command's own ruleset is added last, in a thread that is then thrown away.
"""

from __future__ import annotations

import functools
import threading
from concurrent.futures import ThreadPoolExecutor

from landlockpy import AccessFS, AccessNet, Ruleset, Scope

from lurus_server.sandbox import files, host, linux, seccomp
from lurus_server.sandbox.listener import Listener
from lurus_server.sandbox.profile import ClosedNetwork, SandboxProfile
from lurus_server.sandbox.sockets import Sockets, abstract_sockets


class Family:
    """Commands that may signal each other, and the listeners that serve them.

    Landlock allows signals within one domain and to the domains nested in it. So the first thread
    is in a domain that limits only signals, and all others descend from it.
    """

    def __init__(self) -> None:
        self._host = host.this_host()
        self._first = ThreadPoolExecutor(1, "family")
        self._listeners: dict[tuple[SandboxProfile, bool], Listener] = {}
        self._lock = threading.Lock()
        self._foreign: set[bytes] = set()
        if self._host.abi < host.SCOPES:
            self._foreign = abstract_sockets()
            self._first.submit(linux.forbid_new_privileges).result()
            return
        # A domain that says nothing of REFER would refuse every move between folders.
        with Ruleset(
            handled_fs=AccessFS.REFER, handled_net=AccessNet.NONE, scoped=Scope.SIGNAL
        ) as rules:
            rules.allow_path("/", AccessFS.REFER)
            self._first.submit(linux.restrict_thread, rules.fileno()).result()

    def starter(self, profile: SandboxProfile, network: ClosedNetwork | None) -> ThreadPoolExecutor:
        """Return the thread for a profile's commands. It hands over no call that it need not."""
        means = self._host
        needs_checks = means.inspects and means.abi < host.UNIX_SOCKETS
        if not (means.listener_flags and (network or needs_checks)):
            return self._first
        key = (profile._replace(readable=()), network is not None)
        with self._lock:
            if key not in self._listeners:
                self._listeners[key] = self._listen(profile, network)
            return self._listeners[key].starter

    def close(self) -> None:
        with self._lock:
            while self._listeners:
                self._listeners.popitem()[1].close()
            self._first.shutdown(wait=False)

    def _listen(self, profile: SandboxProfile, network: ClosedNetwork | None) -> Listener:
        calls, means = seccomp.CALLS, self._host
        assert calls
        sockets = Sockets(profile, network, self._foreign)
        checks = {calls.connect: sockets.connect} if means.inspects else {}
        handlers = {calls.socket: sockets.make, **checks}
        if means.inspects and means.abi < host.TRUNCATION:
            handlers[calls.truncating.truncate[0]] = functools.partial(files.truncate, profile)
        if means.inspects and means.abi < host.MOVES:
            handlers |= files.Moves(profile, calls).handlers()
        others = handlers.keys() - {calls.socket}
        program = seccomp.listener_filter(calls, sorted(others), ip_sockets=network is not None)
        starter = ThreadPoolExecutor(1, "starter")  # whose thread begins with its first task
        listen = functools.partial(
            linux.listen_to_filter, calls.seccomp, program, means.listener_flags
        )
        begun = self._first.submit(lambda: starter.submit(listen)).result()
        return Listener(starter, begun.result(), handlers)
