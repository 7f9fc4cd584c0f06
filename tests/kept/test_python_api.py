"""What only the Python API can get wrong: tasks, threads, and callbacks with nobody waiting."""

import asyncio
import contextlib
import contextvars
import logging
import sys
import threading

import anyio
import pytest
from pydantic import BaseModel

import lurus
from lurus.api.tools import Tool
from support.daemon import kind
from support.model_server import Call, Reply

WRITE = Call("Write", {"file_path": "a.txt", "content": "new"})
NO_IMAGE = "The tool returned neither a text nor a PNG, JPEG, GIF or WebP image."
on_both_loops = pytest.mark.parametrize("backend", ["trio", "asyncio"])


class Count(BaseModel):
    n: int


@pytest.fixture
def here(scratch):
    return {"cwd": scratch.project, "env": scratch.env, "trust": True}


@on_both_loops
def test_no_way_of_leaving_cancels_a_kept_prompt_but_a_last_cancel_does(model, here, backend):
    hold = threading.Event()
    model.play(Reply("One.", hold=hold), '{"n": 2}', '{"n": 3}')

    async def main():
        with anyio.CancelScope() as whole:
            async with lurus.open_session(**here, keep_alive=True) as session:
                async with session.stream("left"):
                    pass
                with anyio.move_on_after(0):
                    await session.prompt("cancelled task")
                await session.submit("submitted", output=Count)
                number = await session.submit("never")
                whole.cancel()
                with anyio.CancelScope(shield=True):
                    await session.rename("Still usable")
                session.cancel(number)
        async with lurus.open_session(**here, resume=session.id, attach_only=True) as session:
            assert session.open_prompts == [
                lurus.OpenPrompt(*each)
                for each in enumerate(["left", "cancelled task", "submitted"], 1)
            ]
            hold.set()
            return await session.wait(output=Count)

    assert anyio.run(main, backend=backend).output == Count(n=3)


def test_sessions_that_wait_for_people_hold_up_no_tool(scratch, model):
    """The loop's own limit of 40 threads is lowered to 2, so that two sessions fill it."""
    model.play(WRITE, WRITE, Call("release", {}))
    waiting, released = threading.Semaphore(0), threading.Event()

    def approve(_):
        waiting.release()
        return released.wait(30)

    def release():
        released.set()

    async def main():
        anyio.to_thread.current_default_thread_limiter().total_tokens = 2
        async with lurus.connect(env=scratch.env) as client:
            options = {"cwd": scratch.project, "trust": True, "on_approval": approve}
            for _ in range(2):
                await (await client.start_session(**options)).submit("Write")
                await anyio.to_thread.run_sync(waiting.acquire, limiter=anyio.CapacityLimiter(1))
            with anyio.fail_after(20):
                await (await client.start_session(**options, tools=[release])).prompt("Go")

    anyio.run(main)
    assert released.is_set()


@on_both_loops
def test_on_event_may_use_its_session_and_callbacks_have_the_callers_context(model, here, backend):
    model.play(Call("whose", {}), "One.", WRITE, "Two.")
    user, answers = contextvars.ContextVar("user"), []

    async def whose():
        return user.get()

    async def main():
        async def on_event(event):
            if kind(event) == "accepted":
                answers.append(user.get())
            if kind(event) == "done" and event["text"] == "One.":
                answers.append((await session.prompt("More")).changed_files)

        async with lurus.open_session(**here, on_event=on_event, tools=[whose]) as session:
            user.set("Ada")
            await session.prompt("Go")
            assert answers[:2] + model.requests[1].tool_results == ["Ada", ["a.txt"], "Ada"]

    anyio.run(main, backend=backend)


@on_both_loops
def test_a_callbacks_exception_is_raised_bare_or_else_logged(scratch, model, here, backend, caplog):
    model.script = WRITE
    faults = {}

    def on_event(event):
        if kind(event) == "tool_input":
            raise faults["next"]

    async def main():
        async with lurus.open_session(**here, on_event=on_event) as session:
            faults["next"] = KeyError("unheard")
            await session.submit("Nobody waits")
            while session.open_prompts:
                await anyio.lowlevel.checkpoint()
            faults["next"] = KeyError("heard")
            await session.prompt("Go")

    with pytest.raises(KeyError, match="'heard'"):
        anyio.run(main, backend=backend)
    [logged] = [each for each in caplog.records if each.levelno == logging.ERROR]
    assert logged.exc_info[1].args == ("unheard",)
    assert not (scratch.project / "a.txt").exists()


@pytest.mark.parametrize("keep_alive", [True, False])
def test_a_start_that_fails_here_leaves_the_session(scratch, keep_alive):
    async def main():
        async with lurus.connect(env=scratch.env) as client:
            options = {"cwd": scratch.project, "trust": True, "keep_alive": keep_alive}
            session = await client.start_session(**options)
            await session.prompt("First")
            await (session.detach() if keep_alive else session.close())
            with pytest.raises(ZeroDivisionError):
                await client.start_session(**options, resume=session.id, on_event=lambda _: 1 / 0)
            return await (await client.start_session(**options, resume=session.id)).prompt("Go")

    assert anyio.run(main).text == "ok"


