"""Builds the commands' parsers, and converts flags to a prompt's options."""

from __future__ import annotations

import argparse
import io
import os

from lurus_protocol.errors import LurusError
from lurus_protocol.flags import Parser, amount, count, flag_value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from lurus_protocol.requests import PromptOptions

MAX_SCHEMA_BYTES = 1024 * 1024

PROMPT_FLAGS: dict[str, dict[str, Any]] = {
    "--max-turns": {"type": count, "metavar": "N", "help": "cap model requests, retries included"},
    "--timeout": {"type": amount, "metavar": "SECONDS", "help": "cap the prompt's running time"},
    "--max-cost": {"type": amount, "metavar": "USD", "help": "cap the prompt's cost"},
    "--json-schema": {"metavar": "FILE", "help": "the answer must fit this schema, a file or JSON"},
    "--schema-mode": {
        "choices": ("enforce", "guide"),
        "help": "guide shows the schema to the model and checks nothing (default: enforce)",
    },
    "--verify": {"metavar": "COMMAND", "help": "the work is done only when COMMAND passes"},
}

_PLAIN_FIELDS = {
    "--max-turns": "maxTurns",
    "--timeout": "timeoutSeconds",
    "--max-cost": "maxCostUsd",
    "--verify": "verify",
}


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
    """Return a function that adds a `lurus COMMAND ACTION`, whose handler becomes `options.run`."""
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(name: str, run: Callable[..., int], purpose: str, *aliases: str) -> Parser:
        action = actions.add_parser(
            name, aliases=aliases, help=purpose, description=purpose, formatter_class=_Formatter
        )
        action.set_defaults(run=run)
        return action

    return add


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


def prompt_options(options: argparse.Namespace, warn: Callable[[str], None]) -> PromptOptions:
    """Convert the PROMPT_FLAGS among `options` to fields of a prompt. Reads the schema file."""
    given = {field: flag_value(options, flag) for flag, field in _PLAIN_FIELDS.items()}
    fields: Any = {field: value for field, value in given.items() if value is not None}
    if options.json_schema is not None:
        try:
            fields["jsonSchema"] = read_schema(options.json_schema)
            fields["schemaMode"] = options.schema_mode or "enforce"
        except LurusError as error:
            if options.schema_mode != "guide":
                raise
            warn(f"{error.message} Going on without a schema.")
    return fields  # type: ignore[no-any-return]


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
