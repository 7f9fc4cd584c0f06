"""Turns a prompt's attachments and `@path`s into content for the model."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from lurus_server.agent.agent_context import AgentContext
from lurus_server.agent.context.nested import instructions_for
from lurus_server.agent.gate import Gate
from lurus_server.core.conversation import text_blocks
from lurus_server.core.errors import ToolError
from lurus_server.core.text import one_line
from lurus_server.session.mentions import Mention, mentions
from lurus_server.tools.file_tools import Read
from lurus_server.tools.files.images import fit_image
from lurus_server.tools.files.seen import without_rows

if TYPE_CHECKING:
    from lurus_protocol.requests import Attachment
    from lurus_server.core.messages import UserBlock, UserMessage

MAX_ATTACHMENTS = 100
_MIN_ROOM_CHARS = 200


class Attacher:
    """One message that takes attachments, for as long as it has room."""

    def __init__(self, context: AgentContext, gate: Gate, message: UserMessage) -> None:
        self._context, self._gate, self._message = context, gate, message
        self._paths: list[str] = []  # of the files that were attached
        self._room = context.model_config.window * 2  # characters: about half of the window

    async def attach(self, text: str, given: list[Attachment]) -> None:
        await self._context.environment.secrets.scanned()
        resolve = self._context.environment.workspace.resolve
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
                blocks += self._text(
                    attachment["name"], self._context.environment.mask(attachment["text"])
                )
            else:
                blocks += await self._image(attachment["data"])
        self._message["content"] += [*instructions_for(self._context, self._paths), *blocks]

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
        seen = outcome.seen if self._fits(outcome.text) else without_rows(outcome.seen)
        self._message.setdefault("seen", []).extend(seen)
        return [*self._text(name, outcome.text), *outcome.images]

    async def _image(self, data: str) -> list[UserBlock]:
        try:
            image, words = await fit_image("It", data)
        except ToolError as error:
            self._notice(f"An image is not attached. {error}")
            return []
        # The model may be asked for a position in it.
        return (
            [image] if words == image["mediaType"] else [*text_blocks(f"[Image: {words}]"), image]
        )

    def _text(self, name: str, text: str) -> list[UserBlock]:
        if not self._fits(text):
            self._notice(f"{name} is too large, so only its start and end are attached.")
            text = self._context.environment.spills.shorten(text, self._room)
        self._room = max(self._room - len(text), _MIN_ROOM_CHARS)
        return text_blocks(f"<attachment name={one_line(name, 500)!r}>\n{text}\n</attachment>")

    def _fits(self, text: str) -> bool:
        return len(text) <= self._room

    def _notice(self, message: str) -> None:
        self._context.reporter.notice("attachment", message)
