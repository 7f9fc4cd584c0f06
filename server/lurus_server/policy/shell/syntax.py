"""The shape of a parsed command, and the grammar that joins simple commands into scripts.

tree-sitter-bash knows the grammar, but it refuses some valid words and here-documents and
silently misreads others (it sees no command in "${x:-`rm y`}"). So the lexer reads each simple
command itself, and tree-sitter gets a skeleton such as `if c0; then c1 | c2; fi`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import tree_sitter
import tree_sitter_bash

MAX_COMMAND_CHARS = 1_000_000
MAX_TOKENS = 20_000
MAX_NESTING = 24
TOO_DEEP = f"is nested more than {MAX_NESTING} deep"

_PARSER = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


class Unclear(Exception):
    """The command cannot be judged. The text completes "The command ..."."""


class WordPiece(NamedTuple):
    """One stretch of a word."""

    # `computed` is arithmetic or another expansion through which bash can run a value as code.
    kind: Literal["text", "variable", "output", "process", "computed"]
    text: str = ""  # the text itself, or a variable's name
    quoted: bool = False
    operator: str = ""  # the `:-` of `${name:-inner}`
    inner: Sequence[WordPiece] = ()
    script: Node | None = None


Word = list[WordPiece]


class SimpleCommand:
    """A program with its arguments and redirections, not yet expanded."""

    def __init__(self, *words: Word) -> None:
        self.words = list(words)
        self.redirects: list[tuple[str, Word]] = []


class Node(NamedTuple):
    """A node of a script's tree."""

    # `for`, `function` and `words` (those of a `case`) keep their heading in `command`.
    kind: Literal[
        "command", "words", "sequence", "chain", "&&", "||", "pipeline", "subshell", "not",
        "maybe", "while", "for", "function",
    ]  # fmt: skip
    children: Sequence[Node] = ()
    command: SimpleCommand = SimpleCommand()


def structure(skeleton: Sequence[str], commands: Sequence[SimpleCommand]) -> Node:
    """Parse a script's skeleton into a tree.

    `skeleton` holds keywords, operators and `cN`, which stands for `commands[N]`.
    """
    source = " ".join(skeleton).strip()
    if source == "c0":
        return Node("command", command=commands[0])
    root = _PARSER.parse(f"{source}\n".encode()).root_node
    if root.has_error:
        raise Unclear("is not valid bash")
    return _Converter(commands).convert(root, 0)


class _Converter:
    """The conversion of tree-sitter's tree of a skeleton to `Node`s."""

    def __init__(self, commands: Sequence[SimpleCommand]) -> None:
        self._commands = {f"c{index}".encode(): command for index, command in enumerate(commands)}

    def convert(self, node: tree_sitter.Node, depth: int) -> Node:
        if depth > 3 * MAX_NESTING:
            raise Unclear(TOO_DEEP)
        if node.type == "command":
            return Node("command", command=self._command(node))
        if node.type == "list":
            return self._chain(node, depth)
        body = self._statements(node, depth)
        match node.type:
            case "pipeline" | "subshell":
                return Node("pipeline" if node.type == "pipeline" else "subshell", body)
            case "negated_command":
                return Node("not", body)
            case "while_statement":
                return Node("while", body)
            case "for_statement" | "function_definition":
                heading = self._command(node.named_children[0])
                return Node("for" if node.type == "for_statement" else "function", body, heading)
            case "case_statement":
                subject = Node("words", command=self._command(node.named_children[0]))
                return Node("sequence", [subject, *body])
        return Node("sequence", body)

    def _statements(self, node: tree_sitter.Node, depth: int) -> list[Node]:
        always: list[Node] = []
        branches: list[list[Node]] = []
        for child in node.children:
            if child.type in ("then", "elif_clause", "else_clause", "case_item"):
                branches.append([])
            block = branches[-1] if branches else always
            if child.type == "&":
                block[-1:] = [Node("subshell", block[-1:])]
            elif child.is_named and child.type not in ("word", "variable_name", "extglob_pattern"):
                block.append(self.convert(child, depth + 1))
        return always + [Node("maybe", branch) for branch in branches]

    def _chain(self, node: tree_sitter.Node, depth: int) -> Node:
        """Convert `a && b && c` to one flat node, so that a long chain does not count as deep."""
        links = []
        while node.type == "list":
            node, operator, right = node.children
            kind: Literal["&&", "||"] = "&&" if operator.type == "&&" else "||"
            links.append(Node(kind, [self.convert(right, depth + 1)]))
        return Node("chain", [self.convert(node, depth + 1), *reversed(links)])

    def _command(self, node: tree_sitter.Node) -> SimpleCommand:
        if node.text not in self._commands:  # a stray `fi` or `done` reads as a command's name
            raise Unclear("is not valid bash")
        return self._commands[node.text]
