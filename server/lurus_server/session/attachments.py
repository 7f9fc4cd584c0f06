"""Turns a prompt's attachments and `@path`s into content for the model."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from lurus_server.core.conversation import text_blocks
from lurus_server.core.text import clip, one_line
from lurus_server.session.mentions import mentioned_paths

if TYPE_CHECKING:
    from lurus_protocol.requests import Attachment
    from lurus_server.agent.gate import Gate
    from lurus_server.core.conversation import UserBlock
    from lurus_server.core.reporter import Reporter
    from lurus_server.session.session import Session

MAX_ATTACHMENTS = 100
MAX_IMAGE_CHARS = 5 * 1024 * 1024  # of base64; the strictest provider takes no more


class Attacher:
    def __init__(self, session: Session, gate: Gate, reporter: Reporter, window: int) -> None:
        self._equipment = session.equipment
        self._read = session.toolbox.read
        self._gate = gate
        self._reporter = reporter
        self._room = window * 2  # characters: about half of the window

    async def attach(self, text: str, given: list[Attachment]) -> list[UserBlock]:
        await self._equipment.know_secrets()
        resolve = self._equipment.workspace.resolve
        paths = mentioned_paths(text, lambda path: os.path.exists(resolve(path)))
        attachments: list[Attachment] = [{"type": "file", "path": path} for path in paths]
        attachments = [*given, *attachments]
        if len(attachments) > MAX_ATTACHMENTS:
            self._notice(f"Only the first {MAX_ATTACHMENTS} attachments are attached.")
        blocks: list[UserBlock] = []
        for attachment in attachments[:MAX_ATTACHMENTS]:
            if attachment["type"] == "file":
                blocks += await self._file(attachment["path"])
            elif attachment["type"] == "text":
                blocks += self._text(attachment["name"], self._equipment.mask(attachment["text"]))
            elif len(attachment["data"]) > MAX_IMAGE_CHARS:
                self._notice("An image is over 5 MiB as base64, and is not attached. Shrink it.")
            else:
                media_type, data = attachment["mediaType"], attachment["data"]
                blocks.append({"type": "image", "mediaType": media_type, "data": data})
        return blocks

    async def _file(self, path: str) -> list[UserBlock]:
        passage = await self._gate.use(self._read, {"file_path": path}, None)
        self._gate.check_stop()
        if passage.status != "success":
            problem = f"@{path} is not attached."
            self._notice(f"{problem} {passage.reason or passage.text}")
            return text_blocks(f"{problem} {passage.text}") if passage.status == "denied" else []
        if passage.partial:
            self._notice(f"@{path} is too large, so only its start is attached.")
        return [*self._text(path, passage.text), *passage.images]

    def _text(self, name: str, text: str) -> list[UserBlock]:
        if len(text) > (room := max(self._room, 200)):
            self._notice(f"{name} is too large, so only its start and end are attached.")
            text = clip(text, room, self._equipment.spill(text))
        self._room -= len(text)
        return text_blocks(f"<attachment name={one_line(name, 500)!r}>\n{text}\n</attachment>")

    def _notice(self, message: str) -> None:
        self._reporter.notice("attachment", message)
