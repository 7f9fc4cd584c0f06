"""Makes the patch of a session's change, from the files as the session has left them.

The session's own patch is of the bytes on disk. A commit holds them as `.gitattributes` says, as
with other line ends, so git has to make this one.
"""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from lurus.bot.commits import refusal
from lurus.bot.git import Git, nul_ended

if TYPE_CHECKING:
    from lurus_protocol.requests import DiffReport


def patch_of(diff: DiffReport, commit: str) -> bytes:
    """Return what turns `commit` into the checkout, for the files that `diff` names."""
    top = Path(Git().text("rev-parse", "--show-toplevel"))
    names = _names_in(diff, top)
    kept = {name for name in names if _is_file(top / name)}
    objects = os.path.abspath(Git().text("rev-parse", "--git-path", "objects"))
    with tempfile.TemporaryDirectory(prefix="lurus-bot-") as scratch:
        # A repository of our own, so that no setting of the checkout's runs a program.
        Git(scratch).create_for(commit)
        Path(scratch, "objects/info/alternates").write_text(objects)
        Path(scratch, "info").mkdir()
        Path(scratch, "info/attributes").write_text("* -filter")
        git = Git(top, GIT_DIR=scratch, GIT_WORK_TREE=str(top))
        git.run("read-tree", commit)
        for flags, paths in ((["--force-remove"], names - kept), (["--add", "--replace"], kept)):
            git.run("update-index", *flags, "-z", "--stdin", stdin=nul_ended(paths))
        # As text, so that a secret in a binary file is seen too.
        return git.run("diff-index", "--cached", "--patch", "--text", commit)


def _names_in(diff: DiffReport, top: Path) -> set[str]:
    """Return the changed files of the checkout, from its top.

    A change that the session doubts, such as a background job's, is its own: nobody else is here.
    """
    reasons = {each["path"]: each["reason"] for each in diff["skipped"]}
    names = set()
    for name in [*reasons, *(each["path"] for each in diff["files"])]:
        if not (path := top / name).is_relative_to(top):
            continue
        if name in reasons and (path.name == ".git" or (path.is_dir() and not path.is_symlink())):
            raise refusal(f"The change would not be whole without {name}. {reasons[name]}")
        if "\ufffd" in name and not os.path.lexists(path):
            raise refusal(f"The name {name} is not UTF-8. Make that change by hand.")
        names.add(str(path.relative_to(top)))
    return names


def _is_file(path: Path) -> bool:
    """Tell whether git can hold what is there. It follows no link to a folder."""
    is_direct = os.path.realpath(path.parent) == str(path.parent)
    return is_direct and (os.path.islink(path) or os.path.isfile(path))
