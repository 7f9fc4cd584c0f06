"""Words the result of a `context` request, for the clients that show it as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lurus_protocol.requests import ContextReport


def context_heading(report: ContextReport) -> str:
    used, window = report["contextTokens"], report["contextWindow"]
    return (
        f"About {used:,} of {window:,} tokens are in use ({used / window:.0%}). "
        f"Older messages are summarised from {report['compactsAtTokens']:,}."
    )


def context_rows(report: ContextReport) -> list[tuple[str, str]]:
    """Return the tokens and the label of each part, each followed by its items, indented."""
    width = len(f"{report['contextTokens']:,}")
    rows = []
    for part in report["parts"]:
        rows.append((f"{part['tokens']:>{width},}", part["label"]))
        rows += [("", f"{item['tokens']:>{width},}  {item['label']}") for item in part["items"]]
    return rows
