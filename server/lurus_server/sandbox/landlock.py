"""A profile as a Landlock ruleset.

Landlock can only grant, and a grant covers all beneath it. So a folder that holds a hidden path
is not granted itself: its other entries are, one by one.
"""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path

from landlockpy import AccessFS, AccessNet, Ruleset, Scope, fs_for_abi
from landlockpy.flags import LATEST_ABI

from lurus_server.core.fingerprints import Stamp, reliable, stamp_at
from lurus_server.process.children import Launch
from lurus_server.sandbox import host, seccomp
from lurus_server.sandbox.family import Family
from lurus_server.sandbox.linux import run_confined
from lurus_server.sandbox.profile import ClosedNetwork, SandboxProfile
from lurus_server.sandbox.sockets import service_folders

_READ = AccessFS.READ_FILE | AccessFS.EXECUTE
_FILE = _READ | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV | AccessFS.RESOLVE_UNIX
_WRITE = fs_for_abi(LATEST_ABI) & ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK)

# The rest of /dev is closed, since root could read any file from the raw disk.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_TERMINALS_AND_SHARED_MEMORY = ("/dev/ptmx", "/dev/pts", "/dev/shm")


def _unlinked(paths: Sequence[Path]) -> list[str]:
    """Leave out each path that a command has replaced by a link since the profile was made."""
    return [path for path in map(str, paths) if os.path.realpath(path) == path]


def _folders_above(paths: Collection[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := os.path.dirname(path)) not in folders:
            folders.add(path)
    return folders


def _filter(profile: SandboxProfile, network: ClosedNetwork | None, family: Family | None) -> bytes:
    """Return the seccomp filter that closes what this kernel's Landlock leaves open."""
    means, calls = host.this_host(), seccomp.CALLS
    if not (calls and means.filters):
        return b""
    guard = means.abi < host.TRUNCATION
    if profile.read_only:
        are_held = means.abi >= host.UNIX_SOCKETS
        return seccomp.read_only_filter(calls, unix_sockets=are_held, guard_truncation=guard)
    if guard:  # such a Landlock has no port rule either
        return seccomp.truncation_filter(calls, is_served=means.inspects and family is not None)
    return seccomp.plain_tcp_filter(calls) if network and means.holds_to_ports else b""


def _ports(network: ClosedNetwork | None) -> Sequence[int]:
    """Return the ports to which Landlock limits commands, or none if a listener sees to that."""
    means = host.this_host()
    if not network or means.inspects or means.abi < host.PORTS:
        return ()
    if means.holds_to_ports:
        return network.ports
    return [port for port in range(1 << 16) if port not in network.relays]


class Landlock:
    """The sandbox on Linux."""

    def __init__(
        self, profile: SandboxProfile, network: ClosedNetwork | None, family: Family | None
    ) -> None:
        self.profile = profile
        self._starter = family.starter(profile, network) if family else None
        self._listed: dict[str, Stamp | None] = {}
        self._seccomp, ports = _filter(profile, network, family), _ports(network)
        outgoing = AccessNet.CONNECT_TCP if ports else AccessNet.NONE
        self._ruleset = Ruleset(
            handled_net=None if profile.read_only else outgoing,
            scoped=Scope.ABSTRACT_UNIX_SOCKET | (Scope(0) if family else Scope.SIGNAL),
        )
        for port in ports:
            self._ruleset.allow_port(port, AccessNet.CONNECT_TCP)
        hidden = {str(path) for path in profile.hidden}
        for path in _unlinked(profile.writable):
            self._grant(path, _WRITE, hidden)
        self.sealed: Sequence[str] = list(self._listed)
        self._allow("/", AccessFS.READ_DIR)
        self._grant("/", _READ, {*hidden, "/dev"})
        for path in _unlinked(profile.readable):
            self._grant(path, _READ, hidden - {path})
        for device in _DEVICES:
            self._allow(device, _FILE)
        if not profile.read_only:
            for device in _TERMINALS_AND_SHARED_MEMORY:
                self._grant(device, _WRITE, hidden)
            for folder in service_folders(network):
                self._allow(folder, AccessFS.RESOLVE_UNIX)

    def is_current(self) -> bool:
        """Return whether the folders that were granted entry by entry still have those entries."""
        return all(stamp_at(folder) == then for folder, then in self._listed.items())

    def confine(self, launch: Launch, argv: Sequence[str]) -> subprocess.Popen[bytes]:
        start = functools.partial(launch, argv)
        confined = functools.partial(run_confined, self._ruleset.fileno(), self._seccomp, start)
        return self._starter.submit(confined).result() if self._starter else confined()

    def _grant(self, top: str, access: AccessFS, hidden: Collection[str]) -> None:
        above_hidden = _folders_above(hidden)
        waiting = [top]
        while waiting:
            path = waiting.pop()
            if path in hidden:
                continue
            if path not in above_hidden:
                self._allow(path, access)
                continue
            self._listed[path] = reliable(stamp_at(path))
            with contextlib.suppress(OSError), os.scandir(path) as entries:
                # What a link leads to is judged where it lies.
                waiting += [entry.path for entry in entries if not entry.is_symlink()]

    def _allow(self, path: str, access: AccessFS) -> None:
        with contextlib.suppress(OSError):  # what is missing or closed to us stays refused
            self._ruleset.allow_path(path, access if os.path.isdir(path) else access & _FILE)
