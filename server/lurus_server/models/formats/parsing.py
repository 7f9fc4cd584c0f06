"""From the bytes of a stream to a reply: what the formats share. No I/O."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, Literal

import orjson

from lurus_protocol import codec
from lurus_protocol.errors import no_usage
from lurus_server.core.conversation import Json, mend_call_ids
from lurus_server.models.base import ModelError, Reply, Stop
from lurus_server.models.failures import broken, plain

if TYPE_CHECKING:
    from lurus_protocol.common import Usage
    from lurus_server.core.messages import AssistantBlock, ToolCallBlock

MAX_EVENT_BYTES = 32 * 1024 * 1024
MAX_ANSWER_CHARS = 32 * 1024 * 1024
MAX_BLOCKS = 2000

Kind = Literal["text", "thinking", "tool_call"]
# What handling an event of the wrong shape can raise.
_GARBLED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


class Draft:
    """A block of the answer that is still arriving. For a call, the text is its arguments."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.fresh: list[str] = []  # arrived since the last `flush`
        self.id = ""
        self.name = ""
        self.opaque: Json = {}
        self.phase = ""
        self._flushed: list[str] = []
        self._half = ""

    def add(self, fragment: object) -> None:
        if fragment:
            self.fresh.append(string(fragment))

    def flush(self, *, last: bool) -> str:
        """Return the fresh text. Half a surrogate pair at its end waits for the other half."""
        text, self._half = self._half + "".join(self.fresh), ""
        self.fresh.clear()
        if not text.isascii():
            if not last and "\ud800" <= text[-1] <= "\udbff":
                text, self._half = text[:-1], text[-1]
            text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
        if text:
            self._flushed.append(text)
        return text

    @property
    def empty(self) -> bool:
        return not (self.fresh or self._flushed or self._half)

    @property
    def text(self) -> str:
        return "".join(self._flushed)


class StreamParser:
    """One answer's reader. A format supplies `handle`, and sets `finished` at its last event."""

    bare_json = False  # whether a stream that begins like a JSON document is in order

    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self.stop: Stop = "end"
        self.usage = no_usage()
        self.cost: float | None = None  # the provider's own figure
        self.searches = 0  # of the web, by the provider
        self.notices: list[tuple[str, str]] = []  # code and message
        self.finished = False
        self.error: ModelError | None = None
        self.size = 0  # grows with real progress only
        self._rest = bytearray()

    def handle(self, event: Any) -> None:
        raise NotImplementedError

    def note_search(self, query: object) -> None:
        self.notices.append(("web_search", f"The model searched the web: {plain(str(query))}"))

    def note_source(self, citation: Any) -> None:
        if url := citation.get("url"):
            self.notices.append(("web_source", f"The answer cites {plain(str(url))}"))

    def handle_done(self) -> None:
        """Handle `data: [DONE]`."""

    def handle_end(self) -> None:
        """Handle the orderly end of a body that had no terminal marker."""

    def release(self) -> None:
        """Give up any text that was held back, since nothing more will come."""

    def begin(self, kind: Kind) -> Draft:
        if len(self.drafts) >= MAX_BLOCKS:
            raise _too_long(f"{MAX_BLOCKS} blocks")
        self.size += 1
        self.drafts.append(Draft(kind))
        return self.drafts[-1]

    def feed(self, data: bytes) -> list[tuple[Kind, str]]:
        """Return the text and thinking in `data`, which is empty at the end of the body.

        A failure is left in `error`, so that the text before it can still be passed on.
        """
        try:
            self.read(data)
            if not data and not self.finished:
                self.handle_end()
            if not data and not self.finished:
                raise broken("the stream ended before the answer did")
        except ModelError as error:
            self.error = error
        except _GARBLED:
            self.error = broken("the provider sent a garbled event")
        return self.flush(last=self.finished or self.error is not None)

    def flush(self, *, last: bool) -> list[tuple[Kind, str]]:
        if last:
            self.release()
        found = [(d.kind, d.flush(last=last)) for d in self.drafts if d.fresh or last]
        self.size += sum(len(text) for _, text in found)
        if self.size > MAX_ANSWER_CHARS:
            self.error = _too_long(f"{MAX_ANSWER_CHARS:,} characters")
        return [(kind, text) for kind, text in found if text and kind != "tool_call"]

    def frames(self, data: bytes) -> list[bytes]:
        # A raw CR cannot be part of JSON text, so it only ever belongs to a line's ending.
        data = data.replace(b"\r", b"")
        if self._rest.endswith(b"\n"):
            data = b"\n" + data
            del self._rest[-1]
        *frames, tail = data.split(b"\n\n")
        if frames and self._rest:
            frames[0] = bytes(self._rest) + frames[0]
            self._rest.clear()
        self._rest += tail
        if len(self._rest) > MAX_EVENT_BYTES:
            raise broken(f"an event is over {MAX_EVENT_BYTES >> 20} MiB")
        return frames

    def read(self, data: bytes) -> None:
        """Handle the server-sent events that `data` completes. Nearly all are one `data:` line."""
        handle, loads = self.handle, orjson.loads
        for frame in self.frames(data or b"\n\n"):
            if self.finished:
                return
            before, _, data = frame.partition(b"data:")
            try:
                event = loads(data) if not before or before[-1] == 10 else None
            except ValueError:
                event = None
            if event is None:
                self._read_unusual(frame)
            else:
                handle(event)

    def _read_unusual(self, frame: bytes) -> None:
        lines = frame.removeprefix(b"\xef\xbb\xbf").split(b"\n")
        data = b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip()
        if data == b"[DONE]":
            self.handle_done()
        elif data:
            self.handle(json.loads(data.decode()))  # which, unlike orjson, keeps half a pair

    def reply(self, used_ids: set[str]) -> Reply:
        """Build the reply, once `finished`.

        A call whose id is missing, odd or among `used_ids` gets a new one.
        """
        content: list[AssistantBlock] = []
        for draft in self.drafts:
            block: Any = {"type": draft.kind, "text": draft.text}
            if draft.kind == "tool_call":
                if self.stop != "end":
                    continue
                block = _call(draft)
            elif not block["text"] and not (draft.kind == "thinking" and draft.opaque):
                continue
            if draft.opaque:
                block["opaque"] = _storable(draft.opaque)
            if draft.phase:
                block["phase"] = codec.clean(draft.phase)
            content.append(block)
        mend_call_ids((b for b in content if b["type"] == "tool_call"), set(used_ids))
        cut_call = self.stop != "end" and any(d.kind == "tool_call" for d in self.drafts)
        return Reply(content, self.stop, self.usage, self.cost, cut_call)


