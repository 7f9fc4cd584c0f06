"""What the model is told about how a command ended."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterable, Sequence

from lurus_server.sandbox.kinds import Sandbox

_REFUSED = ("permission denied", "operation not permitted", "eacces", "eperm", "cross-device link")
# As C, Python, Node and Rust programs end an error's line.
_AS_ERROR = r"[:\]] (?:permission denied|operation not permitted)(?:\n|: b?'|, \w+ '| \(os error)"
_NAMED_VARIABLES = 5
_OFFLINE = ("could not resolve", "name resolution", "eai_again", "dns error", "couldn't connect")


def exit_note(code: int) -> str:
    if code < 0:
        return f"[Ended by signal {-code}: {signal.strsignal(-code)}.]"
    return f"[Exit code {code}.]"


def sandbox_hint(output: str, sandbox: Sandbox, *, failed: bool, attended: bool) -> str:
    """Explain a likely refusal. The kernel does not say who refused, so go by the usual words."""
    # In `make | tail`, only the output shows a failure. A file that is printed may hold the
    # same words, but seldom in the form that programs give to their errors.
    lowered = output.lower()
    if not failed and not re.search(_AS_ERROR, lowered):
        return ""
    if sandbox.profile.read_only:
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
    leave = ""
    if attended:
        leave = (
            " If there is no other way, ask for approval by repeating it with unsandboxed: true."
        )
    return (
        "[The sandbox may be the cause: commands can write only to the project and $TMPDIR, and "
        f"cannot read credentials or signal what you did not start.{sealed} You may point the "
        "program at the project or $TMPDIR. The user can open a path with the settings "
        f"sandbox.writable and sandbox.readable.{leave}]"
    )


def port_hint(command: str, jobs: Sequence[str]) -> str:
    """Explain why a search for a port's process finds none. Landlock hides its descriptors."""
    if not jobs or not re.search(r"\b(lsof|fuser|kill-port|(ss|netstat) +-\w*p)", command):
        return ""
    return f"[The sandbox hides which process has a port. Job stops yours: {', '.join(jobs)}.]"


def variable_hint(command: str, failure: str, withheld: Iterable[str]) -> str:
    """Name the withheld variables that a command reads, or that its failure speaks of."""
    words = {*re.findall(r"\$\{?(\w+)", command), *re.findall(r"\b[A-Z][A-Z\d_]{3,}", failure)}
    words -= set(re.findall(r"\b(\w+)=", command))
    if not (names := [name for name in withheld if name in words][:_NAMED_VARIABLES]):
        return ""
    return (
        f"[The user has set {', '.join(names)}, which commands do not get. The user can pass it "
        f"with --pass-env {names[0]} or the setting sandbox.passEnv.]"
    )
