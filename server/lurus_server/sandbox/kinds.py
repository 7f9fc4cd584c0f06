"""Which OS sandbox works here, and how a policy becomes something to spawn with."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import subprocess
    from collections.abc import Sequence

    from lurus_protocol.common import SandboxKind
    from lurus_server.process.children import Launch
    from lurus_server.sandbox.profile import SandboxProfile


class Sandbox(Protocol):
    policy: SandboxProfile
    sealed: Sequence[str]  # writable folders in which no entry can be made or removed

    def is_current(self) -> bool: ...

    def confine(self, launch: Launch, argv: Sequence[str]) -> subprocess.Popen[bytes]: ...


@functools.cache
def sandbox_kind() -> SandboxKind:
    """Returns the sandbox that works here.

    A sandbox counts only once it has been seen to refuse something.
    """
    if os.environ.get("LURUS_SANDBOX") == "off":
        return "none"
    if sys.platform == "linux":
        from lurus_server.sandbox import linux

        return "landlock" if linux.landlock_works() else "none"
    if sys.platform == "darwin":
        from lurus_server.sandbox import seatbelt

        return "sandbox-exec" if seatbelt.works() else "none"
    return "none"


def build_sandbox(policy: SandboxProfile) -> Sandbox:
    """Builds the sandbox for a profile. It lists folders, so call it in a thread."""
    if sys.platform == "linux":
        from lurus_server.sandbox.landlock import Landlock

        return Landlock(policy)
    from lurus_server.sandbox.seatbelt import Seatbelt

    return Seatbelt(policy)


def harden_process() -> None:
    """Keeps our key from children that no sandbox holds. `os.environ` still has it."""
    if sys.platform == "linux":
        from lurus_server.sandbox import linux

        linux.erase_variable(b"LURUS_API_KEY")
        if sandbox_kind() == "none":
            linux.forbid_inspection()
