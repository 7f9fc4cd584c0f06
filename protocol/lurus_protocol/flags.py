"""The table of run options: each one's flag, its field in `session_start`, and how far it holds.

The daemon's parser, every client's parser, the options that a resumed session keeps and a batch's
state all derive from `OPTIONS`. Every command imports this module, so it must stay cheap to import.
"""

from __future__ import annotations

import argparse
import enum
import operator
import re

from lurus_protocol.errors import LurusError

TYPE_CHECKING = False  # `typing` itself is too slow for the start-up path
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any, Literal, NoReturn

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

    def _match_arguments_partial(
        self, actions: Sequence[argparse.Action], arg_strings_pattern: str
    ) -> list[int]:
        """Let an optional positional come after a flag, as in `rewind ID --dry-run 3`.

        Python 3.11 would leave it empty at the flag, which is an "O" in the pattern.
        """
        counts = super()._match_arguments_partial(actions, arg_strings_pattern)
        while counts[-1:] == [0] and arg_strings_pattern.startswith("O", sum(counts)):
            counts.pop()
        return counts


def count(text: str, least: int = 1) -> int:
    digits = text.lstrip("0") or "0"
    if not (
        text.isascii() and text.isdigit() and len(digits) <= 16 and least <= int(digits) < 2**53
    ):
        problem = f"{text!r} is not a whole number from {least} to {2**53 - 1}"
        raise argparse.ArgumentTypeError(problem)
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
        problem = f"give one variable's name alone, not {shown!r} or a value"
        raise argparse.ArgumentTypeError(problem)
    return text


