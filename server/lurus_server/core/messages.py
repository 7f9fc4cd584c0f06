"""The shapes of messages. This loads pydantic, so import it under `TYPE_CHECKING` only."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

Json = dict[str, Any]


class TextBlock(TypedDict):
    type: Literal["text"]
    text: str
    # `opaque` is a provider's own data, echoed unchanged within an epoch and dropped after it.
    opaque: NotRequired[Json]
    # Whether it is commentary or the final answer. The Responses format needs it in every epoch.
    phase: NotRequired[str]


class ImageBlock(TypedDict):
    type: Literal["image"]
    mediaType: str
    data: str  # base64


class ThinkingBlock(TypedDict):
    type: Literal["thinking"]
    text: str
    opaque: NotRequired[Json]


class ToolCallBlock(TypedDict):
    type: Literal["tool_call"]
    id: str
    name: str
    input: Json
    malformed: NotRequired[str]  # why the arguments were no JSON object; `input` is then empty
    opaque: NotRequired[Json]


class Sighting(TypedDict):
    """What a message shows of one version of a file. With no more, the model wrote it all."""

    path: str
    version: str
    rows: NotRequired[list[Annotated[list[int], Field(min_length=2, max_length=2)]]]  # first, last
    total: NotRequired[int]  # how many lines or cells there are, if the last was reached
    editOf: NotRequired[Annotated[list[str], Field(min_length=2, max_length=2)]]  # path, version


class ToolResultBlock(TypedDict):
    type: Literal["tool_result"]
    id: str
    status: Literal["success", "error", "denied", "cancelled"]
    text: str
    images: NotRequired[list[ImageBlock]]
    # No model is sent these.
    seen: NotRequired[list[Sighting]]
    hasUserNote: NotRequired[bool]  # the text holds what the user said with an approval
    durationMs: NotRequired[int]
    exitCode: NotRequired[int]


UserBlock = TextBlock | ImageBlock
AssistantBlock = TextBlock | ThinkingBlock | ToolCallBlock


class UserMessage(TypedDict):
    role: Literal["user"]
    content: list[UserBlock]
    seen: NotRequired[list[Sighting]]  # in its attachments


class AssistantMessage(TypedDict):
    role: Literal["assistant"]
    content: list[AssistantBlock]


class ToolMessage(TypedDict):
    """One result. An assistant message is followed by one for each of its calls, in any order."""

    role: Literal["tool"]
    result: ToolResultBlock


# User messages may follow each other, and may follow a tool message.
Message = UserMessage | AssistantMessage | ToolMessage


class FileEdit(TypedDict):
    path: str
    diff: str


class ShownEdit(TypedDict):
    """What clients are shown of a changed file. The model never sees it."""

    path: str
    diff: str
    edits: NotRequired[list[FileEdit]]  # if there are several; `diff` is then all of theirs


class ToolSpec(TypedDict):
    name: str
    description: str
    parameters: Json  # JSON Schema
