"""Tells whether an edit has broken a file's syntax, for the formats whose parsers we have."""

from __future__ import annotations

import ast
import json
import re
import sys
import tomllib
import warnings
from collections.abc import Callable
from pathlib import Path
from xml.parsers import expat

from lurus_server.tools.files.view import BOM

MAX_CHECKED_CHARS = 500_000  # the parsers hold the interpreter's lock
_JSON_WITH_COMMENTS = r"/(\.vscode/.*|[jt]sconfig[^/]*|\.?devcontainer|\.eslintrc)\.json$"

warnings.filterwarnings("ignore", module="<edited>")  # on escapes in the user's strings


class _BadYaml(Exception):
    """A fault in a YAML text, in a form that can be caught without loading that library."""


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


def _problem(check: Callable[[str], object], text: str) -> str:
    try:
        check(text.removeprefix(BOM))
    except (SyntaxError, json.JSONDecodeError) as error:
        return f"{error.msg} (line {error.lineno})"
    except expat.ExpatError as error:
        return f"{expat.ErrorString(error.code)} (line {error.lineno})"
    except (tomllib.TOMLDecodeError, _BadYaml) as error:
        return str(error)
    except (RecursionError, MemoryError, ValueError):
        pass  # it is beyond the parser, so nothing is known
    return ""


def _python(text: str) -> None:
    ast.parse(text, "<edited>")


def _xml(text: str) -> None:
    expat.ParserCreate().Parse(text, True)


def _yaml(text: str) -> None:
    import yaml  # slow to load

    try:
        # Events alone: a tag such as `!Ref` is no fault of syntax.
        for _ in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            pass
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise _BadYaml(f"{error.problem} (line {line})") from None
    except yaml.YAMLError:
        raise _BadYaml("it holds a control character") from None


_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
_CHECKS: dict[str, tuple[str, Callable[[str], object]]] = {
    **dict.fromkeys((".py", ".pyi"), (_PYTHON, _python)),
    **dict.fromkeys((".json", ".ipynb"), ("JSON", json.loads)),
    ".toml": ("TOML", tomllib.loads),
    **dict.fromkeys((".yaml", ".yml"), ("YAML", _yaml)),
    **dict.fromkeys((".xml", ".svg", ".csproj", ".xaml"), ("XML", _xml)),
}
