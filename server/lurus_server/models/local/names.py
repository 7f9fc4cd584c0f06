"""What the NAME of `local/NAME` stands for. The daemon loads this, so it imports nothing heavy."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lurus_protocol.errors import LurusError

DEFAULT = "unsloth/Qwen3.5-4B-GGUF:Q4_K_M"
SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ALIASES = {"": DEFAULT, "small": SMALL}

CHOICES = (
    "Use local, local/small, local/OWNER/REPOSITORY with an optional :QUANT, or local/PATH for a "
    ".gguf file or a folder, as in local/./models/mine."
)


class Repository(NamedTuple):
    """A model on Hugging Face, and the quantisation that was asked for."""

    id: str
    quant: str | None

    def __str__(self) -> str:
        return f"{self.id}:{self.quant}" if self.quant else self.id


# As text, each is a name that `source_of` takes from any working folder.
Source = Repository | Path
Progress = Callable[[str, int, int | None], None]  # label, completed, total


def failure(message: str) -> LurusError:
    return LurusError("local_model_failed", message)


def source_of(name: str) -> Source:
    """Return the path or repository that a model's name stands for.

    The spelling alone decides, so no folder in a project can stand in for a repository.
    """
    name = ALIASES.get(name, name)
    match = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w-]+))?", name, re.ASCII)
    if match and not name.lower().endswith(".gguf"):
        return Repository(match[1], match[2] and match[2].upper())
    path = os.path.abspath(os.path.expanduser(name))
    if not os.path.exists(path):
        raise failure(f"local/{name} is no repository's name, and {path} is not there. {CHOICES}")
    return Path(path)


def is_small(source: Source) -> bool:
    """Tell whether this is the small model.

    The prompt is chosen before anything is fetched, so the name has to tell.
    """
    return "smollm2" in (source.name if isinstance(source, Path) else source.id).lower()
