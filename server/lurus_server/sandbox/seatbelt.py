"""A policy as a profile for macOS's `sandbox-exec`, in which the last rule that matches wins.

It has never run on a Mac.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from lurus_server.process.children import probe

if TYPE_CHECKING:
    import subprocess
    from collections.abc import Sequence

    from lurus_server.process.children import Launch
    from lurus_server.sandbox.profile import SandboxProfile

_PROGRAM = "/usr/bin/sandbox-exec"
# A service acts with its own rights, so only these are reached: users and groups, preferences,
# temporary folders, notifications, logs and file events. Not the key chain, the pasteboard or
# Launch Services.
_ALWAYS = """
(version 1)
(deny default)
(allow process-exec process-fork file-read* file-map-executable sysctl-read)
(allow signal process-info* (target same-sandbox))
(allow ipc-posix-sem ipc-posix-shm-read* user-preference-read)
(allow file-write-data file-ioctl
  (literal "/dev/null" "/dev/zero" "/dev/tty" "/dev/dtracehelper") (subpath "/dev/fd"))
(deny file-read-data (regex #"^/dev/r?disk"))
(allow system-socket (socket-domain AF_UNIX))
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow mach-lookup (global-name
  "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership"
  "com.apple.cfprefsd.daemon" "com.apple.cfprefsd.agent" "com.apple.bsd.dirhelper"
  "com.apple.system.notification_center" "com.apple.system.logger" "com.apple.logd"
  "com.apple.PowerManagement.control" "com.apple.FSEvents"))
"""
# Programs in Go and Rust have trustd check certificates, and read the proxy settings from configd.
_AGENT_MODE = """
(allow pseudo-tty ipc-posix-shm)
(allow file-write* file-ioctl (literal "/dev/ptmx") (regex #"^/dev/ttys[0-9]+$"))
(allow system-socket (socket-domain AF_ROUTE)
  (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd"))
"""
_LOOPBACK = """
(allow network-bind (local ip "*:*"))
(allow network-inbound (local ip "localhost:*"))
(allow network-outbound (remote tcp "localhost:*"))
(deny network-outbound (remote tcp "localhost:53"))
"""
_OPEN_NETWORK = """
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name
  "com.apple.SystemConfiguration.DNSConfiguration" "com.apple.dnssd.service" "com.apple.networkd"))
"""


class Seatbelt:
    sealed: Sequence[str] = ()

    def __init__(self, policy: SandboxProfile, *, loopback_only: bool) -> None:
        self.policy = policy
        self._prefix = command_prefix(policy, loopback_only=loopback_only)

    def is_current(self) -> bool:
        return True

    def confine(self, launch: Launch, argv: Sequence[str]) -> subprocess.Popen[bytes]:
        return launch([*self._prefix, *argv])


def command_prefix(policy: SandboxProfile, *, loopback_only: bool = True) -> list[str]:
    """Returns the arguments that put a command under sandbox-exec.

    Paths go in as parameters, so that no name can be read as a rule.
    """
    network = _LOOPBACK if loopback_only else _OPEN_NETWORK
    rules = [_ALWAYS] if policy.read_only else [_ALWAYS, _AGENT_MODE, network]
    paths: list[str] = []

    def add(rule: str, path: os.PathLike[str]) -> None:
        rules.append(rule.format(f'(param "P{len(paths)}")'))
        paths.append(f"-DP{len(paths)}={os.fspath(path)}")

    # Deeper paths come later: a hidden folder in the project, our cache in a hidden folder.
    for path in sorted({*policy.writable, *policy.hidden, *policy.readable}):
        if path in policy.readable:
            add("(allow file-read-data (subpath {}))", path)
        elif path in policy.hidden:
            add("(deny file-read-data file-write* network* (subpath {}))", path)
        else:
            add("(allow file-read-data file-write* network* (subpath {}))", path)
    # Renaming a folder would carry what it holds out from under its rule.
    for folder in sorted({folder for path in policy.hidden for folder in path.parents}):
        add("(deny file-write-unlink (literal {}))", folder)
    return [_PROGRAM, "-p", "\n".join(rules), *paths, "--"]


def works() -> bool:
    """Tells whether sandbox-exec works here.

    The fixed rules must load, let a shell run and refuse it a write.
    """
    script = "! (: >/dev/random)"
    rules = _ALWAYS + _AGENT_MODE + _OPEN_NETWORK + _LOOPBACK
    return probe([_PROGRAM, "-p", rules, "/bin/sh", "-c", script])
