"""Kept sessions, each figure beside that of a session which is not kept."""

import itertools
import json
import statistics
import time

import psutil

from bench.endurance import long_session, read_whole
from bench.harness import Peer, benchmark, ms, rss, timed
from support.keepers import end_keepers, keeper_of
from support.model_server import Call, Raw, Reply
from support.model_streams import STREAMS, frame

KEPT = ("chat", "--pipe", "--trust", "--keep-alive")
DELTAS = 50_000


def beside(plain, kept):
    return f"{ms(kept)}, {kept / plain:.2f} times the {ms(plain)} of one that is not kept"


@benchmark
def kept_sessions(scratch, model):
    try:
        yield from forwarding(scratch, model)
        yield from attaching(scratch, model)
    finally:
        end_keepers(scratch.state)


def forwarding(scratch, model):
    scratch.write("a.txt", "a line\n")
    with Peer(scratch) as plain, Peer(scratch, *KEPT) as kept:
        session = [each.prompt() for each in (plain, kept)][1]["sessionId"]

        def in_turn(action, runs):
            times = [
                [timed(lambda each=each: action(each)) for each in (plain, kept)]
                for _ in range(runs)
            ]
            return beside(*map(statistics.median, zip(*times, strict=True)))

        yield "A kept session: warm prompt", in_turn(Peer.prompt, 99)
        keeper = psutil.Process(keeper_of(scratch.state, session)["pid"])
        time.sleep(1)
        before = keeper.num_ctx_switches()
        time.sleep(10)
        woken = sum(keeper.num_ctx_switches()) - sum(before)
        yield "An idle keeper", f"woken {woken} times in 10 s, {rss(keeper.pid):.0f} MiB"

    reply = Reply([f" {n:x}" for n in range(DELTAS)])
    events = STREAMS["openai-chat"](reply, model.requests[-1])
    stream = b"".join(frame(each) for each in events if isinstance(each, dict | str))

    def streaming(*arguments):
        with Peer(scratch, *arguments) as peer:
            peer.prompt()
            time.sleep(0.5)
            model.play(Raw([stream]))
            return timed(peer.prompt)

    times = [(streaming(), streaming(*KEPT)) for _ in range(9)]
    medians = map(statistics.median, zip(*times, strict=True))
    yield f"A kept session: {DELTAS:,} deltas", beside(*medians)


def attaching(scratch, model):
    id_ = long_session(scratch, model)[0].stem

    def resume(with_history, **options):
        with Peer(scratch, "chat", "--pipe", "--trust", "--no-session") as peer:
            peer.request("status")
            start = time.perf_counter()
            peer.send(type="session_start", resume=id_, **options)
            next(line for line in peer.process.stdout if b'"request":"session_start"' in line)
            if with_history:
                read_whole(peer, "session_history", "events", sessionId=id_)
            return (time.perf_counter() - start) * 1000

    def medians():
        return [statistics.median(resume(each) for _ in range(5)) for each in (False, True)]

    plain = medians()
    resume(False, keepAlive=True)
    kept = medians()
    yield "Attaching to 10,000 messages", beside(plain[0], kept[0])
    yield "The same, with their history", beside(plain[1], kept[1])

    reads = (Call("Read", {"file_path": "a.txt", "limit": n + 1}) for n in range(5000))
    asking = Call("Bash", {"command": "git reset --hard"})
    model.script = lambda _: Reply(calls=list(itertools.islice(reads, 100)) or [asking])
    scratch.settings(providers={"openai-chat": {"contextWindow": 100_000_000}})
    with Peer(scratch, *KEPT) as peer:
        peer.send(type="prompt", text="go")
        asked = next(line for line in peer.process.stdout if b'"approval_request"' in line)
    id_ = json.loads(asked)["sessionId"]
    yield (
        "Attaching in the middle of a prompt of 5,000 calls",
        ms(statistics.median(resume(False) for _ in range(5))),
    )
