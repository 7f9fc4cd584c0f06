"""Programs that do no more than read or write the files that they name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from lurus_server.policy.access import excerpt
from lurus_server.policy.findings import CHANGES, Use
from lurus_server.policy.shell import tables
from lurus_server.policy.shell.expansion import FETCHED, UNKNOWN, GlobMatch, is_known
from lurus_server.policy.shell.invocation import Arguments, Invocation, aims_at_secrets
from lurus_server.policy.shell.words import unescape

# A group under `*+` is atomic here and elsewhere: early releases of Python 3.11 otherwise keep
# what its last, failed round consumed.
_SED_ADDRESS = r"(?:[\d$~+]++|/(?>[^/\\\n]|\\.)*+/I?)"
_SED_PRINTING = (
    rf"(?>[\s;{{}}]|{_SED_ADDRESS}(?:\s*+,\s*+{_SED_ADDRESS})?|[!pPdDqQnNgGhHxl=]"
    r"|[sy](?P<d>[^\w\s\\])(?:(?>(?!(?P=d))[^\\\n]|\\.)*+(?P=d)){2}[gpiImM\d]*+)*+"
)


def judge_by_usage(call: Invocation, usage: tables.Synopsis) -> str:
    """Judge a program by its row in `tables.USAGES`, and return what it would print."""
    if usage.operands == "text" and not (usage.acts or usage.reads):
        return _printed(call)
    given = Arguments(_without_jq_variables(call), f"{usage.text} {usage.reads} {usage.writes}")
    operands = given.operands
    if call.name == "sed" and given.has("-i") and operands[:1] == [""]:  # macOS's `sed -i ''`
        operands = operands[1:]
    scripts = given.values("-e --expression")
    if usage.script and not given.has(usage.script):
        scripts, operands = operands[:1], operands[1:]
    if given.has(usage.acts) or not all(map(is_known, call.arguments)):
        call.note_acting()
    for name in given.values(usage.reads):
        call.use("read", name)
    for name in given.values(usage.writes):
        call.note_acting()
        call.use("write", name)
    if usage.operands != "text":
        use = _judge_scripts(call, given, scripts) or usage.operands
        if given.has(usage.recursive):
            use = "search"
        _judge_operands(call, usage, given, use, operands)
    return _output(call, given, operands)


def _output(call: Invocation, given: Arguments, operands: list[str]) -> str:
    if call.name in tables.DECODERS and given.has("-d -D --decode -r"):
        return FETCHED
    if call.stdin and (call.name == "tee" or (call.name == "cat" and not operands)):
        return call.stdin
    if call.name == "ls":
        return "\n".join([UNKNOWN, *filter(aims_at_secrets, operands)])
    return UNKNOWN if call.shell.fetched.isdisjoint(map(call.path, operands)) else FETCHED


def _judge_operands(
    call: Invocation, usage: tables.Synopsis, given: Arguments, use: Use, operands: list[str]
) -> None:
    if call.name == "rg" and ("--files", "") in given.options:
        use = "list"
    if use == "search":
        call.judge_filters(given.values(tables.NAME_FILTERS))
    if not operands and (usage.here or given.has(usage.recursive)):
        operands = ["."]
    if call.name in ("uniq", "xxd") and len(operands) > 1:
        call.note_acting()
        call.use("write", operands.pop())
    if use in CHANGES:
        call.note_acting()
    for name in operands:
        if use == "delete":
            delete(call, name, recursive=given.has("-r -R --recursive") or call.name != "rm")
        else:
            call.use(use, name, recodes=usage.recodes)
    if call.name == "mkdir":
        call.shell.created.update(map(call.path, operands))
    if call.name == "tee" and call.reads_fetched:
        call.shell.fetched.update(map(call.path, operands))


def delete(call: Invocation, name: str, *, recursive: bool = True) -> None:
    call.use("delete", name)
    if not recursive:
        return
    if call.name != "git" and (found := next(repositories_under(call, name), None)):
        call.note("dangerous", f"deletes the history in {excerpt(found)}")
    if isinstance(name, GlobMatch) and name.first:
        folder, last = os.path.split(name.pattern.rstrip("/"))
        if not last.strip("*") and "*" not in folder:
            call.use("delete", f"{folder or '.'}/")
    elif name.startswith(f"{UNKNOWN}/") and not name.strip(f"{UNKNOWN}/*"):
        call.note("dangerous", "deletes everything if a variable is empty")


def repositories_under(call: Invocation, name: str) -> Iterator[str]:
    """Yield the `.git` folders in a folder of the project, by paths that begin with `name`."""
    path = call.path(name)
    is_link = os.path.islink(path) and not name.endswith("/")  # so only the link would go
    if name and is_known(name) and not is_link and call.place_of(name) in ("project", "protected"):
        for found in call.shell.repositories.under(path):
            yield name.rstrip("/") + found.removeprefix(path)


def _judge_scripts(call: Invocation, given: Arguments, scripts: list[str]) -> Use | None:
    """Judge the scripts of sed and awk. Return `write` if they edit in place."""
    if call.name == "sed":
        for script in scripts:
            _judge_sed_script(call, script)
        return "write" if given.has("-i -I --in-place") else None
    if call.name.endswith("awk"):
        for script in scripts:
            _judge_awk_script(call, script)
        return "write" if "inplace" in call.arguments else None
    return None


def _judge_sed_script(call: Invocation, script: str) -> None:
    if not script or not re.fullmatch(_SED_PRINTING, script):
        call.note_acting()
        for letter, name in re.findall(r"(?m)(?:^|[;{/\d$])g?([rRwW]) ++(\S++)$", script):
            call.mention(name, "read" if letter in "rR" else "write")


def _judge_awk_script(call: Invocation, script: str) -> None:
    redirects = ">" in script.partition("print")[2]
    if redirects or re.search(r"system|getline|ARGV|SYMTAB|@|(?<!\|)\|(?!\|)", script):
        call.note_acting()
    for arrow, name in re.findall(r'([<>])\s*+"([^"]++)"', script):
        call.mention(name, "read" if arrow == "<" else "write")
    for command in re.findall(r'system\(\s*+"([^"\\]++)"\s*+\)', script):
        call.judge_script(command)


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
    """Return what a program that touches no file prints, where that is easy to tell."""
    arguments = call.arguments
    if _may_evaluate_subscript(call):
        call.note_acting()
    if call.name == "echo":
        return " ".join(word for word in arguments if word not in ("-n", "-e")) + "\n"
    if call.name == "printf" and arguments:
        form = unescape(arguments[0])
        if "%" not in form:
            return form
        return "\n".join(arguments[1:]) if form.strip() == "%s" else UNKNOWN
    if call.name == "dirname" and len(arguments) == 1 and is_known(arguments[0]):
        return os.path.dirname(arguments[0].rstrip("/")) or "."
    if call.name == "basename" and len(arguments) == 1:
        return os.path.basename(arguments[0].rstrip("/"))
    return call.cwd if call.name == "pwd" else UNKNOWN


def _may_evaluate_subscript(call: Invocation) -> bool:
    """Return whether a builtin is given a variable's name, in which bash evaluates a subscript."""
    if call.name == "printf":
        return any(word.startswith(("-v", "-p")) for word in call.arguments[:1])
    if call.name in ("wait", "unset"):
        return any(word.startswith(("-v", "-p")) or "[" in word for word in call.arguments)
    return False


def test(call: Invocation) -> str:
    # Whether `/.dockerenv` exists is no secret, but what a key store holds is.
    for operand in call.arguments:
        if "/" in operand and call.place_of(operand) in ("store", "state"):
            call.use("list", operand)
    pairs = pairwise(call.words)
    call.shell.tested.update(call.path(name) for test, name in pairs if test in ("-e", "-f"))
    # Bash evaluates the operands of these, and a subscript in one can run a command.
    evaluating = {"-v", "-eq", "-ne", "-lt", "-le", "-gt", "-ge"} if call.name == "[[" else {"-v"}
    others = {word for word in call.arguments if not word.lstrip("-").isdigit()}
    if others & evaluating and others - evaluating:
        call.note_acting()
    return ""
