"""What the daemon's flags say, as the options of its sessions."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import TYPE_CHECKING, Any, cast

from lurus_protocol import codec, flags
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import Holds
from lurus_server.sandbox.kinds import choose_sandbox

if TYPE_CHECKING:
    from lurus_protocol.requests import SessionOptions

MAX_FILE_BYTES = 1024 * 1024


def parse_flags(arguments: list[str]) -> Namespace:
    parser = flags.Parser(prog="lurus chat", add_help=False)
    flags.add_flags(parser, flags.SESSION_FLAGS | flags.PIPE_FLAGS)
    options, others = parser.parse_known_args(arguments)
    if others:
        raise LurusError(
            "usage",
            f"{others[0]!r} is no option of --pipe. `lurus chat --help` lists them. A prompt and "
            "its limits go in a `prompt` request, and a session's options in `session_start`.",
        )
    flags.check_session_flags(options)
    choose_sandbox(options.sandbox)
    for option in flags.options_for(Holds.FIRST):
        if options.no_session and flags.flag_value(options, option.flag) is not None:
            raise LurusError("usage", f"{option.flag} needs a session. Leave out --no-session.")
    return options


def default_options(given: Namespace) -> SessionOptions:
    """Return what the flags say of every session.

    Each switch that a session does not keep has a value. Of the other options, only those that were
    given are there, so that a resumed session can keep the rest.
    """
    defaults: Any = {"settings": {}}
    for option in flags.options_for(Holds.EVERY, Holds.SETTING, Holds.KEPT):
        value = flags.flag_value(given, option.flag)
        if option.holds is Holds.EVERY and option.argument.get("action") == "store_true":
            value = bool(value)
        elif value is None:
            continue
        elif option.reads == "text":
            value = _read_text(option.flag, value)
        elif option.reads == "servers":
            value = _read_servers(option.flag, value)
        option.set(defaults, option.convert(value))
    return cast("SessionOptions", defaults)


def first_session_options(given: Namespace) -> SessionOptions | None:
    """Return what the flags say of the session that they name, if they name one."""
    if given.no_session:
        return None
    options: SessionOptions = flags.fields_of(given, flags.options_for(Holds.FIRST, Holds.SETTING))
    return options


def _read_text(flag: str, path: str) -> str:
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _unusable(flag, path, str(error.strerror)) from None
    except UnicodeDecodeError:
        raise _unusable(flag, path, "it is not saved as UTF-8") from None
    if len(text) > MAX_FILE_BYTES:
        raise _unusable(flag, path, f"it is over {MAX_FILE_BYTES >> 20} MiB")
    if not text.strip():
        raise _unusable(flag, path, "it is empty")
    return text.strip()


def _read_servers(flag: str, paths: list[str]) -> dict[str, Any]:
    """Return the servers of files in the form of `.mcp.json`. Each is checked when it starts."""
    servers: dict[str, Any] = {}
    for path in paths:
        try:
            content = codec.loads(_read_text(flag, path))
        except ValueError as error:
            raise _unusable(flag, path, f"it is not valid JSON ({error})") from None
        found = content.get("mcpServers", content) if isinstance(content, dict) else None
        is_table = isinstance(found, dict) and all(isinstance(v, dict) for v in found.values())
        if not is_table or codec.too_deep(found):
            cause = 'it is not of the form {"mcpServers": {"NAME": {"command": …}}}'
            raise _unusable(flag, path, cause)
        servers |= found or {}
    return servers


def _unusable(flag: str, path: str, cause: str) -> LurusError:
    return LurusError("usage", f"Cannot use {flag} {path}: {cause}. Correct it, or name another.")
