"""Following a script through every way it can go, with the folder and variables of each.

The walk runs the tree on a list of `ShellState`s, one for each way of getting there. A node gives
an `Exits`: the states in which it may pass, those in which it may fail, and what it may print. So
in `cd a && rm x`, only the state that has moved reaches `rm`. Code that no state reaches is judged
all the same, and a `while` is followed twice at most. What only running would reveal is UNKNOWN.

Every step is counted, and a script that takes too many raises `Unclear`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from lurus_server.policy.findings import CommandPart, Finding
from lurus_server.policy.places import Places
from lurus_server.policy.repositories import RepositorySearch
from lurus_server.policy.shell import builtins, programs
from lurus_server.policy.shell.expansion import FETCHED, UNKNOWN, Expander, is_known, quote, unquote
from lurus_server.policy.shell.invocation import Invocation
from lurus_server.policy.shell.lexer import parse
from lurus_server.policy.shell.old_bash import find_difference
from lurus_server.policy.shell.state import Exits, ShellState, bounded, joined, merged
from lurus_server.policy.shell.syntax import (
    MAX_NESTING,
    TOO_DEEP,
    Node,
    SimpleCommand,
    Unclear,
    Word,
    WordPiece,
)
from lurus_server.process.bash import SYSTEM_SHELLS_ARE_OLD, bash_is_old

MAX_STEPS = 10_000


def findings_of(
    text: str,
    places: Places,
    watched: Callable[[str], bool],
    *,
    read_only: bool,
    earlier: Sequence[str] = (),
) -> list[Finding]:
    """Return all that the command would do.

    `watched` says which of a glob's matches a rule may name. The `earlier` commands, which were
    judged before, give it its folder, variables and functions.
    """
    walk = _Walk(places, watched, read_only)
    states = [walk.state]
    try:
        for each in earlier:
            with suppress(Unclear):  # the user approved it, although it could not be judged
                states = walk.run(parse(each), states, None).states or states
            walk.start_over()
        walk.run(_parse(text, old=bash_is_old()), states, None)
    except (Unclear, RecursionError) as error:
        problem = error if isinstance(error, Unclear) else TOO_DEEP
        reason = f"The command {problem}, so it cannot be judged; correct or split it."
        walk.findings.append(Finding("dangerous", reason))
    return walk.findings


def _parse(text: str, *, old: bool) -> Node:
    if old and (difference := find_difference(text)):
        raise Unclear(f"has what bash 3.2 may misread ({difference.construct})")
    return parse(text)


class _Walk:
    """The walk of one script, and what it has found so far."""

    def __init__(self, places: Places, watched: Callable[[str], bool], read_only: bool) -> None:
        self.places = places
        self.read_only = read_only
        self.findings: list[Finding] = []
        self.fetched: set[str] = set()
        self.created: set[str] = set()
        self.tested: set[str] = set()
        self.repositories = RepositorySearch()
        self.state = ShellState(places.cwd, {"HOME": places.home, "TMPDIR": places.temp})
        self._expander = Expander(places, watched)
        self._functions: dict[str, Node] = {}
        self._calling: list[str] = []
        self._wrapper: CommandPart | None = None
        self._steps = 0
        self._depth = 0

    def start_over(self) -> None:
        """Forget the findings and the steps so far, but not what the shell knows."""
        self.findings, self._calling, self._wrapper = [], [], None
        self._steps = self._depth = 0

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise Unclear(f"takes more than {MAX_STEPS:,} steps to follow")

    def judge_program(self, call: Invocation) -> str:
        self.spend(1 + sum(map(len, call.words)) // 1000)
        with self._nested():
            output = programs.judge(call)
        return FETCHED if UNKNOWN in output and call.reads_fetched else bounded(output)

    def judge_script(self, text: str, call: Invocation, arguments: Sequence[str]) -> str:
        """Judge text that `call` hands to a new shell."""
        state = ShellState(call.cwd, self.state.variables).called_with(arguments)
        for variable in call.part.variables:
            state = state.set(*variable.split("=", 1))
        return self._evaluate(text, call, state).output

    def run(self, node: Node, states: list[ShellState], stdin: str | None) -> Exits:
        self.spend()
        match node.kind:
            case "command":
                return joined([self._command(node.command, state, stdin) for state in states])
            case "chain":
                return self._chain(node, states, stdin)
            case "pipeline":
                for stage in node.children:
                    stdin = self.run(stage, states, stdin).output
                return Exits(states, states, stdin or "")
            case "for" | "words":
                return joined([self._for(node, state, stdin) for state in states])
            case "function":
                return self._define(node, states)
        outcome = self._sequence(node, states, stdin)
        match node.kind:
            case "subshell":
                return Exits(states, states, outcome.output)
            case "not":
                return Exits(outcome.failed, outcome.passed, outcome.output)
            case "maybe" | "while":
                after = merged(states + outcome.states)
                if node.kind == "while" and after != states:
                    after = merged(after + self._sequence(node, after, stdin).states)
                return Exits(after, after, outcome.output)
        return outcome

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise Unclear(TOO_DEEP)
        yield
        self._depth -= 1

    def _sequence(self, node: Node, states: list[ShellState], stdin: str | None) -> Exits:
        outcome, output = Exits(states, []), ""
        for child in node.children:
            states = outcome.states or states  # what follows `exit` is judged all the same
            outcome = self.run(child, states, stdin)
            output = bounded(output + outcome.output)
        return outcome._replace(output=output)

    def _chain(self, node: Node, states: list[ShellState], stdin: str | None) -> Exits:
        passed, failed, output = self.run(node.children[0], states, stdin)
        for link in node.children[1:]:
            entering = passed if link.kind == "&&" else failed
            right = self.run(link.children[0], entering or passed or failed or states, stdin)
            output = bounded(output + right.output)
            if entering and link.kind == "&&":
                passed, failed = right.passed, merged(failed + right.failed)
            elif entering:
                passed, failed = merged(passed + right.passed), right.failed
        return Exits(passed, failed, output)

    def _for(self, node: Node, state: ShellState, stdin: str | None) -> Exits:
        name, *values = self._arguments(node.command.words, state) or [""]
        if node.kind == "words":
            return Exits([state], [])
        builtins.check_variable(self, name, state)
        states, output = [state], ""
        for value in dict.fromkeys(values or [UNKNOWN]):
            outcome = self._sequence(node, [s.set(name, value) for s in states], stdin)
            states, output = outcome.states or states, bounded(output + outcome.output)
        return Exits(states, states, output)

    def _define(self, node: Node, states: list[ShellState]) -> Exits:
        if len(node.command.words) != 1:
            raise Unclear("is not valid bash")
        name = "".join(piece.text for piece in node.command.words[0])
        self._functions[name] = node
        self._call(Invocation(self, [name], states[0].cwd, None), states[0])
        return Exits(states, [])

    def _call(self, call: Invocation, state: ShellState) -> Exits:
        name = call.words[0]
        call.note_acting()
        if name in self._calling:
            if call.stdin is not None and not call.arguments:
                call.note("dangerous", "starts copies of itself without end")
            return Exits([state], [state], UNKNOWN)
        self._calling.append(name)
        outcome = self._sequence(self._functions[name], [state.called_with(call.words)], call.stdin)
        self._calling.pop()
        states = outcome.states or [state]
        return Exits(states, states, outcome.output)

    def _command(self, command: SimpleCommand, state: ShellState, stdin: str | None) -> Exits:
        assigned, variables = state, []
        for word in command.words:
            if not word or word[0].quoted or not programs.is_assignment(word[0].text):
                break
            variables.append(self._text(word, assigned))
            assigned = assigned.assign(variables[-1])
        words = self._arguments(command.words[len(variables) :], state)
        targets = [(op, self._target(op, word, state)) for op, word in command.redirects]
        for operator, target in targets:
            stdin = self._input(operator, target, state) or stdin
        self.state = assigned
        significant = list(filter(programs.may_change_programs, variables))
        call = Invocation(self, words, state.cwd, stdin, significant, self._wrapper)
        if words:
            outcome = self._builtin(call, state) or self._external(call, state)
        else:
            for variable in variables:
                builtins.check_variable(self, variable, state)
            outcome = Exits([assigned], [assigned], "" if variables else UNKNOWN)
        for operator, target in targets:
            redirected = Invocation(self, words, state.cwd, None)
            self._redirect(redirected, operator, target, outcome.output)
        # A command whose redirection fails does not run, even if it is a `cd`.
        if any(target not in ("/dev/null", "1", "2") for _, target in targets):
            return outcome._replace(failed=merged([*outcome.failed, state]))
        return outcome

    def _input(self, operator: str, target: str, state: ShellState) -> str | None:
        if operator.startswith("<<"):
            return target
        if operator != "<":
            return None
        fetched = FETCHED in target or os.path.join(state.cwd, target) in self.fetched
        return FETCHED if fetched else UNKNOWN

    def _external(self, call: Invocation, state: ShellState) -> Exits:
        # Both, since the definition of a function may not have been reached.
        output = self.judge_program(call)
        if call.words[0] in self._functions:
            return self._call(call, state)
        if call.name in ("exit", "return"):
            return Exits([], [])
        if call.name in ("unset", "shift", "set"):
            names = call.arguments if call.name == "unset" else [*"123456789@"]
            kept = {name: value for name, value in state.variables.items() if name not in names}
            state = ShellState(state.cwd, kept)
        return Exits([state], [state], output)

    def _builtin(self, call: Invocation, state: ShellState) -> Exits | None:
        words = call.words[1:] if call.words[0] in ("command", "builtin") else call.words
        if not words or words[0] not in ("eval", *builtins.NAMES):
            return None
        call.note(None)  # so that rules see it
        if words[0] == "eval":
            return self._evaluate(" ".join(words[1:]), call, state)
        return builtins.judge(call, words, state)

    def _evaluate(self, text: str, call: Invocation, state: ShellState) -> Exits:
        self.spend(1 + len(text) // 100)
        if not is_known(text):
            call.note("command", "runs text that is only known when it runs")
        outer, self._wrapper = self._wrapper, call.part
        with self._nested():
            # On a Mac `sh -c` is bash 3.2, whichever bash runs the command around it.
            script = _parse(text, old=SYSTEM_SHELLS_ARE_OLD)
            outcome = self.run(script, [state], call.stdin)
        self._wrapper = outer
        return outcome

    def _redirect(self, call: Invocation, operator: str, target: str, output: str) -> None:
        if operator.startswith("<<") or (operator[-1] == "&" and target.rstrip("-").isdigit()):
            return
        if "<" in operator:
            call.use("read", target, recodes=True, redirect=True)
        if ">" in operator:
            call.use("write", target, redirect=True)
            if FETCHED in output:
                self.fetched.add(call.path(target))

    def _target(self, operator: str, word: Word, state: ShellState) -> str:
        if operator.startswith("<<"):
            return self._text(word, state)
        return "".join(self._arguments([word], state)[:1])

    def _arguments(self, words: Sequence[Word], state: ShellState) -> list[str]:
        found: list[str] = []
        for word in words:
            if found[:1] and found[0] in builtins.DECLARATIONS and word and "=" in word[0].text:
                found.append(self._text(word, state))
            else:
                found += self._expander.arguments(self._quoted(word, state), state.cwd)
        self.spend(len(found) // 10)
        return found

    def _text(self, word: Sequence[WordPiece], state: ShellState) -> str:
        """Expand a word that is neither split nor globbed."""
        if len(word) == 1 and word[0].kind == "text" and word[0].quoted:
            return word[0].text  # most here-documents, which may be long
        return unquote(self._expander.tilde(self._quoted(word, state), state.cwd))

    def _quoted(self, word: Sequence[WordPiece], state: ShellState) -> str:
        parts = []
        for piece in word:
            value = piece.text if piece.kind == "text" else self._value(piece, state)
            whole = piece.quoted and not (piece.kind == "variable" and piece.text == "@")
            parts.append(quote(value) if whole else value)
            if piece.kind != "text":
                self.spend(len(value) // 200)
        return "".join(parts)

    def _value(self, piece: WordPiece, state: ShellState) -> str:
        if piece.script:
            output = self.run(piece.script, [state], None).output.rstrip("\n")
            if piece.kind == "process":
                return FETCHED if FETCHED in output else "/dev/fd/63"
            return output
        inner = self._text(piece.inner, state)
        if piece.kind == "computed":
            if piece.text.strip("0123456789+-*/%() "):
                reason = "The command evaluates a variable, which bash may take for code."
                self.findings.append(Finding("command", reason))
            return UNKNOWN
        name = "@" if piece.text == "*" else piece.text
        value = state.variables.get(name, state.cwd if name == "PWD" else UNKNOWN)
        if piece.operator in (":-", "-", ":=", "=") and value in (UNKNOWN, ""):
            if value:
                reason = "The command depends on a variable that is only known when it runs."
                self.findings.append(Finding("command", reason))
            return inner
        return value if piece.operator.lstrip(":") in ("", "-", "=", "?") else UNKNOWN
