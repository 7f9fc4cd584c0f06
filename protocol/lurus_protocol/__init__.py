"""The lurus pipe protocol: its messages, line codec and start flags. Nothing here does I/O.

It also holds the little else that the daemon and its clients must do alike.

Messages are `TypedDict`s that pydantic validates and describes. Their modules (`common`,
`requests`, `events`, `results`) import pydantic, which would add a third to a cold start, so
code on the start-up path imports them under `TYPE_CHECKING` only and writes dict literals.
"""

VERSION = "0.2.0"
PROTOCOL_VERSION = 1

# Private to the Python client, which starts the daemon before it has parsed its own flags: with
# this as its only argument, the daemon reads the real ones, each ended by NUL, from a descriptor.
FLAGS_FOLLOW = "--flags-follow"
FLAGS_DESCRIPTOR = 3
