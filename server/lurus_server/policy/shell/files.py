"""Programs that do no more than read or write the files that they name."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from lurus_server.policy.shell import tables
from lurus_server.policy.shell.expansion import FETCHED, UNKNOWN, Match, is_known
from lurus_server.policy.shell.invocation import aims_at_secrets
from lurus_server.policy.shell.options import split
from lurus_server.policy.shell.words import unescape

if TYPE_CHECKING:
    from collections.abc import Sequence

    from lurus_server.policy.findings import Use
    from lurus_server.policy.shell.invocation import Invocation
    from lurus_server.policy.shell.options import Arguments

# A group under `*+` is atomic here and elsewhere: early releases of Python 3.11 otherwise keep
# what its last, failed round consumed.
_SED_ADDRESS = r"(?:[\d$~+]++|/(?>[^/\\\n]|\\.)*+/I?)"
_SED_PRINTING = (
    rf"(?>[\s;{{}}]|{_SED_ADDRESS}(?:\s*+,\s*+{_SED_ADDRESS})?|[!pPdDqQnNgGhHxl=]"
    r"|[sy](?P<d>[^\w\s\\])(?:(?>(?!(?P=d))[^\\\n]|\\.)*+(?P=d)){2}[gpiImM\d]*+)*+"
)


def by_usage(call: Invocation, usage: tables.Usage) -> str:
    if usage.operands == "text" and not (usage.acts or usage.reads):
        return _printed(call)
    given = split(_without_jq_variables(call), f"{usage.text} {usage.reads} {usage.writes}")
    operands = given.operands
    if call.name == "sed" and given.has("-i") and operands[:1] == [""]:  # macOS's `sed -i ''`
        operands = operands[1:]
    scripts = given.values("-e --expression")
    if usage.script and not given.has(usage.script):
        scripts, operands = operands[:1], operands[1:]
    if given.has(usage.acts) or not all(map(is_known, call.arguments)):
        call.acts()
    for name in given.values(usage.reads):
        call.use("read", name)
    for name in given.values(usage.writes):
        call.acts()
        call.use("write", name)
    if usage.operands != "text":
        use = _scripted(call, given, scripts) or usage.operands
        _operands(call, usage, given, "search" if given.has(usage.recursive) else use, operands)
    return _output(call, given, operands)


def _output(call: Invocation, given: Arguments, operands: list[str]) -> str:
    if call.name in tables.DECODERS and given.has("-d -D --decode -r"):
        return FETCHED
    if call.stdin and (call.name == "tee" or (call.name == "cat" and not operands)):
        return call.stdin
    if call.name == "ls":
        return "\n".join([UNKNOWN, *filter(aims_at_secrets, operands)])
    fetched = call.shell.fetched and not call.shell.fetched.isdisjoint(map(call.path, operands))
    return FETCHED if fetched else UNKNOWN


def _operands(
    call: Invocation, usage: tables.Usage, given: Arguments, use: Use, operands: list[str]
) -> None:
    if call.name == "rg" and ("--files", "") in given.options:
        use = "list"
    if use == "search":
        call.filters(given.values(tables.NAME_FILTERS))
    if not operands and (usage.here or given.has(usage.recursive)):
        operands = ["."]
    if call.name in ("uniq", "xxd") and len(operands) > 1:
        call.acts()
        call.use("write", operands.pop())
    if use in ("write", "delete"):
        call.acts()
    for name in operands:
        if use == "delete":
            delete(call, name, recursive=given.has("-r -R --recursive") or call.name != "rm")
        else:
            call.use(use, name, recodes=usage.recodes)
    if call.name == "mkdir":
        call.shell.created.update(map(call.path, operands))
    if call.name == "tee" and FETCHED in (call.stdin or ""):
        call.shell.fetched.update(map(call.path, operands))


def delete(call: Invocation, name: str, *, recursive: bool = True) -> None:
    call.use("delete", name)
    if not recursive:
        return
    if isinstance(name, Match) and name.first:
        folder, last = os.path.split(name.pattern.rstrip("/"))
        if not last.strip("*") and "*" not in folder:
            call.use("delete", f"{folder or '.'}/")
    elif name.startswith(f"{UNKNOWN}/") and not name.strip(f"{UNKNOWN}/*"):
        call.note("dangerous", "deletes everything if a variable is empty")


def _scripted(call: Invocation, given: Arguments, scripts: list[str]) -> Use | None:
    """Judge the scripts of sed and awk. Returns `write` if they edit in place."""
    if call.name == "sed":
        for script in scripts:
            _sed_script(call, script)
        return "write" if given.has("-i -I --in-place") else None
    if call.name.endswith("awk"):
        for script in scripts:
            _awk_script(call, script)
        return "write" if "inplace" in call.arguments else None
    return None


def _sed_script(call: Invocation, script: str) -> None:
    if not script or not re.fullmatch(_SED_PRINTING, script):
        call.acts()
        for letter, name in re.findall(r"(?m)(?:^|[;{/\d$])g?([rRwW]) ++(\S++)$", script):
            call.mention(name, "read" if letter in "rR" else "write")


def _awk_script(call: Invocation, script: str) -> None:
    redirects = ">" in script.partition("print")[2]
    if redirects or re.search(r"system|getline|ARGV|SYMTAB|@|(?<!\|)\|(?!\|)", script):
        call.acts()
    for arrow, name in re.findall(r'([<>])\s*+"([^"]++)"', script):
        call.mention(name, "read" if arrow == "<" else "write")
    for command in re.findall(r'system\(\s*+"([^"\\]++)"\s*+\)', script):
        call.shell.source(command, call, ())


def _without_jq_variables(call: Invocation) -> Sequence[str]:
    if call.name != "jq":
        return call.arguments
    kept = []
    rest = iter(call.arguments)
    for argument in rest:
        if argument in ("--arg", "--argjson", "--slurpfile", "--rawfile"):
            _, value = next(rest, ""), next(rest, "")
            if argument.endswith("file"):
                call.use("read", value)
        else:
            kept.append(argument)
    return kept


def _printed(call: Invocation) -> str:
    """Returns what a program that touches no file prints, where that is easy to tell."""
    arguments = call.arguments
    if call.name in ("printf", "wait", "unset") and any(
        word.startswith(("-v", "-p")) or (call.name != "printf" and "[" in word)
        for word in arguments[: 1 if call.name == "printf" else None]
    ):
        call.acts()  # a variable's name may hold a subscript, which bash evaluates
    if call.name == "echo":
        return " ".join(word for word in arguments if word not in ("-n", "-e")) + "\n"
    if call.name == "printf" and arguments:
        form = unescape(arguments[0]) if "\\" in arguments[0] else arguments[0]
        if "%" not in form:
            return form
        return "\n".join(arguments[1:]) if form.strip() == "%s" else UNKNOWN
    if call.name == "dirname" and len(arguments) == 1 and is_known(arguments[0]):
        return os.path.dirname(arguments[0].rstrip("/")) or "."
    if call.name == "basename" and len(arguments) == 1:
        return os.path.basename(arguments[0].rstrip("/"))
    return call.cwd if call.name == "pwd" else UNKNOWN


def test(call: Invocation) -> str:
    # Whether `/.dockerenv` exists is no secret, but what a key store holds is.
    for operand in call.arguments:
        if "/" in operand and call.shell.places.classify_path(call.path(operand)) in (
            "store",
            "state",
        ):
            call.use("list", operand)
    pairs = zip(call.words, call.arguments, strict=False)
    call.shell.tested.update(call.path(name) for test, name in pairs if test in ("-e", "-f"))
    # Bash evaluates the operands of these, and a subscript in one can run a command.
    evaluating = {"-v", "-eq", "-ne", "-lt", "-le", "-gt", "-ge"} if call.name == "[[" else {"-v"}
    if not evaluating.isdisjoint(call.arguments) and not all(
        word.lstrip("-").isdigit() or word in evaluating for word in call.arguments
    ):
        call.acts()
    return ""
