"""A policy as a profile for macOS's `sandbox-exec`, in which the last rule that matches wins."""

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
_ALWAYS = """
(version 1)
(allow default)
(deny file-write* signal process-info* network* appleevent-send lsopen job-creation)
(allow signal process-info* (target same-sandbox))
(allow file-write-data
  (literal "/dev/null" "/dev/zero" "/dev/tty" "/dev/dtracehelper") (subpath "/dev/fd"))
"""
_AGENT_MODE = """
(allow file-write* (literal "/dev/ptmx") (regex #"^/dev/ttys[0-9]+$"))
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
"""


class Seatbelt:
    sealed: Sequence[str] = ()

    def __init__(self, policy: SandboxProfile) -> None:
        self.policy = policy
        self._prefix = command_prefix(policy)

    def is_current(self) -> bool:
        return True

    def confine(self, launch: Launch, argv: Sequence[str]) -> subprocess.Popen[bytes]:
        return launch([*self._prefix, *argv])


def command_prefix(policy: SandboxProfile) -> list[str]:
    """Returns the arguments that put a command under sandbox-exec.

    Paths go in as parameters, so that no name can be read as a rule.
    """
    rules = [_ALWAYS] if policy.read_only else [_ALWAYS, _AGENT_MODE]
    paths: list[str] = []

    def add(rule: str, path: os.PathLike[str]) -> None:
        rules.append(rule.format(f'(param "P{len(paths)}")'))
        paths.append(f"-DP{len(paths)}={os.fspath(path)}")

    # Deeper paths come later: a hidden folder in the project, our cache in a hidden folder.
    for path in sorted({*policy.writable, *policy.hidden}):
        if path in policy.hidden:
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
    return probe([_PROGRAM, "-p", _ALWAYS + _AGENT_MODE, "/bin/sh", "-c", script])
