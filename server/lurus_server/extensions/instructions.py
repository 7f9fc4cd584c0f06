"""`AGENTS.md` files, gathered for the system prompt."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.extensions.sources import Source

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_server.config.home import Home
    from lurus_server.extensions import Notify


def load_instructions(home: Home, root: Path | None, cwd: Path, notify: Notify) -> str:
    """The user's, then the project's from `root` down to `cwd`, so that the nearest comes last."""
    files = [("the user", Source(home.config / "AGENTS.md", home, None))]
    for folder in reversed((cwd, *cwd.parents)):
        if root and folder.is_relative_to(root):
            file = Source(folder / "AGENTS.md", home, root)
            file = file if file.exists() else Source(folder / "CLAUDE.md", home, root)
            files.append((str(file.path.relative_to(root)), file))
    sections: dict[Path, str] = {}  # by real path, so that a link to another file counts once
    for origin, file in files:
        try:
            if file.exists() and (text := file.read().strip()):
                sections.setdefault(file.target(), f"# Instructions from {origin}\n\n{text}")
        except ValueError as cause:
            notify("instructions_skipped", file.skipped(cause))
    return "\n\n".join(sections.values())
