"""Lets a session's commands signal each other, and still nothing else.

Landlock allows signals within one domain and to the domains nested in it. So a session keeps one
thread in a domain that limits only signals, and each command's own domain is made from there.
"""

from __future__ import annotations

import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

from landlockpy import AccessFS, AccessNet, Ruleset, Scope

from lurus_server.sandbox.linux import restrict_thread

if TYPE_CHECKING:
    from collections.abc import Callable

T = TypeVar("T")


class Family:
    def __init__(self) -> None:
        # A domain that says nothing of REFER would refuse every move between folders.
        ruleset = Ruleset(
            handled_fs=AccessFS.REFER, handled_net=AccessNet.NONE, scoped=Scope.SIGNAL
        )
        ruleset.allow_path("/", AccessFS.REFER)
        self._thread = ThreadPoolExecutor(1, "family")
        weakref.finalize(self, self._thread.shutdown, wait=False)
        self.run(lambda: restrict_thread(ruleset.fileno()))

    def run(self, function: Callable[[], T]) -> T:
        """Calls `function`. What it starts belongs to the family."""
        return self._thread.submit(function).result()


_by_owner: weakref.WeakKeyDictionary[object, Family] = weakref.WeakKeyDictionary()


def family_of(owner: object) -> Family:
    """Returns the one family that lives as long as `owner`."""
    if owner not in _by_owner:
        _by_owner.setdefault(owner, Family())
    return _by_owner[owner]
