"""Talks to the GitHub runner. Like the other scripts here, it uses only the standard library."""

from __future__ import annotations

import os
import re
import secrets
import sys
from typing import NoReturn

MAX_SUMMARY_BYTES = 1_000_000  # the runner drops a summary of over 1 MiB


def fail(message: str) -> NoReturn:
    escaped = message.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    print(f"::error title=lurus::{escaped}", flush=True)
    sys.exit(1)


def set_output(name: str, value: object) -> None:
    end = secrets.token_hex(16)
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        file.write(f"{name}<<{end}\n{value}\n{end}\n")


def write_summary(blocks: list[str]) -> None:
    text = "\n\n".join(fitting(blocks, MAX_SUMMARY_BYTES))
    with open(os.environ["GITHUB_STEP_SUMMARY"], "a", encoding="utf-8") as file:
        file.write(f"{text}\n")


def fitting(blocks: list[str], room: int) -> list[str]:
    """Return the blocks that fit. None is cut, which could turn its text into markup."""
    for count, block in enumerate(blocks):
        if (room := room - len(block.encode()) - 2) < 0:
            return [*blocks[:count], "The rest does not fit here, and is in the action's outputs."]
    return blocks


def fenced(text: str) -> str:
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}\n{text}\n{fence}"
