"""Judging one program: wrappers, shells and interpreters, and those that no table lists."""

from __future__ import annotations

import os
import re
from itertools import pairwise
from typing import TYPE_CHECKING

from lurus_server.policy.shell import files, tables, transfers
from lurus_server.policy.shell.expansion import FETCHED, UNKNOWN, is_known
from lurus_server.policy.shell.git import git
from lurus_server.policy.shell.options import split
from lurus_server.policy.shell.unlisted import download, unlisted

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from lurus_server.policy.shell.invocation import Invocation
    from lurus_server.policy.shell.options import Arguments

_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin")
_TAKE_NAMES = ("test", "build", "add", "install")
_RUNS_FETCHED = "runs code that was downloaded or decoded, and that nobody has seen"
# A call in inline code whose first argument is a path, and the mode if one follows.
_FILE_CALL = (
    r"""\b(open|Path|expanduser|File|(?:read|write|append|copy|rm|unlink|remove)\w{0,12})"""
    r"""\(\s*["']([^"'\n]{1,1000})["'](,\s*["'][wax]|\)\.(?:write|unlink))?"""
)


def judge(call: Invocation) -> str:
    """Record what the program would do, and return what it would print."""
    call.note(None)  # so that rules see every command
    if FETCHED in call.words[0] or (
        call.shell.fetched and call.path(call.words[0]) in call.shell.fetched
    ):
        call.changes_machine(_RUNS_FETCHED)
    # A project's own `./ls` may do anything.
    if os.path.dirname(call.words[0]) not in _SYSTEM_FOLDERS or call.part.variables:
        call.acts()
    wrapper = wrapper_of(call.words)
    if not wrapper:  # in `uv run pytest -k publish`, the words are not uv's
        _check_guarded(call)
    if usage := tables.USAGES.get(call.name):
        return files.by_usage(call, usage)
    if handler := _HANDLERS.get(call.name):
        return handler(call)
    if wrapper:
        return _wrapped(call, *wrapper)
    if call.name in tables.SHELLS:
        return _shell(call)
    if code_options := tables.INTERPRETERS.get(family(call.name)):
        return _interpreter(call, code_options)
    return unlisted(call)


def family(name: str) -> str:
    """Returns a program's name without its version: `python3.12` is `python`."""
    return name.rstrip("0123456789.")


def is_assignment(word: str) -> bool:
    name, equals, _ = word.partition("=")
    return bool(equals) and name.isascii() and name.removesuffix("+").isidentifier()


def matters(assignment: str) -> bool:
    """Tells whether the variable may change what a program runs."""
    return assignment.partition("=")[0] not in tables.INERT_VARIABLES


def wrapper_of(words: Sequence[str]) -> tuple[tables.Wrapper, Sequence[str]] | None:
    name = os.path.basename(words[0])
    if name in tables.WRAPPERS:
        return tables.WRAPPERS[name], words[1:]
    for index, word in enumerate(words[1:5], 1):
        if wrapper := tables.WRAPPERS.get(f"{name}:{word}"):
            return wrapper, words[index + 1 :]
    return None


def _check_guarded(call: Invocation) -> None:
    name = call.name.partition(".")[0]  # mkfs.ext4
    for table in (tables.GUARDED, tables.PRINTS_CREDENTIALS):
        if name not in table or call.part.words in (("crontab", "-l"), ("mount",)):
            continue
        category, problem, forms = table[name]
        if call.shell.places.disposable and problem in tables.OF_THE_MACHINE:
            continue
        if any(word.startswith(("--dry-run", "--help", "--version")) for word in call.arguments):
            continue
        # In `cargo test publish` the last word names a test; in `kubectl -n test delete`, not.
        words = set()
        for previous, word in pairwise(call.words):
            words.add(word)
            if word == "--" or (word in _TAKE_NAMES and not previous.startswith("-")):
                break
        if any(words.issuperset(form.split()) for form in forms):
            call.note(category, problem)


def _wrapped(call: Invocation, wrapper: tables.Wrapper, arguments: Sequence[str]) -> str:
    given = split(arguments, f"{wrapper.valued} {wrapper.chdir}", wraps=True)
    words = given.operands[wrapper.skips :]
    if call.name == "command" and given.has("-v -V"):
        return UNKNOWN
    _wrapper_options(call, wrapper, given)
    if call.name == "env":
        words = " ".join(given.values("-S --split-string")).split() + words[words[:1] == ["-"] :]
    if words[:1] == ["--"] or (call.name, *words[:1]) == ("dotenv", "run"):
        words = words[1:]
    count = next((n for n, word in enumerate(words) if not is_assignment(word)), len(words))
    variables, words = list(filter(matters, words[:count])), words[count:]
    if call.name == "xargs":
        return _xargs(call, given, words or ["echo"])
    if words[:1] == ["-c"] or wrapper.joins:  # flock FILE -c COMMAND
        return call.shell.source(" ".join(words[words[:1] == ["-c"] :]), call, ())
    if words[:1] == ["-m"] or given.has("-m --module"):
        words = ["python", "-m", *words[words[:1] == ["-m"] :]]
    return call.wraps(words, variables)


def _wrapper_options(call: Invocation, wrapper: tables.Wrapper, given: Arguments) -> None:
    if not wrapper.inert or given.has("-S --split-string"):
        call.acts()
    if call.name in tables.RUNS_AS_OTHER_USER:
        call.changes_machine("runs with another user's rights")
    if call.name in ("time", "strace", "ltrace"):
        for name in given.values("-o --output"):
            call.use("write", name)
    if "--call" in wrapper.valued:
        for text in given.values("-c --call"):
            call.shell.source(text, call, ())
    for folder in given.values(wrapper.chdir):
        call.chdir(folder)


