"""The options that one run was given, which a resume or a fork keeps and no default ever does."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from lurus_protocol.flags import KEPT_FIELDS, replace_options
from lurus_server.core.reporter import Reporter
from lurus_server.core.workspace import named_folder

if TYPE_CHECKING:
    from lurus_protocol.requests import SessionOptions
    from lurus_server.storage.records import SavedOptions


def run_options(given: SessionOptions, saved: SavedOptions, reporter: Reporter) -> SavedOptions:
    """Return the options in force. What is given replaces what was saved, list by list."""
    kept = {name: value for name, value in given.items() if name in KEPT_FIELDS}
    options: SavedOptions = replace_options(saved, kept)
    if "addDirs" in given:
        options["addDirs"] = [str(named_folder(path)) for path in given["addDirs"]]
    elif gone := [path for path in saved.get("addDirs", ()) if not _is_same_folder(path)]:
        reporter.notice("session_folder", f"{', '.join(gone)} is gone, and no longer added.")
        options["addDirs"] = [path for path in options["addDirs"] if path not in gone]
    return options


def _is_same_folder(path: str) -> bool:
    """Say whether the folder is still there. A command may have left a link in its place."""
    return os.path.isdir(path) and os.path.realpath(path) == path
