"""One entry of `mcpServers`: checking it, and filling in its variables."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lurus_server.config.mcp_entries import is_remote
from lurus_server.core.conversation import Json
from lurus_server.core.validation import ValidationError, explain, validator
from lurus_server.secrets.masking import Secrets
from lurus_server.secrets.values import header_values

if TYPE_CHECKING:
    from lurus_protocol.common import McpServer

_KEYS = ("type", "command", "args", "env", "cwd", "url", "headers", "oauth")
_OAUTH_KEYS = ("clientId", "clientSecret", "callbackPort", "scopes")
_HTTP_SPELLINGS = ("streamable-http", "streamable_http", "streamableHttp")
_VARIABLE = r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}"


def is_disabled(config: Json) -> bool:
    """Tell whether an entry is switched off, in either of the ways that other agents have."""
    return config.get("disabled") is True or config.get("enabled") is False


def resolve(config: Json, root: Path, secrets: Secrets) -> McpServer:
    """Check an entry, fill in its variables, and have its secrets masked.

    The result has either `command` or `url`. Raise ValueError with a sentence for the user.
    """
    variables = {"CLAUDE_PROJECT_DIR": str(root), "LURUS_PROJECT_DIR": str(root)}

    def substitute(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name == "LURUS_API_KEY":
            raise ValueError("LURUS_API_KEY is never given to a server. Use another variable.")
        value = variables.get(name, os.environ.get(name))
        if value is None and default is None:
            problem = f"The variable {name} is not set."
            raise ValueError(f"{problem} Set it, or give a default: ${{{name}:-VALUE}}.")
        secrets.add_variables({name: value or ""})
        return value or default or ""

    def expand(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: expand(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(expand, value))
        return re.sub(_VARIABLE, substitute, value) if isinstance(value, str) else value

    server: McpServer = expand(_checked(config))
    secrets.add_variables(server.get("env", {}))
    secrets.add_variables({"URL": server.get("url", "")})
    secrets.add([server.get("oauth", {}).get("clientSecret", "")])
    for name, value in server.get("headers", {}).items():
        if name.lower().endswith("authorization"):  # a secret, whatever it looks like
            hidden = "${" in config["headers"][name]  # nobody keeps a stand-in in a variable
            secrets.add(value.split()[-1:] if hidden else header_values(name, value))
        else:
            secrets.add_variables({name: value})
    if "url" in server and not server["url"].lower().startswith(("http://", "https://")):
        raise ValueError("Its `url` does not start with http:// or https://. Correct the entry.")
    return server


def uses_oauth(server: McpServer) -> bool:
    """Tell whether a server is remote, and its entry brings no credentials for the same header."""
    own = any(name.lower() == "authorization" for name in server.get("headers", {}))
    return "url" in server and not own and not re.match(r"[^/]*//[^/?#]*@", server["url"])


def _checked(config: Json) -> Json:
    """Validate an entry, and return it without other agents' keys or the other transport's."""
    known = {key: config[key] for key in _KEYS if config.get(key) is not None}
    if isinstance(oauth := known.pop("oauth", None), dict):
        known["oauth"] = {key: oauth[key] for key in _OAUTH_KEYS if oauth.get(key) is not None}
        if isinstance(scopes := oauth.get("scopes"), str):
            known["oauth"]["scopes"] = scopes.split()
    if known.get("type") in _HTTP_SPELLINGS:
        known["type"] = "http"
    if known.get("type") == "sse":
        problem = "The old SSE transport is not supported."
        raise ValueError(f'{problem} Give its streamable HTTP address, with "type": "http".')
    try:
        validator("mcp_server").validate_python(known, strict=True)
    except ValidationError as error:
        raise ValueError(f"Its entry is wrong: {explain(error)}. Correct it.") from None
    if "type" not in known and "url" in known and "command" in known:
        raise ValueError("Its entry has both `command` and `url`. Remove one.")
    keys = ("url", "headers", "oauth") if is_remote(known) else ("command", "args", "env", "cwd")
    if not known.get(keys[0]):
        raise ValueError(f"Its entry has no `{keys[0]}`. Add one.")
    return {key: known[key] for key in keys if key in known}
