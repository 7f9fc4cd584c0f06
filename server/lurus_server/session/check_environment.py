"""The variables of the user's own check, which should behave as it does in their shell."""

from __future__ import annotations

import os
from collections.abc import Sequence

from lurus_server.process.environment import child_environment, named_variables
from lurus_server.secrets.values import holds_secret

# Ours, and those that would point git at another checkout or run a script in every shell.
_NEVER = ("LURUS_", "GIT_", "BASH_ENV", "BASH_FUNC_", "SHELLOPTS", "PWD", "OLDPWD")
# These hold no secret, but lead to the programs that do.
_AGENTS = ("SSH_AUTH_SOCK", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS")


def check_environment(
    pass_env: Sequence[str], *, with_agents: bool = False
) -> tuple[dict[str, str], list[str]]:
    """Return what a check gets beyond any command's variables, and the secret ones it lacks."""
    usual = child_environment("shell") | named_variables(pass_env)
    others = {
        name: value
        for name, value in os.environ.items()
        if name not in usual
        and (with_agents or name not in _AGENTS)
        and not name.startswith(_NEVER)
    }
    withheld = sorted(
        name
        for name, value in others.items()
        if value and name not in _AGENTS and holds_secret(name, value)
    )
    return {name: value for name, value in others.items() if name not in withheld}, withheld
