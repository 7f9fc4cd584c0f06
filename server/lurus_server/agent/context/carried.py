"""What a compaction carries over word for word: skills, instructions and a pull request.

Each is a text block that begins with a tag. So the history alone says what an agent has, after a
resume or a rewind too.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from lurus_server.agent.context.history import PULL_REQUEST_TAG, tokens_in
from lurus_server.core.conversation import calls_of

if TYPE_CHECKING:
    from lurus_server.core.messages import Message

_STARTS = ("<instructions name=", "<skill name=", PULL_REQUEST_TAG)


def tagged(kind: str, name: str, text: str) -> str:
    return f"<{kind} name={name!r}>\n{text}\n</{kind}>"


def tag_of(block: str) -> str:
    return block[: block.find("\n")]


def carried_in(messages: Iterable[Message]) -> dict[str, str]:
    """Return the latest text of each such block by its tag, the newest last."""
    found: dict[str, str] = {}
    loading: dict[str, str] = {}
    for message in messages:
        blocks = []
        if message["role"] == "assistant":
            calls = [call for call in calls_of(message["content"]) if call["name"] == "Skill"]
            loading = {call["id"]: str(call["input"].get("skill")) for call in calls}
        elif message["role"] == "user":
            texts = [block["text"] for block in message["content"] if block["type"] == "text"]
            blocks = [text for text in texts if text.startswith(_STARTS)]
        elif (result := message["result"])["id"] in loading and result["status"] == "success":
            blocks = [tagged("skill", loading[result["id"]], result["text"])]
        for block in blocks:
            found.pop(tag_of(block), None)
            found[tag_of(block)] = block
    return found


def to_carry(older: list[Message], kept: list[Message], tokens: float) -> tuple[list[str], str]:
    """Return the newest blocks of `older` that fit in `tokens`, and a note on the others.

    Instructions that are left out need no note: they come again when their folder is touched.
    """
    blocks, skills, note, staying = list[str](), [], "", carried_in(kept)
    for tag, block in reversed(carried_in(older).items()):
        if tag in staying:
            continue
        name = tag.partition("name=")[2].removesuffix(">")
        if (size := tokens_in(block)) <= tokens:
            blocks.insert(0, block)
            tokens -= size
        elif tag.startswith("<skill"):
            skills.append(name)
        elif tag.startswith(PULL_REQUEST_TAG):
            blocks.insert(0, f"{tag}\nIts diff can be read in that file.\n</pull_request>")
    if skills:
        note = f"\n\nLoad these skills again if you need them: {', '.join(skills)}"
    return blocks, note
