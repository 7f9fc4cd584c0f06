"""`lurus doctor`: checks the setup, and says how to mend it."""

from __future__ import annotations

import os
import sys
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from lurus.client.blocking import BlockingConnection
from lurus.commands.common import add_json_flag, connect
from lurus.shared import console
from lurus.shared.options import command_parser
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import SESSION_FLAGS, daemon_arguments

if TYPE_CHECKING:
    from lurus_protocol.requests import McpEntry, ProjectEntry, StatusReport

_DESCRIPTION = """\
Check the login, model, trust, sandbox and MCP servers, and say how to mend each.
It asks the provider for its list of models, which costs no tokens, and starts the MCP servers.
Exit 1 if something needs mending."""

_EXAMPLES = """
    lurus doctor
    lurus doctor --model local --json
"""

_KEYS = {
    "stored": "the stored key",
    "environment": "the key from the environment",
    "command": "the key from apiKeyCommand",
    "cloud": "the cloud's credentials",
}

_NEEDS_LISTENER = (
    "lurus needs to set a seccomp listener, and there can be only one. WSL holds it with mirrored "
    "networking, and so do some containers."
)
_NEEDS_LANDLOCK_9 = "A kernel with Landlock ABI 9 closes this."
_GAP_REMEDIES = {
    "network": _NEEDS_LISTENER,
    "proxy_ports": _NEEDS_LISTENER,
    "loopback_relays": "lurus needs to read its children's memory: see kernel.yama.ptrace_scope.",
    "unix_sockets": _NEEDS_LANDLOCK_9,
    "unix_socket_check": _NEEDS_LANDLOCK_9,
    "signals": "Linux 6.12 closes this.",
    "truncation": "Linux 6.2 closes this.",
    "metadata": "lurus needs to set seccomp filters, on x86-64, ARM64 or RISC-V.",
    "moves": "Linux 5.19 allows it.",
}


class Diagnosis(NamedTuple):
    """The outcome of one check."""

    check: str
    state: Literal["ok", "note", "problem"]
    """A note is something that could not be checked, or that may well be meant."""
    message: str
    remedy: str = ""


