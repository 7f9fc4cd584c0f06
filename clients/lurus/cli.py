"""The `lurus` command: finds the module of a subcommand, and turns failures into exit 1."""

import os
import sys

from lurus.client.process import start_early, stop_unused
from lurus.shared import console
from lurus_protocol import VERSION
from lurus_protocol.errors import LurusError
from lurus_protocol.launching import leave_python_path

COMMANDS = {
    "chat": ("lurus.chat", "run one prompt, talk at a terminal, or be the daemon (--pipe)"),
    "attach": ("lurus.terminal.attach", "join a kept session at the terminal"),
    "batch": ("lurus.batch.command", "run a file of prompts"),
    "review": ("lurus.review.command", "review a change, for a person or for CI"),
    "bot": ("lurus.bot.command", "answer issues and pull requests, in CI"),
    "acp": ("lurus.acp", "serve an editor over the Agent Client Protocol"),
    "login": ("lurus.commands.login", "store a provider's key and a default model"),
    "logout": ("lurus.commands.logout", "forget stored keys"),
    "status": ("lurus.commands.status", "show the model, login, trust and sandbox in effect"),
    "trust": ("lurus.commands.trust", "let lurus work in this project"),
    "models": ("lurus.commands.models", "list a provider's models"),
    "sessions": ("lurus.commands.sessions", "list, show, rewind, wait for or stop sessions"),
    "mcp": ("lurus.commands.mcp", "add, list, remove or log in to MCP servers"),
    "doctor": ("lurus.commands.doctor", "check the setup and say how to mend it"),
}
"""Each module has `main(arguments: list[str]) -> int`, and may raise LurusError."""

_HELP = """\
usage: lurus [COMMAND] [OPTIONS]

A coding agent made to be driven by programs. With no command, `lurus` is `lurus chat`.

commands:
{commands}

options:
  -h, --help  show this help; `lurus COMMAND --help` shows a command's
  --version   show the version

examples:
  lurus login anthropic
  lurus trust
  lurus chat "Fix the failing test" --verify "pytest -q"
  lurus review --base origin/main
"""


MIN_OPEN_FILES = 32


def main() -> int:
    leave_python_path()
    if 0 < (limit := os.sysconf("SC_OPEN_MAX")) < MIN_OPEN_FILES:
        problem = f"Only {limit} files may be open, and lurus needs {MIN_OPEN_FILES}."
        sys.stderr.write(f"lurus: {problem} Raise the limit, as with `ulimit -n 1024`.\n")
        return 1
    name, *arguments = sys.argv[1:] or ["chat"]
    if name.startswith("-") and name not in ("-h", "--help", "--version"):
        name, arguments = "chat", [name, *arguments]
    flags = arguments[: arguments.index("--")] if "--" in arguments else arguments
    if name == "chat" and "--pipe" in flags and not {"-h", "--help"} & set(flags):
        from lurus_server.start import serve

        serve(arguments)
    return _run(name, arguments)


def _run(name: str, arguments: list[str]) -> int:
    # Were a standard stream closed, the next pipe or file that we open would take its place.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    try:
        if name not in COMMANDS:
            return _about(name)
        start_early()
        return int(__import__(COMMANDS[name][0], fromlist=["main"]).main(arguments))
    except BrokenPipeError:  # whoever read our output has seen enough
        pass
    except LurusError as error:
        console.report(error)
    except KeyboardInterrupt:
        console.report(LurusError("interrupted", "Interrupted."))
    finally:
        stop_unused()
    return 1


def _about(word: str) -> int:
    if word == "--version":
        console.out(f"lurus {VERSION}")
    elif word in ("-h", "--help", "help"):
        rows = [f"  {name:<10}  {purpose}" for name, (_, purpose) in COMMANDS.items()]
        console.out(_HELP.format(commands="\n".join(rows)))
    else:
        problem = f"{word!r} is not a command. The commands are {', '.join(COMMANDS)}."
        raise LurusError("usage", f'{problem} To run a prompt: lurus chat "TEXT"')
    return 0
