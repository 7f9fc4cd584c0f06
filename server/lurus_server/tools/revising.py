"""Changes a file's text as the model was shown it, which for a notebook is its cells."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from lurus_server.core.errors import ToolError
from lurus_server.tools.matching import NotFound, rewrite

if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path

    from lurus_server.tools.editing import Original
    from lurus_server.tools.files import Files
    from lurus_server.tools.notebooks import Notebook

T = TypeVar("T")


def revise_text(
    files: Files, path: Path, text: str, change: Callable[[str], tuple[str, T]], note: str = ""
) -> tuple[str, T]:
    """Return what `change` makes of a file's text. `note` is added to an error."""
    notebook = _notebook(path, text)
    shown = notebook.view() if notebook else text
    try:
        new, details = change(shown)
        return notebook.with_view(new) if notebook else new, details
    except NotFound as error:
        from lurus_server.tools.nearest import show_nearest

        # Its metadata is edited as JSON, whose lines all have quotes.
        if notebook and '":' in error.wanted:
            try:
                return change(text)
            except ToolError:
                pass
        problem = f"{error}{note}{show_nearest(files, path, shown, error.wanted)}"
    except ToolError as error:
        problem = f"{error}{note}"
    raise ToolError(f"{files.name(path)} was not edited: {problem}")


def whole_text(path: Path, original: Original | None, content: str) -> str:
    """Return the text of a file whose whole content is given."""
    if path.suffix == ".ipynb":
        from lurus_server.tools.notebooks import EMPTY, is_view

        if is_view(content):
            old = original and _notebook(path, original.text)
            notebook = old or _notebook(path, EMPTY)
            assert notebook
            return notebook.with_view(content)
    return rewrite(original.text, content) if original else content


def _notebook(path: Path, text: str) -> Notebook | None:
    if path.suffix != ".ipynb":
        return None
    from lurus_server.tools.notebooks import Notebook

    return Notebook.parse(text)
