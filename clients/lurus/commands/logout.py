"""`lurus logout`: forgets stored keys."""

import os

from lurus.commands.common import request_once
from lurus.shared import console
from lurus.shared.options import command_parser

_EXAMPLES = """
    lurus logout
    lurus logout anthropic
"""


def main(arguments: list[str]) -> int:
    parser = command_parser("logout", "Forget stored API keys.", _EXAMPLES)
    parser.add_argument("provider", nargs="?", metavar="PROVIDER", help="default: every provider")
    provider = parser.parse_args(arguments).provider
    request_once("logout", provider=provider)
    console.out(f"Logged out of {provider or 'every provider'}.")
    if os.environ.get("LURUS_API_KEY"):
        console.note("lurus: LURUS_API_KEY is set, and will still be used.")
    return 0
