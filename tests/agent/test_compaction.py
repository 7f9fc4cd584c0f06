import itertools

import pytest

from support.daemon import of_kind, said
from support.model_server import Call, HttpError, Reply

OVERFLOW = HttpError(
    400, body={"error": {"code": "context_length_exceeded", "message": "too long"}}
)


def small_window(scratch, tokens=8000):
    scratch.settings(providers={"openai-chat": {"contextWindow": tokens}})


def summary_or(answer):
    return lambda request: answer if request.tools else "THE NOTES"


def test_long_work_is_compacted_before_the_window_fills(scratch, model):
    small_window(scratch)
    for n in range(30):
        scratch.write(f"{n}.txt", f"file {n} " * 250)
    steps = itertools.chain((Call("Read", {"file_path": f"{n}.txt"}) for n in range(30)), ["done"])
    model.script = summary_or(lambda request: next(steps))
    daemon = scratch.daemon()
    events = daemon.prompt("THE TASK")
    assert (events[-1]["text"], events[-1]["turns"]) == ("done", 31)
    assert 2 <= len(of_kind(events, "system/compacted")) <= 8
    assert events[-1]["usage"]["totalTokens"] == 15 * len(model.requests)
    assert max(len(request.raw) for request in model.requests) < 8000 * 4
    (summary,) = model.requests[-1].user_texts
    assert "THE NOTES" in summary and "THE TASK" in summary
    assert "file 0 " in next(scratch.state.glob("sessions/*/*.jsonl")).read_text()

    daemon.finish()
    model.script = "ok"
    scratch.daemon("--continue").prompt("more")
    before, after = (request.body["messages"] for request in model.requests[-2:])
    assert after[: len(before)] == before


def test_one_result_larger_than_the_window_is_summarised(scratch, model):
    small_window(scratch)
    scratch.write("big.txt", ("x" * 99 + "\n") * 280)
    model.play(Call("Read", {"file_path": "big.txt"}))
    model.script = summary_or("done")
    assert scratch.daemon().prompt("go")[-1]["text"] == "done"
    assert [bool(request.tools) for request in model.requests] == [True, False, True]
    assert max(len(request.raw) for request in model.requests) < 8000 * 4


def test_an_overflow_error_compacts_once_and_a_long_summary_request_shrinks(scratch, model):
    daemon = scratch.daemon()
    daemon.prompt("old " * 5000)
    model.play(OVERFLOW, OVERFLOW, "THE NOTES", "done")
    assert daemon.prompt("new")[-1]["text"] == "done"
    assert len(model.requests[3].raw) < len(model.requests[2].raw) / 2
    assert (
        "THE NOTES" in model.requests[4].user_texts[0] and model.requests[4].user_texts[-1] == "new"
    )

    model.script = summary_or(OVERFLOW)
    assert daemon.prompt("again")[-1]["error"]["code"] == "context_overflow"
    assert len(model.requests) <= 8


def test_the_summary_is_asked_of_everything_that_it_replaces(scratch, model):
    small_window(scratch, 16_000)
    model.script = summary_or("ok")
    daemon, rules = scratch.daemon(), []
    while not of_kind(daemon.events, "system/compacted"):
        rules.append(f"Rule {len(rules)}.")
        daemon.prompt(rules[-1] + " word" * 500)
    summarised, kept = (" ".join(request.user_texts) for request in model.requests[-2:])
    assert [rule for rule in rules if rule not in summarised + kept] == []
    assert max(len(request.raw) for request in model.requests) < 16_000 * 4


def test_an_answer_is_whole_across_a_compaction(scratch, model):
    daemon = scratch.daemon()
    daemon.prompt("old " * 5000)
    model.play(Reply("First half, ", ending="length"), OVERFLOW, "THE NOTES", "second half.")
    events = daemon.prompt("new")
    assert said(events) == events[-1]["text"] == "First half, second half."


def test_the_size_of_the_context_and_the_cost_of_a_summary_are_reported(scratch, model):
    model.play(Reply("one", usage=(20_000, 5)), Reply("two", usage=(30_000, 5)))
    daemon = scratch.daemon("--model", "openai/gpt-4o")
    first, second = (daemon.prompt(text)[-2] for text in ("first", "second"))
    assert daemon.finish() == 0
    daemon = scratch.daemon("--model", "openai/gpt-4o", "--continue")
    sizes = [
        (each["contextTokens"], each["contextWindow"])
        for each in (daemon.next("system/init"), daemon.request("rewind", promptNumber=2))
    ]
    assert sizes == [(30_005, second["contextWindow"]), (20_005, first["contextWindow"])]
    result = daemon.request("compact")
    assert result["usage"]["totalTokens"] == 15
    assert result["costUsd"] == pytest.approx(10 * 2.5e-6 + 5 * 10e-6)


def test_instructions_over_the_limit_are_a_typed_error(scratch, model):
    small_window(scratch)
    scratch.write("AGENTS.md", "Be good. " * 5000)
    error = scratch.daemon().prompt("go")[-1]["error"]
    assert (error["code"], model.requests) == ("context_overflow", [])


def test_compaction_on_request_and_a_failure_that_keeps_the_history(scratch, model):
    daemon = scratch.daemon()
    daemon.prompt("first")
    model.play(HttpError(400, "no"))
    assert daemon.request("compact")["code"] == "model_rejected"
    daemon.prompt("second")
    assert model.requests[-1].user_texts == ["first", "second"]

    model.play("THE NOTES")
    assert daemon.request("compact", instructions="Keep the names.")["type"] == "result"
    assert "Keep the names." in model.requests[-1].user_texts[0]
    daemon.prompt("third")
    assert (
        "THE NOTES" in model.requests[-1].user_texts[0]
        and "second" not in model.requests[-1].user_texts
    )
    daemon.request("rewind", promptNumber=2)
    daemon.prompt("fourth")
    assert model.requests[-1].user_texts == ["first", "fourth"]


@pytest.mark.parametrize("first", [[], [Call("Agent", {"prompt": "Serve."})]], ids=["main", "sub"])
def test_a_running_job_is_listed_in_the_summary(scratch, model, first):
    small_window(scratch)
    scratch.write("big.txt", ("x" * 99 + "\n") * 280)
    job = Call("Bash", {"command": "sleep 600", "run_in_background": True})
    model.play(*first, job, Call("Read", {"file_path": "big.txt"}), "THE NOTES")
    scratch.daemon().prompt("go", approve="allow_once")
    (summary,) = model.requests[len(first) + 3].user_texts
    assert "THE NOTES" in summary and "job 1 (`sleep 600`)" in summary
