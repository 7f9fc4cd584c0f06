"""A profile as rules for macOS's `sandbox-exec`, in which the last rule that matches wins.

It has never run on a Mac.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence

from lurus_server.core.workspace import darwin_temp
from lurus_server.process.children import Launch, run_blocking
from lurus_server.sandbox.profile import SandboxProfile

_PROGRAM = "/usr/bin/sandbox-exec"
# A service acts with its own rights, so only these are reached: users and groups, preferences,
# temporary folders, notifications, logs, fonts and file events. Not the pasteboard or
# Launch Services.
_ALWAYS = """
(version 1)
(deny default)
(allow process-exec process-fork file-read* file-map-executable iokit-get-properties)
(allow signal mach-priv-task-port (target same-sandbox))
(allow ipc-posix-sem ipc-posix-shm-read* user-preference-read)
(allow file-write-data file-ioctl
  (literal "/dev/null" "/dev/zero" "/dev/tty" "/dev/dtracehelper") (subpath "/dev/fd"))
(deny file-read-data (regex #"^/dev/r?disk"))
(allow system-socket (socket-domain AF_UNIX))
(allow sysctl-write (sysctl-name "kern.grade_cputype" "kern.tcsm_enable"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow mach-lookup (global-name
  "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership"
  "com.apple.cfprefsd.daemon" "com.apple.cfprefsd.agent" "com.apple.bsd.dirhelper"
  "com.apple.system.notification_center" "com.apple.system.logger" "com.apple.logd"
  "com.apple.PowerManagement.control" "com.apple.FSEvents"
  "com.apple.fonts" "com.apple.FontObjectsServer"))
"""
# The sysctl kern.procargs2 shows another process's environment, and so our key. It answers if
# either its name or process-info-pidinfo is allowed, and `deny default` leaves the latter open.
_SYSTEM_FACTS = """
(deny process-info-pidinfo)
(allow process-info* (target same-sandbox))
(allow process-info-pidinfo (target same-sandbox))
(allow sysctl-read
  (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.") (sysctl-name-prefix "vm.")
  (sysctl-name-prefix "sysctl.") (sysctl-name-prefix "net.routetable.")
  (sysctl-name-prefix "kern.os") (sysctl-name-prefix "kern.max") (sysctl-name-prefix "kern.ipc.")
  (sysctl-name-prefix "kern.sysv.") (sysctl-name-prefix "kern.tcsm_")
  (sysctl-name-prefix "kern.proc.")
  (sysctl-name "kern.argmax" "kern.bootargs" "kern.boottime" "kern.clockrate" "kern.hostname"
    "kern.ngroups" "kern.secure_kernel" "kern.usrstack64" "kern.version" "kern.willshutdown"
    "security.mac.lockdown_mode_state"))
"""
# Bash 3.2, which is also /bin/sh, ignores TMPDIR for here-documents. It puts them in /var/tmp, once
# access() has said that the folder can be written.
_HERE_DOCUMENTS = """
(allow file-write-data (literal "/private/var/tmp"))
(allow file-write* (require-all (vnode-type REGULAR-FILE) (regex #"^/private/var/tmp/sh-thd")))
"""
# Secure Transport needs SecurityServer and trustd for certificates, and programs in Go and Rust
# read the proxy settings from configd. PostgreSQL needs System V's memory and semaphores.
_AGENT_MODE = """
(allow pseudo-tty ipc-posix-shm ipc-sysv-shm ipc-sysv-sem)
(allow file-write* file-ioctl (literal "/dev/ptmx") (regex #"^/dev/ttys[0-9]+$"))
(allow system-socket (socket-domain AF_ROUTE)
  (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow mach-lookup (global-name
  "com.apple.SecurityServer" "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd"))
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
# These lie in temporary folders: the socket of ssh-agent, and the list in which /usr/bin/git looks
# up the program to start, outside the sandbox too.
_NEVER = """
(deny network* file-write* (regex #"^/private/tmp/com[.]apple[.]launchd[.]"))
(deny file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/T/xcrun_db"))
"""


class Seatbelt:
    """The sandbox on macOS."""

    sealed: Sequence[str] = ()

    def __init__(self, profile: SandboxProfile, *, loopback_only: bool) -> None:
        self.profile = profile
        self._prefix = command_prefix(profile, loopback_only=loopback_only)

    def is_current(self) -> bool:
        return True

    def confine(self, launch: Launch, argv: Sequence[str]) -> subprocess.Popen[bytes]:
        return launch([*self._prefix, *argv])


def command_prefix(profile: SandboxProfile, *, loopback_only: bool = True) -> list[str]:
    """Return the arguments that put a command under sandbox-exec.

    Paths go in as parameters, so that no name can be read as a rule.
    """
    network = _LOOPBACK if loopback_only else _OPEN_NETWORK
    rules = [_ALWAYS, _SYSTEM_FACTS, _HERE_DOCUMENTS]
    if not profile.read_only:
        rules += [_AGENT_MODE, network]
    paths: list[str] = []

    def add(rule: str, path: os.PathLike[str]) -> None:
        rules.append(rule.format(f'(param "P{len(paths)}")'))
        paths.append(f"-DP{len(paths)}={os.fspath(path)}")

    # Deeper paths come later: a hidden folder in the project, our cache in a hidden folder.
    for path in sorted({*profile.writable, *profile.hidden, *profile.readable}):
        if path in profile.readable:
            add("(allow file-read-data (subpath {}))", path)
        elif path in profile.hidden:
            add("(deny file-read-data file-write* network* (subpath {}))", path)
        elif path == darwin_temp():  # editors listen there, and would run what they are told to
            add("(allow file-write* (subpath {}))", path)
        else:
            add("(allow file-read-data file-write* network* (subpath {}))", path)
    # Renaming a folder would carry what it holds out from under its rule.
    for folder in sorted({folder for path in profile.hidden for folder in path.parents}):
        add("(deny file-write-unlink (literal {}))", folder)
    return [_PROGRAM, "-p", "\n".join([*rules, _NEVER]), *paths, "--"]


def works() -> bool:
    """Return whether the fixed rules load here, let a shell run and refuse it a write."""
    script = "! (: >/dev/random)"
    rules = (_ALWAYS, _SYSTEM_FACTS, _HERE_DOCUMENTS, _AGENT_MODE, _OPEN_NETWORK, _LOOPBACK, _NEVER)
    try:
        argv = [_PROGRAM, "-p", "".join(rules), "/bin/sh", "-c", script]
        return run_blocking(argv, cwd="/", env={}).code == 0
    except OSError:
        return False
