"""Tells the model what it cannot do, by the sandbox, the rules and the mode in force.

A change of these texts would cost the provider's cache. So they leave out the rules that the user
adds during a session, of which the model learns from the results of its calls.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.sandbox.kinds import sandbox_choice, sandbox_kind

if TYPE_CHECKING:
    from lurus_protocol.common import Mode
    from lurus_server.environment.environment import Environment

_NAMED_HOSTS = 10


def of_approvals(environment: Environment) -> str:
    """Say who approves calls, or else what is denied."""
    if not environment.unattended:
        return "The user is there, and is asked when a call needs approval."
    denied = "Secret files, destructive commands and changes outside the project"
    if sandbox_choice() == "external":
        denied = "Secret files and destructive commands"
    return (
        f"Nobody is there to answer or approve: state what you had to assume. {denied} are denied."
    )


def of_commands(environment: Environment, mode: Mode) -> str:
    """Say what a command can write and reach."""
    if sandbox_kind() == "none":
        if mode != "agent":
            return "Only commands that are known to just read can run."
        if sandbox_choice() == "external":
            return "The machine is disposable: you may install and write outside the project."
        return "Not sandboxed. Put scratch files in $TMPDIR."
    if mode != "agent":
        return "Sandboxed: only $TMPDIR is writable."
    scratch = "Sandboxed: put scratch files in $TMPDIR, as /tmp may be closed."
    return f"{scratch} {_of_network(environment)}"


def _of_network(environment: Environment) -> str:
    rules = environment.rules
    allowed = rules.given_hosts("allow")
    is_restricted = rules.given_hosts("deny") or rules.given_hosts("ask")
    exception = ", unless a rule says otherwise" if is_restricted else ""
    need = "need a rule" if environment.unattended else "need approval"
    if "*" in allowed:
        return f"Every host works{exception}; the user's logins {need}."
    named = ["Localhost", *allowed[:_NAMED_HOSTS]]
    if len(allowed) > _NAMED_HOSTS:
        named.append("more allowed hosts")
    working = f"{', '.join(named)} and package registries work{exception}"
    return f"{working}; other hosts and the user's logins {need}."
