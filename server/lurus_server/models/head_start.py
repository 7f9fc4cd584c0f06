"""Decides whether the daemon connects to the model's host before anything has asked for it.

This runs before trio is loaded, so neither it nor what it imports may import trio.
"""

from __future__ import annotations

from argparse import Namespace

from lurus_protocol import flags
from lurus_protocol.errors import LurusError
from lurus_server.config.home import Home
from lurus_server.config.settings import resolve_settings
from lurus_server.models.accounts import Accounts, checked_address
from lurus_server.models.http.early import EarlyConnection
from lurus_server.models.http.routes import proxy_for
from lurus_server.models.providers import split_name

_DECIDING_FLAGS = ("--model", "--resume", "--continue", "--no-project-config", "--no-session")


def connect_early(arguments: list[str]) -> EarlyConnection | None:
    """Start to connect if the first session's host is certain, and worth a handshake.

    Whatever is wrong with the flags, the settings or the login is left for the start to report.
    """
    try:
        home = Home()
        if not (model := _certain_model(_parse(arguments), home)):
            return None
        account = Accounts(home, model).account(split_name(model)[0])
        if account.provider.cloud:  # whose host may depend on credentials that are yet to come
            return None
        origin = checked_address(account.url).origin
        proxy = proxy_for(origin)
        # A blocking socket cannot hold TLS within TLS.
        if not origin.secure or (proxy and proxy.origin.secure):
            return None
        return EarlyConnection(origin, proxy)
    except (LurusError, OSError, RuntimeError):  # the last for no home folder, or no more threads
        return None


def _parse(arguments: list[str]) -> Namespace:
    known = flags.SESSION_FLAGS | flags.PIPE_FLAGS
    parser = flags.Parser(add_help=False)
    flags.add_flags(parser, {flag: known[flag] for flag in _DECIDING_FLAGS})
    return parser.parse_known_args(arguments)[0]


def _certain_model(given: Namespace, home: Home) -> str | None:
    """Return the user's own choice of a model, unless the first session might use another."""
    if given.no_session:
        return None
    chosen = flags.settings_of(given)
    # A flag and the environment outrank everything else.
    if model := resolve_settings([], chosen)[0].get("model"):
        return model
    if given.resume is not None or flags.flag_value(given, "--continue"):
        return None
    # A project can only prevent the connection. It may not even be trusted.
    project = home.project_settings(home.project_of(None))
    if not given.no_project_config and "model" in project.read():
        return None
    return resolve_settings([home.settings.read()], chosen)[0].get("model")
