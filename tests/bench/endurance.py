"""Many sessions, many prompts, many turns and much history."""

import itertools
import json
import statistics
import time
import uuid

import psutil

from bench.harness import Peer, benchmark, median_ms, ms, rss, timed
from support.model_server import Call, Reply


@benchmark
def many_sessions(scratch, model):
    model.script = Reply([" word"] * 3000, pace=0.02)
    with Peer(scratch) as peer:
        sessions = [peer.request("session_start")["sessionId"] for _ in range(100)]
        for session in sessions:
            peer.send(type="prompt", text="go", sessionId=session)
        end = time.monotonic() + 5
        while time.monotonic() < end:
            peer.until('"assistant"')
        waits = []
        for session in sessions[:10]:
            start = time.perf_counter()
            peer.send(type="cancel", sessionId=session)
            peer.until('"cancelled"', session)
            waits.append((time.perf_counter() - start) * 1000)
        memory = peer.peak_rss
        peer.send(type="shutdown")
    label = "100 sessions, each streaming 50 deltas a second"
    yield (
        label,
        f"{memory:.0f} MiB; cancel in {ms(statistics.median(waits))}, at most {ms(max(waits))}",
    )


@benchmark
def many_prompts(scratch, model):
    """In sessions of 50 prompts, of which one runs a command."""
    samples = []
    with Peer(scratch) as peer:
        for _ in range(200):
            session = peer.request("session_start")["sessionId"]
            model.play(Call("Bash", {"command": "echo hi"}))
            for _ in range(50):
                peer.prompt(sessionId=session)
            peer.request("session_close", sessionId=session)
            model.requests.clear()
            samples.append((rss(peer.process.pid), psutil.Process(peer.process.pid).num_fds()))
    sizes, descriptors = zip(*(samples[n // 50 - 1] for n in (1000, 5000, 10_000)), strict=True)
    label = "One daemon after 1,000, 5,000 and 10,000 prompts"
    memory = ", ".join(f"{size:.1f}" for size in sizes)
    yield label, f"{memory} MiB; {', '.join(map(str, descriptors))} descriptors"


@benchmark
def many_turns(scratch, model):
    scratch.settings(providers={"openai-chat": {"contextWindow": 32_000}})
    scratch.write("data.txt", "".join(f"line {n} of an ordinary file\n" for n in range(2100)))
    turns, marks = itertools.count(1), {}
    with Peer(scratch) as peer:

        def answer(request):
            model.requests.clear()
            if b'"tools"' not in request.raw:
                return "notes"
            if (turn := next(turns)) in (1, 201, 1800, 2000):
                marks[turn] = time.perf_counter(), rss(peer.process.pid)
            return (
                Call("Read", {"file_path": "data.txt", "offset": turn, "limit": 40})
                if turn < 2000
                else "done"
            )

        model.script = answer
        assert peer.prompt()["turns"] == 2000
    first, last = ((marks[end][0] - marks[end - 200][0]) * 5 for end in (201, 2000))
    label = "2,000 turns in a 32,000-token window: the first and the last 200"
    yield label, f"{ms(first)} → {ms(last)} a turn, {marks[201][1]:.1f} → {marks[2000][1]:.1f} MiB"


def long_session(scratch, model):
    """Store a session of 10,000 messages. Return its journal, and that as it was after a prompt."""
    scratch.write("a.txt", "a line of an ordinary file\n" * 40)
    model.play(Call("Read", {"file_path": "a.txt"}), "A sentence of an answer. " * 10)
    with Peer(scratch) as peer:
        id_ = peer.prompt("What is in a.txt?")["sessionId"]
    journal = next(scratch.state.glob(f"sessions/*/{id_}.jsonl"))
    short = journal.read_text()
    repeated = [
        r for r in map(json.loads, short.splitlines()) if r["kind"] in ("prompt", "message", "done")
    ]
    with journal.open("a") as file:
        for number in range(2, 2501):  # four messages each
            file.writelines(
                json.dumps(record | {"prompt": number}).replace("call_", f"call_{number}_") + "\n"
                for record in repeated
            )
    return journal, short


def read_whole(peer, request, field, **fields):
    page, count = {"nextCursor": None}, 0
    while not count or page["nextCursor"]:
        cursor = {"cursor": page["nextCursor"]} if count else {}
        page = peer.request(request, **fields, **cursor)
        count += len(page[field])
    assert count >= 10_000


@benchmark
def stored_sessions(scratch, model):
    journal, short = long_session(scratch, model)
    id_ = journal.stem

    def start(*flags):
        with Peer(scratch, "chat", "--pipe", "--trust", *flags) as peer:
            peer.until('"init"')

    yield (
        "Resuming 10,000 messages adds",
        ms(median_ms(lambda: start("--resume", id_)) - median_ms(start)),
    )

    for _ in range(10_000):
        journal.with_stem(str(uuid.uuid4())).write_text(short)
    with Peer(scratch) as peer:
        peer.request("status")
        yield (
            "Listing 10,000 sessions, first page",
            ms(median_ms(lambda: peer.request("session_list"))),
        )
        yield (
            "Listing 10,000 sessions, every page",
            ms(median_ms(lambda: read_whole(peer, "session_list", "sessions"))),
        )
        yield (
            "Searching 10,000 sessions for a word that none holds",
            ms(median_ms(lambda: peer.request("session_list", query="absent"))),
        )
        yield (
            "The history of 10,000 messages, every page",
            ms(timed(lambda: read_whole(peer, "session_history", "events", sessionId=id_))),
        )
