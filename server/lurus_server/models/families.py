"""What a model accepts, as far as its name tells."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from lurus_server.core.conversation import Json
from lurus_server.models.base import Options

USUAL_EFFORTS = ("low", "medium", "high")


class Reasoning(NamedTuple):
    """The request's fields for `thinkingMode` and `effort`."""

    fields: Json
    unmet: dict[str, str]  # by setting: what happens in its place


class Claude(NamedTuple):
    """A Claude model's line, such as `opus`, and its version."""

    line: str
    version: tuple[int, int]


@functools.cache
def claude(model: str) -> Claude | None:
    """Parse the name of a Claude model.

    It reads `claude-opus-4-5-20251101`, `claude-3-7-sonnet` and `anthropic/claude-sonnet-4.5`.
    """
    if alias := re.search(r"claude-([a-z]+)-latest", model):  # OpenRouter's
        return Claude(alias[1], (5, 5) if alias[1] == "haiku" else (5, 6))
    found = re.search(r"claude-(?:([a-z]+)-)?(\d)(?:[-.](\d\d?)(?!\d))?(?:-([a-z]+))?", model)
    return found and Claude(found[1] or found[4] or "", (int(found[2]), int(found[3] or 0)))


def needs_thinking_back(model: str) -> bool:
    """Tell whether a model needs the thinking of its unfinished work, even in a new epoch.

    Without it, a Claude with a thinking budget stops thinking until the user speaks again, and the
    others lose their line of thought. Later Claudes do without it, and the latest refuse it once
    anything before it has changed. OpenAI's models do without it too.
    """
    if family := claude(model):
        return family.version < (4, 6)
    return any(maker in model for maker in ("gemini", "deepseek", "kimi"))


@functools.cache
def gpt_version(model: str) -> tuple[int, int] | None:
    """Return the version in the name of an OpenAI model.

    The o-series counts as 4.9: it reasons, and came before GPT-5.
    """
    name = model.rpartition("/")[2].rpartition("openai.")[2]  # Bedrock's names begin so
    if name[:1] == "o" and name[1:2].isdigit():
        return (4, 9)
    found = re.match(r"gpt-(\d)(?:\.(\d+))?", name)
    return (int(found[1]), int(found[2] or 0)) if found else None


def knows_apply_patch(model: str) -> bool:
    """Tell whether a model was trained on Codex's patch format, as GPT is from 4.1 on."""
    name = model.rpartition("/")[2]
    if name.startswith("codex-") or "gpt-oss" in name:
        return True
    return (gpt_version(name) or (0, 0)) >= (4, 1) and not name.startswith("o1")


def gpt_efforts(model: str) -> tuple[str, ...] | None:
    """Return the efforts that a model takes, from least to most.

    They are empty for a model that does not reason, and None for an unknown one.
    """
    if "gpt-daybreak" in model:
        return ("none", *USUAL_EFFORTS, "xhigh", "max")
    if (version := gpt_version(model)) is None:
        return None
    if version < (4, 9) or "chat" in model:
        return ()
    if version == (4, 9):
        return USUAL_EFFORTS
    top = ("xhigh", "max") if version >= (5, 6) else ("xhigh",) if version >= (5, 2) else ()
    if "-pro" in model:
        return ("medium", "high", *top) if top else ("high",)
    always = "astra" in model or "cyber" in model or ("codex" in model and version < (5, 3))
    if always or (version > (6, 0) and "terra" not in model):
        return (*USUAL_EFFORTS, *top)
    return ("none" if version > (5, 0) else "minimal", *USUAL_EFFORTS, *top)


def nearest_effort(options: Options, efforts: tuple[str, ...]) -> tuple[str | None, dict[str, str]]:
    """Return which of `efforts` to ask for, and the settings that this leaves unmet."""
    if not efforts:
        unmet = {"effort": "it has no levels of effort"}
        return None, unmet | ({"thinkingMode": "it cannot think"} if options.thinking else {})
    if not options.thinking:
        if efforts[0] == "none":
            return "none", {"effort": "it has no levels of effort while thinking is off"}
        instead = f"thinking cannot be turned off, so it runs at {efforts[0]} effort"
        unmet = {} if options.effort == efforts[0] else {"effort": instead}
        return efforts[0], unmet | {"thinkingMode": instead}
    if options.effort in efforts:
        return options.effort, {}
    effort = efforts[-1] if options.effort == "max" else next(e for e in efforts if e != "none")
    return effort, {} if effort == "xhigh" else {"effort": f"it runs at {effort} effort"}


def output_limit(model: str) -> int | None:
    """Return the most tokens in one answer."""
    if family := claude(model):
        if family.version < (3, 7):
            return 8192 if family.version == (3, 5) else 4096
        if family.line == "opus" and family.version < (4, 5):
            return 32_000
        return 128_000 if family.version >= (4, 6) else 64_000
    if gpt_efforts(model):
        return 100_000 if gpt_version(model) == (4, 9) else 128_000
    if "gemini-4-argon" in model or "gemini-4-carbon" in model:
        return 32_768
    return 65_536 if gemini_thinks(model) else None


def least_window(model: str) -> int | None:
    """Return a context window that a model has at least, for when no list has told yet."""
    if family := claude(model):
        return 1_000_000 if family.version >= (4, 6) else 200_000
    if gpt_efforts(model):
        return 200_000 if gpt_version(model) == (4, 9) else 400_000
    return 1_000_000 if gemini_thinks(model) else None


def gemini_thinks(model: str) -> bool:
    """Tell whether a model is Gemini 2.5 or later."""
    return "gemini-" in model and not re.search(r"gemini-(?:1|2\.0|robotics|embed)", model)


def sees(model: str) -> bool | None:
    """Tell whether a model takes images, or None if its name does not say."""
    if claude(model) or "gemini-" in model:
        return True
    if version := gpt_version(model):
        modern = version > (4, 0) or "gpt-4o" in model or "gpt-4-turbo" in model
        return modern and not re.search(r"o[13]-mini|spark", model)
    return None
