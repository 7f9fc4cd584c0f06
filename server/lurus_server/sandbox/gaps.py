"""What the sandbox leaves open on this host, in words for people."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from lurus_server.sandbox import host
from lurus_server.sandbox.kinds import sandbox_kind

if TYPE_CHECKING:
    from lurus_protocol.common import GapCode, SandboxGap

_MESSAGES: dict[GapCode, str] = {
    "files": "Commands can read and write all that you can.",
    "network": "Commands can reach any host, if they ignore the proxy.",
    "proxy_ports": (
        "Commands are held to the proxy's ports, not to this machine: they can reach any host on "
        "those ports, other machines can reach their servers, and they reach local servers only "
        "through the proxy."
    ),
    "loopback_relays": "Commands can reach a name server, or a proxy of yours, on loopback.",
    "unix_sockets": "Commands can connect to any Unix socket that you can, such as Docker's.",
    "unix_socket_check": (
        "Unix sockets such as Docker's are refused to ordinary programs, but one that is written "
        "to get past the check can reach them."
    ),
    "signals": "Commands can signal your other processes.",
    "truncation": "Commands can empty files outside the writable folders.",
    "metadata": "In ask and plan modes, commands can change the modes, owners and times of files.",
    "moves": "Commands cannot rename or link a file into another folder, as many installers must.",
}
_WHOLLY_OPEN = ("files", "network")


def sandbox_gaps() -> list[SandboxGap]:
    """Return what stays open here, the gravest first."""
    return [{"code": code, "message": _MESSAGES[code]} for code in _codes()]


def wholly_open() -> list[str]:
    """Return the messages of the gaps that `--require-sandbox` does not accept."""
    return [_MESSAGES[code] for code in _codes() if code in _WHOLLY_OPEN]


def take_untold_gaps(data: Path) -> list[str]:
    """Return the gaps' messages unless the user has had them all, and note that they now have.

    Most kernels leave some small gap, which is told once. An open network is told every time.
    """
    codes = _codes()
    if not codes:
        return []
    file = data / "sandbox-gaps.v1"
    with contextlib.suppress(OSError):
        if not wholly_open() and set(codes) <= set(file.read_text(errors="replace").split()):
            return []
    with contextlib.suppress(OSError):  # where nothing can be stored, they are told again
        file.write_text("".join(f"{code}\n" for code in codes))
    return [_MESSAGES[code] for code in codes]


def _codes() -> list[GapCode]:
    if sandbox_kind() == "none":
        return ["files", "network"]
    if sandbox_kind() != "landlock":
        return []
    means = host.this_host()
    holds_network = means.holds_to_loopback or (means.holds_to_ports and means.filters)
    holds_relays = means.inspects or means.abi >= host.PORTS
    is_open: dict[GapCode, bool] = {
        "network": not holds_network,
        "proxy_ports": means.holds_to_ports,
        "loopback_relays": means.holds_to_loopback and not holds_relays,
        "unix_sockets": means.abi < host.UNIX_SOCKETS and not means.inspects,
        "unix_socket_check": means.abi < host.UNIX_SOCKETS and means.inspects,
        "signals": means.abi < host.SCOPES,
        "truncation": means.abi < host.TRUNCATION and not means.filters,
        "metadata": not means.filters,
        "moves": means.abi < host.MOVES and not means.inspects,
    }
    return [code for code, applies in is_open.items() if applies]
