"""Says what an editor can do, from its `initialize` and from what is known of it by name."""

from __future__ import annotations

from typing import NamedTuple

from lurus.acp.editor import Json, field


class Abilities(NamedTuple):
    shows_notices: bool = False
    shows_terminals: bool = False
    """It draws a terminal from the `_meta` of a call, as Zed does."""
    shows_forms: bool = False
    reads_buffers: bool = False
    saves_buffers: bool = False
    names_options: bool = False
    """It shows each permission option by its name. CodeCompanion and avante go by the kind."""
    plain_titles: tuple[str, ...] | None = None
    """The only kinds of call whose title it does not take for Markdown, if it takes any."""
    hides_details: bool = False
    """Of a permission request it shows only the title and a diff, as CodeCompanion does."""
    mixes_up_sessions: bool = False
    """It may start two agents, as avante does, and send one the id that the other gave it."""
    repeats_lasting: bool = True
    """After one `allow_always` it may choose that kind unasked for the rest of a prompt."""


def abilities_of(params: Json) -> Abilities:
    given = field(params, "clientCapabilities", dict, {})
    about = field(params, "clientInfo", dict, {})
    name = field(about, "name", str, "").lower()
    # Zed 0.226 formats the title of an edit too. Later versions escape that one themselves.
    in_zed = ("execute",) if str(about.get("version")).startswith("0.") else ("execute", "edit")
    files = field(given, "fs", dict, {})
    # avante gives no name, and never answers a write to a buffer that has unsaved changes.
    may_be_avante = not name or "avante" in name
    return Abilities(
        shows_notices=field(given, "session", dict, {}).get("notices") is not None,
        shows_terminals=field(given, "_meta", dict, {}).get("terminal_output") is True,
        shows_forms=field(given, "elicitation", dict, {}).get("form") is not None,
        reads_buffers=files.get("readTextFile") is True,
        saves_buffers=files.get("writeTextFile") is True and not may_be_avante,
        names_options=name == "zed",
        plain_titles=in_zed if name == "zed" else None,
        hides_details="codecompanion" in name,
        mixes_up_sessions=may_be_avante and files.get("writeTextFile") is True,
        repeats_lasting=may_be_avante,
    )
