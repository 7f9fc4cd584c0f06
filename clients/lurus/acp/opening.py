"""Works out a session's options, and whether it can open before its first prompt.

An editor cannot show a question about a session whose id it has not been told. So a session that
needs trust or consent gets its id at once, and opens in the daemon with its first prompt.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus.acp import content
from lurus.acp.editor import Json, field
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable

    from lurus.acp.link import Link

_SETTINGS = ("model", "mode", "thinkingMode", "effort", "maxMode", "approvals")
_META_FIELDS = (
    "settings", "approvals", "systemPrompt", "appendSystemPrompt", "builtinTools", "permissions",
    "allowHosts", "passEnv", "webSearch", "save",
)  # fmt: skip


def settings_in(state: Json) -> Json:
    return {name: state[name] for name in _SETTINGS if name in state}


def session_options(params: Json, flags: Namespace, warn: Callable[[str], None]) -> Json:
    """Convert the parameters of `session/new`, `load` or `resume` to those of `session_start`."""
    options = {
        "cwd": content.folder(field(params, "cwd", str), "cwd"),
        "mcpServers": content.mcp_servers(field(params, "mcpServers", list, []), warn),
        **_from_meta(field(params, "_meta", dict, {})),
    }
    if params.get("systemPrompt") is not None:
        options |= _system_prompt(field(params, "systemPrompt", dict))
    name = "additionalDirectories"
    if params.get(name) is not None:  # or else a resumed session keeps its own
        added = [content.folder(path, name) for path in field(params, name, list)]
        options["addDirs"] = [*(flags.add_dir or ()), *added]
    return options


def _system_prompt(given: Json) -> Json:
    name = {"append": "appendSystemPrompt", "override": "systemPrompt"}.get(
        field(given, "mode", str)
    )
    blocks = field(given, "content", list)
    if not (name and blocks and all(field(block, "type", str) == "text" for block in blocks)):
        problem = "`systemPrompt` takes the `mode` `append` or `override`, and blocks of text."
        raise LurusError("invalid_request", problem)
    return {name: "\n\n".join(field(block, "text", str) for block in blocks)}


def _from_meta(meta: Json) -> Json:
    options = field(meta, "lurus", dict, {})
    if unknown := [name for name in options if name not in _META_FIELDS]:
        problem = f"`_meta.lurus` has no field {unknown[0]!r}."
        raise LurusError("invalid_request", f"{problem} Use: {', '.join(_META_FIELDS)}.")
    field(options, "settings", dict, {})
    # The form that clients of Claude's ACP adapter send.
    if isinstance(prompt := meta.get("systemPrompt"), dict):
        return {"appendSystemPrompt": field(prompt, "append", str, ""), **options}
    return options if prompt is None else {"systemPrompt": prompt, **options}


async def lacks_consent(link: Link, cwd: str, flags: Namespace) -> bool:
    if flags.no_project_config:
        return False
    try:
        (project,) = (await link.request({"type": "trust", "cwd": cwd}))["projects"]
    except LurusError:  # a broken file, which the start reports if it is trusted that far
        return False
    return not all(part["consented"] for part in project["parts"])
