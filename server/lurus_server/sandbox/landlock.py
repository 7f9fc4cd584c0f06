"""A policy as a Landlock ruleset.

Landlock can only grant, and a grant covers all beneath it. So a folder that holds a hidden path
is not granted itself: its other entries are, one by one.
"""

from __future__ import annotations

import contextlib
import functools
import os
from typing import TYPE_CHECKING

from landlockpy import AccessFS, AccessNet, Ruleset, Scope, fs_for_abi
from landlockpy.flags import LATEST_ABI

from lurus_server.sandbox.family import family_of
from lurus_server.sandbox.linux import run_confined
from lurus_server.sandbox.seccomp import read_only_filter
from lurus_server.sandbox.sockets import hand_over_sockets

if TYPE_CHECKING:
    import subprocess
    from collections.abc import Callable, Collection, Sequence

    from lurus_server.process.children import Launch
    from lurus_server.sandbox.profile import SandboxProfile

_READ = AccessFS.READ_FILE | AccessFS.EXECUTE
_FILE = _READ | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV | AccessFS.RESOLVE_UNIX
_WRITE = fs_for_abi(LATEST_ABI) & ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK)

# The rest of /dev is closed, since root could read any file from the raw disk.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_TERMINALS_AND_SHARED_MEMORY = ("/dev/ptmx", "/dev/pts", "/dev/shm")
# Name services and databases count as network. Docker's socket and D-Bus would lead out.
_SERVICE_SOCKETS = ("/run/systemd/userdb", "/var/lib/sss/pipes", "/run/postgresql", "/run/mysqld")
_RESOLVERS = ("/run/systemd/resolve", "/run/nscd")  # a name that is looked up can carry a secret


class Landlock:
    def __init__(
        self,
        policy: SandboxProfile,
        serve_sockets: Callable[[int], None] | None,
        owner: object = None,
    ) -> None:
        self.policy = policy
        self._family = family_of(owner) if owner else None
        self._serve_sockets = serve_sockets
        self._listed: dict[str, int | None] = {}
        self._ruleset = Ruleset(
            handled_net=None if policy.read_only else AccessNet.NONE,
            scoped=Scope.ABSTRACT_UNIX_SOCKET | (Scope(0) if self._family else Scope.SIGNAL),
        )
        hidden = {str(path) for path in policy.hidden}
        for path in policy.writable:
            # A command may have put a link in its place since the policy was made.
            if os.path.realpath(path) == str(path):
                self._grant(str(path), _WRITE, hidden)
        self.sealed: Sequence[str] = list(self._listed)
        self._allow("/", AccessFS.READ_DIR)
        self._grant("/", _READ, {*hidden, "/dev"})
        for path in policy.readable:
            if os.path.realpath(path) == str(path):
                self._grant(str(path), _READ, hidden - {str(path)})
        for device in _DEVICES:
            self._allow(device, _FILE)
        self._seccomp = None
        if policy.read_only:
            sockets_are_held = AccessFS.RESOLVE_UNIX in self._ruleset.handled_fs
            self._seccomp = read_only_filter(os.uname().machine, unix_sockets=sockets_are_held)
        else:
            for device in _TERMINALS_AND_SHARED_MEMORY:
                self._grant(device, _WRITE, hidden)
            for folder in (*_SERVICE_SOCKETS, *(() if serve_sockets else _RESOLVERS)):
                self._allow(folder, AccessFS.RESOLVE_UNIX)

    def is_current(self) -> bool:
        """Tells whether the rules still fit.

        They do not once a folder that was granted entry by entry has other entries.
        """
        return all(_modified(folder) == then for folder, then in self._listed.items())

    def confine(self, launch: Launch, argv: Sequence[str]) -> subprocess.Popen[bytes]:
        listeners: list[int] = []

        def start() -> subprocess.Popen[bytes]:
            if self._serve_sockets and (listener := hand_over_sockets()) is not None:
                listeners.append(listener)
            return launch(argv)

        confined = functools.partial(run_confined, self._ruleset.fileno(), self._seccomp, start)
        try:
            return self._family.run(confined) if self._family else confined()
        finally:
            if self._serve_sockets and listeners:
                self._serve_sockets(listeners[0])

    def _grant(self, top: str, access: AccessFS, hidden: Collection[str]) -> None:
        above_hidden = {folder for path in hidden for folder in _ancestors(path)}
        waiting = [top]
        while waiting:
            path = waiting.pop()
            if path in hidden:
                continue
            if path not in above_hidden:
                self._allow(path, access)
                continue
            self._listed[path] = _modified(path)
            with contextlib.suppress(OSError), os.scandir(path) as entries:
                # What a link leads to is judged where it lies.
                waiting += [entry.path for entry in entries if not entry.is_symlink()]

    def _allow(self, path: str, access: AccessFS) -> None:
        with contextlib.suppress(OSError):  # what is missing or closed to us stays refused
            self._ruleset.allow_path(path, access if os.path.isdir(path) else access & _FILE)


def _ancestors(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:end]) or "/" for end in range(1, len(parts))]


def _modified(folder: str) -> int | None:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return None
