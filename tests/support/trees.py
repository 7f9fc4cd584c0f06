"""Reads a folder whole, to compare it with itself at another time."""

import os
import stat


def tree(root, *, folders=True):
    """Each path's mode and content or target, but for `.git`. Links are not followed."""
    found = {}
    for top, inner, files in os.walk(root):
        inner[:] = [name for name in inner if name != ".git"]
        for path in (os.path.join(top, name) for name in (*inner, *files)):
            mode, name = os.lstat(path).st_mode, os.path.relpath(path, root)
            if stat.S_ISLNK(mode):
                found[name] = ("link", os.readlink(path))
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[name] = (stat.S_IMODE(mode), file.read())
            elif folders:
                found[name] = ("folder", None)
    return found


def differing(one, other):
    return {name for name in {*one, *other} if one.get(name) != other.get(name)}
