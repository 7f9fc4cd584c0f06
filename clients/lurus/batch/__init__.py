"""`lurus batch`: runs a file of prompts, each in a session of its own, in one daemon.

`command` parses `arguments`, reads the `prompts` and makes a `plan`. `runner` runs an `attempt` for
each job within the `budget`, and records it in `state` and `results`, which `output` and `junit`
present. Jobs that need a copy of the checkout get `worktrees`, and their changes come back as
`patches`. The daemon makes and applies both, so nothing here runs git.
"""

from __future__ import annotations

from lurus.batch.arguments import parse


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    from lurus.batch.command import run

    return run(options)
