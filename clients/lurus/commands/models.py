"""`lurus models`: lists a provider's models."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from lurus.client.core import request_of
from lurus.commands.common import add_json_flag, connect, print_result, table
from lurus.shared import console
from lurus.shared.options import command_parser

if TYPE_CHECKING:
    from lurus_protocol.requests import ModelEntry

_DESCRIPTION = """\
List a provider's chat models, as --model takes them.
A terminal and --json also get each one's window, prices, images and efforts."""

_EXAMPLES = """
    lurus models
    lurus models openrouter --json
"""


def main(arguments: list[str]) -> int:
    parser = command_parser("models", _DESCRIPTION, _EXAMPLES)
    parser.add_argument(
        "provider", nargs="?", metavar="PROVIDER", help="default: that of the default model"
    )
    add_json_flag(parser)
    options = parser.parse_args(arguments)
    request = request_of("models", provider=options.provider)
    with connect() as connection:
        models: list[ModelEntry] = list(connection.paged(request, "details"))
    names = [model["name"] for model in models]
    if models and os.isatty(console.STDOUT):
        rows = [["MODEL", "WINDOW", "$/M IN", "$/M OUT", "IMAGES", "EFFORTS"], *map(_row, models)]
    else:
        rows = [[name] for name in names]
    result = {"models": names, "details": models}
    print_result(options, result, table(rows), "The provider lists no models.")
    return 0


def _row(model: ModelEntry) -> list[str]:
    window, prices = model["contextWindow"], model["prices"]
    return [
        model["name"],
        f"{window:,}" if window else "?",
        f"{prices['input']:g}" if prices else "?",
        f"{prices['output']:g}" if prices else "?",
        {True: "yes", False: "no", None: "?"}[model["vision"]],
        " ".join(model["efforts"]),
    ]
