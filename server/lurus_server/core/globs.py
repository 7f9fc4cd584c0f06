"""Expands braces and matches paths, for the search tools, permission rules and shell commands."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

_GROUP = r"\{([^{}]*)\}"
# For bash, `{a}` is plain text and `{a..c}` is a range.
_SHELL_GROUP = r"\{(?:([^{},]*+,[^{}]*+)|(-?\w++)\.\.(-?\w++)(?:\.\.-?\d++)?)\}"


def expand_braces(text: str, limit: int, *, shell: bool = False) -> list[str] | None:
    """Return the alternatives that `{a,b}` stands for, in order, or None if they exceed `limit`.

    With `shell`, the limit is on the work instead, which is two steps for each alternative.
    """
    done: list[str] = []
    waiting, steps = [text], 0
    while waiting:
        word = waiting.pop()
        if group := re.search(_SHELL_GROUP if shell else _GROUP, word):
            choices = _range(group[2], group[3]) if group[1] is None else group[1].split(",")
            waiting += [word[: group.start()] + c + word[group.end() :] for c in reversed(choices)]
        else:
            done.append(word)
        steps += 1
        used = steps / 2 if shell else len(done) + len(waiting)
        if used > limit:
            return None
    return done


def matched_depths(
    globs: Sequence[str], names: Sequence[str], fits: Callable[[str, str], bool] = fnmatchcase
) -> list[int]:
    """Return each n, in rising order, for which `globs` match the first n names of a path.

    `**` stands for any number of names, and `fits(name, glob)` decides for the other globs.
    """
    reached = [0]
    for glob in globs:
        if glob == "**":
            reached = list(range(reached[0], len(names) + 1))
        else:
            reached = [n + 1 for n in reached if n < len(names) and fits(names[n], glob)]
        if not reached:
            break
    return reached


def _range(first: str, last: str) -> list[str]:
    """Return a range's letters, but only the ends of `{1..100000}`, whose members are alike."""
    if len(first + last) > 2 or not (first + last).isascii() or not (first + last).isalpha():
        return [first, last]
    low, high = sorted(map(ord, (first, last)))
    return [chr(code) for code in range(low, high + 1)]
