"""What the model is told about how a command ended."""

from __future__ import annotations

import re
import signal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lurus_server.sandbox.kinds import Sandbox

_REFUSED = ("permission denied", "operation not permitted", "eacces", "eperm", "cross-device link")
# As C, Python, Node and Rust programs end an error's line.
_AS_ERROR = r"[:\]] (?:permission denied|operation not permitted)(?:\n|: b?'|, \w+ '| \(os error)"
_OFFLINE = ("could not resolve", "name resolution", "eai_again", "dns error", "couldn't connect")


def exit_note(code: int) -> str:
    if code < 0:
        return f"[Ended by signal {-code}: {signal.strsignal(-code)}.]"
    return f"[Exit code {code}.]"


def sandbox_hint(output: str, sandbox: Sandbox, *, failed: bool) -> str:
    """Explain a likely refusal. The kernel does not say who refused, so go by the usual words."""
    # In `make | tail`, only the output shows a failure. A file that is printed may hold the
    # same words, but seldom in the form that programs give to their errors.
    lowered = output.lower()
    if not failed and not re.search(_AS_ERROR, lowered):
        return ""
    if sandbox.policy.read_only:
        if not any(words in lowered for words in (*_REFUSED, *_OFFLINE)):
            return ""
        return (
            "[The sandbox is the likely cause: this mode allows no network, no reading of "
            "credentials and no writing outside $TMPDIR. Say so if the task needs agent mode.]"
        )
    if not any(words in lowered for words in _REFUSED):
        return ""
    sealed = ""
    if sandbox.sealed:
        sealed = (
            f" Nor can they add or remove entries directly in {sandbox.sealed[0]}, since it holds "
            "credentials; its subfolders and the Write tool work."
        )
    return (
        "[The sandbox may be the cause: commands can write only to the project and $TMPDIR, and "
        f"cannot read credentials or signal other commands (use Job).{sealed} If there is no "
        "other way, repeat the call with unsandboxed: true, which needs the user's approval.]"
    )
