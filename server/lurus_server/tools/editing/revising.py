"""Works out a file's new text from a call, and writes nothing. All of this blocks.

A text is changed as the model was shown it, which for a notebook is its cells.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.fingerprints import version
from lurus_server.secrets.masking import MASK
from lurus_server.tools.editing.hunks import apply_hunks
from lurus_server.tools.editing.matching import NotFound, as_saved, name_lines, replace, rewrite
from lurus_server.tools.editing.nearest import show_nearest
from lurus_server.tools.editing.patch_format import FileSection, destination, parse_patch
from lurus_server.tools.files.notebooks import EMPTY, Notebook, is_view
from lurus_server.tools.files.view import BOM, Files, decode, is_binary

MAX_FILE_BYTES = 64 * 1024 * 1024

Method = Literal["edit", "write", "patch", "arrival"]
T = TypeVar("T")


class Original(NamedTuple):
    """A file as it is now."""

    path: Path
    data: bytes
    text: str  # encodes back to `data` with `surrogateescape`
    status: os.stat_result
    version: str
    is_stale: bool  # the model has seen another version


class Revision(NamedTuple):
    """What a file is to become."""

    text: str | None  # None deletes the file
    report: str  # for the model, once it is stored
    is_whole: bool = False  # the model wrote all of the text, and not only a change to it
    moved: Original | None = None  # the file that this new one continues


def load(files: Files, path: Path) -> Original | None:
    """Read a file that is to be changed, or return None if there is none."""
    name = files.name(path)
    try:
        with files.open(path) as file:
            status = os.fstat(file.fileno())
            if status.st_size > MAX_FILE_BYTES:
                raise ToolError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB. Use a command.")
            data = file.read()
    except FileNotFoundError:
        return None
    if path in files.buffers.unsaved:
        data = as_saved(data, files.buffers.unsaved[path])
    # A rename would replace the file regardless, and root may write anything.
    if not status.st_mode & 0o222 or not os.access(path, os.W_OK):
        raise ToolError(f"{name} is read-only. Leave it, or ask the user whether to change it.")
    now, known = version(status, data), files.seen.of(path)
    return Original(path, data, decode(data), status, now, bool(known and known.version != now))


def _edit(files: Files, path: Path, original: Original | None, input_: Json) -> Revision:
    name, old, new = files.name(path), input_["old_string"], input_["new_string"]
    if not old:
        if original and original.text.removeprefix(BOM).strip():
            raise ToolError(f"old_string is empty, but {name} is not. Give the text to replace.")
        text = _whole_text(path, original, new)
        return Revision(text, f"Created {name}.", is_whole=True)
    if original is None:
        raise files.missing(path)
    if is_binary(original.data):
        raise ToolError(f"{name} is binary or UTF-16. Change it with a command.")
    if MASK in old and MASK not in original.text:
        raise ToolError(f"{MASK} only stands for a secret value. Match the text around it.")

    note = " The file has changed in other ways since you read it." if original.is_stale else ""
    change = partial(replace, old=old, new=new, everywhere=input_.get("replace_all", False))
    text, lines = _revise_text(files, path, original.text, change, note)
    if text == original.text:
        raise ToolError(f"This edit would leave {name} as it is. Check new_string.")
    places = f" in {len(lines):,} places," if len(lines) > 1 else ""
    where = "" if path.suffix == ".ipynb" else f"{places} at {name_lines(lines)}"
    return Revision(text, f"Edited {name}{where}.{note}")


def _write(files: Files, path: Path, original: Original | None, input_: Json) -> Revision:
    if original and original.data:
        _require_seen(files, original)
    text = _whole_text(path, original, input_["content"])
    verb = "Replaced" if original else "Created"
    return Revision(text, f"{verb} {files.name(path)}.", is_whole=True)


def _require_seen(files: Files, original: Original) -> None:
    """Refuse to replace text that the model does not have before it."""
    name, known = files.name(original.path), files.seen.of(original.path)
    advice = "Read it first, so that nothing in it is lost."
    if not known:
        raise ToolError(f"{name} exists, and you have not read it, or no longer have it. {advice}")
    if original.is_stale:
        raise ToolError(f"{name} has changed since you read it. {advice}")
    if known.first_unseen:
        problem = f"You have seen only a part of {name}, so the rest would be lost."
        raise ToolError(f"{problem} Read on with offset={known.first_unseen}, or use Edit.")
    if files.seen.is_just_read(original.path):
        problem = f"{name} was not written: you had not seen its text when you wrote this."
        raise ToolError(f"{problem} Make the change now, keeping the rest of the file.")


def _patch(files: Files, path: Path, original: Original | None, input_: Json) -> Revision:
    name, sections = files.name(path), parse_patch(input_["patch"])
    text, notes = _patched(files, path, original, sections)
    if text is None or destination(sections):
        written = files.workspace.cwd / files.workspace.expand(input_["file_path"])
        if written.is_symlink():  # `path` is its target
            raise ToolError(f"{files.name(written)} is a link. Move or delete it by a command.")
        return Revision(None, f"Deleted {name}." if text is None else "")
    if original and text == original.text:
        return Revision(text, "")
    if original and original.is_stale:
        notes.append("The file has changed in other ways since you read it.")
    is_whole = not original or any(s.action == "Add" for s in sections)
    return Revision(text, " ".join([f"Edited {name}.", *notes]), is_whole)


def _arrival(files: Files, path: Path, original: Original | None, input_: Json) -> Revision:
    sections = parse_patch(input_["patch"])
    source = files.workspace.resolve(sections[0].path)
    if original and source.exists() and source.samefile(path):
        if not _is_respelling(source, path):
            raise ToolError(f"{files.name(path)} is the same file. Move it with a command.")
    elif original:
        raise ToolError(f"{files.name(path)} exists. Delete it first, or move to another name.")
    if not files.policy.may_show(source):  # it would be readable under its new name
        raise ToolError(f"{files.name(source)} may not be read. Move it with a command.")
    moved = load(files, source)
    text, notes = _patched(files, source, moved, sections)
    report = " ".join([f"Moved {files.name(source)} to {files.name(path)}.", *notes])
    return Revision(text, report, moved=moved)


def _is_respelling(source: Path, target: Path) -> bool:
    """Tell whether a file answers to `target` only because its file system ignores case."""
    return source.parent == target.parent and target.name not in os.listdir(target.parent)


def _patched(
    files: Files, path: Path, original: Original | None, sections: list[FileSection]
) -> tuple[str | None, list[str]]:
    """Return a file's text after its sections, or None if it is deleted, and notes on it."""
    text, notes = original.text if original else None, []
    for section in sections:
        if section.action == "Add":
            if text is not None:
                raise ToolError(f"{files.name(path)} exists. Update it, or delete it first.")
            text = _whole_text(path, original, section.content)
        elif text is None:
            raise files.missing(path)
        elif section.action == "Delete":
            text = None
        elif original and is_binary(original.data):
            raise ToolError(f"{files.name(path)} is binary or UTF-16. Change it with a command.")
        elif section.hunks:
            change = partial(apply_hunks, hunks=section.hunks)
            text, doubts = _revise_text(files, path, text, change)
            notes += doubts
    return text, notes