def main(arguments: list[str]) -> int:
    parser = command_parser("doctor", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("--model", **SESSION_FLAGS["--model"])
    add_json_flag(parser)
    options = parser.parse_args(arguments)
    findings = []
    with connect(*daemon_arguments(options)) as connection:
        for finding in _examine(connection):
            findings.append(finding)
            if not options.json:
                console.out(_describe(finding))
    problems = sum(finding.state == "problem" for finding in findings)
    if options.json:
        console.out_json({"ok": not problems, "findings": [each._asdict() for each in findings]})
    else:
        console.out(f"\nProblems to mend: {problems}." if problems else "\nNothing needs mending.")
    return 1 if problems else 0


def _describe(finding: Diagnosis) -> str:
    head = f"{finding.state:<8} {finding.check:<8} "
    columns = os.get_terminal_size(1).columns if os.isatty(1) else 0
    width = max(columns - len(head) - 1, 20) if columns else sys.maxsize
    lines = [
        line
        for text in (finding.message, finding.remedy)
        for line in textwrap.wrap(
            console.safe_text(text), width, break_long_words=False, break_on_hyphens=False
        )
    ]
    return head + f"\n{' ' * len(head)}".join(lines)


def _examine(connection: BlockingConnection) -> Iterator[Diagnosis]:
    try:
        status: StatusReport = connection.request({"type": "status"})
    except LurusError as error:
        yield Diagnosis("settings", "problem", error.message, "Mend that, and check again.")
        return
    checks = {"model": _model, "trust": _trust, "sandbox": _sandbox, "env": _variables, "mcp": _mcp}
    for name, check in checks.items():
        try:
            yield from check(connection, status)
        except LurusError as error:
            yield Diagnosis(name, "problem", error.message)


def _model(connection: BlockingConnection, status: StatusReport) -> Iterator[Diagnosis]:
    """Check the model and the login, since one request tries both."""
    model, problem = status["settings"].get("model", ""), status["problem"]
    name = model.partition("/")[0]
    if problem and problem["code"] == "not_logged_in":
        yield Diagnosis("login", "problem", problem["message"])
        yield Diagnosis("model", "note", f"{model} cannot be checked without a login.")
    elif problem:
        yield Diagnosis("login", "note", "It cannot be checked without a usable model.")
        yield Diagnosis("model", "problem", problem["message"])
    elif name in ("local", "replay"):
        yield Diagnosis("login", "ok", f"{name} needs none.")
        yield Diagnosis("model", "note", f"{model} runs on this machine, and was not started.")
    else:
        source = next((p["keySource"] for p in status["providers"] if p["name"] == name), None)
        yield from _ask_provider(connection, model, _KEYS.get(source or "", "no key"))


def _ask_provider(connection: BlockingConnection, model: str, key: str) -> Iterator[Diagnosis]:
    provider = model.partition("/")[0]
    try:
        names = list(connection.paged({"type": "models", "provider": provider}, "models"))
    except LurusError as error:
        if error.code in ("auth_failed", "billing"):
            yield Diagnosis("login", "problem", error.message)
            yield Diagnosis("model", "note", f"{model} cannot be checked without a login.")
        else:
            yield Diagnosis("login", "note", f"{provider} has {key}, which could not be tried.")
            remedy = f"Check the address and the server; `lurus login {provider} --base-url URL`"
            yield Diagnosis("model", "problem", error.message, f"{remedy} sets another.")
        return
    if not names:  # as for every cloud, which is then not asked at all
        yield Diagnosis("login", "note", f"{provider} has {key}, which only a prompt can try.")
        yield Diagnosis("model", "note", f"{provider} lists no models, so {model} is unchecked.")
        return
    yield Diagnosis("login", "ok", f"{provider} answers, given {key}.")
    if model in names or f"{model}:latest" in names:  # Ollama lists a tag that may be left out
        yield Diagnosis("model", "ok", f"{provider} offers {model}.")
    else:
        remedy = f"See `lurus models {provider}`, then run `lurus login {provider} --model NAME`."
        yield Diagnosis("model", "problem", f"{provider} does not list {model}.", remedy)


def _trust(connection: BlockingConnection, status: StatusReport) -> Iterator[Diagnosis]:
    project: ProjectEntry = connection.request({"type": "trust"})["projects"][0]
    root = project["root"]
    missing = ", ".join(part["part"] for part in project["parts"] if not part["consented"])
    if not project["trusted"]:
        remedy = "Run `lurus trust` there, or pass --trust for one run."
        yield Diagnosis("trust", "problem", f"{root} is not trusted.", remedy)
    elif missing:
        message = f"{root} is trusted, but these are skipped for lack of consent: {missing}."
        yield Diagnosis("trust", "note", message, "`lurus trust` shows them and asks.")
    else:
        yield Diagnosis("trust", "ok", f"{root} is trusted.")


def _sandbox(_connection: BlockingConnection, status: StatusReport) -> Iterator[Diagnosis]:
    if status["sandbox"] != "none":
        yield from _sandbox_gaps(status)
        return
    if os.environ.get("LURUS_SANDBOX") == "external":
        yield Diagnosis("sandbox", "note", "LURUS_SANDBOX says that this machine is disposable.")
        return
    if os.environ.get("LURUS_SANDBOX") == "off":
        remedy = "Unset LURUS_SANDBOX, which turns it off."
    elif sys.platform == "darwin":
        remedy = "Start lurus outside any other sandbox, so that sandbox-exec can work."
    else:
        remedy = (
            "Use Linux 5.13 or later with `landlock` among its security modules (the boot "
            "parameter `lsm`). A container must allow the landlock system calls."
        )
    yield Diagnosis("sandbox", "problem", "There is none, so commands run unconfined.", remedy)


def _sandbox_gaps(status: StatusReport) -> Iterator[Diagnosis]:
    confined = f"Commands are confined by {status['sandbox']}"
    if not status["sandboxGaps"]:
        yield Diagnosis("sandbox", "ok", f"{confined}.")
        return
    yield Diagnosis("sandbox", "note", f"{confined}, with these gaps.")
    for gap in status["sandboxGaps"]:
        remedy = _GAP_REMEDIES.get(gap["code"], "")
        is_grave = gap["code"] == "network"
        yield Diagnosis("sandbox", "problem" if is_grave else "note", gap["message"], remedy)


def _variables(_connection: BlockingConnection, status: StatusReport) -> Iterator[Diagnosis]:
    if names := status["withheldVariables"]:
        remedy = "If one is needed, name it in --pass-env or in the setting sandbox.passEnv."
        yield Diagnosis("env", "note", f"Commands do not get {', '.join(names)}.", remedy)


def _mcp(connection: BlockingConnection, _status: StatusReport) -> Iterator[Diagnosis]:
    servers: list[McpEntry] = connection.request({"type": "mcp_list", "check": True})["servers"]
    if not servers:
        yield Diagnosis("mcp", "ok", "No servers are configured.")
    for server in servers:
        name, scope = server["name"], server["scope"]
        if server["state"] == "ready":
            yield Diagnosis("mcp", "ok", f"{name} is ready. Tools: {len(server['tools'])}.")
        elif server["state"] == "skipped":
            yield Diagnosis("mcp", "note", f"{name} is skipped.", server["message"])
        else:
            remove = f"lurus mcp remove {name} --scope {scope}"
            remedy = f"Check that `{server['target']}` works, or run `{remove}`."
            yield Diagnosis("mcp", "problem", f"{name} failed: {server['message']}", remedy)