def _command(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty. Give it a value")
    return text


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _all_words(texts: list[str]) -> list[str]:
    return _words(" ".join(texts))


class Holds(enum.Enum):
    """The reach of an option."""

    PROCESS = enum.auto()
    """For the process that is given the flag. It is no option of a session."""
    FIRST = enum.auto()
    """For the first session only."""
    EVERY = enum.auto()
    """For every session that this daemon opens. A later resume needs it again."""
    SETTING = enum.auto()
    """For every session, as one of the five settings, which have a precedence of their own."""
    KEPT = enum.auto()
    """For every session, and for its resumes and forks unless they are given another value."""


class Option:
    """A flag, and the field of a request that it stands for."""

    def __init__(
        self,
        flag: str,
        field: str = "",
        holds: Holds = Holds.PROCESS,
        *,
        convert: Callable[[Any], object] = lambda value: value,
        reads: Literal["text", "servers"] | None = None,
        accumulates: bool = False,
        **argument: Any,
    ) -> None:
        """Declare an option. `argument` is for argparse's `add_argument`.

        A `field` such as `permissions.deny` is a part of a group, and is replaced apart from the
        other parts. `convert` makes the field's value from the flag's. With `reads`, the flag names
        files, and the value is their content. A request's value replaces the flag's, unless the
        option `accumulates`.
        """
        self.flag, self.holds = flag, holds
        self.field, _, self.part = field.partition(".")
        self.convert, self.reads, self.accumulates = convert, reads, accumulates
        self.argument: dict[str, Any] = {"default": None, **argument}

    def get(self, fields: Mapping[str, Any]) -> Any:
        """Return the option's value among a request's fields, or None."""
        return fields.get(self.field, {}).get(self.part) if self.part else fields.get(self.field)

    def set(self, fields: dict[str, Any], value: object) -> None:
        if self.part:
            fields.setdefault(self.field, {})[self.part] = value
        else:
            fields[self.field] = value


# The order is that of `--help`. A batch's stored keys depend on the order of the KEPT ones.
OPTIONS = (
    Option("--model", "settings.model", Holds.SETTING, metavar="PROVIDER/NAME",
        help="the model; `local` needs no account"),
    Option("--fallback-model", "fallbackModels", Holds.KEPT, convert=_all_words, action="append",
        metavar="PROVIDER/NAME", help="go on with this model while that cannot answer; repeatable"),
    Option("--side-model", "sideModel", Holds.KEPT, metavar="PROVIDER/NAME",
        help="a cheaper model for summaries and the Explore agent"),
    Option("--mode", "settings.mode", Holds.SETTING, choices=("agent", "ask", "plan"),
        help="agent (default) edits and runs commands; ask only answers; plan proposes a plan"),
    Option("--thinking-mode", "settings.thinkingMode", Holds.SETTING, choices=("on", "off"),
        help="whether the model reasons first"),
    Option("--effort", "settings.effort", Holds.SETTING, choices=("low", "medium", "high", "max"),
        help="how hard the model reasons (default: high)"),
    Option("--max-mode", "settings.maxMode", Holds.SETTING, action=argparse.BooleanOptionalAction,
        help="use the model's whole context window and output limit"),
    Option("--resume", "resume", Holds.FIRST, metavar="ID",
        help="go on with a saved session"),
    Option("--continue", "resumeLatest", Holds.FIRST, action="store_true",
        help="go on with the project's latest session"),
    Option("--trust", "trust", Holds.EVERY, action="store_true",
        help="trust the project for this run"),
    Option("--no-project-config", "projectConfig", Holds.EVERY, convert=operator.not_,
        action="store_true", help="load nothing from the project"),
    Option("--add-dir", "addDirs", Holds.KEPT, action="append", metavar="DIR",
        help="treat DIR as part of the project; repeatable"),
    Option("--system-prompt", "systemPrompt", Holds.KEPT, metavar="TEXT",
        help="replace lurus's own instructions to the model"),
    Option("--system-prompt-file", "systemPrompt", Holds.KEPT, reads="text", metavar="FILE",
        help="the same, from a file"),
    Option("--append-system-prompt", "appendSystemPrompt", Holds.KEPT, metavar="TEXT",
        help="add to those instructions"),
    Option("--append-system-prompt-file", "appendSystemPrompt", Holds.KEPT, reads="text",
        metavar="FILE", help="the same, from a file"),
    Option("--tools", "builtinTools", Holds.KEPT, convert=_words, metavar="A,B",
        help="offer only these built-in tools, such as Read,Grep,Bash"),
    Option("--allow", "permissions.allow", Holds.KEPT, action="append", metavar="RULE",
        help="allow what RULE matches, such as 'Bash(npm test *)'; repeatable"),
    # It accumulates, so that no request can lift what the flags forbid.
    Option("--deny", "permissions.deny", Holds.KEPT, accumulates=True, action="append",
        metavar="RULE", help="forbid what RULE matches, such as 'Bash(git push *)'; repeatable"),
    Option("--allow-host", "allowHosts", Holds.KEPT, action="append", type=host_pattern,
        metavar="HOST", help="let commands reach HOST; *.example.com and * work"),
    Option("--pass-env", "passEnv", Holds.KEPT, action="append", type=variable_name,
        metavar="NAME", help="give commands this environment variable; repeatable"),
    Option("--approvals", "approvals", Holds.KEPT, choices=("ask", "sandboxed"),
        help="sandboxed runs edits and confined commands without asking"),
    Option("--web-search", "webSearch", Holds.KEPT, action=argparse.BooleanOptionalAction,
        help="let the model use its provider's own web search"),
    Option("--worktree", "worktree", Holds.KEPT, action="store_true",
        help="work in a copy of the checkout, until its changes are applied"),
    Option("--setup", "setup", Holds.KEPT, type=_command, metavar="COMMAND",
        help="run COMMAND, outside the sandbox, in each new worktree"),
    Option("--no-save", "save", Holds.EVERY, convert=operator.not_, action="store_true",
        help="leave nothing of the session on disk"),
    Option("--keep-alive", "keepAlive", Holds.EVERY, action="store_true",
        help="let the session go on when its client ends; resume it to attach again"),
    Option("--mcp-config", "mcpServers", Holds.KEPT, reads="servers", accumulates=True,
        action="append", metavar="FILE", help="add the MCP servers of a file like .mcp.json"),
    Option("--sandbox", choices=("auto", "off", "external"),
        help="external: this machine is disposable, so paths, installs and the network are open"),
    Option("--keep-jobs", "keepJobs", Holds.EVERY, action="store_true",
        help="with --sandbox external: leave background jobs running when the session ends"),
    Option("--require-sandbox", "requireSandbox", Holds.EVERY, action="store_true",
        help="refuse to start if files or the network would be wholly open"),
    Option("--no-persist", "persist", Holds.EVERY, convert=operator.not_, action="store_true",
        help="never save these settings as defaults (only --pipe saves them)"),
    Option("--approval-timeout", type=amount, metavar="SECONDS",
        help="deny an approval that is not answered in time"),
    Option("--from-pr", "fromPr", Holds.FIRST, type=count, metavar="N",
        help="attach pull request N's diff"),
    Option("--base", "base", Holds.FIRST, metavar="REF",
        help="the base for --from-pr (default: origin/main)"),
    Option("--record", metavar="FILE",
        help="save the model's answers for --model replay/FILE"),
    Option("--log-level", choices=("debug", "info", "warning", "error"),
        help="which log lines go to stderr (default: warning)"),
)  # fmt: skip

PIPE_OPTIONS = (
    Option("--pipe", action="store_true",
        help="be the daemon: speak JSON lines on stdin and stdout"),
    Option("--no-session", action="store_true",
        help="with --pipe: open no session at start"),
    Option("--unattended", "unattended", Holds.EVERY, action="store_true",
        help="with --pipe: tell the model that nobody is there to approve"),
    Option("--can-answer", "canAnswer", Holds.EVERY, action="store_true",
        help="with --pipe: the client answers the model's questions"),
)  # fmt: skip

SESSION_FLAGS = {option.flag: option.argument for option in OPTIONS}
PIPE_FLAGS = {option.flag: option.argument for option in PIPE_OPTIONS}
KEPT_FIELDS = tuple({option.field: None for option in OPTIONS if option.holds is Holds.KEPT})


def add_flags(parser: argparse._ActionsContainer, flags: dict[str, dict[str, Any]]) -> None:
    for flag, options in flags.items():
        parser.add_argument(flag, **options)


def flag_value(options: argparse.Namespace, flag: str) -> Any:
    """Return the value of a flag, or None if it was not given."""
    return getattr(options, flag[2:].replace("-", "_"), None)


def check_session_flags(options: argparse.Namespace) -> None:
    """Refuse the combinations of SESSION_FLAGS in which one would have no effect."""
    given = {flag for flag in SESSION_FLAGS if flag_value(options, flag) is not None}
    if {"--resume", "--continue"} <= given:
        raise LurusError("usage", "--resume and --continue each name a session. Give one.")
    for flag in sorted(given):
        if f"{flag}-file" in given:
            raise LurusError("usage", f"{flag} and {flag}-file each hold a text. Give one.")
    if "--no-save" in given and given & {"--resume", "--continue"}:
        raise LurusError("usage", "A saved session cannot go on with --no-save. Leave one out.")
    if {"--no-save", "--keep-alive"} <= given:
        raise LurusError("usage", "A kept session must be saved. Leave out --no-save.")
    if "--base" in given and "--from-pr" not in given:
        raise LurusError("usage", "--base only applies to --from-pr. Add --from-pr N.")


def daemon_arguments(options: argparse.Namespace, *, first_session: bool = True) -> list[str]:
    """Convert the SESSION_FLAGS among `options` back to arguments for the daemon.

    Without `first_session`, the daemon opens none, and is not given the flags that are for that.
    """
    arguments = [] if first_session else ["--no-session"]
    for option in OPTIONS:
        if option.holds is Holds.FIRST and not first_session:
            continue
        arguments += arguments_of(option.flag, flag_value(options, option.flag))
    return arguments


def arguments_of(flag: str, value: object) -> list[str]:
    """Convert a flag's parsed value back to its arguments."""
    if value is None:
        return []
    if isinstance(value, bool):
        return [flag if value else f"--no-{flag[2:]}"]
    if isinstance(value, float):
        return [f"{flag}={value:.9f}"]
    return [f"{flag}={each}" for each in (value if isinstance(value, list) else [value])]


def fields_of(given: argparse.Namespace, options: Iterable[Option]) -> Any:
    """Convert the flags that were `given` among `options` to the fields of a request."""
    fields: dict[str, Any] = {}
    for option in options:
        if option.field and (value := flag_value(given, option.flag)) is not None:
            option.set(fields, option.convert(value))
    return fields


def options_for(*holds: Holds) -> list[Option]:
    return [option for option in (*OPTIONS, *PIPE_OPTIONS) if option.holds in holds]


def settings_of(given: argparse.Namespace) -> Settings:
    """Return the settings that were given by flag."""
    settings: Settings = fields_of(given, options_for(Holds.SETTING)).get("settings", {})
    return settings


def replace_options(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> Any:
    """Return the `earlier` fields with the `later` ones in their place, a group's part by part."""
    merged = {**earlier, **later}
    for group in {option.field for option in OPTIONS if option.part} & merged.keys():
        merged[group] = earlier.get(group, {}) | later.get(group, {})
    return merged


def with_flags(flagged: Mapping[str, Any], requested: Mapping[str, Any]) -> Any:
    """Return the options of a `session_start`, completed by the fields of the daemon's flags."""
    merged = replace_options(flagged, requested)
    for option in (each for each in OPTIONS if each.accumulates):
        first, second = option.get(flagged), option.get(requested)
        if first is not None and second is not None:
            option.set(merged, first | second if isinstance(first, dict) else first + second)
    return merged
