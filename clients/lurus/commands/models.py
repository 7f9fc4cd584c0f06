"""`lurus models`: lists a provider's models."""

from lurus.commands.common import add_json_flag, connect, table
from lurus.shared import console
from lurus.shared.options import command_parser

_EXAMPLES = """
    lurus models
    lurus models openrouter --json
"""


def main(arguments: list[str]) -> int:
    parser = command_parser("models", "List a provider's models, as --model takes them.", _EXAMPLES)
    parser.add_argument(
        "provider", nargs="?", metavar="PROVIDER", help="default: that of the default model"
    )
    add_json_flag(parser)
    options = parser.parse_args(arguments)
    provider = {} if options.provider is None else {"provider": options.provider}
    with connect() as connection:
        models = list(connection.paged({"type": "models", **provider}, "models"))
    if options.json:
        console.out_json({"models": models})
    elif models:
        console.out(table([[name] for name in models]))
    else:
        console.note("The provider lists no models.")
    return 0
