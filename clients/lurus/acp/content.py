"""Converts what the editor sends into fields of the daemon's requests."""

import os
import re
from argparse import Namespace
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from lurus.acp.editor import Json, field
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import KEPT_FIELDS

_OWN_PARAMETERS = ("addDirs", "mcpServers")  # which ACP sends in its own way
_SYSTEM_PROMPT_FIELDS = {"append": "appendSystemPrompt", "override": "systemPrompt"}
_META_FIELDS = ("settings", *(name for name in KEPT_FIELDS if name not in _OWN_PARAMETERS), "save")


def session_options(params: Json, flags: Namespace, warn: Callable[[str], None]) -> Json:
    """Convert the parameters of `session/new`, `load` or `resume` to those of `session_start`."""
    options = {
        "cwd": folder(field(params, "cwd", str), "cwd"),
        "mcpServers": _mcp_servers(field(params, "mcpServers", list, []), warn),
        **_from_meta(field(params, "_meta", dict, {})),
    }
    if params.get("systemPrompt") is not None:
        options |= _system_prompt(field(params, "systemPrompt", dict))
    name = "additionalDirectories"
    if params.get(name) is not None:  # or else a resumed session keeps its own
        added = [folder(path, name) for path in field(params, name, list)]
        options["addDirs"] = [*(flags.add_dir or ()), *added]
    return options


def _system_prompt(given: Json) -> Json:
    name = _SYSTEM_PROMPT_FIELDS.get(field(given, "mode", str))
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


def prompt_content(blocks: list[Any]) -> Json:
    """Convert content blocks to a prompt. A resource is named in the text, and attached."""
    words: list[str] = []
    attachments: list[Json] = []
    has_text = False
    for block in _without_repeats(blocks):
        text, attachment = _block(block)
        if block["type"] == "text" and not has_text and re.match(r"/[\w:-]+(\s|\Z)", text):
            words.clear()  # avante names its files first, but a command must begin the prompt
        has_text |= block["type"] == "text"
        if text and words and not (words[-1][-1].isspace() or text[0].isspace()):
            words.append(" " if "resource" in block["type"] or words[-1][-1] == "`" else "\n")
        if text:
            words.append(text)
        if attachment:
            attachments.append(attachment)
    text = "".join(words)
    if not (text.strip() or attachments):
        raise LurusError("invalid_request", "The prompt is empty. Say what to do.")
    return {"text": text if text.strip() else "See the attachment.", "attachments": attachments}


def _without_repeats(blocks: list[Any]) -> list[Any]:
    """Undo avante's follow-up: the new message, then older ones, each tagged as a previous one."""
    texts = [field(b, "text", str) if field(b, "type", str) == "text" else "" for b in blocks]
    if not (texts and texts[-1].startswith("<system_context>Continuing from previous session")):
        return blocks
    for index, text in enumerate(texts):
        if found := re.fullmatch("(?s)<previous_user_message>(.*)</previous_user_message>", text):
            return [*blocks[:index], {"type": "text", "text": found[1]}]
    return blocks


def _block(block: Any) -> tuple[str, Json | None]:
    kind = field(block, "type", str)
    if kind == "text":
        return field(block, "text", str), None
    if kind == "image":
        return "", _image(field(block, "mimeType", str), field(block, "data", str))
    if kind not in ("resource", "resource_link"):
        problem = f"lurus cannot take {kind!r} content."
        raise LurusError("invalid_request", f"{problem} Send text, images or resources.")
    resource = field(block, "resource", dict) if kind == "resource" else block
    uri = field(resource, "uri", str)
    path, place = _local(uri)
    name = f"{path}{place}" if path else uri
    mention = f"`{name}`"  # in backticks, so that an @ in it attaches nothing
    media_type = field(resource, "mimeType", str, "")
    if "text" in resource:
        text = field(resource, "text", str)
        return mention, {"type": "text", "name": name[:1000] or "context", "text": text}
    if "blob" in resource and media_type.startswith("image/"):
        return mention, _image(media_type, field(resource, "blob", str))
    if "blob" in resource and not path:
        problem = f"{name} is binary, which the model cannot read."
        raise LurusError("invalid_request", f"{problem} Send text or an image.")
    return mention, {"type": "file", "path": path} if path else None


def _image(media_type: str, data: str) -> Json:
    return {"type": "image", "mediaType": media_type, "data": "".join(data.split())}


def _local(uri: str) -> tuple[str | None, str]:
    """Split a file URI into its path and the part that names lines, such as `#L3:9`."""
    found = re.fullmatch(r"file:(?://(?:localhost)?|(?!//))(/[^?#]*)(?:\?[^#]*)?(#.*)?", uri)
    return (unquote(found[1]), found[2] or "") if found else (None, "")


def folder(path: object, name: str) -> str:
    if not (isinstance(path, str) and os.path.isabs(path) and "\0" not in path):
        raise LurusError("invalid_request", f"`{name}` takes absolute paths only.")
    return path


def _mcp_servers(servers: list[Any], warn: Callable[[str], None]) -> dict[str, Json]:
    configs: dict[str, Json] = {}
    for server in servers:
        label, kind = field(server, "name", str), field(server, "type", str, "stdio")
        # An editor's names are for people, but ours become part of each tool's name.
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", label)[:56] or "server"
        if name in configs:
            name = f"{name}_{len(configs) + 1}"
        if kind == "stdio":
            configs[name] = {
                "command": field(server, "command", str),
                "args": [_argument(word) for word in field(server, "args", list, [])],
                "env": _pairs(field(server, "env", list, [])),
            }
        elif kind == "http":
            headers = _pairs(field(server, "headers", list, []))
            configs[name] = {"type": "http", "url": field(server, "url", str), "headers": headers}
        else:
            warn(f"Skipped the MCP server {label}: lurus speaks stdio and HTTP, not {kind}.")
    return configs


def _argument(word: object) -> str:
    if not isinstance(word, str):
        raise LurusError("invalid_request", "`args` takes strings only.")
    return word


def _pairs(entries: list[Any]) -> dict[str, str]:
    return {field(entry, "name", str): field(entry, "value", str) for entry in entries}
