"""Splitting a script into simple commands, and the skeleton of keywords and operators around."""

from __future__ import annotations

import re

from lurus_server.policy.shell.syntax import (
    MAX_COMMAND_CHARS,
    Node,
    SimpleCommand,
    Unclear,
    Word,
    WordPiece,
    structure,
)
from lurus_server.policy.shell.words import WORD_ENDS, WordReader

_BLANKS = r"(?>[ \t]|\\\n)*+(?:#[^\n]*)?"
_REDIRECT = r"(?:[0-9]+|\{\w+\})?(?:<<<|<<-?|<>|<&|>&|>>|>\||[<>](?!\())|&>>?"
_COMPOUND_START = r"\s*(?:[{!]|if|while|until|for|case)\s"
_WORD_END = r"(?=[ \t\n;&|()<>]|\Z)"


def parse(text: str) -> Node:
    if len(text) > MAX_COMMAND_CHARS:
        raise Unclear(f"is longer than {MAX_COMMAND_CHARS:,} characters")
    return Lexer(text).script()


class Skeleton:
    """A script's keywords and operators, with a name in place of each simple command."""

    def __init__(self) -> None:
        self.tokens: list[str] = []
        self.commands: list[SimpleCommand] = []
        self.open: list[int] = []  # where each unfinished compound command starts in `tokens`

    def name(self, command: SimpleCommand) -> str:
        self.commands.append(command)
        return f"c{len(self.commands) - 1}"

    def begin(self, *tokens: str) -> None:
        self.open.append(len(self.tokens))
        self.tokens += tokens

    def after_list(self, keyword: str) -> None:
        """Add the separator that tree-sitter wants in `fi }` and `) then`, where bash does not."""
        if keyword != ")" and self.tokens and self.tokens[-1] in ("fi", "done", "esac", "}", ")"):
            self.tokens.append(";")
        self.tokens.append(keyword)


