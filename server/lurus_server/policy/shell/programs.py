"""Judging one program: wrappers, shells and interpreters, and those that no table lists."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile

from lurus_server.policy.shell import files, tables, transfers
from lurus_server.policy.shell.expansion import FETCHED, UNKNOWN, is_known
from lurus_server.policy.shell.git import git
from lurus_server.policy.shell.invocation import Arguments, Invocation, without_leading

_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin")
_TAKE_NAMES = ("test", "build", "add", "install")
_OWN_OUTPUT_OPTIONS = {("unzip", "-d"), ("wget", "-O"), ("wget", "-P"), ("cmake", "-B")}
_RUNS_FETCHED = "runs code that was downloaded or decoded, and that nobody has seen"
# A call in inline code whose first argument is a path, and the mode if one follows.
_FILE_CALL = (
    r"""\b(open|Path|expanduser|File|(?:read|write|append|copy|rm|unlink|remove)\w{0,12})"""
    r"""\(\s*["']([^"'\n]{1,1000})["'](,\s*["'][wax]|\)\.(?:write|unlink))?"""
)


def judge(call: Invocation) -> str:
    """Record what the program would do, and return what it would print."""
    call.note(None)  # so that rules see every command
    if call.is_fetched(call.words[0]):
        call.note_machine_change(_RUNS_FETCHED)
    # A project's own `./ls` may do anything.
    if os.path.dirname(call.words[0]) not in _SYSTEM_FOLDERS or call.part.variables:
        call.note_acting()
    wrapper = tables.wrapper_of(call.words)
    if not wrapper:  # in `uv run pytest -k publish`, the words are not uv's
        _judge_guarded(call)
    if usage := tables.USAGES.get(call.name):
        return files.judge_by_usage(call, usage)
    if handler := _HANDLERS.get(call.name):
        return handler(call)
    if wrapper:
        return _judge_wrapper(call, *wrapper)
    if call.name in tables.SHELLS:
        return _shell(call)
    if code_options := tables.INTERPRETERS.get(tables.family(call.name)):
        return _interpreter(call, code_options)
    return _judge_unlisted(call)


def is_assignment(word: str) -> bool:
    name, equals, _ = word.partition("=")
    return bool(equals) and name.isascii() and name.removesuffix("+").isidentifier()


def may_change_programs(assignment: str) -> bool:
    """Return whether the variable may change what a program runs."""
    return assignment.partition("=")[0] not in tables.INERT_VARIABLES


def _judge_guarded(call: Invocation) -> None:
    name = call.name.partition(".")[0]  # mkfs.ext4
    rows = [table[name] for table in (tables.GUARDED, tables.PRINTS_CREDENTIALS) if name in table]
    if not rows or call.part.words in (("crontab", "-l"), ("mount",)):
        return
    if any(word.startswith(("--dry-run", "--help", "--version")) for word in call.arguments):
        return
    # In `cargo test publish` the last word names a test; in `kubectl -n test delete`, not.
    words = set()
    for previous, word in pairwise(call.words):
        words.add(word)
        if word == "--" or (word in _TAKE_NAMES and not previous.startswith("-")):
            break
    for category, problem, forms in rows:
        is_routine = call.places.disposable and problem in tables.OF_THE_MACHINE
        if not is_routine and any(words.issuperset(form.split()) for form in forms):
            call.note(category, problem)


def _judge_wrapper(call: Invocation, wrapper: tables.Wrapper, arguments: Sequence[str]) -> str:
    given = Arguments(arguments, f"{wrapper.valued} {wrapper.chdir}", wraps=True)
    words = given.operands[wrapper.skips :]
    if call.name == "command" and given.has("-v -V"):
        return UNKNOWN
    _judge_wrapper_options(call, wrapper, given)
    if call.name == "env":
        words = " ".join(given.values("-S --split-string")).split() + without_leading(words, "-")
    if words[:1] == ["--"] or (call.name, *words[:1]) == ("dotenv", "run"):
        words = words[1:]
    assignments = list(takewhile(is_assignment, words))
    words = words[len(assignments) :]
    if call.name == "xargs":
        return _xargs(call, given, words or ["echo"])
    if words[:1] == ["-c"] or wrapper.joins:  # flock FILE -c COMMAND
        return call.judge_script(" ".join(without_leading(words, "-c")))
    if words[:1] == ["-m"] or given.has("-m --module"):
        words = ["python", "-m", *without_leading(words, "-m")]
    return call.judge_inner(words, filter(may_change_programs, assignments))


def _judge_wrapper_options(call: Invocation, wrapper: tables.Wrapper, given: Arguments) -> None:
    if not wrapper.inert or given.has("-S --split-string"):
        call.note_acting()
    if call.name in tables.RUNS_AS_OTHER_USER:
        call.note_machine_change("runs with another user's rights")
    if call.name in ("time", "strace", "ltrace"):
        for name in given.values("-o --output"):
            call.use("write", name)
    if "--call" in wrapper.valued:
        for text in given.values("-c --call"):
            call.judge_script(text)
    for folder in given.values(wrapper.chdir):
        call.chdir(folder)


def _xargs(call: Invocation, given: Arguments, words: list[str]) -> str:
    for name in given.values("-a --arg-file"):
        call.use("read", name)
    items = (call.stdin if call.stdin and not given.has("-a --arg-file") else UNKNOWN).split()
    call.stdin = None
    mark = "{}" if given.has("-i --replace") else ""
    mark = next(iter(given.values("-I")), mark)
    if not mark:
        call.judge_inner([*words, *items])
    else:
        for item in dict.fromkeys(items or [UNKNOWN]):
            call.judge_inner([word.replace(mark, item) for word in words])
    if given.has("-d --delimiter --process-slot-var") or any(c in "".join(items) for c in "'\"\\"):
        call.note_acting()  # it splits its input in ways that are not followed here
    return UNKNOWN


def _shell(call: Invocation) -> str:
    arguments = [f"-{word[1:]}" if word.startswith("+") else word for word in call.arguments]
    given = Arguments(arguments, "-o -O --rcfile --init-file", wraps=True)
    operands = without_leading(given.operands, "-")
    if call.name not in ("sh", "bash") or given.names - {"-c", "-e", "-u", "-x", "-o"}:
        call.note_acting()  # start-up files run, or the syntax is not quite the one that is judged
    if given.has("-n"):
        return _judge_unlisted(call)
    if given.has("-c") and operands:
        return call.judge_script(operands[0], operands[1:])
    if call.stdin is not None and (given.has("-s") or operands[:1] in ([], ["/dev/stdin"])):
        text, call.stdin = call.stdin, None
        return call.judge_script(text, ("sh", *operands))
    return _script(call)


def _script(call: Invocation) -> str:
    """Judge a program that runs the file named by its first operand."""
    for name in Arguments(call.arguments, wraps=True).operands[:1]:
        piped = name in ("-", "/dev/stdin") and call.reads_fetched
        if piped or call.is_fetched(name):
            call.note_machine_change(_RUNS_FETCHED)
        if call.name in ("source", "."):
            call.use("read", name)
    return _judge_unlisted(call)


def _interpreter(call: Invocation, code_options: str) -> str:
    is_python = code_options == "-c"
    valued = "-W -X" if is_python else "-I -M --require --import"
    given = Arguments(call.arguments, f"{code_options} {valued}", wraps=is_python)
    # `python -m twine` is `twine`, but `python -m base64` is not the `base64` of the tables.
    if is_python and given.has("-m") and given.operands and given.operands[0] not in tables.USAGES:
        call.note_acting()
        return call.judge_inner(given.operands)
    codes = given.values(code_options)
    if not codes and given.operands[:1] in ([], ["-"]) and call.stdin:
        codes = [call.stdin]
    for code in codes:
        _judge_inline_code(call, code)
    if call.name in ("perl", "ruby") and given.has("-i"):
        for name in given.operands:
            call.mention(name, "write")
    return _judge_unlisted(call) if codes else _script(call)


def _judge_inline_code(call: Invocation, code: str) -> None:
    """Judge code that is given as an argument.

    Only the plainest uses of a path can be seen. The sandbox is what confines code.
    """
    if code.strip() == FETCHED:
        call.note_machine_change(_RUNS_FETCHED)
    for function, name, mode in re.findall(_FILE_CALL, code):
        writes = mode or function.startswith(("write", "append", "rm", "unlink", "remove"))
        path = f"{call.places.home}{name[1:]}" if name.startswith("~/") else name
        # `write` takes the text, and naming a folder, as in `Path("..")`, shows nothing.
        if function != "write" and (writes or not os.path.isdir(call.path(path))):
            call.mention(path, "write" if writes else "read")


def _judge_unlisted(call: Invocation) -> str:
    """Judge a program of which little is known, so that any argument may be a path."""
    call.note_acting()
    if call.places.classify_path(call.cwd) != "project":
        call.use("list", ".")
    # What follows the image or host is a command for another machine, and names that one's paths.
    elsewhere = call.name in ("docker", "podman", "kubectl", "ssh", "adb")
    words = list(call.words)
    if call.name == "yq" and (query := Arguments(call.arguments).operands[:1]):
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
            # A container is not in the sandbox, so it can change whatever is mounted in it.
            source = value.partition(":")[0]
            if source.startswith(("/", "..")) and call.place_of(source) != "project":
                call.use("write", source)
        elif not (elsewhere and value.startswith("/") and option not in ("-i", "-f")):
            # curl's `@file` and `name=@file`, and make's `NAME=file`. Any other value is kept
            # as it is, since cutting a GlobMatch would make it a plain string.
            if "=" in value or "@" in value:
                value = value.rpartition("=")[2].removeprefix("@")
            call.mention(value)
    return UNKNOWN


def _download(call: Invocation) -> str:
    """Judge a program that fetches, and remember the files that it saves."""
    _judge_unlisted(call)
    saving = "-o --output" if call.name == "curl" else "-O --output-document"
    given = Arguments(call.arguments, f"{saving} -H -d -X -u -A -F -T")
    for value in given.values("-d -F -T"):  # also where no space follows the option
        call.mention(value.rpartition("@")[2])
    saved = given.values(saving)
    named_by_url = given.has("-O --remote-name") if call.name == "curl" else not saved
    if named_by_url:
        saved += [os.path.basename(url) for url in given.operands]
    for name in saved:
        call.mention(name, "write")
    call.shell.fetched.update(map(call.path, saved))
    for url in given.operands:
        if url.startswith("file://"):
            call.use("read", url.removeprefix("file://"))
    return FETCHED


def _mktemp(call: Invocation) -> str:
    given = Arguments(call.arguments, "-p")
    folders = given.values("-p --tmpdir")
    if not folders and (not given.operands or given.has("-t")):
        made = f"{call.places.temp}/tmp.XXXXXX"
    else:
        made = os.path.join(*folders[-1:], "".join(given.operands[:1]) or "tmp.XXXXXX")
        call.note_acting()
        call.use("write", made)
    call.shell.created.add(call.path(made))
    return made


def _kill(call: Invocation) -> str:
    call.note_acting()
    if "-1" in call.arguments[1:] or "1" in call.arguments[-1:]:
        call.note("dangerous", "signals every process, or the first")
    return ""


def _deferred(call: Invocation) -> str:
    """Judge the text that `trap` and `alias` keep for the shell to run later."""
    call.note_acting()
    if call.name == "trap":
        texts = Arguments(call.arguments, wraps=True).operands[:1]
    else:
        texts = [word.partition("=")[2] for word in call.arguments]
    for text in texts:
        if is_known(text) and text != "-":
            call.judge_script(text)
    return ""


_HANDLERS: dict[str, Callable[[Invocation], str]] = {
    **dict.fromkeys(("test", "[", "[["), files.test),
    **dict.fromkeys(("cp", "mv", "ln", "install", "rsync", "scp"), transfers.copy),
    **dict.fromkeys(("chmod", "chown", "chgrp"), transfers.change_mode),
    **dict.fromkeys(("source", "."), _script),
    **dict.fromkeys(("trap", "alias"), _deferred),
    **dict.fromkeys(tables.DOWNLOADERS, _download),
    "dd": transfers.dd,
    "find": transfers.find,
    "git": git,
    "kill": _kill,
    "mktemp": _mktemp,
    "tar": transfers.tar,
}
