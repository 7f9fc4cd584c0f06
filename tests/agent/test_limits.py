"""Retries, limits and the checks of an answer."""

import json
import threading

import pytest

from lurus_server.models.base import ModelError
from lurus_server.models.retry import retry_delay
from support.daemon import kind, of_kind, said
from support.model_server import Call, HttpError, Reply

AT_ONCE = {"retry-after-ms": "1"}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def failure(events):
    assert (kind(events[-2]), events[-1]["status"]) == ("error", "error")
    return events[-1]["error"]["code"]


def test_retries_are_announced_and_bounded(scratch, model):
    model.script = HttpError(429, headers=AT_ONCE)
    events = scratch.daemon().prompt("go")
    assert [retry["attempt"] for retry in of_kind(events, "system/retry")] == list(range(1, 13))
    assert (failure(events), events[-1]["turns"], len(model.requests)) == ("rate_limited", 13, 13)


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (HttpError(401), "auth_failed"),
        (HttpError(429, body={"error": {"code": "insufficient_quota"}}), "billing"),
        (HttpError(429, headers={"retry-after": "90000"}), "rate_limited"),
        (Reply("No.", ending="refusal"), "model_refused"),
    ],
)
def test_some_failures_are_never_retried(scratch, model, answer, code):
    model.play(answer)
    assert (failure(scratch.daemon().prompt("go")), len(model.requests)) == (code, 1)


@pytest.mark.parametrize("ending", ["cut", "stall", "garble", "length"])
def test_a_broken_answer_is_continued_and_its_call_is_not_run(scratch, model, ending):
    scratch.settings(providers={"openai-chat": {"stallSeconds": 50}})
    call = Call("Write", {"file_path": "a.txt", "content": "x"})
    model.play(Reply("First half, ", calls=[call], ending=ending), "second half.")
    daemon = scratch.daemon()
    daemon.send("prompt", text="go")
    if ending == "stall":
        daemon.next("assistant/text")
        daemon.skip_a_minute()
    daemon.next("done")
    events = daemon.events
    assert said(events) == events[-1]["text"] == "First half, second half."
    assert (len(of_kind(events, "system/retry")), of_kind(events, "tool_use_begin")) == (1, [])
    _, _, kept, go_on = model.requests[1].body["messages"]
    assert kept == {"role": "assistant", "content": "First half, "} and "Go on" in go_on["content"]


def test_delays_double_up_to_a_limit():
    error = ModelError("model_unavailable", "", retryable=True)
    for attempt, longest in enumerate([0.5, 1, 2, 4, 8, 16, 32, 60, 60], 1):
        assert longest * 0.75 <= retry_delay(error, attempt, 9) <= longest
    assert retry_delay(error, 10, 9) is None


def test_max_turns_counts_retries(scratch, model):
    model.play(HttpError(500, headers=AT_ONCE), Call("Glob", {"pattern": "*"}))
    daemon = scratch.daemon()
    events = daemon.prompt("go", maxTurns=2)
    assert (failure(events), events[-1]["turns"], len(model.requests)) == ("max_turns", 2, 2)
    assert daemon.prompt("go on", maxTurns=1)[-1]["status"] == "success"

    model.play(Reply("…", hold=(steered := threading.Event())))
    daemon.until("assistant/text", id=daemon.send("prompt", text="once more", maxTurns=1))
    daemon.request("steer", text="too late")
    steered.set()
    events = daemon.until("done")
    assert (failure(events), events[-3]["code"]) == ("max_turns", "steer_dropped")
    assert of_kind(events, "user_message") == []


def test_timeout(scratch, model):
    model.play(Reply(ending="stall"))
    assert failure(scratch.daemon().prompt("go", timeoutSeconds=0.2)) == "timeout"


def test_a_cost_limit_needs_a_price(scratch, model):
    daemon = scratch.daemon()
    assert (failure(daemon.prompt("go", maxCostUsd=1)), model.requests) == ("unknown_price", [])
    assert daemon.prompt("go")[-1]["costUsd"] is None


def test_a_server_that_reports_no_usage_is_not_free(scratch, model):
    model.play(Reply(calls=[Call("Glob", {"pattern": "*"})], usage=None))
    daemon = scratch.daemon("--model", "openai-chat/gpt-4o")
    events = daemon.prompt("word " * 10_000, maxCostUsd=0.01)
    assert (failure(events), events[-1]["costUsd"], len(model.requests)) == ("max_cost", None, 1)


def test_a_cost_limit_counts_subagents(scratch, model):
    dear = Reply(calls=[Call("Glob", {"pattern": "*"})], usage=(100_000, 0))
    model.play(Call("Agent", {"prompt": "look"}), dear)
    events = scratch.daemon("--model", "openai/gpt-4o").prompt("go", maxCostUsd=0.2)
    assert (failure(events), len(model.requests)) == ("max_cost", 2)
    assert events[-1]["costUsd"] == pytest.approx(100_010 * 2.5e-6 + 5 * 10e-6)


