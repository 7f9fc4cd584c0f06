"""`lurus acp`: serves an editor over the Agent Client Protocol (ACP), version 1.

It owns stdin and stdout, and reaches the daemon only through `lurus.client.asynchronous`. `bridge`
runs the asyncio loop. `editor` is the JSON-RPC end and starts a task for each request; `link` is
the daemon's end. `methods` serves the requests, and `session` follows one conversation, with
`commands`, `model`, `menu`, `settings`, `consent`, `asking`, `questions`, `buffers` and `backlog`.
`view`, `calls`, `permissions`, `choices` and `content` translate values, as far as the editor's
abilities go.

Effects keep the order of the lines that caused them: `editor` and `link` each read in one loop, and
let the task that a line wakes run before they take the next line.
"""

import os

from lurus.client.process import Daemon
from lurus.shared.options import PROMPT_FLAGS, check_prompt_flags, command_parser
from lurus_protocol.flags import SESSION_FLAGS, add_flags, check_session_flags, daemon_arguments

_DESCRIPTION = """\
Serve an editor, such as Zed, a JetBrains IDE or Neovim, over the Agent Client Protocol on stdin
and stdout. The editor runs this command itself. --resume, --continue and --from-pr apply to the
first session that it opens, and the other flags to every session and prompt."""

_EXAMPLES = """
    lurus acp
    lurus acp --mode plan --max-turns 50
    lurus acp --keep-alive
    acpx --agent "lurus acp" exec "Explain this project"
"""


def main(arguments: list[str]) -> int:
    parser = command_parser("acp", _DESCRIPTION, _EXAMPLES)
    parser.add_argument(
        "--login", action="store_true", help="run `lurus login` instead, for an editor's terminal"
    )
    add_flags(parser.add_argument_group("each prompt"), PROMPT_FLAGS)
    add_flags(parser.add_argument_group("session"), SESSION_FLAGS)
    options = parser.parse_args(arguments)
    check_session_flags(options)
    check_prompt_flags(options)
    if options.login:
        from lurus.commands import login

        return login.main([])
    flags = daemon_arguments(options, first_session=False)
    daemon = Daemon(flags)
    # Only now, so that these imports run beside the daemon's.
    from lurus.acp.bridge import serve

    serve(daemon, flags, options)
    os._exit(0)  # nothing is buffered, and tearing the interpreter down takes longer than the rest
