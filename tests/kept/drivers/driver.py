"""The Python API behind the lines that `test_conformance.py` describes. See also `driver.mts`."""

import base64
import itertools
import json
import sys

import anyio

import lurus
from lurus_protocol.errors import LurusError

numbers = itertools.count(1)
replies = {}
sessions = {}


def say(**message):
    print(json.dumps(message), flush=True)


async def ask(callback, argument):
    reply = replies[number := next(numbers)] = {"came": anyio.Event()}
    say(callback=callback, number=number, argument=argument)
    try:
        await reply["came"].wait()
    except anyio.get_cancelled_exc_class():
        say(withdrawn=number)
        raise
    if "throw" in reply:
        raise RuntimeError(reply["throw"])
    return reply["value"]


def tool(name, read_only):
    async def call():
        value = await ask(name, {})
        return (
            value if isinstance(value, str) else [value["text"], base64.b64decode(value["bytes"])]
        )

    return lurus.Tool(call, name=name, read_only=read_only)


async def start(client, callbacks=(), keepAlive=None, attachOnly=None, resume=None):
    offered = {
        "on_approval": "approval" in callbacks and (lambda request: ask("approval", request)),
        "on_question": "question" in callbacks and (lambda request: ask("question", request)),
        "tools": "tools" in callbacks and [tool("deploy", False), tool("look", True)],
    }
    session = await client.start_session(
        trust=True,
        keep_alive=keepAlive,
        attach_only=attachOnly,
        resume=resume,
        on_event=lambda event: say(event=event),
        **{name: value for name, value in offered.items() if value},
    )
    sessions[session.id] = session
    return session.id


async def outcome(waiting):
    try:
        result = await waiting
    except lurus.PromptError as error:
        if error.cancelled_by:
            return {"cancelledBy": error.cancelled_by}
        raise
    return result and {"text": result.text}


async def follow(session, history):
    async with session.follow(history=history) as events:
        return [event async for event in events]


async def now(value):
    return value


OF_CLIENT = {
    "start": lambda client, options: start(client, **options),
    "stop": lambda client, session_id: client.stop(session_id),
    "list": lambda client: client.sessions(),
}
OF_SESSION = {
    "prompt": lambda session, text: outcome(session.prompt(text)),
    "submit": lambda session, text: session.submit(text),
    "wait": lambda session: outcome(session.wait()),
    "follow": follow,
    "earlier": lambda session: session.history(before=session.live_from),
    "steer": lambda session, text: session.steer(text),
    "cancel": lambda session, number: now(session.cancel(number)),
    "queued": lambda session: now(session.queued),
    "rewind": lambda session, number: session.rewind(number),
    "detach": lambda session: session.detach(),
    "close": lambda session: session.close(),
}


async def serve(client, id, method, arguments):
    try:
        if method in OF_CLIENT:
            value = await OF_CLIENT[method](client, *arguments)
        else:
            value = await OF_SESSION[method](sessions[arguments[0]], *arguments[1:])
    except Exception as error:
        value = {"error": error.code if isinstance(error, LurusError) else str(error)}
    say(id=id, value=value)


async def main():
    # The calls outlast the client, so that they say how its end looked to them.
    async with anyio.create_task_group() as calls, lurus.connect() as client:
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            if "number" in (message := json.loads(line)):
                replies[message["number"]] |= message
                replies[message["number"]]["came"].set()
            else:
                calls.start_soon(serve, client, *message.values())


anyio.run(main, backend=sys.argv[1])
