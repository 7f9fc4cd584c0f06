"""Builds the commands' parsers, and converts flags to a prompt's options."""

from __future__ import annotations

import argparse
import io
import os

from lurus_protocol.errors import LurusError
from lurus_protocol.flags import Option, Parser, amount, count, fields_of, flag_value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from lurus_protocol.requests import PromptOptions

MAX_SCHEMA_BYTES = 1024 * 1024
MAX_ATTEMPTS = 32

_PROMPT_OPTIONS = (
    Option("--literal", "literal", action="store_true",
        help="expand no /command or @path, as for text that others wrote"),
    Option("--max-turns", "maxTurns", type=count, metavar="N",
        help="cap model requests, retries included"),
    Option("--timeout", "timeoutSeconds", type=amount, metavar="SECONDS",
        help="cap the prompt's running time"),
    Option("--max-cost", "maxCostUsd", type=amount, metavar="USD",
        help="cap the prompt's cost"),
    # These two get their fields in `prompt_options`, since the schema may be unusable.
    Option("--json-schema", metavar="FILE",
        help="the answer must fit this schema, a file or JSON"),
    Option("--schema-mode", choices=("enforce", "guide"),
        help="guide shows the schema to the model and checks nothing (default: enforce)"),
    Option("--verify", "verify", metavar="COMMAND",
        help="the work is done only when COMMAND passes"),
    Option("--verify-tries", "verifyTries", type=lambda text: count(text, least=0), metavar="N",
        help="how often a failed --verify goes back to the model (default: 3)"),
)  # fmt: skip

PROMPT_FLAGS = {option.flag: option.argument for option in _PROMPT_OPTIONS}


def _attempts(text: str) -> int:
    if (number := count(text)) > MAX_ATTEMPTS:
        raise argparse.ArgumentTypeError(f"it may be at most {MAX_ATTEMPTS}")
    return number


ATTEMPTS_FLAG = {
    "--attempts": {
        "type": _attempts,
        "metavar": "N",
        "help": "try N times side by side, and apply the best that passes --verify",
    }
}
_NOT_WITH_ATTEMPTS = {
    "--resume": "each attempt is a new session",
    "--continue": "each attempt is a new session",
    "--no-save": "the attempts are kept as sessions",
    "--detach": "the command must stay, to choose among the attempts",
    "--keep-alive": "the command must stay, to choose among the attempts",
    "--keep-jobs": "an attempt's jobs end with it",
}

JSON_FORMATS = ("json", "stream-json")
_OUTCOME_OPTIONS = (
    Option("--fail-on-denied", action="store_true", help="exit 1 if any action was denied"),
    Option("--quiet", action="store_true", help="no tool calls or cost on stderr"),
)
OUTCOME_FLAGS = {option.flag: option.argument for option in _OUTCOME_OPTIONS}


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # Left to find the width itself, argparse imports shutil on every run, help or not.
        columns = os.get_terminal_size(1).columns if os.isatty(1) else 0
        super().__init__(prog, max_help_position=32, width=min(columns or 100, 100) - 2)


def command_parser(name: str, description: str, examples: str, **options: Any) -> Parser:
    """Make the parser of `lurus NAME`. `examples` has one command on each line."""
    lines = "".join(f"\n  {line.strip()}" for line in examples.strip().splitlines())
    return Parser(
        prog=f"lurus {name}",
        description=description,
        epilog=f"examples:{lines}",
        formatter_class=_Formatter,
        **options,
    )


def add_actions(parser: Parser) -> Callable[..., Parser]:
    """Return a function that adds a `lurus COMMAND ACTION`, whose handler becomes `options.run`.

    A handler returns the exit code, or None for 0.
    """
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(name: str, run: Callable[..., int | None], purpose: str, *aliases: str) -> Parser:
        action = actions.add_parser(
            name, aliases=aliases, help=purpose, description=purpose, formatter_class=_Formatter
        )
        action.set_defaults(run=run)
        return action

    return add


