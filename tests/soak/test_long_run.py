"""One prompt of many turns in a small window."""

import itertools

import pytest

from support.daemon import of_kind
from support.model_server import Call, Reply

WINDOW = 32_000


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("flags", "turns_per_summary"), [((), 200), (("--deny", "Recall"), 100)])
def test_a_long_run_stays_inside_its_window(scratch, model, size, flags, turns_per_summary):
    turns = size(200, 2000)
    scratch.settings(providers={"openai-chat": {"contextWindow": WINDOW}})
    scratch.write("data.txt", "".join(f"line {n} of an ordinary file\n" for n in range(turns + 50)))
    reads = (
        Call("Read", {"file_path": "data.txt", "offset": n, "limit": 40}) for n in range(1, turns)
    )
    steps = itertools.chain(reads, [None])

    def answer(request):
        usage = (len(request.raw) // 4, 5)
        call = next(steps) if request.tools else None
        return Reply("noted", [call] if call else [], usage=usage)

    model.script = answer
    events = scratch.daemon(*flags).prompt("Read it all")
    assert (events[-1]["status"], events[-1]["turns"]) == ("success", turns)
    assert len(of_kind(events, "system/compacted")) >= turns // turns_per_summary
    assert max(len(request.raw) for request in model.requests) // 4 < WINDOW
    assert "Read it all" in model.requests[-1].user_texts[0]