@on_both_loops
def test_a_client_may_be_closed_by_another_task_and_leaves_none(model, here, backend):
    model.play(WRITE, "Written.")

    async def in_a_task(function, *arguments):
        async with anyio.create_task_group() as group:
            group.start_soon(function, *arguments)

    async def main():
        stack, sessions, before = contextlib.AsyncExitStack(), [], anyio.get_running_tasks()

        async def start_up():
            sessions.append(await stack.enter_async_context(lurus.open_session(**here)))

        await in_a_task(start_up)
        result = await sessions[0].prompt("Write")
        await in_a_task(stack.aclose)
        assert sessions[0].client.connection.daemon.is_gone
        assert len(anyio.get_running_tasks()) == len(before)
        return result.changed_files

    assert anyio.run(main, backend=backend) == ["a.txt"]


def test_a_client_outlasts_the_cancelling_of_all_tasks_and_refuses_another_loop(here):
    async def main():
        async with lurus.open_session(**here) as session:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.wait(others)
            with pytest.raises(RuntimeError, match="another event loop"):
                await asyncio.to_thread(asyncio.run, session.prompt("Elsewhere"))
            return await session.prompt("Go")

    assert asyncio.run(main()).text == "ok"


@on_both_loops
def test_a_callback_that_exits_reaches_only_its_caller(scratch, model, backend):
    model.play(WRITE)

    async def main():
        async with lurus.connect(env=scratch.env) as client:
            options = {"cwd": scratch.project, "trust": True}
            session = await client.start_session(**options, on_approval=lambda _: sys.exit(3))
            with pytest.raises(SystemExit, match="3"):
                await session.prompt("Write")
            return await (await client.start_session(**options)).prompt("Go")

    assert anyio.run(main, backend=backend).text == "ok"


def test_nothing_is_answered_before_the_reader_of_a_stream_has_come_to_it(scratch, model, here):
    model.play(WRITE)

    async def main():
        asked = anyio.Event()

        def on_event(event):
            if kind(event) == "approval_request":
                asked.set()

        async with lurus.open_session(**here, on_event=on_event) as session:
            async with session.stream("Write"):
                await asked.wait()
                await session.history()  # in which time an answer would have gone out
            return (await session.history())[-1]

    assert anyio.run(main)["status"] == "cancelled"
    assert not (scratch.project / "a.txt").exists()


def test_a_request_does_not_wait_for_an_on_event_that_waits_for_it(model, here):
    async def main():
        send, receive = anyio.create_memory_object_stream()

        async def on_event(event):
            if kind(event) != "system/init":
                await send.send(event)

        with send, receive, anyio.fail_after(20):
            opening = lurus.open_session(**here, on_event=on_event)
            async with opening as session, anyio.create_task_group() as group:
                group.start_soon(session.prompt, "Go")
                while kind(await receive.receive()) != "done":
                    assert await session.jobs() == []

    anyio.run(main)


def test_the_model_hears_of_a_tools_answer_that_cannot_be_sent(model, here):
    model.play(Call("huge", {}))
    lurus.run("Go", **here, tools=[Tool(lambda: "x" * 2**25, name="huge")])
    assert "A request may hold 32 MiB" in model.requests[1].tool_results[0]


def test_a_reader_that_is_far_behind_loses_nothing(model, here):
    model.play(Reply(["x"] * 1500, calls=[Call("Bash", {"command": "echo late"})]))

    async def main():
        opening = lurus.open_session(**here, permissions={"allow": ["Bash"]})
        async with opening as session, session.stream("Go") as events:
            await session.wait()
            return [each["text"] async for each in events if kind(each) == "tool_output"]

    assert anyio.run(main) == ["late\n"]


def test_a_callback_that_awaits_a_cancelled_future_does_not_hang_its_prompt(model, here):
    model.play(WRITE)

    async def approve(_):
        (dialog := asyncio.Future()).cancel()
        await dialog

    async def main():
        async with lurus.open_session(**here, on_approval=approve) as session:
            with anyio.fail_after(20), pytest.raises(asyncio.CancelledError):
                await session.prompt("Write")
            assert (await session.history())[-1]["status"] == "cancelled"

    asyncio.run(main())


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            b"GIF89a",
            {
                "output": "",
                "images": [{"type": "image", "mediaType": "image/gif", "data": "R0lGODlh"}],
            },
        ),
        (b"text", {"output": '"text"'}),
        (b"\xff", {"output": f"ValueError: {NO_IMAGE}", "isError": True}),
        (
            [b"GIF89a"] * 21,
            {
                "output": "ValueError: The tool returned 21 images, and 20 are allowed.",
                "isError": True,
            },
        ),
    ],
)
async def test_the_bytes_that_a_tool_returns(value, expected):
    assert await Tool(lambda: value, name="t").call({}) == expected
