"""Reads Anthropic's events from the binary frames in which Amazon Bedrock sends them."""

from __future__ import annotations

import base64
import json
import struct

from botocore.eventstream import EventStreamBuffer, ParserError

from lurus_server.models.failures import broken, stream_failure
from lurus_server.models.formats.anthropic_stream import AnthropicParser


class BedrockParser(AnthropicParser):
    """A reader of the Messages API's events, each inside one of Amazon's frames."""

    def __init__(self) -> None:
        super().__init__()
        self._buffer = EventStreamBuffer()

    def read(self, data: bytes) -> None:
        self._buffer.add_data(data)
        while not self.finished:
            try:
                frame = next(self._buffer, None)
            except (ParserError, struct.error):
                raise broken("the provider sent a damaged frame") from None
            if frame is None:
                return
            headers = frame.headers
            if headers.get(":message-type") != "event":
                name = headers.get(":exception-type") or headers.get(":error-code")
                detail = json.loads(frame.payload or "{}").get("message")
                message = detail or headers.get(":error-message")
                raise stream_failure({"type": str(name), "message": str(message)})
            if headers.get(":event-type") == "chunk":
                self.handle(json.loads(base64.b64decode(json.loads(frame.payload)["bytes"])))
