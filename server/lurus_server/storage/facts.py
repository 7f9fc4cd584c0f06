"""What a session must keep beside its conversation, as a fold of its journal's records."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lurus_protocol.common import Permissions, Settings
    from lurus_server.storage.records import NoteTopic, Record, SavedOptions


class Facts:
    """The current value of everything that a session has chosen or learned.

    Nothing else holds these values. They change only by `apply`, which the journal calls once a
    record is written, and a resume calls for each stored one. So a change that cannot be stored
    does not happen, and a resumed session has what the open one had. No rewind takes any back.
    """

    def __init__(self) -> None:
        self.cwd: str | None = None  # where the session began
        self.title: str | None = None  # until a rename
        self.settings: Settings = {}
        self.options: SavedOptions = {}
        self.rules: Permissions = {}  # those that were added during the session
        self.created: dict[str, list[int]] = {}
        self.scripts: dict[str, str] = {}
        self.notes: dict[NoteTopic, str] = {}
        self.cost: float | None = None
        self.last_prompt = 0

    def apply(self, record: Record) -> None:  # noqa: C901 (one plain case for each kind)
        match record["kind"]:
            case "session":
                self.cwd = self.cwd or record["cwd"]
            case "title":
                self.title = record["text"]
            case "settings":
                self.settings = record["settings"]
            case "options":
                self.options = record["options"]
            case "rules":
                self.rules = record["permissions"]
            case "made":
                self.created |= record["paths"]
            case "scripts":
                self.scripts = record["versions"]
            case "note":
                self.notes[record["topic"]] = record["digest"]
            case "cost":
                self.cost = record["totalUsd"]
            case "done" if "sessionCostUsd" not in record["outcome"]:
                # Up to version 3, a prompt's outcome is the only record of what it cost.
                if (cost := record["outcome"]["costUsd"]) is not None:
                    self.cost = self.cost_with(cost)
            case "prompt":
                self.last_prompt = max(self.last_prompt, record["prompt"])

    def cost_with(self, dollars: float) -> float:
        """Return the session's cost after a further charge."""
        return round((self.cost or 0) + dollars, 10)
