"""The provider `replay`, which answers from a recording."""

from __future__ import annotations

import os
from collections import deque
from pathlib import Path
from typing import Annotated, Any, NotRequired

import trio
from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from lurus_protocol import codec
from lurus_protocol.common import Count, ErrorCode, Usage
from lurus_protocol.errors import LurusError, no_usage
from lurus_server.core.conversation import Epoch, calls_of, map_text, mend_call_ids
from lurus_server.core.messages import AssistantBlock
from lurus_server.core.validation import explain
from lurus_server.core.workspace import real
from lurus_server.models.abilities import abilities_of
from lurus_server.models.base import Listener, ModelError, Options, Reply, Stop
from lurus_server.models.recording.recorder import FORMAT, FORMAT_VERSION, ProjectPaths

_USUAL_WINDOW = 112_000


class _Failure(TypedDict):
    """How a recorded request failed."""

    code: ErrorCode
    retryable: bool


class _Recorded(TypedDict):
    """One recorded answer.

    Only `content` is required, so that a recording can be written by hand.
    """

    content: list[Annotated[AssistantBlock, Field(discriminator="type")]]
    conversation: NotRequired[int]
    opening: NotRequired[str]
    window: NotRequired[Count]
    small: NotRequired[bool]
    model: NotRequired[str]
    stop: NotRequired[Stop]
    usage: NotRequired[Usage]
    error: NotRequired[_Failure]


class ReplayModel:
    """A model whose answers come from a recording, in order for each conversation."""

    provider = "replay"

    def __init__(self, name: str, record: str | None) -> None:
        self.name = name
        self._path = real(os.path.expanduser(name.partition("/")[2]))
        if record is not None and real(os.path.expanduser(record)) == self._path:
            raise LurusError("usage", "--record names the file being replayed. Give it another.")
        answers = _read(self._path)
        first: _Recorded = answers[0] if answers else {"content": []}
        self._window = first.get("window", _USUAL_WINDOW)
        self.acts_as = next((each["model"] for each in answers if "model" in each), "replay/")
        self.abilities = abilities_of(self.acts_as, small=first.get("small", False))
        self._total = len(answers)
        self._unclaimed: dict[int, deque[_Recorded]] = {}
        for answer in sorted(answers, key=lambda answer: answer.get("conversation", 1)):
            self._unclaimed.setdefault(answer.get("conversation", 1), deque()).append(answer)
        self._claimed: dict[str, deque[_Recorded]] = {}

    async def stream(self, epoch: Epoch, options: Options, listener: Listener) -> Reply:
        await trio.lowlevel.checkpoint()
        project = ProjectPaths(options.root)
        if options.cache_key not in self._claimed:
            self._claimed[options.cache_key] = self._claim(project.opening(epoch))
        if not (answers := self._claimed[options.cache_key]):
            raise ModelError(
                "replay_exhausted",
                f"The run asks for more answers than {self._path} holds for this conversation "
                f"({self._total} in all). Record it again with --record.",
            )
        answer = answers.popleft()
        content = map_text(answer["content"], project.show)
        for block in content:
            if block["type"] != "tool_call" and block["text"]:
                pass_on = listener.text if block["type"] == "text" else listener.thinking
                await pass_on(block["text"])
        if error := answer.get("error"):
            problem = f"The recorded request failed here with {error['code']}."
            raise ModelError(error["code"], problem, retryable=error["retryable"], retry_after=0)
        stop = answer.get("stop", "end")
        kept = [block for block in content if stop == "end" or block["type"] != "tool_call"]
        # A resumed session may have met this recording before.
        used = {message["result"]["id"] for message in epoch.messages if message["role"] == "tool"}
        mend_call_ids(calls_of(kept), used)
        return Reply(kept, stop, answer.get("usage") or no_usage())

    def _claim(self, opening: str) -> deque[_Recorded]:
        """Return the recorded conversation that began with the same words, or else the first."""
        same = (n for n, answers in self._unclaimed.items() if answers[0].get("opening") == opening)
        return self._unclaimed.pop(next(same, next(iter(self._unclaimed), 0)), deque())

    def context_window(self, options: Options) -> int:
        """Return the recorded window, so that compaction comes at the same turns."""
        answers = self._claimed.get(options.cache_key)
        return answers[0].get("window", self._window) if answers else self._window

    async def cost(self, usage: Usage) -> float | None:
        return 0.0


def _read(path: Path) -> list[_Recorded]:
    """Return a recording's answers, once its head and each of them are checked."""

    def unusable(cause: str) -> LurusError:
        return LurusError("usage", f"Cannot replay {path}: {cause}. Record it with --record FILE.")

    def parse(number: int, line: str, adapter: TypeAdapter[Any]) -> Any:
        try:
            return adapter.validate_python(codec.loads(line), strict=True)
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else "it is not JSON"
            raise unusable(f"line {number} is wrong ({cause})") from None

    if not os.path.isfile(path):
        raise unusable("there is no such file")
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise unusable(str(error)) from None
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise unusable("it is empty")
    head = parse(*lines[0], TypeAdapter(Any))
    if not isinstance(head, dict) or head.get("format") != FORMAT:
        raise unusable("it is not a recording")
    if head.get("version") != FORMAT_VERSION:
        problem = f"{path} was recorded by a newer lurus (format {head.get('version')})."
        raise LurusError("storage_too_new", f"{problem} Upgrade lurus.")
    adapter = TypeAdapter(_Recorded)
    return [parse(number, line, adapter) for number, line in lines[1:]]
