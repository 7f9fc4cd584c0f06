"""Holds a worktree's patch, and its apply, to the ledgers of the worktree and of its checkout."""

import os
import shutil
import subprocess

from support.oracle.ledger import files_in, shown


def as_in_git(version):
    """Of permissions, a patch knows only the right to run."""
    return version and (version[0] == "link" or version[0] & 0o100, version[1])


def patched(files, patch, folder, env):
    """Return what `git apply` makes of some files."""
    folder.mkdir()
    for name, (mode, content) in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if mode == "link":
            path.symlink_to(content)
        else:
            path.write_bytes(content)
            path.chmod(mode)
    if os.path.getsize(patch):
        command = ["git", "apply", "--whitespace=nowarn", patch]
        ended = subprocess.run(command, cwd=folder, env=env, capture_output=True)
        assert not ended.returncode, ended.stderr
    found = files_in(folder)
    shutil.rmtree(folder)
    return found


def check_patch(worktree, last, named):
    """The patched files are the worktree's, but for those that are `named`, or new and ignored."""
    paths = {*worktree.first, *last, *worktree.unignored()}
    wrong = {p for p in paths if as_in_git(last.get(p)) != as_in_git(worktree.files.get(p))}
    assert not (left := set(map(shown, wrong)) - set(named)), f"the patch is wrong in: {left}"


def check_applied(actor, home, moment, last, changes):
    """The checkout holds the `last` tree, merged with what others did to it since `moment`."""
    worktree = actor.ledger
    theirs = {each.path for each in home.changes[moment:] if each.author is not actor}
    for path in {*worktree.first, *last} - theirs:
        assert as_in_git(home.files.get(path)) == as_in_git(last.get(path)), f"not applied: {path}"
    for _, path, before, after in changes:
        own = [worktree.first.get(path), *(c.after for c in worktree.changes if c.path == path)]
        lost = lines_of(before).difference(*map(lines_of, [after, *own]))
        assert not lost or path not in theirs, f"another's lines are lost in {path!r}: {lost}"


def lines_of(version):
    return set(os.fsencode(version[1]).splitlines()) if version else set()
