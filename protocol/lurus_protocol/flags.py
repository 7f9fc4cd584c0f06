"""Declares the daemon's flags, which clients accept too and pass on."""

from __future__ import annotations

import argparse
import re

from lurus_protocol.errors import LurusError

TYPE_CHECKING = False  # `typing` itself is too slow for the start-up path
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any, NoReturn

    from lurus_protocol.common import Settings

DEFAULT_SETTINGS: Settings = {
    "mode": "agent",
    "thinkingMode": "on",
    "effort": "high",
    "maxMode": False,
}


class Parser(argparse.ArgumentParser):
    """A parser that raises a `usage` error where argparse would print and exit with 2."""

    def __init__(self, *args: Any, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(*args, **{"allow_abbrev": False, **options})

    def error(self, message: str) -> NoReturn:
        raise LurusError("usage", f"{message}. See `{self.prog} --help`.")


def count(text: str) -> int:
    digits = text.lstrip("0")
    if not (text.isascii() and text.isdigit() and 0 < len(digits) <= 16 and int(digits) < 2**53):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {2**53 - 1}")
    return int(digits)


def amount(text: str) -> float:
    if not (text.isascii() and text.replace(".", "", 1).isdigit() and 0 < float(text) < 2**53):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0, such as 30 or 0.5")
    return float(text)


def host_pattern(text: str) -> str:
    if not re.fullmatch(
        r"\*|(\*\.)?[\w.-]{1,253}|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:]*", text, re.A
    ):
        problem = "is not a host such as example.com or *.example.com, without scheme, port or path"
        raise argparse.ArgumentTypeError(f"{text!r} {problem}")
    return text


def variable_name(text: str) -> str:
    if not (text.isascii() and text.isidentifier()):
        shown = text.partition("=")[0]  # the rest may be a secret
        raise argparse.ArgumentTypeError(
            f"give one variable's name alone, not {shown!r} or a value"
        )
    return text


def _switch(help_: str) -> dict[str, Any]:
    return {"action": "store_true", "default": None, "help": help_}


SESSION_FLAGS: dict[str, dict[str, Any]] = {
    "--model": {"metavar": "PROVIDER/NAME", "help": "the model; `local` needs no account"},
    "--mode": {
        "choices": ("agent", "ask", "plan"),
        "help": "agent (default) edits and runs commands; ask only answers; plan proposes a plan",
    },
    "--thinking-mode": {"choices": ("on", "off"), "help": "whether the model reasons first"},
    "--effort": {
        "choices": ("low", "medium", "high", "max"),
        "help": "how hard the model reasons (default: high)",
    },
    "--max-mode": {
        "action": argparse.BooleanOptionalAction,
        "help": "use the model's whole context window and output limit",
    },
    "--resume": {"metavar": "ID", "help": "go on with a saved session"},
    "--continue": _switch("go on with the project's latest session"),
    "--trust": _switch("trust the project for this run"),
    "--no-project-config": _switch("load nothing from the project"),
    "--add-dir": {
        "action": "append",
        "metavar": "DIR",
        "help": "treat DIR as part of the project; repeatable",
    },
    "--system-prompt": {"metavar": "TEXT", "help": "replace lurus's own instructions to the model"},
    "--system-prompt-file": {"metavar": "FILE", "help": "the same, from a file"},
    "--append-system-prompt": {"metavar": "TEXT", "help": "add to those instructions"},
    "--append-system-prompt-file": {"metavar": "FILE", "help": "the same, from a file"},
    "--tools": {
        "metavar": "A,B",
        "help": "offer only these built-in tools, such as Read,Grep,Bash",
    },
    "--allow": {
        "action": "append",
        "metavar": "RULE",
        "help": "allow what RULE matches, such as 'Bash(npm test *)'; repeatable",
    },
    "--deny": {
        "action": "append",
        "metavar": "RULE",
        "help": "forbid what RULE matches, such as 'Bash(git push *)'; repeatable",
    },
    "--mcp-config": {
        "action": "append",
        "metavar": "FILE",
        "help": "add the MCP servers of a file like .mcp.json",
    },
    "--web-search": {
        "action": argparse.BooleanOptionalAction,
        "help": "let the model use its provider's own web search",
    },
    "--no-save": _switch("leave nothing of the session on disk"),
    "--allow-host": {
        "action": "append",
        "type": host_pattern,
        "metavar": "HOST",
        "help": "let commands reach HOST; *.example.com and * work",
    },
    "--sandbox": {
        "choices": ("auto", "off", "external"),
        "help": "external: this machine is disposable, so paths, installs and the network are open",
    },
    "--pass-env": {
        "action": "append",
        "type": variable_name,
        "metavar": "NAME",
        "help": "give commands this environment variable; repeatable",
    },
    "--require-sandbox": _switch("refuse to start without a working sandbox"),
    "--no-persist": _switch("never save these settings as defaults (only --pipe saves them)"),
    "--approvals": {
        "choices": ("ask", "sandboxed"),
        "help": "sandboxed runs edits and confined commands without asking",
    },
    "--approval-timeout": {
        "type": amount,
        "metavar": "SECONDS",
        "help": "deny an approval that is not answered in time",
    },
    "--from-pr": {"type": count, "metavar": "N", "help": "attach pull request N's diff"},
    "--base": {"metavar": "REF", "help": "the base for --from-pr (default: origin/main)"},
    "--record": {"metavar": "FILE", "help": "save the model's answers for --model replay/FILE"},
    "--log-level": {
        "choices": ("debug", "info", "warning", "error"),
        "help": "which log lines go to stderr (default: warning)",
    },
}

PIPE_FLAGS: dict[str, dict[str, Any]] = {
    "--pipe": _switch("be the daemon: speak JSON lines on stdin and stdout"),
    "--no-session": _switch("with --pipe: open no session at start"),
    "--unattended": _switch("with --pipe: tell the model that nobody is there to approve"),
    "--can-answer": _switch("with --pipe: the client answers the model's questions"),
}


def add_flags(
    parser: argparse._ActionsContainer,
    flags: dict[str, dict[str, Any]],
    without: Collection[str] = (),
) -> None:
    for flag, options in flags.items():
        if flag not in without:
            parser.add_argument(flag, **options)


def flag_value(options: argparse.Namespace, flag: str) -> Any:
    """Return the value of a flag, or None if it was not given."""
    return getattr(options, flag[2:].replace("-", "_"), None)


def check_session_flags(options: argparse.Namespace) -> None:
    """Refuse the combinations of SESSION_FLAGS in which one would have no effect."""
    given = {flag for flag in SESSION_FLAGS if flag_value(options, flag) is not None}
    if {"--resume", "--continue"} <= given:
        raise LurusError("usage", "--resume and --continue each name a session. Give one.")
    for flag in ("--system-prompt", "--append-system-prompt"):
        if {flag, f"{flag}-file"} <= given:
            raise LurusError("usage", f"{flag} and {flag}-file each hold a text. Give one.")
    if "--no-save" in given and given & {"--resume", "--continue"}:
        raise LurusError("usage", "A saved session cannot go on with --no-save. Leave one out.")
    if "--base" in given and "--from-pr" not in given:
        raise LurusError("usage", "--base only applies to --from-pr. Add --from-pr N.")


def daemon_arguments(options: argparse.Namespace) -> list[str]:
    """Convert the SESSION_FLAGS among `options` back to arguments for the daemon."""
    arguments = []
    for flag in SESSION_FLAGS:
        value = flag_value(options, flag)
        if isinstance(value, bool):
            arguments.append(flag if value else f"--no-{flag[2:]}")
        elif isinstance(value, float):
            arguments.append(f"{flag}={value:.9f}")
        elif value is not None:
            values = value if isinstance(value, list) else [value]
            arguments += [f"{flag}={each}" for each in values]
    return arguments


def settings_of(options: argparse.Namespace) -> Settings:
    """Return the settings that were given by flag."""
    flags = {
        "model": "--model",
        "mode": "--mode",
        "thinkingMode": "--thinking-mode",
        "effort": "--effort",
        "maxMode": "--max-mode",
    }
    given: Any = {name: flag_value(options, flag) for name, flag in flags.items()}
    settings: Any = {name: value for name, value in given.items() if value is not None}
    return settings  # type: ignore[no-any-return]
