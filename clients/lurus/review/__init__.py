"""`lurus review`: has the model review a change, and prints findings that CI can post and gate on.

`command` parses `arguments` and starts the `runner`. That gets the `diff` from the daemon, so
nothing here runs git, and cuts it into `parts`. Each part has a session of its own, within the
review's `limits`. `findings` checks the answers against the diff, and what holds makes the
`report`. `formats` prints it, with the model's `words` made harmless.
"""

from __future__ import annotations

from lurus.review.arguments import parse


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    from lurus.review.command import run

    return run(options)
