"""`lurus chat`: reads its flags, and hands over to the single prompt or the terminal chat."""

import os
from argparse import Namespace

from lurus.client.process import Daemon
from lurus.shared.options import (
    ATTEMPTS_FLAG,
    JSON_FORMATS,
    OUTCOME_FLAGS,
    PROMPT_FLAGS,
    add_output_format,
    check_attempts,
    check_prompt_flags,
    command_parser,
)
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import (
    PIPE_FLAGS,
    SESSION_FLAGS,
    Parser,
    add_flags,
    check_session_flags,
    daemon_arguments,
    flag_value,
)

_SWITCH = {"action": "store_true", "default": None}
_SINGLE_PROMPT_FLAGS = {
    **PROMPT_FLAGS,
    **ATTEMPTS_FLAG,
    **OUTCOME_FLAGS,
    "--no-stdin": {**_SWITCH, "help": "do not read stdin"},
    "--detach": {**_SWITCH, "help": "start it in a kept session, print that one's id and return"},
}
_APPLY_LATER = "Give --worktree, and later run `lurus sessions apply ID`"

_DESCRIPTION = """\
With a prompt, run it with nobody to ask: exit 0 on success and 1 on any failure.
With none, talk at the terminal. With --pipe, be the daemon that programs drive."""

_EXAMPLES = """
    lurus chat "Fix the failing test" --verify "pytest -q" --max-turns 30
    lurus chat "Fix the failing test" --verify "pytest -q" --attempts 4 --max-cost 2
    git diff | lurus chat --mode ask "Review this change"
    lurus chat --mode ask "Summarize the project" --json-schema summary.schema.json
    lurus chat --continue "Now add a test for it" -o stream-json
    lurus chat --detach --worktree --approvals sandboxed "Port the parser"
    lurus chat --from-pr 123 --mode ask --no-project-config "Review this change"
"""


def main(arguments: list[str]) -> int:
    daemon: Daemon | None
    try:
        options = _parse(arguments)
        interactive = _is_interactive(options)
        as_json = options.output_format in JSON_FORMATS
        if options.attempts:
            from lurus.single.attempts import run_attempts

            return run_attempts(options, as_json=as_json)
        if options.detach:
            daemon = Daemon(daemon_arguments(options, first_session=False))
            from lurus.single.detach import detach

            return detach(daemon, options, as_json=as_json)
        daemon = None if interactive else Daemon(["--unattended", *daemon_arguments(options)])
    except LurusError as error:
        if _asks_for_json(arguments):
            from lurus.shared.output import JsonOutput, failure_events

            JsonOutput({}).write(failure_events(error))
        raise
    if daemon is None:
        import lurus.terminal

        return lurus.terminal.run(options)
    # Only now, so that the daemon never waits for its flags.
    from lurus.single.run import run

    # Nothing is buffered, and tearing the interpreter down would be a tenth of a short run.
    os._exit(run(daemon, options, as_json=as_json))


def _parser() -> Parser:
    usage = "%(prog)s [OPTIONS] [PROMPT] [-]"
    parser = command_parser("chat", _DESCRIPTION, _EXAMPLES, usage=usage)
    single = parser.add_argument_group("single prompt")
    single.add_argument(
        "words",
        nargs="*",
        metavar="PROMPT",
        help="the prompt; piped stdin is attached, and `-` waits for it however long it takes",
    )
    single.add_argument(
        "-p", "--prompt", metavar="TEXT", action="append", help="the prompt, given as a flag"
    )
    add_output_format(single)
    add_flags(single, _SINGLE_PROMPT_FLAGS)
    session = parser.add_argument_group("session")
    add_flags(session, SESSION_FLAGS)
    session.add_argument(
        "--apply", action="store_true", help="work in a worktree, and apply its changes at the end"
    )
    add_flags(parser.add_argument_group("daemon"), PIPE_FLAGS)
    return parser


def _parse(arguments: list[str]) -> Namespace:
    """Parse the flags. `prompt` becomes one text or None, and a `-` sets `wait_for_stdin`."""
    parser = _parser()
    # argparse takes positional arguments from one place only, and leaves later ones over.
    options, rest = parser.parse_known_args(arguments)
    if unknown := [word for word in rest if word.startswith("-") and word not in ("-", "--")]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    words = [*(options.prompt or ()), *options.words, *(word for word in rest if word != "--")]
    prompts = [word for word in words if word != "-"]
    options.prompt = prompts[0] if prompts else None
    options.wait_for_stdin = "-" in words
    if len(prompts) > 1:
        parser.error(f"got {len(prompts)} prompts. Give one, in quotes")
    if prompts and not prompts[0].strip():
        parser.error("the prompt is empty. Say what to do")
    if options.no_stdin and (options.wait_for_stdin or not prompts):
        parser.error("--no-stdin needs a prompt as an argument, and no `-`")
    _settle_flags(options, parser)
    return options


def _settle_flags(options: Namespace, parser: Parser) -> None:
    """Set the flags that others imply, and refuse those that do not go together."""
    if flag := _first_given(options, *PIPE_FLAGS):
        parser.error(f"{flag} only applies to --pipe")
    if options.attempts:
        check_attempts(options, options.verify, options.mode)
        options.apply = options.apply or not options.worktree
    if options.detach:
        options.keep_alive = True
        if options.apply:
            parser.error("--detach returns before there is anything to apply. " + _APPLY_LATER)
        if options.fail_on_denied:
            parser.error("with --detach, give --fail-on-denied to `lurus sessions wait`")
    elif options.approval_timeout and not _is_interactive(options):
        parser.error("--approval-timeout has no effect on a single prompt, which never waits")
    if options.setup or options.apply:
        options.worktree = True
    if options.worktree and options.no_save:
        parser.error("with --no-save, a worktree's changes could be lost. Leave that out")
    check_session_flags(options)
    check_prompt_flags(options)


def _is_interactive(options: Namespace) -> bool:
    if options.prompt is not None or options.wait_for_stdin or not os.isatty(0):
        return False
    remedy = 'Give one: lurus chat "TEXT"'
    if flag := _first_given(options, "--output-format", *_SINGLE_PROMPT_FLAGS):
        raise LurusError("usage", f"{flag} needs a prompt; interactive chat refuses it. {remedy}")
    if not os.isatty(1):
        raise LurusError("usage", f"There is no prompt, and stdout is not a terminal. {remedy}")
    return True


def _first_given(options: Namespace, *flags: str) -> str | None:
    return next((flag for flag in flags if flag_value(options, flag) is not None), None)


def _asks_for_json(arguments: list[str]) -> bool:
    """Return whether a JSON format was asked for, however wrong the other arguments are."""
    parser = Parser(add_help=False)
    parser.add_argument("-o", "--output-format", nargs="?", action="append", default=[])
    formats = [name for name in parser.parse_known_args(arguments)[0].output_format if name]
    return bool(formats) and formats[-1] in JSON_FORMATS
