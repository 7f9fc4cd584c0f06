"""Tasks that share one connection, whose daemon is a pipe that the test writes to."""

import json
import os

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from lurus.client.asynchronous import Connection


class PipeDaemon:
    def __init__(self):
        self.stdout, self.writing = os.pipe()

    def read(self):
        return os.read(self.stdout, 1 << 16)

    def write(self, pending):
        pending.clear()

    async def say(self, *messages):
        os.write(self.writing, "".join(f"{json.dumps(each)}\n" for each in messages).encode())
        await wait_all_tasks_blocked()


@pytest.fixture
def daemon():
    made = PipeDaemon()
    yield made
    os.close(made.stdout)
    os.close(made.writing)


def result(id_):
    return {"type": "result", "id": id_, "request": "status"}


@pytest.mark.parametrize("cancelled", [(), ("1",), ("1", "2")])
def test_another_task_reads_when_the_reader_has_left(daemon, cancelled):
    connection, scopes, answered = Connection(daemon), {}, []

    async def ask(id_):
        with trio.CancelScope() as scopes[id_]:
            answered.append((await connection.request({"type": "status"}))["id"])

    async def main():
        async with trio.open_nursery() as nursery:
            for id_ in "1234":
                nursery.start_soon(ask, id_)
                await wait_all_tasks_blocked()
            for id_ in cancelled:
                scopes[id_].cancel()
            for id_ in "4132":
                await daemon.say(result(id_))
            assert answered == [id_ for id_ in "4132" if id_ not in cancelled]

    trio.run(main)


def test_an_event_that_a_request_leaves_reaches_the_task_that_waits_for_events(daemon):
    connection, seen = Connection(daemon), []
    notice = {"type": "system", "subtype": "notice", "id": "1"}

    async def follow():
        seen.append(await anext(connection.events()))

    async def main():
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(connection.request, {"type": "status"})
                await wait_all_tasks_blocked()
            nursery.start_soon(follow)
            await wait_all_tasks_blocked()
            await daemon.say(notice, result("1"))
            assert seen == [notice]
            await daemon.say(result("2"))

    trio.run(main)
