"""Reads the files that flags name: system prompts and MCP servers."""

from __future__ import annotations

import os
from typing import Any

from lurus_protocol import codec
from lurus_protocol.errors import LurusError

MAX_BYTES = 1024 * 1024


def read_text(flag: str, path: str) -> str:
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _unusable(flag, path, str(error.strerror)) from None
    except UnicodeDecodeError:
        raise _unusable(flag, path, "it is not saved as UTF-8") from None
    if len(text) > MAX_BYTES:
        raise _unusable(flag, path, f"it is over {MAX_BYTES >> 20} MiB")
    if not text.strip():
        raise _unusable(flag, path, "it is empty")
    return text.strip()


def read_servers(paths: list[str]) -> dict[str, Any]:
    """Return the servers of files in the form of `.mcp.json`. Each is checked when it starts."""
    servers: dict[str, Any] = {}
    for path in paths:
        try:
            content = codec.loads(read_text("--mcp-config", path))
        except ValueError as error:
            raise _unusable("--mcp-config", path, f"it is not valid JSON ({error})") from None
        found = content.get("mcpServers", content) if isinstance(content, dict) else None
        is_table = isinstance(found, dict) and all(isinstance(v, dict) for v in found.values())
        if not is_table or codec.too_deep(found):
            cause = 'it is not of the form {"mcpServers": {"NAME": {"command": …}}}'
            raise _unusable("--mcp-config", path, cause)
        servers |= found or {}
    return servers


def _unusable(flag: str, path: str, cause: str) -> LurusError:
    return LurusError("usage", f"Cannot use {flag} {path}: {cause}. Correct it, or name another.")
