"""Turns a prompt's attachments and `@path`s into content for the model."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from lurus_server.agent.nested import instructions_for
from lurus_server.core.conversation import text_blocks
from lurus_server.core.errors import ToolError
from lurus_server.core.text import one_line
from lurus_server.session.mentions import Mention, mentions
from lurus_server.tools.images import fit_image
from lurus_server.tools.read import Read

if TYPE_CHECKING:
    from lurus_protocol.requests import Attachment
    from lurus_server.agent.context import AgentContext
    from lurus_server.agent.gate import Gate
    from lurus_server.core.conversation import UserBlock

MAX_ATTACHMENTS = 100


class Attacher:
    def __init__(self, context: AgentContext, gate: Gate) -> None:
        self._context = context
        self._gate = gate
        self._paths: list[str] = []  # of the files that were attached
        self._room = context.model_config.window * 2  # characters: about half of the window

    async def attach(self, text: str, given: list[Attachment]) -> list[UserBlock]:
        await self._context.secrets.scanned()
        resolve = self._context.workspace.resolve
        attachments: list[Attachment | Mention] = [
            *given,
            *mentions(text, lambda path: os.path.exists(resolve(path))),
        ]
        if len(attachments) > MAX_ATTACHMENTS:
            self._notice(f"Only the first {MAX_ATTACHMENTS} attachments are attached.")
        blocks: list[UserBlock] = []
        for attachment in attachments[:MAX_ATTACHMENTS]:
            if isinstance(attachment, Mention):
                blocks += await self._file(*attachment)
            elif attachment["type"] == "file":
                lines = attachment.get("startLine"), attachment.get("endLine")
                blocks += await self._file(attachment["path"], *lines)
            elif attachment["type"] == "text":
                blocks += self._text(attachment["name"], self._context.mask(attachment["text"]))
            else:
                blocks += await self._image(attachment["data"])
        return [*instructions_for(self._context, self._paths), *blocks]

    async def _file(self, path: str, start: int | None, end: int | None) -> list[UserBlock]:
        name = f"{path}:{start or 1}-{end or ''}" if start or end else path
        if start and end and end < start:
            self._notice(f"@{name} is not attached, since its last line is before its first.")
            return []
        lines = {"offset": start, "limit": end and end - (start or 1) + 1}
        outcome = await self._gate.use(Read(), {"file_path": path, **lines}, None)
        self._gate.check_stop()
        if outcome.status != "success":
            problem = f"@{name} is not attached."
            self._notice(f"{problem} {outcome.reason or outcome.text}")
            return text_blocks(f"{problem} {outcome.text}") if outcome.status == "denied" else []
        self._paths.append(path)
        # Read calls a result partial whenever more lines follow, as they do after most ranges.
        if outcome.partial and not (end and re.search(rf"(?m)^ *{end}\b", outcome.text)):
            self._notice(f"@{name} is too large, so only its start is attached.")
        return [*self._text(name, outcome.text), *outcome.images]

    async def _image(self, data: str) -> list[UserBlock]:
        try:
            image, words = await fit_image("It", data)
        except ToolError as error:
            self._notice(f"An image is not attached. {error}")
            return []
        # The model may be asked for a position in it.
        return [*text_blocks(f"[Image: {words}]" * (words != image["mediaType"])), image]

    def _text(self, name: str, text: str) -> list[UserBlock]:
        if len(text) > (room := max(self._room, 200)):
            self._notice(f"{name} is too large, so only its start and end are attached.")
            text = self._context.spills.shorten(text, room)
        self._room -= len(text)
        return text_blocks(f"<attachment name={one_line(name, 500)!r}>\n{text}\n</attachment>")

    def _notice(self, message: str) -> None:
        self._context.reporter.notice("attachment", message)
