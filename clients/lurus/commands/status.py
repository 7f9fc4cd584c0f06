"""`lurus status`: shows the model, login, trust and sandbox in effect."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus.client.core import error_of
from lurus.commands.common import add_json_flag, connect, print_result, table
from lurus.shared.options import command_parser
from lurus_protocol.flags import DEFAULT_SETTINGS, SESSION_FLAGS, daemon_arguments

if TYPE_CHECKING:
    from lurus_protocol.requests import StatusReport

_DESCRIPTION = """\
Show what a new session in this folder would use. No model is contacted.
Exit 1 if there is no model or no key for it."""

_EXAMPLES = """
    lurus status
    lurus status --model local --json
"""


def main(arguments: list[str]) -> int:
    parser = command_parser("status", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("--model", **SESSION_FLAGS["--model"])
    add_json_flag(parser)
    options = parser.parse_args(arguments)
    with connect(*daemon_arguments(options)) as connection:
        status: StatusReport = connection.request({"type": "status"})
    print_result(options, status, _describe(status))
    if status["problem"]:
        raise error_of(status["problem"])
    return 0


def _describe(status: StatusReport) -> str:
    settings = DEFAULT_SETTINGS | status["settings"]
    keys = [f"{p['name']} ({p['keySource']})" for p in status["providers"] if p["keySource"]]
    trust = "trusted" if status["trusted"] else "not trusted: run `lurus trust`"
    return table(
        [
            ("Version", status["version"]),
            ("Model", settings.get("model", "none")),
            ("Keys", ", ".join(keys) or "none"),
            ("Mode", settings["mode"]),
            ("Thinking", f"{settings['thinkingMode']}, effort {settings['effort']}"),
            ("Max mode", "on" if settings["maxMode"] else "off"),
            ("Project", f"{status['projectRoot']} ({trust})"),
            ("Sandbox", status["sandbox"]),
            *(("Gap", gap["message"]) for gap in status["sandboxGaps"]),
            ("Settings", status["settingsPath"]),
        ]
    )
