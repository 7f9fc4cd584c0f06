"""Tells whether an edit has broken a file's syntax, for the formats whose parsers we have."""

from __future__ import annotations

import re
import sys
import warnings
from typing import TYPE_CHECKING

from lurus_server.tools.files import BOM

if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path

MAX_CHECKED_CHARS = 500_000  # the parsers hold the interpreter's lock
_JSON_WITH_COMMENTS = r"/(\.vscode/.*|[jt]sconfig[^/]*|\.?devcontainer|\.eslintrc)\.json$"

warnings.filterwarnings("ignore", module="<edited>")  # on escapes in the user's strings


def syntax_warning(path: Path, before: str | None, after: str) -> str:
    """Return a sentence for the model, or "". A file that did not parse before gets none."""
    language, check = _CHECKS.get(path.suffix.lower(), ("", None))
    if not check or len(after) > MAX_CHECKED_CHARS or not after.strip():
        return ""
    if not (problem := _problem(check, after)) or re.search(_JSON_WITH_COMMENTS, str(path)):
        return ""
    if before and before.strip():
        # It may be a template, or in a dialect or version that our parser does not know.
        if len(before) > 2 * MAX_CHECKED_CHARS or _problem(check, before):
            return ""
    elif check is not _python and re.search(r"\{\{ ?[\w.-]|\{%|<%", after):
        return ""
    return f"Warning: {path.name} does not parse as {language} now: {problem}."


def _problem(check: Callable[[str], str], text: str) -> str:
    try:
        return check(text.removeprefix(BOM))
    except (RecursionError, MemoryError, ValueError):  # beyond the parser, so nothing is known
        return ""


def _python(text: str) -> str:
    import ast

    try:
        ast.parse(text, "<edited>")
    except SyntaxError as error:
        return f"{error.msg} (line {error.lineno})"
    return ""


def _json(text: str) -> str:
    import json

    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return f"{error.msg} (line {error.lineno})"
    return ""


def _toml(text: str) -> str:
    import tomllib

    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        return str(error)
    return ""


def _yaml(text: str) -> str:
    import yaml

    try:
        # Events alone: a tag such as `!Ref` is no fault of syntax.
        for _ in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            pass
    except yaml.MarkedYAMLError as error:
        return f"{error.problem} (line {error.problem_mark.line + 1 if error.problem_mark else 1})"
    except yaml.YAMLError:
        return "it holds a control character"
    return ""


def _xml(text: str) -> str:
    from xml.parsers import expat

    try:
        expat.ParserCreate().Parse(text, True)
    except expat.ExpatError as error:
        return f"{expat.ErrorString(error.code)} (line {error.lineno})"
    return ""


_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
_CHECKS: dict[str, tuple[str, Callable[[str], str]]] = {
    **dict.fromkeys((".py", ".pyi"), (_PYTHON, _python)),
    **dict.fromkeys((".json", ".ipynb"), ("JSON", _json)),
    ".toml": ("TOML", _toml),
    **dict.fromkeys((".yaml", ".yml"), ("YAML", _yaml)),
    **dict.fromkeys((".xml", ".svg", ".csproj", ".xaml"), ("XML", _xml)),
}
