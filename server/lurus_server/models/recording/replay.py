"""The provider `replay`, which answers from a recording."""

from __future__ import annotations

import os
from collections import deque
from typing import TYPE_CHECKING, Annotated, NotRequired

import trio
from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from lurus_protocol import codec
from lurus_protocol.common import Count, ErrorCode, Usage
from lurus_protocol.errors import LurusError, no_usage
from lurus_server.core.call_ids import mend_call_ids
from lurus_server.core.conversation import calls_of, map_text
from lurus_server.core.messages import AssistantBlock
from lurus_server.core.validation import explain
from lurus_server.core.workspace import real
from lurus_server.models.base import ModelError, Reply, Stop
from lurus_server.models.recording.recorder import FORMAT, FORMAT_VERSION, ProjectPaths

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_server.core.conversation import Epoch
    from lurus_server.models.base import Listener, Options

_USUAL_WINDOW = 112_000


class _Failure(TypedDict):
    code: ErrorCode
    retryable: bool


class _Answer(TypedDict):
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
    provider = "replay"

    def __init__(self, name: str, record: str | None) -> None:
        self.name = name
        self._path = real(os.path.expanduser(name.partition("/")[2]))
        if record is not None and real(os.path.expanduser(record)) == self._path:
            raise LurusError("usage", "--record names the file being replayed. Give it another.")
        answers = _read(self._path)
        self.small = bool(answers) and answers[0].get("small", False)
        self._window = answers[0].get("window", _USUAL_WINDOW) if answers else _USUAL_WINDOW
        self.acts_as = next((each["model"] for each in answers if "model" in each), "replay/")
        self._total = len(answers)
        self._unclaimed: dict[int, deque[_Answer]] = {}
        for answer in sorted(answers, key=lambda answer: answer.get("conversation", 1)):
            self._unclaimed.setdefault(answer.get("conversation", 1), deque()).append(answer)
        self._claimed: dict[str, deque[_Answer]] = {}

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
                await (listener.text if block["type"] == "text" else listener.thinking)(
                    block["text"]
                )
        if error := answer.get("error"):
            problem = f"The recorded request failed here with {error['code']}."
            raise ModelError(error["code"], problem, retryable=error["retryable"], retry_after=0)
        stop = answer.get("stop", "end")
        kept = [block for block in content if stop == "end" or block["type"] != "tool_call"]
        # A resumed session may have met this recording before.
        used = {message["result"]["id"] for message in epoch.messages if message["role"] == "tool"}
        mend_call_ids(calls_of(kept), used)
        return Reply(kept, stop, answer.get("usage") or no_usage())

    def _claim(self, opening: str) -> deque[_Answer]:
        """Returns the recorded conversation that began with the same words, or else the
        earliest.
        """
        same = (n for n, answers in self._unclaimed.items() if answers[0].get("opening") == opening)
        return self._unclaimed.pop(next(same, next(iter(self._unclaimed), 0)), deque())

    def context_window(self, options: Options) -> int:
        """Returns the recorded window, so that compaction comes at the same turns."""
        answers = self._claimed.get(options.cache_key)
        return answers[0].get("window", self._window) if answers else self._window

    async def cost(self, usage: Usage) -> float | None:
        return 0.0


def _read(path: Path) -> list[_Answer]:
    def unusable(cause: str) -> LurusError:
        return LurusError("usage", f"Cannot replay {path}: {cause}. Record it with --record FILE.")

    if not os.path.isfile(path):
        raise unusable("there is no such file")
    adapter, answers, headed = TypeAdapter(_Answer), [], False
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise unusable(str(error)) from None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = codec.loads(line)
            if headed:
                answers.append(adapter.validate_python(value, strict=True))
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else "it is not JSON"
            raise unusable(f"line {number} is wrong ({cause})") from None
        if not headed:
            _check_head(value, path, unusable("it is not a recording"))
            headed = True
    if not headed:
        raise unusable("it is empty")
    return answers


def _check_head(head: object, path: Path, foreign: LurusError) -> None:
    if not isinstance(head, dict) or head.get("format") != FORMAT:
        raise foreign
    if head.get("version") != FORMAT_VERSION:
        problem = f"{path} was recorded by a newer lurus (format {head.get('version')})."
        raise LurusError("storage_too_new", f"{problem} Upgrade lurus.")
