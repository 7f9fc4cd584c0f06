"""How each package manager is made to tell its registries, and each index its download hosts.

A manager that has no command for it is given a task without a network, and names the address that
it could not reach.
"""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from lurus_server.environment.network.hosts import basic_authorization, host_of

_URL = r"https?://[^\s\"'`<>(),|]+"
_PIP_HELP = rf"\(default\s+({_URL}(?:(?<=-)\n\s+\S+?(?=\)))?)"  # it wraps lines at hyphens
_MAX_PAGE_BYTES = 1 << 20
_SECONDS = 10


class Manager(NamedTuple):
    """One way to ask a package manager for its registries."""

    command: str
    pattern: str  # its group holds one or more addresses
    page: str = ""  # under each address; it names the hosts that downloads come from
    links: str = ""  # finds them in that page


_PYTHON = ("pip/", rf'href="({_URL})')
_CARGO = ("config.json", rf'"dl"\s*:\s*"({_URL})')
# The quick and common ones come first.
MANAGERS = (
    Manager("uv help pip install", rf"by\s+default:\s+<({_URL})>", *_PYTHON),
    Manager("python3 -I -m pip download --help", _PIP_HELP, *_PYTHON),
    Manager("npm config list --json", rf'"(?:@.+:)?registry": "({_URL})"'),
    Manager("uv pip install --show-settings x", rf'"({_URL})"', *_PYTHON),
    Manager("python3 -I -m pip config list", r"(?:index-url|find-links)=(.+)", *_PYTHON),
    Manager("cargo search --config net.retry=0 x", rf"`({_URL}/)config\.json`", *_CARGO),
    Manager("go env GOPROXY", r"(.+)"),
    Manager("go env GOSUMDB", rf"({_URL}|^[\w-]+\.[\w.-]+)"),  # `go get` checks each module there
    Manager("micromamba info --json", r'"channels": \[([^\]]*)'),
    Manager("pip download --help", _PIP_HELP, *_PYTHON),
    Manager("pip config list", r"(?:index-url|find-links)=(.+)", *_PYTHON),
    Manager("yarn config get registry", rf"(?m)^({_URL})$"),
    Manager("yarn config get npmRegistryServer", rf"(?m)^({_URL})$"),
    Manager("pnpm config get registry", rf"(?m)^({_URL})$"),
    Manager("gem sources --list", rf"(?m)^({_URL})$"),
    Manager("conda info --json", r'"channels": \[([^\]]*)'),
    Manager("dotnet nuget list source --format short", rf"(?m)^E\w* ({_URL})"),
    Manager("mvn -B org.apache.maven.plugins:maven-help-plugin:3.4.0:help", r"ing from \S+: (.+)"),
)
# Cargo has no stable command that shows a mirror or a second registry.
CARGO_SETTINGS = Manager("", rf"(?m)^\s*(?:registry|index)\s*=\s*[\"']sparse\+({_URL})", *_CARGO)


def addresses_in(manager: Manager, report: str) -> list[str]:
    groups = (re.sub(r"-\n\s+", "-", group) for group in re.findall(manager.pattern, report))
    texts = (re.sub(r"\A[\w-]+\.[\w.-]+\Z", r"https://\g<0>", group) for group in groups)
    return [url for text in texts for url in re.findall(_URL, text.replace("\\n", " "))]


def download_hosts(manager: Manager, address: str) -> set[str]:
    """Fetch the page that names an index's download hosts. It blocks, and may raise OSError."""
    # These are slow to load, and most sessions never need them.
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    try:
        parts = urlsplit(address)
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        request = Request(f"{bare.rstrip('/')}/{manager.page}", headers={"Accept": "text/html"})
        if parts.username is not None:
            request.add_unredirected_header("Authorization", basic_authorization(parts))
        with urlopen(request, timeout=_SECONDS) as response:
            page = response.read(_MAX_PAGE_BYTES).decode(errors="replace")
    except (HTTPException, ValueError) as error:
        raise OSError(type(error).__name__) from None
    return set(filter(None, map(host_of, re.findall(manager.links, page))))
