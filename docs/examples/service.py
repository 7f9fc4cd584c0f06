"""A service that runs its arguments as tasks, and picks up those that its predecessor left."""

import asyncio
import sys
from pathlib import Path

import lurus

PENDING = Path.home() / "pending"  # a file for each session whose result is still to be reported


def comment(text: str) -> str:
    """Post a comment on the ticket."""
    print("Comment:", text, flush=True)
    return "Posted."


async def finish(session):
    try:
        print("Done:", (await session.wait()).text, flush=True)
    except lurus.PromptError as error:
        print("Failed:", error.message, flush=True)
    (PENDING / session.id).unlink()
    await session.close()


async def main(tasks):
    PENDING.mkdir(exist_ok=True)
    options = {"trust": True, "keep_alive": True, "tools": [comment]}
    async with lurus.connect() as client, asyncio.TaskGroup() as group:
        for file in list(PENDING.iterdir()):
            group.create_task(finish(await client.start_session(resume=file.name, **options)))
        for task in tasks:
            session = await client.start_session(**options)
            await session.submit(task, max_turns=50)
            (PENDING / session.id).touch()
            print("Started:", session.id, flush=True)
            group.create_task(finish(session))


asyncio.run(main(sys.argv[1:]))
