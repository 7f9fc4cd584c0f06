"""Gives a command those logins of ~/.netrc that it needs and may have, in a file named by NETRC."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from lurus_server.policy.grants import credential_access

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_server.network.network import Network

# Installers read the file before they connect, so they are known by their words.
_INSTALLS = re.compile(
    r"(?s)\b(uvx|pipx|tox|nox|(pip3?|uv|poetry|pdm|pipenv|conda|mamba|micromamba|go|pre-commit)\b"
    r".{0,200}\b(install|sync|add|lock|download|update|create|wheel|compile|index|get|tidy))\b"
)
_NO_LOGIN = "[If it lacked the login for {} in ~/.netrc, run it again: that is then asked for.]"


class NetrcLoans:
    def __init__(self, network: Network, file: Path) -> None:
        self._network, self._file = network, file
        self._unasked: set[str] = set()  # the machines that the latest command seemed not to need
        self._missed: set[str] = set()  # those of them to which it turned after all, and failed

    async def prepare(self, env: dict[str, str], command: str) -> None:
        network, lent = self._network, {}
        installs = _INSTALLS.search(command)
        missed, self._missed, self._unasked = self._missed, set(), set()
        for host, login in logins_in(network.home).items():
            access = credential_access(f"netrc:{host}")
            needed = host in missed or network.questions.is_granted(access)
            if installs and not needed:
                needed = host in command or await network.has_packages(host)
            if not needed:
                self._unasked.add(host)
            elif not await network.questions.refusal(access):
                lent[host] = login
        if lent or not network.has_jobs():
            self._file.unlink(missing_ok=True)
        if lent:
            network.secrets.add(password for _, password in lent.values())
            with open(self._file, "x") as file:  # never through a link that a command left
                file.write(netrc_text(lent))
            env["NETRC"] = str(self._file)

    def notes_on_failure(self, contacted: set[str]) -> list[str]:
        self._missed = contacted & self._unasked
        return [_NO_LOGIN.format(host) for host in sorted(self._missed)]


def logins_in(home: Path) -> dict[str, tuple[str, str]]:
    """Returns the user name and password of each machine. The entry `default` is left out."""
    import netrc

    try:
        hosts = netrc.netrc(str(home / ".netrc")).hosts
    except (OSError, ValueError, netrc.NetrcParseError):
        return {}
    return {
        host.lower(): (login, password)
        for host, (login, _, password) in hosts.items()
        if password and host != "default" and re.fullmatch(r"[\w.-]+", host, re.ASCII)
    }


def netrc_text(logins: dict[str, tuple[str, str]]) -> str:
    return "".join(
        f"machine {host} login {_word(login)} password {_word(password)}\n"
        for host, (login, password) in logins.items()
    )


def _word(text: str) -> str:
    if re.fullmatch(r'[^\s"\\#][^\s"\\]*', text):
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
