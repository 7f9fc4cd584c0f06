"""Which OS sandbox works here, and how a profile becomes something to spawn with.

It is imported before trio, so it loads a system's sandbox only when that is needed.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from lurus_protocol.errors import LurusError
from lurus_server.sandbox import host, linux

if TYPE_CHECKING:
    import subprocess

    from lurus_protocol.common import SandboxKind
    from lurus_server.process.children import Launch
    from lurus_server.sandbox.family import Family
    from lurus_server.sandbox.profile import ClosedNetwork, SandboxProfile


class Sandbox(Protocol):
    """A profile in the form that this system enforces."""

    profile: SandboxProfile
    sealed: Sequence[str]  # writable folders in which no entry can be made or removed

    def is_current(self) -> bool: ...

    def confine(self, launch: Launch, argv: Sequence[str]) -> subprocess.Popen[bytes]: ...


def sandbox_choice() -> str:
    """Return what the user chose: `auto`, `off`, or `external` for a disposable machine."""
    chosen = os.environ.get("LURUS_SANDBOX")
    return chosen if chosen in ("off", "external") else "auto"


def choose_sandbox(choice: str | None) -> None:
    """Put `--sandbox` in force, or else check LURUS_SANDBOX. Call it before any session opens."""
    if choice:
        os.environ["LURUS_SANDBOX"] = choice
        sandbox_kind.cache_clear()
        harden_process()
    elif (given := os.environ.get("LURUS_SANDBOX") or "auto") != sandbox_choice():
        raise LurusError("usage", f"LURUS_SANDBOX is {given!r}. Set it to auto, off or external.")


@functools.cache
def sandbox_kind() -> SandboxKind:
    """Return the sandbox that works here.

    A sandbox counts only once it has been seen to refuse something.
    """
    if sandbox_choice() != "auto":
        return "none"
    if sys.platform == "linux":
        return "landlock" if host.this_host().abi else "none"
    if sys.platform == "darwin":
        from lurus_server.sandbox import seatbelt

        return "sandbox-exec" if seatbelt.works() else "none"
    return "none"


def holds_to_ports() -> bool:
    """Tell whether commands reach lurus's own ports only, and not the rest of loopback."""
    return sandbox_kind() == "landlock" and host.this_host().holds_to_ports


def new_family() -> Family | None:
    """Return what one session's sandboxes share, where they share anything. Close it after use."""
    if sys.platform == "linux":
        from lurus_server.sandbox.family import Family

        return Family()
    return None


def build_sandbox(
    profile: SandboxProfile, network: ClosedNetwork | None = None, family: Family | None = None
) -> Sandbox:
    """Build the sandbox for a profile. It lists folders, so call it in a thread.

    With a `network`, which needs a `family`, commands reach loopback only. The commands of one
    family may signal each other.
    """
    if sys.platform == "linux":
        from lurus_server.sandbox.landlock import Landlock

        return Landlock(profile, network, family)
    from lurus_server.sandbox.seatbelt import Seatbelt

    return Seatbelt(profile, loopback_only=network is not None)


def prepare_process() -> None:
    """Erase our key from /proc, and begin to try the sandbox. `os.environ` still has the key."""
    if sys.platform == "linux":
        linux.erase_variable(b"LURUS_API_KEY")
        if sandbox_choice() == "auto":
            host.begin_trial()


def harden_process() -> None:
    """Keep our memory from children that no sandbox holds. Call it before any is started."""
    if sys.platform == "linux" and sandbox_kind() == "none":
        linux.forbid_inspection()
