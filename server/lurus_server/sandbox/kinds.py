"""Which OS sandbox works here, and how a policy becomes something to spawn with."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING, Protocol

from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    import subprocess
    from collections.abc import Callable, Sequence

    from lurus_protocol.common import SandboxKind
    from lurus_server.process.children import Launch
    from lurus_server.sandbox.profile import SandboxProfile


class Sandbox(Protocol):
    policy: SandboxProfile
    sealed: Sequence[str]  # writable folders in which no entry can be made or removed

    def is_current(self) -> bool: ...

    def confine(self, launch: Launch, argv: Sequence[str]) -> subprocess.Popen[bytes]: ...


def sandbox_choice() -> str:
    """Returns what the user chose: `auto`, `off`, or `external` for a disposable machine."""
    chosen = os.environ.get("LURUS_SANDBOX")
    return chosen if chosen in ("off", "external") else "auto"


def choose_sandbox(choice: str | None) -> None:
    """Puts `--sandbox` in force, or else checks LURUS_SANDBOX. Call it before any session opens."""
    if choice:
        os.environ["LURUS_SANDBOX"] = choice
        sandbox_kind.cache_clear()
        harden_process()
    elif (given := os.environ.get("LURUS_SANDBOX") or "auto") != sandbox_choice():
        raise LurusError("usage", f"LURUS_SANDBOX is {given!r}. Set it to auto, off or external.")


@functools.cache
def sandbox_kind() -> SandboxKind:
    """Returns the sandbox that works here.

    A sandbox counts only once it has been seen to refuse something.
    """
    if sandbox_choice() != "auto":
        return "none"
    if sys.platform == "linux":
        from lurus_server.sandbox import linux

        return "landlock" if linux.landlock_works() else "none"
    if sys.platform == "darwin":
        from lurus_server.sandbox import seatbelt

        return "sandbox-exec" if seatbelt.works() else "none"
    return "none"


def build_sandbox(
    policy: SandboxProfile, serve_sockets: Callable[[int], None] | None = None, owner: object = None
) -> Sandbox:
    """Builds the sandbox for a profile. It lists folders, so call it in a thread.

    With `serve_sockets`, commands reach loopback only. On Linux it is given each command's
    listener, for `sockets.serve`. Commands of sandboxes with one `owner` may signal each other.
    """
    if sys.platform == "linux":
        from lurus_server.sandbox.landlock import Landlock

        return Landlock(policy, serve_sockets, owner)
    from lurus_server.sandbox.seatbelt import Seatbelt

    return Seatbelt(policy, loopback_only=serve_sockets is not None)


def harden_process() -> None:
    """Keeps our key from children that no sandbox holds. `os.environ` still has it."""
    if sys.platform == "linux":
        from lurus_server.sandbox import linux

        linux.erase_variable(b"LURUS_API_KEY")
        if sandbox_kind() == "none":
            linux.forbid_inspection()
