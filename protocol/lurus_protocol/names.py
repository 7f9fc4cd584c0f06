"""How a person is told of things that messages describe."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lurus_protocol.events import AttachmentEntry


def attachment_name(entry: AttachmentEntry) -> str:
    name = entry.get("path") or entry.get("name") or entry.get("mediaType", "")
    if "startLine" in entry or "endLine" in entry:
        return f"{name}:{entry.get('startLine', 1)}-{entry.get('endLine', '')}"
    return name
