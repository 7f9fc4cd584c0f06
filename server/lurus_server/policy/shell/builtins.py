"""The commands that change the shell's own folder or variables."""

from __future__ import annotations

import os
from collections.abc import Sequence

from lurus_server.core.workspace import MAX_PATH_CHARS
from lurus_server.policy.shell.expansion import FETCHED, UNKNOWN, is_known
from lurus_server.policy.shell.invocation import Invocation, Walker
from lurus_server.policy.shell.programs import may_change_programs
from lurus_server.policy.shell.state import Exits, ShellState

DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")
_MOVES = ("cd", "pushd", "popd")
NAMES = (*_MOVES, *DECLARATIONS, "read")


def judge(call: Invocation, words: Sequence[str], state: ShellState) -> Exits:
    name, *arguments = words
    operands = [word for word in arguments if not word.startswith("-") or word == "-"]
    if name in _MOVES:
        return _move(call, name, operands, state)
    plain_options = ("-r",) if name == "read" else ()
    if name == "readonly" or any(w.startswith("-") and w not in plain_options for w in arguments):
        call.note_acting()  # `declare -i` and `-n`, for two, make bash evaluate values
    for operand in operands:
        check_variable(call.shell, operand, state)
        if name == "read":
            state = state.set(operand, FETCHED if call.reads_fetched else UNKNOWN)
        elif "=" in operand:
            state = state.assign(operand)
    return Exits([state], [state])


def check_variable(shell: Walker, assignment: str, state: ShellState) -> None:
    """Judge an assignment to a variable.

    Variables in capitals, such as PATH, may be ones that the next program obeys.
    """
    name = assignment.partition("=")[0]
    obeyed = name != name.lower() or name.endswith("_proxy") or name.startswith("npm_")
    if (obeyed and may_change_programs(name)) or "[" in name or not is_known(name):
        setting = Invocation(shell, [assignment], state.cwd, None)
        setting.note("command", "may change what later commands run")


def _move(call: Invocation, name: str, operands: list[str], state: ShellState) -> Exits:
    stack = state.variables.get("DIRSTACK", "")
    target = operands[0] if operands else state.variables.get("HOME", UNKNOWN)
    if name == "popd":
        stack, _, target = stack.rpartition("\n")
    elif name == "pushd":
        stack = f"{stack}\n{state.cwd}"
    elif target == "-":
        target = state.variables.get("OLDPWD", state.cwd)
    plain = name == "cd" or len(call.words) == (2 if name == "pushd" else 1)
    if not is_known(target) or call.part.variables or not plain or target.startswith("+"):
        call.note("command", "goes to a folder that is only known when it runs")
    # Bash takes `link/..` as text, unless told otherwise.
    joined = os.path.join(state.cwd, target)[:MAX_PATH_CHARS]
    cwd = joined if "-P" in call.words else os.path.normpath(joined)
    moved = ShellState(cwd, state.variables).set("OLDPWD", state.cwd).set("DIRSTACK", stack)
    exists = os.path.isdir(cwd) or cwd in call.shell.created or not is_known(target)
    certain = exists and len(operands) <= 1 and set(call.arguments) <= {*operands, "--", "-P", "cd"}
    return Exits([moved], [] if certain else [state])