class Lexer(WordReader):
    """A reader of whole scripts, which builds their skeleton as it goes."""

    def __init__(self, text: str, depth: int = 0) -> None:
        super().__init__(text, depth)
        self._documents: list[tuple[str, Word]] = []  # their bodies follow the next newline
        self._in_substitution = False

    def script(self, *, nested: bool = False) -> Node:
        skeleton = Skeleton()
        outer, self._documents = self._documents, []
        outer_substitution = self._in_substitution
        self._in_substitution = outer_substitution or nested
        while self._more():
            if nested and not skeleton.open and self.take(r"\)"):
                break
            if not (self._operator(skeleton) or self._keyword(skeleton)):
                self._simple(skeleton)
        else:
            if nested:
                raise Unclear("lacks a closing )")
        self._in_substitution = outer_substitution
        for _, body in self._documents:
            body.clear()
        self._documents = outer
        return structure(skeleton.tokens, skeleton.commands)

    def _more(self) -> bool:
        self.count()
        self.take(_BLANKS)
        return self.at < len(self.text)

    def _newline(self) -> bool:
        if not self.take(r"\n"):
            return False
        documents, self._documents = self._documents, []
        for operator, word in documents:
            word[:] = self._document(operator, word)
        return True

    def _operator(self, skeleton: Skeleton) -> bool:
        if self._newline():
            if skeleton.tokens and skeleton.tokens[-1] not in ("\n", "&&", "||", "|", ";", "&"):
                skeleton.tokens.append("\n")
        elif self.take(r";;&?|;&"):
            skeleton.tokens.append(";;")
            self._patterns(skeleton)
        elif operator := self.take(r"&&|\|\||\|&?|;|&(?!>)"):
            skeleton.tokens.append("|" if operator == "|&" else operator)
        elif self.peek("((") and (sum_ := self.arithmetic()):
            command = SimpleCommand([WordPiece("text", "test")], [sum_])
            skeleton.tokens.append(skeleton.name(self._rest(command)))
        elif self.take(r"\("):
            skeleton.begin("(")
        elif self.take(r"\)"):
            self._end(skeleton, ")")
        else:
            return False
        return True

    def _keyword(self, skeleton: Skeleton) -> bool:
        start = self.at
        keyword = self.take(rf"(?:[a-z]+|[{{}}!]|\[\[){_WORD_END}")
        match keyword:
            case "if" | "while" | "until" | "{":
                skeleton.begin(keyword)
            case "then" | "elif" | "else" | "do":
                skeleton.after_list(keyword)
            case "fi" | "done" | "esac" | "}":
                self._end(skeleton, keyword)
            case "!":  # tree-sitter takes no `!` before a compound command
                if not re.compile(_COMPOUND_START).match(self.text, self.at):
                    skeleton.tokens.append(keyword)
            case "time":
                self.take(rf"[ \t]+-p{_WORD_END}")
            case "for" | "select" | "case" | "function":
                self._heading(skeleton, keyword)
            case "[[":
                skeleton.tokens.append(skeleton.name(self._condition()))
            case _:
                self.at = start
                return False
        return True

    def _heading(self, skeleton: Skeleton, keyword: str) -> None:
        heading = SimpleCommand()
        name = skeleton.name(heading)
        self._more()
        sum_ = self.arithmetic() if self.peek("((") else None
        heading.words = [[WordPiece("text", "_")], [sum_]] if sum_ else [self.word()]
        if keyword == "function":
            self.take(r"[ \t]*\([ \t]*\)")
            skeleton.tokens += [name, "()"]
            return
        listed = self.take(rf"\s*in{_WORD_END}")
        if keyword == "case":
            skeleton.begin("case", name, "in")
            self._patterns(skeleton)
            return
        if listed:
            self._rest(heading)
        elif not sum_:
            heading.words.append([WordPiece("variable", "@")])
        self.take(r"[ \t]*;")
        skeleton.begin("for", name, ";")

    def _patterns(self, skeleton: Skeleton) -> None:
        """Read up to the `)` of a branch of `case`, unless `esac` comes first."""
        while self._more() and self._newline():
            pass
        if self.take(rf"esac{_WORD_END}"):
            self._end(skeleton, "esac")
            return
        if not skeleton.open or skeleton.tokens[skeleton.open[-1]] != "case":
            raise Unclear("has a ;; outside of a case")
        heading = skeleton.commands[int(skeleton.tokens[skeleton.open[-1] + 1][1:])]
        self.take(r"\(")
        while self._more() and not self.take(r"\)"):
            if not self.take(r"\|"):
                heading.words.append(self._required_word())
        skeleton.tokens.append("x)")

    def _end(self, skeleton: Skeleton, closer: str) -> None:
        if not skeleton.open:
            raise Unclear(f"has a stray {closer}")
        start = skeleton.open.pop()
        skeleton.after_list(closer)
        command = SimpleCommand()
        while self._more() and self._redirect(command):
            pass
        if command.redirects:  # they are opened before the compound command runs
            skeleton.tokens[start:start] = ["{", skeleton.name(command), ";"]
            skeleton.tokens += [";", "}"]

    def _condition(self) -> SimpleCommand:
        command = SimpleCommand([WordPiece("text", "[[", True)])
        while not (self._more() and self.take(rf"\]\]{_WORD_END}")):
            if self.peek("<(", ">(") or not self.take(r"[\n&|()<>]"):
                command.words.append(self._required_word())
        return self._rest(command)

    def _simple(self, skeleton: Skeleton) -> None:
        command = self._rest(SimpleCommand())
        skeleton.tokens.append(skeleton.name(command))
        if len(command.words) == 1 and self.take(r"\([ \t]*\)"):
            skeleton.tokens.append("()")

    def _rest(self, command: SimpleCommand) -> SimpleCommand:
        while self._more():
            if self._redirect(command):
                continue
            if self.text[self.at] in WORD_ENDS and not self.peek("<(", ">("):
                break
            word = self.word()
            if self.text[self.at - 1] == "=" and self.take(r"\("):
                word += self._array()
            command.words.append(word)
        return command

    def _array(self) -> Word:
        pieces: Word = []
        while not (self._more() and self.take(r"\)")):
            if not self._newline():
                pieces += [*self._required_word(), WordPiece("text", " ", True)]
        return pieces[:-1]

    def _redirect(self, command: SimpleCommand) -> bool:
        operator = self.take(_REDIRECT)
        if not operator:
            return False
        operator = operator.rpartition("}")[2].lstrip("0123456789")
        self._more()
        word = self._required_word()
        command.redirects.append((operator, word))
        if operator in ("<<", "<<-"):
            self._documents.append((operator, word))
        return True

    def _required_word(self) -> Word:
        if word := self.word():
            return word
        raise Unclear("is not valid bash")

    def _document(self, operator: str, delimiter: Word) -> Word:
        if any(piece.kind != "text" for piece in delimiter):
            raise Unclear("ends a here-document with a word that is not plain text")
        literal = any(piece.quoted for piece in delimiter)
        name = re.escape("".join(piece.text for piece in delimiter))
        indent = r"\t*" if operator == "<<-" else ""
        ending = r"(?:\n|\Z|(?=\)))" if self._in_substitution else r"(?:\n|\Z)"
        end = re.compile(rf"(?m)^{indent}{name}{ending}").search(self.text, self.at)
        body = self.text[self.at : end.start() if end else None]
        self.at = end.end() if end else len(self.text)
        if literal:
            return [WordPiece("text", body, True)]
        # Bash joins continued lines first, which can hide the last line or make up an earlier one.
        joined = re.sub(r"(\\\\)|\\\n", r"\1", body)
        if joined != body and re.search(rf"(?m)^{indent}{name}$|[^\n]\Z", joined):
            raise Unclear("continues a line into the end of a here-document")
        return self.quoted_word(body)
