"""Sorting a program's arguments into options and operands, as `getopt` would."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence


class Arguments:
    def __init__(self, valued: Sequence[str]) -> None:
        self.options: list[tuple[str, str]] = []  # `-xvf a` is ("-x", ""), ("-v", ""), ("-f", "a")
        self.operands: list[str] = []
        self.valued = valued
        self._present: dict[str, bool] = {}  # handlers ask again for each operand

    def values(self, names: str) -> list[str]:
        """Returns the values given to any of the space-separated options."""
        wanted = names.split()
        return [
            value
            for option, value in self.options
            if option in wanted or (option not in self.valued and _shortens(option, wanted))
        ]

    def has(self, names: str) -> bool:
        if names not in self._present:
            self._present[names] = bool(self.values(names))
        return self._present[names]


def split(arguments: Sequence[str], valued: str = "", *, wraps: bool = False) -> Arguments:
    """Splits arguments into options and operands.

    `valued` names the options that take a value. With `wraps`, options end at an operand.
    """
    takes_value = valued.split()
    found = Arguments(takes_value)
    rest = iter(arguments)
    for argument in rest:
        if argument == "--":
            found.operands.extend(rest)
        elif not argument.startswith("-") or argument == "-":
            found.operands.append(argument)
            if wraps:
                found.operands.extend(rest)
        elif argument.startswith("--") or argument in takes_value:
            name, equals, value = argument.partition("=")
            # Whole names only: `--color` must not swallow a word because `--colors` would.
            found.options.append(
                (name, next(rest, "") if name in takes_value and not equals else value)
            )
        else:
            for index, letter in enumerate(argument[1:64], 2):
                if f"-{letter}" in takes_value:
                    found.options.append((f"-{letter}", argument[index:] or next(rest, "")))
                    break
                found.options.append((f"-{letter}", ""))
    return found


def _shortens(option: str, names: Sequence[str]) -> bool:
    """Tells whether `option` abbreviates one of `names`, as in `git reset --har`."""
    return option.startswith("--") and any(name.startswith(option) for name in names)
