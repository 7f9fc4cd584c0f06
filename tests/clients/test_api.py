"""The Python API, under trio and asyncio, against the real daemon."""

import functools
import json
import os
import pty
import signal
import subprocess
import sys
import threading

import anyio
import psutil
import pytest
from pydantic import BaseModel, field_validator

import lurus
from support.daemon import kind, said
from support.interactive import start_both
from support.model_server import Call, HttpError, Reply
from support.processes import eventually, skip_a_minute
from support.schema import check_event

WRITE = Call("Write", {"file_path": "a.txt", "content": "new"})


@pytest.fixture
def here(scratch):
    """The arguments for a session in the scratch project. No daemon may outlive the test."""
    before = psutil.Process().children()
    yield {"cwd": scratch.project, "env": scratch.env, "trust": True}
    assert psutil.Process().children() == before


def on_both_loops(test):
    @functools.wraps(test)
    def run(**fixtures):
        anyio.run(functools.partial(test, **fixtures), backend=fixtures["backend"])

    return pytest.mark.parametrize("backend", ["trio", "asyncio"])(run)


class Count(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def even(cls, n):
        assert n % 2 == 0, "must be even"
        return n


def test_importing_loads_nothing_else_and_every_name_resolves():
    code = "import sys; old = set(sys.modules); import lurus; print(*set(sys.modules) - old)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "lurus\n"
    assert all(getattr(lurus, name) for name in lurus.__all__)


def test_run_edits_unattended_and_saves_no_defaults(scratch, model, here):
    model.play(WRITE, "Written.")
    result = lurus.run("Write", **here, effort="low", max_turns=5, resume=None)
    assert (result.text, result.changed_files, result.turns) == ("Written.", ["a.txt"], 2)
    assert not (scratch.state / "settings.json").exists()
    files = [scratch.write("b", "bee"), {"type": "file", "path": scratch.write("c", "wasp")}]
    lurus.run("Again", **here, resume=result.session_id, attachments=files)
    assert model.requests[-1].assistant_texts == ["Written."]
    assert all(word in "".join(model.requests[-1].user_texts) for word in ("bee", "wasp"))


def test_output_becomes_the_model_or_raises(model, here):
    model.play('{"n": "two"}', '{"n": 2}', '{"n": 3}')
    assert lurus.run("Count", **here, output=Count).output == Count(n=2)
    with pytest.raises(lurus.PromptError, match="must be even") as raised:
        lurus.run("Count", **here, output=Count)
    assert raised.value.code == "schema_violation"


def test_failures_raise_plain_typed_errors(model, here):
    with pytest.raises(lurus.LurusError) as raised:
        lurus.run("hi", **here | {"trust": False})
    assert raised.value.code == "not_trusted"
    model.play(HttpError(401))
    with pytest.raises(lurus.PromptError) as raised:
        lurus.run("hi", **here)
    assert (raised.value.code, raised.value.done["status"]) == ("auth_failed", "error")
    with pytest.raises(TypeError, match="maxTurns"):
        lurus.run("hi", **here, maxTurns=3)
    with pytest.raises(TypeError, match="takes a list"):
        lurus.run("hi", **here, attachments="calc.py")


def test_functions_are_tools_whose_arguments_are_checked(model, here):
    def add(a: int, b: int = 1) -> dict:
        """Adds."""
        return {"sum": a + b}

    async def fetch(name: str):
        raise KeyError(name)

    calls = [Call("add", {"a": 2}), Call("add", {"a": "x"}), Call("fetch", {"name": "gone"})]
    model.play(Reply(calls=calls))
    lurus.run("Go", **here, tools=[add, lurus.Tool(fetch, read_only=True)])
    [declared] = [
        t["function"] for t in model.requests[0].body["tools"] if t["function"]["name"] == "add"
    ]
    assert (declared["description"], declared["parameters"]["required"]) == ("Adds.", ["a"])
    good, bad, failed = model.requests[1].tool_results
    assert json.loads(good) == {"sum": 3}
    assert "integer" in bad and "KeyError: 'gone'" in failed


def test_the_model_can_ask_only_if_there_is_a_callback(model, here):
    lurus.run("Go", **here)

    def ask(request):
        [name] = set(request.tools) - set(model.requests[0].tools)
        return Call(name, {"question": "Which colour?", "options": ["red", "teal"]})

    model.play(ask)
    lurus.run("Go", **here, on_question=lambda request: request["options"][1])
    assert "teal" in model.requests[-1].tool_results[0]


@pytest.mark.parametrize(
    ("verdict", "written"),
    [
        (True, "new"),
        (None, "new"),
        (False, None),
        ("deny", None),
        ({"decision": "allow_once", "input": WRITE.input | {"content": "mine"}}, "mine"),
    ],
)
def test_each_form_of_verdict(scratch, model, here, verdict, written):
    model.play(WRITE)
    verdicts = iter([verdict, True])  # an edited input is judged afresh
    lurus.run("Write", **here, on_approval=lambda _: next(verdicts))
    file = scratch.project / "a.txt"
    assert (file.read_text() if file.exists() else None) == written


@pytest.mark.parametrize(
    ("callback", "error"),
    [(lambda _: 1 / 0, ZeroDivisionError), (lambda _: "yes", lurus.LurusError)],
)
def test_a_faulty_callback_raises_and_allows_nothing(scratch, model, here, callback, error):
    model.play(WRITE)
    with pytest.raises(error):
        lurus.run("Write", **here, on_approval=callback)
    assert not (scratch.project / "a.txt").exists()


@on_both_loops
async def test_a_stream_with_an_approval_that_reads_the_new_text(model, here, backend):
    content = "a long line é\n" * 10_000
    model.play(Call("Write", {"file_path": "a.txt", "content": content}), "Written.")
    seen = []

    async def approve(request):
        seen.append((request["input"]["content"], await session.client.value(request["after"])))
        return True

    async with lurus.open_session(**here, on_approval=approve, max_mode=True) as session:
        async with session.stream("Write") as stream:
            events = [check_event(event) async for event in stream]
        await session.update(mode="ask")
        assert session.state["mode"] == "ask"
        assert said(await session.history()) == "Written."
        assert (await session.context())["parts"][-1]["label"] == "Tool results"
    assert seen == [(content, content)]
    assert (said(events), kind(events[-1]), events[-1]["status"]) == ("Written.", "done", "success")


@on_both_loops
async def test_sessions_run_side_by_side_with_large_prompts(scratch, model, here, backend):
    together = threading.Barrier(3)

    def echo(request):
        together.wait(30)
        return request.user_texts[-1]

    model.script = echo
    answers = {}

    async def ask(client, word):
        session = await client.start_session(cwd=scratch.project, trust=True, max_mode=True)
        answers[word] = (await session.prompt(word * 40_000)).text
        await session.close()

    async with lurus.connect(env=scratch.env) as client:
        async with anyio.create_task_group() as group:
            for word in ("one", "two", "six"):
                group.start_soon(ask, client, word)
        assert len(await client.sessions(scratch.project)) == 3
    assert answers == {word: word * 40_000 for word in ("one", "two", "six")}


@on_both_loops
async def test_leaving_a_stream_cancels_the_prompt_and_not_the_session(model, here, backend):
    model.play(Reply("Thinking", hold=threading.Event()), "Next.")
    async with lurus.open_session(**here) as session:
        async with session.stream("First") as events:
            async for event in events:
                if kind(event) == "assistant/text":
                    break
        assert (await session.prompt("Second")).text == "Next."


@on_both_loops
async def test_a_result_has_the_cost_of_its_prompt_and_of_the_session(model, here, backend):
    model.script = Reply("ok", usage=(40_000, 0))  # $0.10
    async with lurus.open_session(**here, model="openai/gpt-4o") as session:
        results = [await session.prompt(text) for text in ("One", "Two")]
    assert [(each.cost_usd, each.session_cost_usd) for each in results] == [(0.1, 0.1), (0.1, 0.2)]


@on_both_loops
async def test_a_queued_prompt_can_be_removed(model, here, backend):
    release = threading.Event()
    model.play(Reply("One.", hold=release), "Three.")
    outcomes = {}

    async def send(text):
        try:
            outcomes[text] = (await session.prompt(text)).text
        except lurus.LurusError as error:
            outcomes[text] = error.code

    async with lurus.open_session(**here) as session, anyio.create_task_group() as group:
        async with session.stream("First") as events:
            for text in ("Second", "Third", "Fourth"):
                group.start_soon(send, text)
                while text not in session.queued:
                    await anyio.lowlevel.checkpoint()
            assert (session.remove_queued(), session.queued) == ("Fourth", ["Second", "Third"])
            assert session.remove_queued(0) == "Second"
            with pytest.raises(lurus.LurusError, match="No queued prompt"):
                session.remove_queued(1)
            release.set()
            async for _ in events:
                pass
        assert session.queued == []
    assert outcomes == {"Second": "interrupted", "Third": "Three.", "Fourth": "interrupted"}
    assert len(model.requests) == 2


@on_both_loops
@pytest.mark.parametrize("way", ["cancel", "leave"])
async def test_ending_a_prompt_spares_those_queued_behind_it(model, here, backend, way):
    model.play(Reply("Thinking", hold=threading.Event()), "Next.")
    answers = []

    async def send():
        answers.append((await session.prompt("Second")).text)

    async with lurus.open_session(**here) as session, anyio.create_task_group() as group:
        async with session.stream("First") as events:
            group.start_soon(send)
            while not session.queued:
                await anyio.lowlevel.checkpoint()
            async for event in events:
                if kind(event) == "assistant/text":
                    if way == "leave":
                        break
                    session.cancel()
        assert session.queued == []
    assert answers == ["Next."]


@on_both_loops
async def test_cancel_ends_a_waiting_callback(model, here, backend):
    model.play(WRITE)

    async def dither(_):
        session.cancel()
        await anyio.sleep_forever()

    async with lurus.open_session(**here, on_approval=dither) as session:
        with pytest.raises(lurus.PromptError) as raised:
            await session.prompt("Write")
    assert (raised.value.code, raised.value.done["status"]) == ("interrupted", "cancelled")


@on_both_loops
async def test_cancelling_the_task_ends_the_daemon(model, here, backend):
    model.play(Reply("Thinking", hold=threading.Event()))
    with anyio.CancelScope() as scope:
        on_event = lambda event: kind(event) == "assistant/text" and scope.cancel()  # noqa: E731
        async with lurus.open_session(**here, on_event=on_event) as session:
            await session.prompt("Think")
    assert scope.cancelled_caught


@on_both_loops
async def test_a_dead_daemon_fails_this_prompt_and_later_requests(model, here, backend):
    model.play(Reply("Thinking", hold=threading.Event()))

    def kill(event):
        if kind(event) == "assistant/text":
            os.kill(session.client.connection.daemon.pid, 9)

    async with lurus.open_session(**here, on_event=kill) as session:
        for attempt in (lambda: session.prompt("Think"), session.history):
            with pytest.raises(lurus.LurusError) as raised:
                await attempt()
            assert raised.value.code == "daemon_died"


WAITS_FOR_INPUT = """
import anyio, lurus, signal

# A suite that was started in the background inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)

def ask(request=None):
    return input("Well?\\n")

async def main(**arguments):
    async with lurus.open_session(trust=True, **arguments) as session:
        await session.prompt("Go")
"""


@pytest.mark.parametrize(
    ("program", "ending"),
    [
        ("lurus.run('Go', trust=True, on_approval=ask)", "KeyboardInterrupt"),
        ("anyio.run(lambda: main(tools=[ask]))", "KeyboardInterrupt"),
        ("anyio.run(lambda: main(on_approval=ask), backend='trio')", "KeyboardInterrupt"),
        ("lurus.run('Go', trust=True, on_approval=ask, timeout_seconds=50)", "PromptError"),
    ],
)
def test_a_script_ends_cleanly_while_a_callback_waits_for_input(scratch, model, program, ending):
    model.play(Call("ask", {}) if "tools" in program else WRITE)
    keyboard, stdin = pty.openpty()
    command = [sys.executable, "-c", WAITS_FOR_INPUT + program]
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    script = subprocess.Popen(command, cwd=scratch.project, env=scratch.env, text=True, **pipes)
    try:
        assert script.stdout.readline() == "Well?\n"
        if ending == "KeyboardInterrupt":
            # asyncio sleeps through a signal that comes just as its loop is about to wait.
            eventually(lambda: psutil.Process(script.pid).status() == psutil.STATUS_SLEEPING)
            script.send_signal(signal.SIGINT)
        else:
            skip_a_minute(*psutil.Process(script.pid).children())
        errors = script.communicate(timeout=30)[1]
    finally:
        script.kill()
        os.close(keyboard)
        os.close(stdin)
    assert ending in errors.splitlines()[-1], errors
    assert script.returncode == (-signal.SIGINT if ending == "KeyboardInterrupt" else 1)


@on_both_loops
async def test_diff_rewind_undo_files_and_prune(scratch, model, here, backend):
    model.play(Call("Bash", {"command": "echo x > a"}), "Done.")
    async with lurus.open_session(**here) as session:
        assert (await session.prompt("Go.")).changed_files == ["a"]
        assert (await session.diff(1))["diff"].endswith("+x\n")
        assert (await session.rewind(1, dry_run=True))["restored"] == ["a"]
        await session.rewind(1)
        assert await session.client.files(scratch.project) == []
        await session.undo_rewind()
        assert await session.client.files(scratch.project) == ["a"]
        assert await session.client.prune(0, scratch.project) == []


def test_typing_to_jobs(scratch, model, here):
    async def main():
        async with lurus.open_session(**here) as session:
            await session.prompt("Debug")
            assert (await session.type_to_job(1)).endswith("6 * 7\n(Pdb)\n")
            assert (await session.type_to_job(1, "next\np total\n")).endswith("\n42\n(Pdb)\n")
            last = await session.type_to_job(2, "\x1b[B\n")
            assert last.endswith("You chose green\n") and await session.type_to_job(2) == last
            with pytest.raises(lurus.LurusError) as raised:
                await session.type_to_job(2, "more")
            assert raised.value.code == "not_running"

    start_both(scratch, model)
    anyio.run(main)
