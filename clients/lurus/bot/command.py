"""Reads the flags of `lurus bot`, and starts the step that they name."""

import importlib
import os
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable

from lurus.bot.flags import CHAT_FLAGS, REVIEW_FLAGS
from lurus.shared.interruption import raise_on_signal
from lurus.shared.options import add_actions, command_parser
from lurus_protocol.flags import Parser, add_flags

_DESCRIPTION = """\
Answer a mention, turn an issue into a pull request, mend a failed check or review a pull request,
in a CI job of GitHub, Gitea or Forgejo. Only fetch and publish get the forge's token, in
LURUS_FORGE_TOKEN, and only run gets the model's key."""

_EXAMPLES = """
    lurus bot fetch /tmp/task
    lurus bot run /tmp/task --verify "pytest -q" --max-cost 2
    lurus bot publish /tmp/task
"""


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    raise_on_signal()
    options.run(options)
    return 0


def _step(name: str) -> Callable[[Namespace], None]:
    """Load a step when it is run, since each needs other large libraries."""
    return lambda options: getattr(importlib.import_module(f"lurus.bot.{name}"), name)(options)


def _parse(arguments: list[str]) -> Namespace:
    parser = command_parser("bot", _DESCRIPTION, _EXAMPLES)
    add = add_actions(parser)
    fetching = add("fetch", _step("fetch"), "read the event and its thread, and name its task")
    running = add("run", _step("run"), "do the task with the model, in the checkout")
    publishing = add("publish", _step("publish"), "check the result, and deliver it")
    for step in (fetching, running, publishing):
        step.add_argument("folder", metavar="FOLDER", help="where the three steps keep their files")
    _add_event_flags(fetching)
    _add_event_flags(publishing)
    add_flags(running.add_argument_group("reviews"), REVIEW_FLAGS)
    add_flags(running.add_argument_group("as for lurus chat"), CHAT_FLAGS)
    return parser.parse_args(arguments)


def _name(text: str) -> str:
    if not text.strip("@ "):
        raise ArgumentTypeError("it is empty. Give a name, such as @lurus")
    return text.strip()


def _add_event_flags(parser: Parser) -> None:
    add = parser.add_argument_group("the same for fetch and publish").add_argument
    add(
        "--event",
        default=os.environ.get("GITHUB_EVENT_PATH"),
        metavar="FILE",
        help="the event, as a webhook gets it (default: $GITHUB_EVENT_PATH)",
    )
    add(
        "--api-url",
        default=os.environ.get("GITHUB_API_URL"),
        metavar="URL",
        help="the forge's API; Gitea's ends with /api/v1 (default: $GITHUB_API_URL)",
    )
    add(
        "--mention",
        type=_name,
        default="@lurus",
        metavar="NAME",
        help="answer to this (default: @lurus)",
    )
    add("--label", default="lurus", metavar="NAME", help="take such issues (default: lurus)")
    add("--assignee", default="", metavar="LOGIN", help="take issues assigned to this account")
    add("--check-log", metavar="FILE", help="mend a pull request from this log; do not review it")
    add("--prompt", metavar="TEXT", help="run this, whatever the event, and deliver its change")
