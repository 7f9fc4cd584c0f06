"""`lurus login`: stores a key and a default model. A first terminal chat shares its dialogue."""

from __future__ import annotations

import getpass
import os
from typing import TYPE_CHECKING

from lurus.client.blocking import BlockingConnection
from lurus.commands.common import ask, can_ask, confirm, connect, table
from lurus.shared import console
from lurus.shared.options import command_parser
from lurus.shared.stdin import WAIT_SECONDS, arrives, read_stdin
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.requests import ProviderEntry, StatusReport

_DESCRIPTION = """\
Store a provider's API key, in a file that only you can read, and a default model.
The key is read from a hidden prompt or, without a terminal, from stdin."""

_EXAMPLES = """
    lurus login
    printenv ANTHROPIC_API_KEY | lurus login anthropic
    lurus login openai-chat --base-url http://localhost:8000/v1 --model my-model
    lurus login local
"""


def main(arguments: list[str]) -> int:
    parser = command_parser("login", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("provider", nargs="?", metavar="PROVIDER", help="such as anthropic")
    parser.add_argument("--model", metavar="NAME", help="the default model")
    parser.add_argument("--base-url", metavar="URL", help="the provider's address, ending in /v1")
    options = parser.parse_args(arguments)
    if options.provider is None and not can_ask():
        parser.error("without a terminal, name the provider and pipe its key to stdin")
    with connect() as connection:
        login_dialogue(connection, options.provider, options.model, options.base_url)
    return 0


def login_dialogue(
    connection: BlockingConnection,
    name: str | None = None,
    model: str | None = None,
    base_url: str | None = None,
) -> None:
    """Ask at the terminal for whatever is missing, log in, and say what is now in effect."""
    status: StatusReport = connection.request({"type": "status"})
    provider = _choose_provider(status["providers"], name)
    name = provider["name"]
    embedded = name == "local"
    if can_ask() and not (base_url or provider["baseUrl"] or provider["suggestedModel"]):
        base_url = ask(
            "Address of the resource: " if provider["isCloud"] else "Address, ending in /v1: "
        )
    read_key = _typed_key if can_ask() else _piped_key
    key = "" if embedded else read_key(provider)
    if provider["needsKey"] and not key:
        example = f"printenv {provider['keyVariable'] or 'MY_KEY'} | lurus login {name}"
        raise LurusError("usage", f"No key was given. Type it at a terminal, or run: {example}")
    if model is None:
        # A new key for the provider in use is no reason to change the model.
        current = status["settings"].get("model", "")
        keep = current.partition("/")[0] == name and "LURUS_MODEL" not in os.environ
        model = current if keep else provider["suggestedModel"]
        if can_ask():
            model = ask("Default model", model) if model else ask("Default model: ")
    given = {"apiKey": key, "baseUrl": base_url, "model": model}
    connection.request({"type": "login", "provider": name, **{k: v for k, v in given.items() if v}})
    console.out(f"Logged in to {name}{'' if key or embedded else ', with no new key'}.")
    console.out(f"The default model is {model}." if model else "Choose a model with --model.")
    for variable in ("LURUS_API_KEY", "LURUS_MODEL"):
        if os.environ.get(variable):
            console.note(f"lurus: {variable} is set, and is used in place of what is stored.")


def _choose_provider(providers: list[ProviderEntry], name: str | None) -> ProviderEntry:
    by_name = {provider["name"]: provider for provider in providers}
    if name is not None and name not in by_name:
        problem = f"There is no provider {name!r}. Choose one of: {', '.join(by_name)}."
        raise LurusError("unknown_provider", problem)
    choices = by_name | {str(number): entry for number, entry in enumerate(providers, 1)}
    if name is None:
        rows = [
            (f"{number:>3}", entry["name"], _needs(entry))
            for number, entry in enumerate(providers, 1)
        ]
        console.note(table(rows))
    while name is None or name not in choices:
        name = ask("Provider (number or name): ")
    return choices[name]


def _needs(provider: ProviderEntry) -> str:
    if provider["isCloud"]:
        return "uses the cloud's own login"
    return "" if provider["needsKey"] else "needs no account"


def _typed_key(provider: ProviderEntry) -> str:
    variable = provider["keyVariable"]
    key = os.environ.get(variable, "").strip() if variable else ""
    if key and confirm(f"Store the key that is in {variable}?"):
        return key
    optional = "" if provider["needsKey"] else ", or Enter for none"
    try:
        return getpass.getpass(f"API key (hidden{optional}): ").strip()
    except EOFError:
        return ""


def _piped_key(provider: ProviderEntry) -> str:
    if os.isatty(0) or not (provider["needsKey"] or arrives(WAIT_SECONDS)):
        return ""
    key = read_stdin().decode("utf-8-sig", errors="replace").strip()
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise LurusError("usage", "Stdin holds more than a key. Pipe the key alone, on one line.")
    return key