def test_a_cost_limit_counts_answers_that_broke_off(scratch, model):
    model.script = Reply("…", ending="cut")
    daemon = scratch.daemon("--model", "openai/gpt-4o")
    events = daemon.prompt("word " * 32_000, maxCostUsd=0.15)  # $0.10 a request
    assert (failure(events), len(model.requests)) == ("max_cost", 2)
    assert 0.15 < events[-1]["costUsd"] < 0.25


@pytest.mark.parametrize(("path", "requests"), [("missing.txt", 5), ("there.txt", 11)])
def test_a_repeating_call_is_warned_of_and_then_ended(scratch, model, path, requests):
    scratch.write("there.txt", "x")
    model.script = Call("Read", {"file_path": path})
    assert (failure(scratch.daemon().prompt("go")), len(model.requests)) == (
        "repeated_call",
        requests,
    )
    assert "repeating" in model.requests[3].user_texts[-1]


def test_an_answer_is_repaired_until_it_fits_the_schema(scratch, model):
    model.play("It is 3.", '{"n": "3"}', 'Here:\n```json\n{"n": 12345678901234567891}\n```')
    events = scratch.daemon().prompt("count", jsonSchema=SCHEMA)
    done = events[-1]
    assert json.loads(said(events)) == done["structuredOutput"] == {"n": 12345678901234567891}
    assert (said(events), len(of_kind(events, "assistant/draft"))) == (done["text"], 3)
    first, not_json, wrong_type = model.requests[-1].user_texts
    assert '"required":["n"]' in first and "not JSON" in not_json and "at /n" in wrong_type


@pytest.mark.parametrize(
    "answer", ["{}", '{"n": NaN}', '{"n": 1, "n": "x"}', "[" * 5000, f'{{"n": {2**64 + 1}}}']
)
def test_two_repairs_are_the_limit(scratch, model, answer):
    model.script = answer
    events = scratch.daemon().prompt("count", jsonSchema=SCHEMA)
    assert (failure(events), len(model.requests), said(events)) == ("schema_violation", 3, "")
    assert (events[-1]["text"], events[-1]["structuredOutput"]) == ("", None)


def test_a_bad_schema_is_refused_and_no_reference_is_fetched(scratch, model):
    daemon = scratch.daemon()
    local = scratch.write("other.json", {"type": "string"}).as_uri()
    for schema in (
        {"type": "thing"},
        {"$ref": f"{model.base_url}/models"},
        {"$ref": local},
        {"$ref": "#/x"},
    ):
        assert failure(daemon.prompt("go", jsonSchema=schema)) == "invalid_schema"
    assert (model.requests, model.listings) == ([], [])


def test_older_drafts_keep_their_meaning(scratch, model):
    schema = {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "maximum": 3,
        "exclusiveMaximum": True,
    }
    model.play("3", "2")
    assert scratch.daemon().prompt("go", jsonSchema=schema)[-1]["structuredOutput"] == 2


def test_a_tuple_of_draft_7_needs_no_label(scratch, model):
    schema = {"items": [{"type": "integer"}]}
    model.play('["x"]', '[1, "x"]')
    daemon = scratch.daemon()
    assert daemon.prompt("go", jsonSchema=schema)[-1]["structuredOutput"] == [1, "x"]
    mixed = schema | {"unevaluatedItems": False}
    assert failure(daemon.prompt("go", jsonSchema=mixed)) == "invalid_schema"


def test_guide_mode_validates_nothing(scratch, model):
    events = scratch.daemon().prompt("count", jsonSchema=SCHEMA, schemaMode="guide")
    assert (said(events), events[-1]["structuredOutput"]) == ("ok", None)
    assert '"required":["n"]' in model.requests[0].user_texts[0]


def test_a_failed_verification_goes_back_to_the_model(scratch, model):
    model.play("Done.", Call("Write", {"file_path": "made", "content": ""}), "Really.")
    events = scratch.daemon().prompt("go", verify="ls made", approve="allow_once")
    assert [each["passed"] for each in of_kind(events, "system/verified")] == [False, True]
    assert events[-1]["text"] == "Really." and "No such file" in model.requests[1].user_texts[-1]


@pytest.mark.parametrize(("tries", "requests"), [(None, 4), (0, 1), (5, 6)])
def test_verification_is_retried_as_often_as_asked(scratch, model, tries, requests):
    fields = {} if tries is None else {"verifyTries": tries}
    events = scratch.daemon().prompt("go", verify="false", **fields)
    assert (failure(events), len(model.requests)) == ("verify_failed", requests)
