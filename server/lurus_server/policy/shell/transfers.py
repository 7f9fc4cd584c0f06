"""Programs that copy, move, link, archive and find files."""

from __future__ import annotations

import os
from itertools import pairwise
from typing import TYPE_CHECKING

from lurus_server.core.sensitive import is_env_file
from lurus_server.policy.shell.expansion import UNKNOWN, is_known
from lurus_server.policy.shell.files import delete
from lurus_server.policy.shell.invocation import aims_at_secrets
from lurus_server.policy.shell.options import split

if TYPE_CHECKING:
    from collections.abc import Iterator

    from lurus_server.policy.shell.invocation import Invocation
    from lurus_server.policy.shell.options import Arguments

_NAME_TESTS = ("-name", "-iname", "-path", "-ipath", "-wholename")
_NARROWING = (*_NAME_TESTS, "-regex", "-empty", "-mtime", "-mmin", "-newer", "-size", "-xtype")


def copy(call: Invocation) -> str:
    """Judges cp, mv, ln, install, rsync and scp, which take sources and then a destination."""
    call.acts()
    valued = "-t --target-directory -S --suffix" if call.name != "rsync" else "-e -f"
    more = {"install": "-m -o -g", "scp": "-P -i -o"}.get(call.name, "--exclude --include")
    given = split(call.arguments, f"{valued} {more}")
    sources = given.operands
    if call.name == "install" and given.has("-d"):
        targets, sources = sources, []
    elif not (targets := [name for name in given.values("-t --target-directory") if name]):
        lone_link = call.name == "ln" and len(sources) == 1
        targets, sources = (["."], sources) if lone_link else (sources[-1:], sources[:-1])
    remote = call.name in ("rsync", "scp")
    for target in targets:
        if not (remote and ":" in target):
            _copy_to(call, given, sources, target)
    for source in sources:
        if call.name == "mv":
            call.use("delete", source)
        elif call.name == "ln":
            _link_to(call, given, source, targets[0])
        elif not (remote and ":" in source):
            call.use("search", source)
    return ""


def _copy_to(call: Invocation, given: Arguments, sources: list[str], target: str) -> None:
    into = target.endswith("/") or os.path.isdir(call.path(target))
    if any(option.startswith("--delete") for option, _ in given.options):
        call.use("delete", f"{target}/")
    if call.name == "ln" and os.path.islink(call.path(target)):
        call.use("delete", target)
    elif into and sources and not given.has("-T --no-target-directory"):
        for source in sources:
            call.use("write", os.path.join(target, os.path.basename(source.rstrip("/"))))
    elif not _keeps_env_file(call, given, target):
        call.use("write", target)


def _keeps_env_file(call: Invocation, given: Arguments, target: str) -> bool:
    """Tells whether a copy leaves an existing `.env` alone.

    `[ -f .env ] || cp .env.example .env` and `cp -n` do.
    """
    path = call.path(target)
    careful = given.has("-n --no-clobber") or path in call.shell.tested
    return (
        call.name == "cp"
        and careful
        and is_env_file(os.path.basename(path))
        and os.path.isfile(path)
        and call.shell.places.classify_path(os.path.realpath(path)) == "project"
    )


def _link_to(call: Invocation, given: Arguments, source: str, link: str) -> None:
    """Judges the making of a link.

    The link is not there yet, so what the rest of the script does through it cannot be seen.
    """
    if given.has("-s --symbolic") and not given.has("-r --relative"):
        folder = link if os.path.isdir(call.path(link)) else os.path.dirname(link)
        source = os.path.join(folder, source)
    call.use("search", source)
    if call.shell.places.classify_path(call.path(source)) == "protected":
        call.use("write", source)


def change_mode(call: Invocation) -> str:
    """Judges chmod, chown and chgrp, which the sandbox cannot stop."""
    call.acts()
    given = split(call.arguments)
    has_mode = given.has("-x -w -r --reference")  # as in `chmod -x file`
    for name in given.operands[0 if has_mode else 1 :]:
        call.use("write", name)
        if given.has("-R --recursive") and call.shell.places.holds_protected(call.path(name)):
            call.use("delete", name)
    return ""


def dd(call: Invocation) -> str:
    call.acts()
    for argument in call.arguments:
        if argument.startswith(("if=", "of=")):
            call.use("read" if argument[0] == "i" else "write", argument[3:])
    return UNKNOWN


def tar(call: Invocation) -> str:
    call.acts()
    arguments = list(call.arguments)
    if arguments and not arguments[0].startswith("-"):
        arguments[0] = f"-{arguments[0]}"
    given = split(arguments, "-f --file -C --directory --exclude -X -T -I --to-command")
    creates = given.has("-c -r -u --create --append")
    for name in given.values("-f --file"):
        call.use("write" if creates else "read", name)
    for command in given.values("-I --to-command"):
        call.shell.source(command, call, ())
    for folder in given.values("-C --directory"):
        call.chdir(folder)
    if creates:
        for name in given.operands:
            call.use("search", name)
    elif given.has("-x --extract"):
        for name in given.operands or ["."]:
            call.use("write", name)
    return UNKNOWN


def find(call: Invocation) -> str:
    words = list(call.arguments)
    while words and words[0] in ("-H", "-L", "-P", "-E"):
        del words[0]
    count = next((n for n, word in enumerate(words) if word[:1] in "-(!"), len(words))
    starts, expression = words[:count] or ["."], words[count:]
    for start in starts:
        call.use("list", start)
    if not all(map(is_known, words)) or "-files0-from" in words:
        call.acts()
    found = _found(starts, expression)
    rest = iter(expression)
    for word in rest:
        if word in ("-exec", "-execdir", "-ok", "-okdir"):
            command = _exec_words(rest)
            for name in found:
                call.wraps([part.replace("{}", name) for part in command])
        elif word == "-delete":
            call.acts()
            for name in found:
                delete(call, name)
        elif word in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            call.acts()
            call.use("write", next(rest, ""))
    return "\n".join(found)


def _found(starts: list[str], expression: list[str]) -> list[str]:
    """Returns stand-ins for what `find` yields: some file, and any sensitive one it asks for."""
    names = [UNKNOWN]
    pairs = list(pairwise(expression))
    pruned_until = pairs.index(("-prune", "-o")) if ("-prune", "-o") in pairs else 0
    for index, (word, pattern) in enumerate(pairs):
        left_out = expression[index - 1 : index] in (["!"], ["-not"]) or index < pruned_until
        sensitive = aims_at_secrets(pattern) or pattern in (".git", ".lurus", ".mcp.json")
        if word in _NAME_TESTS and sensitive and not left_out:
            names.append(os.path.basename(pattern).replace("*", ""))
    if not any(word in _NARROWING for word in expression) and (
        "-delete" in expression or "rm" in expression
    ):
        names.append("")
    return [
        os.path.join(start, name)
        for start in dict.fromkeys(starts)
        for name in dict.fromkeys(names)
    ]


def _exec_words(rest: Iterator[str]) -> list[str]:
    words: list[str] = []
    for word in rest:
        if word == ";" or (word == "+" and words[-1:] == ["{}"]):
            break
        words.append(word)
    return words
