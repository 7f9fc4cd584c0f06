"""Programs of which little is known, so that any argument may or may not be a path."""

from __future__ import annotations

import os
from itertools import pairwise
from typing import TYPE_CHECKING

from lurus_server.policy.shell import tables
from lurus_server.policy.shell.expansion import FETCHED, UNKNOWN
from lurus_server.policy.shell.options import split

if TYPE_CHECKING:
    from lurus_server.policy.shell.invocation import Invocation

_OWN_OUTPUT_OPTIONS = {("unzip", "-d"), ("wget", "-O"), ("wget", "-P"), ("cmake", "-B")}


def unlisted(call: Invocation) -> str:
    call.acts()
    if call.shell.places.classify_path(call.cwd) != "project":
        call.use("list", ".")
    # What follows the image or host is a command for another machine, and names that one's paths.
    elsewhere = call.name in ("docker", "podman", "kubectl", "ssh", "adb")
    words = list(call.words)
    if call.name == "yq" and (query := split(call.arguments).operands[:1]):
        words.remove(query[0])  # `.env` is a key there
    for previous, argument in pairwise(words):
        option, value = previous, argument
        if argument.startswith("-"):
            option, _, value = argument.partition("=")
        if not value or option in tables.TEXT_OPTIONS or "://" in value:
            continue
        if option in tables.OUTPUT_OPTIONS or (call.name, option) in _OWN_OUTPUT_OPTIONS:
            call.mention(value, "write")
        elif elsewhere and option in ("-v", "--volume"):
            _mounted(call, value.partition(":")[0])
        elif not (elsewhere and value.startswith("/") and option not in ("-i", "-f")):
            # curl's `@file` and `name=@file`, and make's `NAME=file`.
            call.mention(
                value.rpartition("=")[2].removeprefix("@")
                if "=" in value or "@" in value
                else value
            )
    return UNKNOWN


def _mounted(call: Invocation, source: str) -> None:
    """Judges a folder that is mounted in a container.

    A container is not in the sandbox, so it can change whatever is mounted in it.
    """
    if (
        source.startswith(("/", ".."))
        and call.shell.places.classify_path(call.path(source)) != "project"
    ):
        call.use("write", source)


def download(call: Invocation) -> str:
    unlisted(call)
    saving = "-o --output" if call.name == "curl" else "-O --output-document"
    given = split(call.arguments, f"{saving} -H -d -X -u -A -F -T")
    for value in given.values("-d -F -T"):  # also where no space follows the option
        call.mention(value.rpartition("@")[2])
    saved = given.values(saving)
    if given.has("-O --remote-name") if call.name == "curl" else not saved:
        saved += [os.path.basename(url) for url in given.operands]
    for name in saved:
        call.mention(name, "write")
    call.shell.fetched.update(map(call.path, saved))
    for url in given.operands:
        if url.startswith("file://"):
            call.use("read", url.removeprefix("file://"))
    return FETCHED
