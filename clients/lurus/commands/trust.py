"""`lurus trust`: lets lurus work in a project."""

from __future__ import annotations

import textwrap
from argparse import Namespace
from typing import TYPE_CHECKING

from lurus.client.blocking import BlockingConnection
from lurus.client.core import request_of
from lurus.commands.common import add_json_flag, can_ask, confirm, connect, print_result, table
from lurus.shared import console
from lurus.shared.options import command_parser
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.requests import PartEntry, ProjectEntry, TrustReport

_DESCRIPTION = """\
Trust a project: lurus may then work in it, and loads its instructions, skills and agents.
Its settings, hooks and MCP servers can run programs, so each is shown and needs its own consent,
which lasts until its content changes."""

_EXAMPLES = """
    lurus trust
    lurus trust --yes --consent hooks
    lurus trust show
    lurus trust list --json
    lurus trust revoke ~/old-project
"""

_PART_NAMES = {"settings": "settings", "hooks": "hooks", "mcp": "MCP servers"}


def main(arguments: list[str]) -> int:
    parser = command_parser("trust", _DESCRIPTION, _EXAMPLES)
    parser.add_argument(
        "action", nargs="?", choices=("grant", "show", "list", "revoke"), help="default: grant"
    )
    parser.add_argument("folder", nargs="?", metavar="DIR", help="default: the working folder")
    parser.add_argument("-y", "--yes", action="store_true", help="trust without asking")
    parser.add_argument(
        "--consent",
        action="append",
        default=[],
        choices=tuple(_PART_NAMES),
        help="with --yes: consent to this part too, as it is now",
    )
    add_json_flag(parser)
    options = parser.parse_intermixed_args(arguments)
    action = options.action or "grant"
    if (options.yes and action != "grant") or (options.consent and not options.yes):
        parser.error("--yes only applies to granting trust, and --consent only to --yes")
    if action == "list" and options.folder is not None:
        parser.error("`list` takes no folder")
    with connect() as connection:
        if action == "grant":
            report = _grant(connection, options)
        else:
            report = connection.request(request_of("trust", action=action, cwd=options.folder))
    if action == "show" or options.yes:
        text = "\n".join(map(_describe, report["projects"]))
    else:
        text = table([(entry["root"], _standing(entry)) for entry in report["projects"]])
    print_result(options, report, text, "No project is trusted.")
    return 0


def _grant(connection: BlockingConnection, options: Namespace) -> TrustReport:
    """Trust the project, with the consents that the flags give or that the user is asked for."""
    shown: TrustReport = connection.request(request_of("trust", cwd=options.folder))
    project = shown["projects"][0]
    if options.yes:
        agreed = [part for part in project["parts"] if part["part"] in options.consent]
    else:
        console.note(_describe(project))
        if project["trusted"] and not can_ask():
            return shown
        agreed = _ask_for_trust(project)
    consents = [part["digest"] for part in agreed]
    request = request_of("trust", action="grant", cwd=options.folder, consents=consents)
    granted: TrustReport = connection.request(request)
    return granted


def _ask_for_trust(project: ProjectEntry) -> list[PartEntry]:
    """Ask for trust and each missing consent, and return the parts that the user agreed to."""
    if not can_ask():
        raise LurusError("usage", "There is no terminal to ask at. Add --yes to trust the project.")
    if not project["trusted"] and not confirm("\nTrust this project?"):
        raise LurusError("not_trusted", "The project was not trusted. Nothing has changed.")
    missing = [part for part in project["parts"] if not part["consented"]]
    return [part for part in missing if confirm(f"Use its {_name(part)}?")]


def _describe(project: ProjectEntry) -> str:
    """Describe the project's trust and all of it that would run, safely for a terminal."""
    lines = [f"{console.safe_text(project['root'], one_line=True)}: {_standing(project)}"]
    lines += map(_describe_part, project["parts"])
    if project["allowRules"]:
        lines += ["\nAlways allowed:", table([("  ", rule) for rule in project["allowRules"]])]
    return "\n".join(lines)


def _standing(project: ProjectEntry) -> str:
    if not project["trusted"]:
        return "not trusted"
    missing = [part["part"] for part in project["parts"] if not part["consented"]]
    return f"trusted; skipped for lack of consent: {', '.join(missing)}" if missing else "trusted"


def _name(part: PartEntry) -> str:
    return _PART_NAMES[part["part"]] + (f" in {part['origin']}" if "origin" in part else "")


def _describe_part(part: PartEntry) -> str:
    # The margin keeps the project's text from passing for ours.
    content = textwrap.indent(console.safe_text(part["content"]).rstrip(), "  | ", lambda _: True)
    standing = "consented" if part["consented"] else "not consented"
    return f"\nIts {_name(part)} ({standing}):\n{content}"
