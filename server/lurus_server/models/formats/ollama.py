"""Requests in Ollama's own format.

Its Chat Completions endpoint cannot set the context window, and drops the oldest messages of a
longer prompt without a word. This one takes a window, and can be told to refuse instead.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.core.conversation import Epoch, Json, calls_of, text_of
from lurus_server.models import families
from lurus_server.models.base import Options
from lurus_server.models.families import Reasoning
from lurus_server.models.formats import Format
from lurus_server.models.formats.ollama_stream import OllamaParser
from lurus_server.models.formats.transcript import Items, Transcript, member, opening
from lurus_server.models.providers import Provider

if TYPE_CHECKING:
    from lurus_server.core.messages import AssistantBlock, ToolResultBlock, UserBlock

# `extraBody` names these as Chat Completions does, and Ollama wants them under `options`.
_SAMPLING = ("temperature", "top_p", "seed", "stop", "frequency_penalty", "presence_penalty")


class OllamaTranscript(Transcript):
    """A conversation for Ollama's `/api/chat`."""

    def __init__(self, epoch: Epoch, provider: Provider, model: str) -> None:
        super().__init__(epoch, provider, model)
        self._tools = member("tools", [{"type": "function", "function": t} for t in epoch.tools])
        self._messages = Items()
        self._names: dict[str, str] = {}  # of the tools, by call
        if epoch.system:
            self._messages.add({"role": "system", "content": epoch.system})

    def add_user(self, content: list[UserBlock]) -> None:
        text = "\n\n".join(block["text"] for block in content if block["type"] == "text")
        images = [block["data"] for block in content if block["type"] == "image"]
        self._add({"role": "user", "content": text}, images=images)

    def add_assistant(self, content: list[AssistantBlock]) -> None:
        self._names = {call["id"]: call["name"] for call in calls_of(content)}
        calls = [
            {"id": call["id"], "function": {"name": call["name"], "arguments": call["input"]}}
            for call in calls_of(content)
        ]
        thinking = "".join(block["text"] for block in content if block["type"] == "thinking")
        if (text := text_of(content)) or calls:
            self._add({"role": "assistant", "content": text}, thinking=thinking, tool_calls=calls)

    def add_result(self, result: ToolResultBlock) -> None:
        self._add(
            {"role": "tool", "content": result["text"], "tool_call_id": result["id"]},
            tool_name=self._names.get(result["id"]),
            images=[image["data"] for image in result.get("images", ())],
        )

    def _add(self, message: Json, **optional: object) -> None:
        self._messages.add(message | {name: value for name, value in optional.items() if value})

    def body(self, options: Options, output_tokens: int | None, extra: Json) -> list[bytes]:
        fields: Json = {"model": self.model, "stream": True, "truncate": False, "shift": False}
        fields["options"] = {name: extra[name] for name in _SAMPLING if name in extra}
        if output_tokens:
            fields["options"]["num_predict"] = output_tokens
        start = opening(fields, extra | dict.fromkeys(_SAMPLING))
        return [start, self._tools, b'"messages":[', bytes(self._messages.data), b"]}"]


def _reasoning(provider: Provider, model: str, options: Options, output: int | None) -> Reasoning:
    if not options.reasoning_is_chosen:
        return Reasoning({}, {})
    if "gpt-oss" not in model:
        return Reasoning({"think": options.thinking}, {"effort": "it has no levels of effort"})
    effort, unmet = families.nearest_effort(options, families.USUAL_EFFORTS)
    return Reasoning({"think": effort}, unmet)


FORMAT = Format("/api/chat", OllamaTranscript, OllamaParser, _reasoning)
