"""Runs `/rewind` and `/undo`: shows the preview, asks, and prints the report."""

from __future__ import annotations

from lurus.shared import rewinding
from lurus.shared.rewinding import Fields, Preview, Verdict
from lurus.terminal.conversation import Conversation, shell_command


async def take_back(conversation: Conversation, fields: Fields, prompts: dict[str, str]) -> None:
    """Rewind or undo. The prompt that a rewind goes back to returns to the draft."""
    first = fields.get("promptNumber")
    later = [text for number, text in prompts.items() if first and int(number) > first]

    async def ask(preview: Preview) -> Verdict:
        lines = preview.lines()
        lines += [
            f"This also takes back your own command {rewinding.abridged(text)}"
            for text in filter(shell_command, later)
        ]
        conversation.transcript.note("\n".join(lines), "")
        force = {"f": "Force it, which can be undone too"} if preview.can_force else {}
        labels = {"y": "Take it back", **force, "n": "Change nothing"}
        verdicts: dict[str, Verdict] = {"y": "yes", "f": "force"}
        return verdicts.get(await conversation.ask(preview.question, labels), "no")

    rewound, report = await rewinding.rewind_in_chat(
        conversation.request, fields, ask, is_kept=conversation.is_kept
    )
    is_partial = rewound and (rewound["skipped"] or rewound["headMoved"])
    conversation.transcript.note("\n".join(report), "yellow" if is_partial else "dim")
    if rewound and first:
        conversation.returned.append(prompts.get(str(first), ""))