def _xargs(call: Invocation, given: Arguments, words: list[str]) -> str:
    for name in given.values("-a --arg-file"):
        call.use("read", name)
    items = (call.stdin if call.stdin and not given.has("-a --arg-file") else UNKNOWN).split()
    call.stdin = None
    marks = given.values("-I") or ["{}"] * given.has("-i --replace")
    if not marks or not marks[0]:
        call.wraps([*words, *items])
    else:
        for item in dict.fromkeys(items or [UNKNOWN]):
            call.wraps([word.replace(marks[0], item) for word in words])
    if given.has("-d --delimiter --process-slot-var") or any(c in "".join(items) for c in "'\"\\"):
        call.acts()  # it splits its input in ways that are not followed here
    return UNKNOWN


def _shell(call: Invocation) -> str:
    arguments = [f"-{word[1:]}" if word.startswith("+") else word for word in call.arguments]
    given = split(arguments, "-o -O --rcfile --init-file", wraps=True)
    operands = given.operands[given.operands[:1] == ["-"] :]
    if call.name not in ("sh", "bash") or any(
        option not in ("-c", "-e", "-u", "-x", "-o") for option, _ in given.options
    ):
        call.acts()  # start-up files run, or the syntax is not quite the one that is judged
    if given.has("-n"):
        return unlisted(call)
    if given.has("-c") and operands:
        return call.shell.source(operands[0], call, operands[1:])
    if call.stdin is not None and (given.has("-s") or operands[:1] in ([], ["/dev/stdin"])):
        text, call.stdin = call.stdin, None
        return call.shell.source(text, call, ("sh", *operands))
    return _script(call)


def _script(call: Invocation) -> str:
    """Judges a program that runs the file named by its first operand."""
    for name in split(call.arguments, wraps=True).operands[:1]:
        piped = name in ("-", "/dev/stdin") and FETCHED in (call.stdin or "")
        if piped or FETCHED in name or call.path(name) in call.shell.fetched:
            call.changes_machine(_RUNS_FETCHED)
        if call.name in ("source", "."):
            call.use("read", name)
    return unlisted(call)


def _interpreter(call: Invocation, code_options: str) -> str:
    is_python = code_options == "-c"
    valued = "-W -X" if is_python else "-I -M --require --import"
    given = split(call.arguments, f"{code_options} {valued}", wraps=is_python)
    # `python -m twine` is `twine`, but `python -m base64` is not the `base64` of the tables.
    if is_python and given.has("-m") and given.operands and given.operands[0] not in tables.USAGES:
        call.acts()
        return call.wraps(given.operands)
    codes = given.values(code_options)
    if not codes and given.operands[:1] in ([], ["-"]) and call.stdin:
        codes = [call.stdin]
    for code in codes:
        _inline_code(call, code)
    if call.name in ("perl", "ruby") and given.has("-i"):
        for name in given.operands:
            call.mention(name, "write")
    return _script(call) if not codes else unlisted(call)


def _inline_code(call: Invocation, code: str) -> None:
    """Judges code that is given as an argument.

    Only the plainest uses of a path can be seen. The sandbox is what confines code.
    """
    if code.strip() == FETCHED:
        call.changes_machine(_RUNS_FETCHED)
    for function, name, mode in re.findall(_FILE_CALL, code):
        writes = mode or function.startswith(("write", "append", "rm", "unlink", "remove"))
        path = f"{call.shell.places.home}{name[1:]}" if name.startswith("~/") else name
        # `write` takes the text, and naming a folder, as in `Path("..")`, shows nothing.
        if function != "write" and (writes or not os.path.isdir(call.path(path))):
            call.mention(path, "write" if writes else "read")


def _mktemp(call: Invocation) -> str:
    given = split(call.arguments, "-p")
    if not given.values("-p --tmpdir") and (not given.operands or given.has("-t")):
        made = f"{call.shell.places.temp}/tmp.XXXXXX"
    else:
        folder = "".join(given.values("-p --tmpdir")[-1:])
        made = os.path.join(folder, "".join(given.operands[:1]) or "tmp.XXXXXX")
        call.acts()
        call.use("write", made)
    call.shell.created.add(call.path(made))
    return made


def _kill(call: Invocation) -> str:
    call.acts()
    if "-1" in call.arguments[1:] or "1" in call.arguments[-1:]:
        call.note("dangerous", "signals every process, or the first")
    return ""


def _deferred(call: Invocation) -> str:
    """Judges the text that `trap` and `alias` keep for the shell to run later."""
    call.acts()
    if call.name == "trap":
        texts = split(call.arguments, wraps=True).operands[:1]
    else:
        texts = [word.partition("=")[2] for word in call.arguments]
    for text in texts:
        if is_known(text) and text != "-":
            call.shell.source(text, call, ())
    return ""


_HANDLERS: dict[str, Callable[[Invocation], str]] = {
    **dict.fromkeys(("test", "[", "[["), files.test),
    **dict.fromkeys(("cp", "mv", "ln", "install", "rsync", "scp"), transfers.copy),
    **dict.fromkeys(("chmod", "chown", "chgrp"), transfers.change_mode),
    **dict.fromkeys(("source", "."), _script),
    **dict.fromkeys(("trap", "alias"), _deferred),
    **dict.fromkeys(tables.DOWNLOADERS, download),
    "dd": transfers.dd,
    "find": transfers.find,
    "git": git,
    "kill": _kill,
    "mktemp": _mktemp,
    "tar": transfers.tar,
}
