"""What the daemon's flags say, as the options of its sessions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lurus_protocol import flags
from lurus_protocol.errors import LurusError
from lurus_server.daemon.flag_files import read_servers, read_text
from lurus_server.sandbox.kinds import choose_sandbox

if TYPE_CHECKING:
    from argparse import Namespace

    from lurus_protocol.requests import SessionOptions


def parse_flags(arguments: list[str]) -> Namespace:
    parser = flags.Parser(prog="lurus chat", add_help=False)
    # Adding a flag to a parser is slow enough to show in a cold start, so only those given are.
    known = flags.SESSION_FLAGS | flags.PIPE_FLAGS
    given = {argument.partition("=")[0] for argument in arguments}
    absent = [flag for flag in known if given.isdisjoint((flag, f"--no-{flag[2:]}"))]
    parser.set_defaults(**{flag[2:].replace("-", "_"): None for flag in absent})
    flags.add_flags(parser, known, without=absent)
    options, others = parser.parse_known_args(arguments)
    if others:
        raise LurusError(
            "usage",
            f"{others[0]!r} cannot be used with --pipe, where prompts and their limits are sent "
            "as `prompt` requests. See `lurus chat --help`.",
        )
    flags.check_session_flags(options)
    choose_sandbox(options.sandbox)
    for flag in ("--resume", "--continue", "--from-pr"):
        if options.no_session and flags.flag_value(options, flag) is not None:
            raise LurusError("usage", f"{flag} needs a session. Leave out --no-session.")
    return options


def default_options(given: Namespace) -> SessionOptions:
    """Return what the flags say of every session."""
    options: SessionOptions = {
        "settings": flags.settings_of(given),
        "persist": not given.no_persist,
        "trust": bool(given.trust),
        "projectConfig": not given.no_project_config,
        "save": not given.no_save,
        "requireSandbox": bool(given.require_sandbox),
        "unattended": bool(given.unattended),
        "canAnswer": bool(given.can_answer),
    }
    return options | _run_options(given)


def _run_options(given: Namespace) -> SessionOptions:
    """Return only those that were given, since a resumed session keeps the others."""
    rules = {name: each for name in ("allow", "deny") if (each := getattr(given, name))}
    options: Any = {
        "addDirs": given.add_dir,
        "allowHosts": given.allow_host,
        "passEnv": given.pass_env,
        "approvals": given.approvals,
        "webSearch": given.web_search,
        "permissions": rules or None,
        "builtinTools": None if given.tools is None else given.tools.replace(",", " ").split(),
        "systemPrompt": _text(given, "--system-prompt"),
        "appendSystemPrompt": _text(given, "--append-system-prompt"),
        "mcpServers": given.mcp_config and read_servers(given.mcp_config),
    }
    return {name: value for name, value in options.items() if value is not None}  # type: ignore[return-value]


def _text(given: Namespace, flag: str) -> str | None:
    path = flags.flag_value(given, f"{flag}-file")
    return flags.flag_value(given, flag) if path is None else read_text(f"{flag}-file", path)


def first_session_options(given: Namespace) -> SessionOptions | None:
    """Return what the flags say of the session that they name, if they name one."""
    if given.no_session:
        return None
    options: SessionOptions = {"settings": flags.settings_of(given)}
    if given.resume is not None:
        options["resume"] = given.resume
    if getattr(given, "continue"):
        options["resumeLatest"] = True
    if given.from_pr:
        options["fromPr"] = given.from_pr
    if given.base is not None:
        options["base"] = given.base
    return options