def given_id(text: str) -> str:
    """Refuse the empty id that a script has after `id=$(lurus chat --detach …)` has failed."""
    if not text:
        raise argparse.ArgumentTypeError("it is empty. `lurus sessions` lists the ids")
    return text


def add_output_format(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "-o",
        "--output-format",
        choices=("text", *JSON_FORMATS),
        help="the answer alone (default), or every event as a line of JSON",
    )


def with_action(arguments: list[str], default: str) -> list[str]:
    """Put the `default` action first, unless the arguments name one or ask for help."""
    if arguments and (not arguments[0].startswith("-") or arguments[0] in ("-h", "--help")):
        return arguments
    return [default, *arguments]


def check_prompt_flags(options: argparse.Namespace) -> None:
    """Refuse the PROMPT_FLAGS that could have no effect. Call it before the daemon starts."""
    if options.schema_mode and options.json_schema is None:
        raise LurusError("usage", "--schema-mode only applies to --json-schema. Add that flag.")
    if options.verify is not None and not options.verify.strip():
        raise LurusError("usage", "--verify is empty. Give it a command, such as `pytest -q`.")
    if options.verify_tries is not None and options.verify is None:
        raise LurusError("usage", "--verify-tries only applies to --verify. Add that flag.")


def check_attempts(options: argparse.Namespace, verify: str | None, mode: str | None) -> None:
    """Refuse the attempts at a prompt with that check and mode, if the flags cannot serve them."""
    if not verify:
        problem = "--attempts needs --verify, by which it chooses among them."
        raise LurusError("usage", f"{problem} Add a check, such as --verify 'pytest -q'.")
    if mode not in (None, "agent"):
        problem = f"--attempts chooses among changes, and {mode} mode makes none."
        raise LurusError("usage", f"{problem} Leave it out, or pass --mode agent.")
    for flag, reason in _NOT_WITH_ATTEMPTS.items():
        if flag_value(options, flag) is not None:
            raise LurusError("usage", f"{flag} does not go with --attempts: {reason}.")


def prompt_options(options: argparse.Namespace, warn: Callable[[str], None]) -> PromptOptions:
    """Convert the PROMPT_FLAGS among `options` to fields of a prompt. Reads the schema file."""
    fields: PromptOptions = fields_of(options, _PROMPT_OPTIONS)
    if options.json_schema is not None:
        try:
            fields["jsonSchema"] = read_schema(options.json_schema)
            fields["schemaMode"] = options.schema_mode or "enforce"
        except LurusError as error:
            if options.schema_mode != "guide":
                raise
            warn(f"{error.message} Going on without a schema.")
    return fields


def read_schema(path: str) -> dict[str, Any] | bool:
    """Read the JSON in a schema file, or given in its place. The daemon judges the schema."""
    from lurus_protocol import codec

    inline = path.lstrip().startswith("{") and not os.path.exists(path)
    name = "in --json-schema" if inline else path

    def unusable(cause: str) -> LurusError:
        return LurusError("invalid_schema", f"Cannot use the schema {name}: {cause}.")

    try:
        with io.BytesIO(os.fsencode(path)) if inline else open(path, "rb") as file:
            data = file.read(MAX_SCHEMA_BYTES + 1)
        if len(data) > MAX_SCHEMA_BYTES:
            raise unusable(f"it is over {MAX_SCHEMA_BYTES >> 20} MiB")
        schema = codec.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise unusable(f"{error.strerror}") from None
    except UnicodeDecodeError:
        raise unusable("it is not saved as UTF-8") from None
    except ValueError as error:
        raise unusable(f"it is not valid JSON ({error})") from None
    if not isinstance(schema, dict | bool):
        raise unusable('a schema is a JSON object, such as {"type": "object"}')
    if codec.too_deep(schema):
        raise unusable(f"it nests deeper than {codec.MAX_DEPTH} levels")
    return schema
