"""Gives a command those logins of ~/.netrc that it needs and may have, in a file named by NETRC."""

from __future__ import annotations

import netrc
import re
from pathlib import Path

from lurus_server.environment.network.access import HostAccess
from lurus_server.policy.access import credential_access

# Installers read the file before they connect, so they are known by their words.
_INSTALLS = re.compile(
    r"(?s)\b(uvx|pipx|tox|nox|(pip3?|uv|poetry|pdm|pipenv|conda|mamba|micromamba|go|pre-commit)\b"
    r".{0,200}\b(install|sync|add|lock|download|update|create|wheel|compile|index|get|tidy))\b"
)
_NO_LOGIN = "[If it lacked the login for {} in ~/.netrc, run it again: that is then asked for.]"


class NetrcLoans:
    """The logins that are lent to one session's commands, and those that a command lacked."""

    def __init__(self, hosts: HostAccess, file: Path) -> None:
        self._hosts, self._file = hosts, file
        self._unasked: set[str] = set()  # the machines that the latest command seemed not to need
        self._missed: set[str] = set()  # those of them to which it turned after all, and failed

    async def prepare(self, env: dict[str, str], command: str) -> None:
        hosts, lent = self._hosts, {}
        installs = _INSTALLS.search(command)
        missed, self._missed, self._unasked = self._missed, set(), set()
        for host, login in logins_in(hosts.environment.workspace.user_home).items():
            access = credential_access(f"netrc:{host}")
            needed = host in missed or hosts.questions.is_granted(access)
            if installs and not needed:
                needed = host in command or await hosts.has_packages(host)
            if not needed:
                self._unasked.add(host)
            elif not await hosts.questions.refusal(access):
                lent[host] = login
        if lent or not hosts.environment.jobs.any_running():
            self._file.unlink(missing_ok=True)
        if lent:
            hosts.environment.secrets.add(password for _, password in lent.values())
            with open(self._file, "x") as file:  # never through a link that a command left
                for host, (name, password) in lent.items():
                    file.write(f"machine {host} login {_word(name)} password {_word(password)}\n")
            env["NETRC"] = str(self._file)

    def notes_on_failure(self, contacted: set[str]) -> list[str]:
        self._missed = contacted & self._unasked
        return [_NO_LOGIN.format(host) for host in sorted(self._missed)]


def logins_in(home: Path) -> dict[str, tuple[str, str]]:
    """Return the user name and password of each machine. The entry `default` is left out."""
    try:
        hosts = netrc.netrc(str(home / ".netrc")).hosts
    except (OSError, ValueError, netrc.NetrcParseError):
        return {}
    return {
        host.lower(): (login, password)
        for host, (login, _, password) in hosts.items()
        if password and host != "default" and re.fullmatch(r"[\w.-]+", host, re.ASCII)
    }


def _word(text: str) -> str:
    if re.fullmatch(r'[^\s"\\#][^\s"\\]*', text):
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