def _revise_text(
    files: Files, path: Path, text: str, change: Callable[[str], tuple[str, T]], note: str = ""
) -> tuple[str, T]:
    """Return what `change` makes of a file's text. `note` is added to an error."""
    notebook = Notebook.parse(text) if path.suffix == ".ipynb" else None
    shown = notebook.view() if notebook else text
    try:
        new, details = change(shown)
        return notebook.with_view(new) if notebook else new, details
    except NotFound as error:
        # Its metadata is edited as JSON, whose lines all have quotes.
        if notebook and '":' in error.wanted:
            with contextlib.suppress(ToolError):
                return change(text)
        problem = f"{error}{note}{show_nearest(files, path, shown, error.wanted)}"
    except ToolError as error:
        problem = f"{error}{note}"
    raise ToolError(f"{files.name(path)} was not edited: {problem}")


def _whole_text(path: Path, original: Original | None, content: str) -> str:
    """Return the text of a file whose whole content is given."""
    if path.suffix == ".ipynb" and is_view(content):
        notebook = (original and Notebook.parse(original.text)) or Notebook.parse(EMPTY)
        assert notebook
        return notebook.with_view(content)
    return rewrite(original.text, content) if original else content


REVISERS = {"edit": _edit, "write": _write, "patch": _patch, "arrival": _arrival}
