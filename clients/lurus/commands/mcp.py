"""`lurus mcp`: adds, lists and removes MCP servers, and logs in to them."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from lurus.commands.common import add_json_flag, can_ask, connect, print_result, request_once, table
from lurus.shared import console
from lurus.shared.browser import open_browser
from lurus.shared.options import add_actions, command_parser, with_action
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import Parser

if TYPE_CHECKING:
    from lurus_protocol.common import McpServer
    from lurus_protocol.requests import McpEntry, McpReport
    from lurus_protocol.results import Output

_EXAMPLES = """
    lurus mcp add everything -- npx -y @modelcontextprotocol/server-everything
    lurus mcp add db --scope project --env 'DB_URL=${DB_URL}' -- ./db-server --read-only
    lurus mcp add docs https://example.com/mcp --header 'Authorization: Bearer ${DOCS_TOKEN}'
    lurus mcp add issues https://example.com/mcp && lurus mcp login issues
    lurus mcp list --check
    lurus mcp remove docs
"""


def main(arguments: list[str]) -> int:
    # What follows `--` is the server's own command line, which argparse must not see.
    end = arguments.index("--") if "--" in arguments else len(arguments)
    parser = _parser()
    options, rest = parser.parse_known_args(with_action(arguments[:end], "list"))
    if rest and options.run is _add and options.url is None and not rest[0].startswith("-"):
        options.url = rest.pop(0)  # argparse leaves it over where a flag parts it from the name
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}. A server's command goes after --")
    options.command = arguments[end + 1 :]
    if options.command and options.run is not _add:
        parser.error("only `add` takes a command after --")
    return options.run(options) or 0


def _parser() -> Parser:
    parser = command_parser("mcp", "Manage MCP servers, whose tools the agent may use.", _EXAMPLES)
    action = add_actions(parser)
    add = action("add", _add, "add a server: NAME URL, or NAME -- COMMAND [ARGUMENT...]")
    remove = action("remove", _remove, "remove a server")
    login = action("login", _login, "log in to a remote server, in a browser")
    logout = action("logout", _logout, "forget and revoke a remote server's tokens")
    for each in (add, remove, login, logout):
        each.add_argument("name", metavar="NAME")
    for each in (add, remove):
        each.add_argument(
            "--scope",
            choices=("user", "project"),
            help="your settings (default), or the project's .mcp.json",
        )
    add.add_argument("url", nargs="?", metavar="URL", help="of a streamable HTTP server")
    add.add_argument("--env", action="append", metavar="NAME=VALUE", help="for a command")
    add.add_argument("--header", action="append", metavar="'NAME: VALUE'", help="for a URL")
    listing = action("list", _list, "list the servers (the default)")
    listing.add_argument("--check", action="store_true", help="start each; exit 1 if one fails")
    add_json_flag(listing)
    return parser


def _add(options: Namespace) -> None:
    request_once("mcp_add", name=options.name, scope=options.scope, server=_server(options))
    console.out(f"Added {options.name}.")
    if options.scope == "project":
        console.note("A project's servers run only with consent. Give it with `lurus trust`.")


def _remove(options: Namespace) -> None:
    request_once("mcp_remove", name=options.name, scope=options.scope)
    console.out(f"Removed {options.name}.")


def _login(options: Namespace) -> None:
    with connect() as connection:
        connection.request({"type": "mcp_login", "name": options.name}, _show_login_address)
    console.out(f"Logged in to {options.name}.")


def _show_login_address(event: Output) -> None:
    if event["type"] == "system" and event["subtype"] == "mcp_login":
        console.note(f"To log in, open this in a browser: {event['url']}")
        if can_ask():
            open_browser(event["url"])


def _logout(options: Namespace) -> None:
    request_once("mcp_logout", name=options.name)
    console.out(f"Logged out of {options.name}.")


def _server(options: Namespace) -> McpServer:
    url, command = options.url, options.command
    if bool(url) == bool(command) or (url and not url.startswith(("http://", "https://", "${"))):
        remedy = "`lurus mcp add NAME https://…` or `lurus mcp add NAME -- COMMAND ARGUMENT…`"
        raise LurusError("usage", f"Give either an address or a command: {remedy}.")
    if (url and options.env) or (command and options.header):
        raise LurusError("usage", "--env only applies to a command, and --header only to a URL.")
    server: McpServer
    server = {"type": "http", "url": url} if url else {"command": command[0], "args": command[1:]}
    if options.env:
        server["env"] = dict(_pair(text, "=", "--env NAME=VALUE") for text in options.env)
    if options.header:
        pairs = [_pair(text, ":", "--header 'NAME: VALUE'") for text in options.header]
        server["headers"] = {name: value.strip() for name, value in pairs}
    return server


def _pair(text: str, separator: str, form: str) -> tuple[str, str]:
    name, found, value = text.partition(separator)
    if not (found and name.strip()):
        # The text is not repeated, since it may well be a secret.
        raise LurusError("usage", f"A name or the `{separator}` is missing. Write {form}.")
    return name.strip(), value


def _list(options: Namespace) -> int:
    report: McpReport = request_once("mcp_list", check=options.check)
    servers = report["servers"]
    text = table([(s["name"], s["scope"], s["target"], _standing(s)) for s in servers])
    print_result(options, report, text, "No MCP servers. Add one with `lurus mcp add`.")
    return 1 if options.check and any(server["state"] == "failed" for server in servers) else 0


def _standing(server: McpEntry) -> str:
    detail = f"{len(server['tools'])} tools" if server["state"] == "ready" else server["message"]
    return ": ".join(filter(None, (server["state"], detail)))