def string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def count(value: object) -> int:
    """Read a number of tokens. A wrong one counts as 0, rather than cost the answer."""
    return int(value) if isinstance(value, int | float) and 0 < value < 2**40 else 0


def stated_cost(usage: Any) -> float | None:
    """Read the charge in dollars that a provider reports with its token counts."""
    cost = usage.get("cost")
    if isinstance(cost, dict):  # Perplexity
        cost = cost.get("total_cost")
    elif ticks := count(usage.get("cost_in_usd_ticks")):  # xAI
        cost = ticks / 1e10
    parts = [cost]
    if usage.get("is_byok"):  # OpenRouter's fee, on top of what the user's own key is charged
        parts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    sound = all(type(part) in (int, float) and 0 <= part < 1e6 for part in parts)
    return float(sum(parts)) if sound else None


def usage_of(uncached: int, output: int, read: int, written: int) -> Usage:
    uncached = max(uncached, 0)
    return {
        "inputTokens": uncached,
        "outputTokens": output,
        "cacheReadTokens": read,
        "cacheWriteTokens": written,
        "totalTokens": uncached + output + read + written,
    }


def _call(draft: Draft) -> ToolCallBlock:
    call: ToolCallBlock = {
        "type": "tool_call",
        "id": draft.id,
        "name": codec.clean(draft.name[:256]) or "unnamed",
        "input": {},
    }
    try:
        arguments = codec.loads(draft.text.strip() or "{}")
    except ValueError as error:
        call["malformed"] = f"they are not valid JSON ({error})"
        return call
    if not isinstance(arguments, dict):
        call["malformed"] = "they are not a JSON object"
    elif codec.too_deep(arguments):
        call["malformed"] = f"they nest deeper than {codec.MAX_DEPTH} levels"
    else:
        call["input"] = arguments
    return call


def _storable(opaque: Json) -> Json:
    try:
        if not codec.too_deep(cleaned := codec.loads(codec.dumps(opaque))):
            return cleaned  # type: ignore[no-any-return]
    except _GARBLED:
        pass
    raise broken("the provider sent data that cannot be stored")


def _too_long(limit: str) -> ModelError:
    return ModelError("output_limit", f"The model's answer is over {limit}. Ask for less at once.")
