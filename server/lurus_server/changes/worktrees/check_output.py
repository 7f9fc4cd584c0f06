"""Finds the files of a worktree that only the `verify` command has changed.

Reports, caches and builds are no part of the prompt's work, and the same command makes them again
in the checkout. A file that anything else has changed too is kept as the command left it.
"""

from __future__ import annotations

from pathlib import Path

from lurus_server.changes.edits import add_up
from lurus_server.changes.recorded import Changes, chains_of
from lurus_server.changes.versions import PathEdit
from lurus_server.changes.worktrees.set_aside import explained
from lurus_server.git.trees import Entries, TreeRepository


def check_edits(changes: Changes, root: Path) -> dict[str, PathEdit]:
    """Return the joined edit of each file that, by the journal, nothing else has changed."""
    if not any(record.get("byCheck") for record in changes.edits):
        return {}
    chains = chains_of(changes.edits, root)[0]
    joined = {path.removeprefix(f"{root}/"): add_up(chain) for path, chain in chains.items()}
    return {name: each[0] for name, each in joined.items() if len(each) == 1 and each[0].by_check}


async def before_check(
    repository: TreeRepository, first: str, last: str, edits: dict[str, PathEdit], temp: Path
) -> Entries:
    """Return the first version of each file whose whole change is one of the `edits`.

    The contents are compared, since no journal knows what the user has done in the worktree.
    """
    old, new = await repository.compare(first, last)
    names = await explained(repository, old, new, {n: edits[n] for n in edits.keys() & old}, temp)
    return {name: old[name] for name in names}
