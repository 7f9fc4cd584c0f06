"""Programs that copy, move, link, archive and find files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import accumulate, dropwhile, pairwise, product, takewhile

from lurus_server.core.sensitive import is_env_file
from lurus_server.policy.shell.expansion import UNKNOWN, is_known
from lurus_server.policy.shell.files import delete, repositories_under
from lurus_server.policy.shell.invocation import Arguments, Invocation, aims_at_secrets

_NAME_TESTS = ("-name", "-iname", "-path", "-ipath", "-wholename")
_NARROWING = (*_NAME_TESTS, "-regex", "-empty", "-mtime", "-mmin", "-newer", "-size", "-xtype")


def copy(call: Invocation) -> str:
    """Judge cp, mv, ln, install, rsync and scp, which take sources and then a destination."""
    call.note_acting()
    valued = "-e -f" if call.name == "rsync" else "-t --target-directory -S --suffix"
    more = {"install": "-m -o -g", "scp": "-P -i -o"}.get(call.name, "--exclude --include")
    given = Arguments(call.arguments, f"{valued} {more}")
    sources = given.operands
    targets = [name for name in given.values("-t --target-directory") if name]
    if call.name == "install" and given.has("-d"):
        targets, sources = sources, []
    elif not targets and call.name == "ln" and len(sources) == 1:
        targets = ["."]
    elif not targets:
        targets, sources = sources[-1:], sources[:-1]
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
    if any(name.startswith("--delete") for name in given.names):
        call.use("delete", f"{target}/")
    if call.name == "ln" and os.path.islink(call.path(target)):
        call.use("delete", target)
    elif into and sources and not given.has("-T --no-target-directory"):
        for source in sources:
            call.use("write", os.path.join(target, os.path.basename(source.rstrip("/"))))
    elif not _keeps_env_file(call, given, target):
        call.use("write", target)


def _keeps_env_file(call: Invocation, given: Arguments, target: str) -> bool:
    """Return whether a copy leaves an existing `.env` alone.

    `[ -f .env ] || cp .env.example .env` and `cp -n` do.
    """
    path = call.path(target)
    careful = given.has("-n --no-clobber") or path in call.shell.tested
    return (
        call.name == "cp"
        and careful
        and is_env_file(os.path.basename(path))
        and os.path.isfile(path)
        and call.places.classify_path(os.path.realpath(path)) == "project"
    )


def _link_to(call: Invocation, given: Arguments, source: str, link: str) -> None:
    """Judge the making of a link.

    The link is not there yet, so what the rest of the script does through it cannot be seen.
    """
    if given.has("-s --symbolic") and not given.has("-r --relative"):
        folder = link if os.path.isdir(call.path(link)) else os.path.dirname(link)
        source = os.path.join(folder, source)
    call.use("search", source)
    if call.place_of(source) == "protected":
        call.use("write", source)


def change_mode(call: Invocation) -> str:
    """Judge chmod, chown and chgrp, which the sandbox cannot stop."""
    call.note_acting()
    given = Arguments(call.arguments)
    has_mode = given.has("-x -w -r --reference")  # as in `chmod -x file`
    for name in given.operands[0 if has_mode else 1 :]:
        call.use("write", name)
        if given.has("-R --recursive") and call.places.holds_protected(call.path(name)):
            call.use("delete", name)
    return ""


def dd(call: Invocation) -> str:
    call.note_acting()
    for argument in call.arguments:
        if argument.startswith(("if=", "of=")):
            call.use("read" if argument[0] == "i" else "write", argument[3:])
    return UNKNOWN


def tar(call: Invocation) -> str:
    call.note_acting()
    arguments = list(call.arguments)
    if arguments and not arguments[0].startswith("-"):
        arguments[0] = f"-{arguments[0]}"
    given = Arguments(arguments, "-f --file -C --directory --exclude -X -T -I --to-command")
    creates = given.has("-c -r -u --create --append")
    for name in given.values("-f --file"):
        call.use("write" if creates else "read", name)
    for command in given.values("-I --to-command"):
        call.judge_script(command)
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
    words = list(dropwhile(lambda word: word in ("-H", "-L", "-P", "-E"), call.arguments))
    named = list(takewhile(lambda word: word[:1] not in "-(!", words))
    starts, expression = named or ["."], words[len(named) :]
    for start in starts:
        call.use("list", start)
    if not all(map(is_known, words)) or "-files0-from" in words:
        call.note_acting()
    found = _found(starts, expression)
    if "-delete" in expression or "rm" in expression:
        found += _found_repositories(call, starts, expression)
    rest = iter(expression)
    for word in rest:
        if word in ("-exec", "-execdir", "-ok", "-okdir"):
            command = _exec_words(rest)
            for name in found:
                call.judge_inner([part.replace("{}", name) for part in command])
        elif word == "-delete":
            call.note_acting()
            for name in found:
                delete(call, name)
        elif word in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            call.note_acting()
            call.use("write", next(rest, ""))
    return "\n".join(found)


def _found(starts: list[str], expression: list[str]) -> list[str]:
    """Return stand-ins for what `find` yields: some file, and any sensitive one it asks for."""
    names = [UNKNOWN]
    for _, pattern in _name_tests(expression):
        if aims_at_secrets(pattern) or pattern in (".git", ".lurus", ".mcp.json"):
            names.append(os.path.basename(pattern).replace("*", ""))
    deletes = "-delete" in expression or "rm" in expression
    if deletes and not any(word in _NARROWING for word in expression):
        names.append("")
    places = product(dict.fromkeys(starts), dict.fromkeys(names))
    return [os.path.join(start, name) for start, name in places]


def _found_repositories(call: Invocation, starts: list[str], expression: list[str]) -> list[str]:
    """Return the `.git` folders that go with what `find` picks out by name."""
    tests = list(_name_tests(expression))

    def is_picked(path: str) -> bool:
        # `-delete` leaves a folder that is not empty, but `rm -r` takes all under a match.
        taken = accumulate(path.split("/"), "{}/{}".format) if "rm" in expression else ()
        return any(
            fnmatch(os.path.basename(each) if test in ("-name", "-iname") else each, pattern)
            for each in (*taken, f"{path}/HEAD")
            for test, pattern in tests
        )

    found = (path for start in starts for path in repositories_under(call, start))
    return list(filter(is_picked, found)) if tests else []


def _name_tests(expression: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each test, with its pattern, that picks files by name and does not leave them out."""
    pairs = list(pairwise(expression))
    pruned_until = pairs.index(("-prune", "-o")) if ("-prune", "-o") in pairs else 0
    for index, (word, pattern) in enumerate(pairs):
        left_out = expression[index - 1 : index] in (["!"], ["-not"]) or index < pruned_until
        if word in _NAME_TESTS and not left_out:
            yield word, pattern


def _exec_words(rest: Iterator[str]) -> list[str]:
    words: list[str] = []
    for word in rest:
        if word == ";" or (word == "+" and words[-1:] == ["{}"]):
            break
        words.append(word)
    return words
