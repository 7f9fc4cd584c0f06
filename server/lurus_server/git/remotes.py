"""Takes from a checkout's settings what reaches its remotes, and nothing that names a program."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from lurus_server.process.environment import named_variables

# A CI checkout keeps its token in `extraheader`.
REMOTE_KEYS = (
    r"^(remote\..*\.(url|promisor|partialclonefilter)|extensions\.partialclone"
    r"|http\.(.*\.)?extraheader)$"
)
_SSH_SETTINGS = ("SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSH_COMMAND")
# A remote that is a folder may itself be a partial clone, and would fetch by its own settings.
_LOCAL_UPLOAD_PACK = "GIT_ALLOW_PROTOCOL=none git-upload-pack"
# A fetch asks which commits the checkout has. Git's own answer includes broken references, which
# a partial clone then tries to fetch, asking again each time and without end.
_LIST_OWN_REFS = 'f() { GIT_ALLOW_PROTOCOL=none git --git-dir="$1" rev-list --no-walk --all; }; f'


class Remotes(NamedTuple):
    """A checkout's remotes, as a private repository is told of them."""

    urls: dict[str, str]  # by name
    settings: dict[str, str]
    is_partial: bool  # so git fetches the objects that it lacks


def parse_remotes(listing: bytes) -> Remotes:
    """Read what `git config --null --get-regexp` prints for REMOTE_KEYS."""
    settings = {"core.alternateRefsCommand": _LIST_OWN_REFS}
    urls: dict[str, str] = {}
    for entry in os.fsdecode(listing).split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        if key == "extensions.partialclone":
            settings[f"remote.{value}.promisor"] = "true"
        elif found := re.fullmatch(r"remote\.(.*)\.url", key):
            urls.setdefault(found[1], value)  # the later ones are only pushed to
        else:
            settings[key] = value if has_value else "true"
    for name, url in urls.items():
        settings[f"remote.{name}.url"] = url
        if url.startswith("file://") or ":" not in url.partition("/")[0]:
            settings[f"remote.{name}.uploadpack"] = _LOCAL_UPLOAD_PACK
    is_partial = any(settings.get(f"remote.{name}.promisor") == "true" for name in urls)
    return Remotes(urls, settings, is_partial)


def transport_variables() -> dict[str, str]:
    return {"GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file", **named_variables(_SSH_SETTINGS)}
