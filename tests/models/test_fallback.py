"""Going on with another model, waiting out a reset, and what clients are told of either."""

import json
import threading

import pytest

from support.daemon import kind, of_kind, said
from support.model_client import IMAGE
from support.model_server import Call, HttpError, Reply
from support.scratch import events_of
from support.two_providers import FIRST, KEYS, SECOND

AT_ONCE = {"retry-after-ms": "1"}
FOR_AN_HOUR = HttpError(429, headers={"retry-after": "3600"})
NO_CREDIT = HttpError(402)
LOOK = Call("Glob", {"pattern": "*"})


def notices(events, code):
    return [each["message"] for each in of_kind(events, "system/notice") if each["code"] == code]


def answerers(events):
    return [each["model"] for each in of_kind(events, "system/turn_complete")]


def counts(pair):
    return len(pair.first.requests), len(pair.second.requests)


def test_a_fallback_takes_over_in_mid_work_and_each_is_paid_its_price(pair):
    pair.first.play(Reply("Looking.", [LOOK], thinking="Signed.", usage=(1000, 100)), FOR_AN_HOUR)
    pair.second.play(Reply("Done.", usage=(2000, 200)))
    daemon = pair.daemon()
    events = daemon.prompt("go")

    assert (events[-1]["text"], answerers(events)) == ("Done.", [FIRST, SECOND])
    assert events[-1]["costUsd"] == pytest.approx(0.0045 + 0.0024)
    [told] = notices(events, "model_fallback")
    assert told.startswith(f"{SECOND} takes over. {FIRST} failed") and told.endswith("of 1 h.")
    [state] = of_kind(events, "system/settings_changed")
    assert (state["model"], state["fallbackModel"]) == (FIRST, SECOND)
    [request] = pair.second.requests
    assert request.assistant_texts == ["Looking."] and b"Signed." not in request.raw
    assert request.headers["authorization"] == f"Bearer {KEYS['second']}"

    # Neither the next prompt nor a second session asks the first model before its reset.
    assert notices(daemon.prompt("more"), "model_fallback") == []
    other = daemon.request("session_start")["sessionId"]
    assert len(notices(daemon.prompt("go", sessionId=other), "model_fallback")) == 1
    assert counts(pair) == (2, 3)


@pytest.mark.parametrize(
    ("failure", "requests"),
    [
        (HttpError(400, "You have reached your specified API usage limits."), 1),
        (HttpError(403, "Key limit exceeded (daily limit)."), 1),
        (HttpError(404), 1),
        (HttpError(529, headers=AT_ONCE), 6),
    ],
)
def test_what_makes_a_fallback_take_over(pair, failure, requests):
    pair.first.script = failure
    assert answerers(pair.daemon().prompt("go")) == [SECOND]
    assert counts(pair) == (requests, 1)


def test_what_does_not(pair):
    daemon = pair.daemon()
    pair.first.play(HttpError(429, headers=AT_ONCE), HttpError(529, headers=AT_ONCE))
    assert answerers(daemon.prompt("go")) == [FIRST]
    for answer, code in [
        (HttpError(400), "model_rejected"),
        (Reply("No.", ending="refusal"), "model_refused"),
        (HttpError(401), "auth_failed"),
    ]:
        pair.first.play(answer)
        assert daemon.prompt("go")[-1]["error"]["code"] == code
    assert pair.second.requests == []


def test_the_first_model_returns_when_its_limit_has_reset(pair):
    pair.settings(maxRetries=0, fallbackModels=[SECOND])
    pair.first.play(HttpError(429, headers={"retry-after-ms": "200"}))
    daemon = pair.scratch.daemon()
    while not notices(daemon.events, "model_returned"):
        events = daemon.prompt("go")
    assert answerers(events) == [FIRST]
    assert "fallbackModel" not in of_kind(events, "system/settings_changed")[-1]


def test_a_half_streamed_answer_is_finished_by_the_fallback(pair):
    pair.settings(maxRetries=0)
    pair.first.play(Reply("First half, ", [LOOK], ending="cut"))
    pair.second.play("second half.")
    events = pair.daemon().prompt("go")
    assert said(events) == events[-1]["text"] == "First half, second half."
    assert of_kind(events, "tool_use_begin") == [] and events[-1]["costEstimated"]
    assert "Go on exactly" in pair.second.requests[0].user_texts[-1]


def test_a_fallback_gets_a_history_and_tools_that_suit_it(pair):
    pair.providers["second"]["contextWindow"] = 8000
    pair.settings()
    daemon = pair.scratch.daemon("--fallback-model", "second/small-3b")
    daemon.prompt("A long specification. " * 2000)
    pair.first.play(NO_CREDIT)
    pair.second.play("The notes.", HttpError(400, "This model takes no image."), "Done.")
    events = daemon.prompt("go", attachments=[IMAGE])

    assert events[-1]["text"] == "Done." and len(of_kind(events, "system/compacted")) == 1
    assert notices(events, "images_left_out")
    last = pair.second.requests[-1]
    assert "The notes." in last.user_texts[0] and len(last.raw) < 8000 * 4
    assert "Agent" in pair.first.requests[0].tools and "Agent" not in last.tools


def test_a_subagent_and_a_summary_fall_back_too(pair):
    pair.first.play(Call("Agent", {"prompt": "look"}), NO_CREDIT)
    pair.second.play("Found.", "Done.")
    daemon = pair.daemon()
    events = daemon.prompt("go")
    assert (events[-1]["text"], counts(pair)) == ("Done.", (2, 2))
    assert pair.second.requests[1].tool_results == ["Found."]
    assert len(notices(events, "model_fallback")) == 1

    daemon.request("settings_update", settings={"model": FIRST})  # which has it tried again
    pair.first.play(NO_CREDIT)
    assert daemon.request("compact")["costUsd"] == pytest.approx(20e-6)
    assert counts(pair) == (3, 3)


def test_a_fallback_that_fails_costs_the_first_model_no_retry_and_no_thinking(pair):
    pair.first.play(
        Reply(calls=[LOOK], thinking="Signed."), *[HttpError(529, headers=AT_ONCE)] * 12
    )
    pair.second.script = NO_CREDIT
    daemon = pair.daemon()
    events = daemon.prompt("go")
    assert (answerers(events), counts(pair)) == ([FIRST, FIRST], (14, 1))
    assert f"{SECOND} failed" in notices(events, "model_returned")[0]
    assert pair.first.requests[-1].raw == pair.first.requests[1].raw
    pair.first.script = HttpError(404)
    assert (daemon.prompt("go")[-1]["error"]["code"], counts(pair)) == ("billing", (15, 2))


def test_a_fallback_with_a_bad_key_is_skipped_and_costs_the_first_model_no_retry(pair):
    pair.first.play(*[HttpError(529, headers=AT_ONCE)] * 7, "Back.", NO_CREDIT)
    pair.second.script = HttpError(401)
    daemon = pair.daemon()
    events = daemon.prompt("go")
    [told] = notices(events, "fallback_skipped")
    assert events[-1]["text"] == "Back." and SECOND in told and "HTTP 401" in told
    assert (daemon.prompt("more")[-1]["error"]["code"], counts(pair)) == ("billing", (9, 1))


def test_a_fallback_keeps_to_the_cost_limit(pair):
    pair.providers["free"] = {"baseUrl": pair.second.base_url, "needsKey": False}
    pair.settings(fallbackModels=["nobody/knows", "free/unpriced", SECOND])
    pair.first.play(Reply(calls=[LOOK], usage=(1000, 0)), NO_CREDIT)
    pair.second.script = Reply(calls=[LOOK], usage=(2000, 0))
    events = pair.scratch.daemon().prompt("go", maxCostUsd=0.004)
    assert (events[-1]["error"]["code"], answerers(events)) == ("max_cost", [FIRST, SECOND])
    unknown, unpriced = notices(events, "fallback_skipped")
    assert "no provider 'nobody'" in unknown and "price of free/unpriced" in unpriced


def test_only_the_user_names_fallbacks(pair):
    scratch = pair.scratch
    refused = scratch.run("chat", "--trust", "--fallback-model", "openai/gpt-4o", "go")
    assert refused.returncode and "There is no key for openai" in refused.stderr

    pair.first.script = NO_CREDIT
    pair.settings(fallbackModels=[SECOND])
    assert "HTTP 402" in scratch.run("chat", "--trust", "--fallback-model", "", "go").stderr

    pair.settings()
    scratch.write(".lurus/settings.json", {"fallbackModels": [SECOND]})
    run = scratch.run("chat", "--trust", "go", env={"LURUS_AUTO_CONSENT": "settings"})
    assert run.returncode and "fallbackModels" in run.stderr and pair.second.requests == []


def test_one_flag_may_name_several(pair):
    pair.first.script = NO_CREDIT
    run = pair.scratch.run("chat", "--trust", "--fallback-model", f"first/other,{SECOND}", "go")
    assert (run.returncode, counts(pair)) == (0, (2, 1))


def test_a_resume_keeps_the_fallbacks_and_starts_with_the_chosen_model(pair):
    pair.first.script = NO_CREDIT
    run = pair.scratch.run("chat", "--trust", "--fallback-model", SECOND, "go")
    assert run.stdout == "ok\n" and f"{SECOND} takes over" in run.stderr
    assert pair.scratch.run("chat", "--trust", "--continue", "more").stdout == "ok\n"
    assert counts(pair) == (2, 2)


def test_who_waits_out_a_long_reset(pair):
    pair.first.script = FOR_AN_HOUR
    daemon = pair.scratch.daemon("--no-session")
    for options, limits, waits in [
        ({}, {}, True),
        ({}, {"timeoutSeconds": 3000}, False),
        ({"unattended": True}, {}, False),
        ({"unattended": True}, {"timeoutSeconds": 4000}, True),
        ({"unattended": True, "keepAlive": True}, {}, True),
    ]:
        session = daemon.request("session_start", **options)["sessionId"]
        daemon.send("prompt", text="go", sessionId=session, **limits)
        event = daemon.next("system/retry|done")
        assert (kind(event) == "system/retry") == waits
        assert event["error"]["retryAfterSeconds"] == 3600
        if waits:
            assert 3500 < event["delaySeconds"] <= 3600
            daemon.send("cancel", sessionId=session)
            assert daemon.next("done")["status"] == "cancelled"
        else:
            assert "--timeout that leaves room" in event["error"]["message"]
    assert len(pair.first.requests) == 5


def test_a_model_that_is_chosen_ends_the_wait_of_a_subagent_and_serves_its_parent(pair):
    pair.first.play(Call("Agent", {"prompt": "look"}), FOR_AN_HOUR)
    daemon = pair.scratch.daemon()
    daemon.until("system/retry", id=daemon.send("prompt", text="go"))
    daemon.send("settings_update", settings={"model": SECOND})
    events = daemon.until("done")
    assert (events[-1]["status"], counts(pair)) == ("success", (2, 2))
    assert notices(events, "model_fallback") == []


def test_a_steer_during_a_wait_goes_with_the_retry(pair):
    pair.first.play(HttpError(429, headers={"retry-after": "59"}))
    daemon = pair.daemon()
    daemon.until("system/retry", id=daemon.send("prompt", text="go"))
    daemon.request("steer", text="but keep a.py")
    daemon.skip_a_minute()
    assert daemon.until("done")[-1]["turns"] == 2
    assert pair.first.requests[1].user_texts == ["go", "but keep a.py"]


def test_a_prompt_that_is_not_held_up_keeps_its_model(pair):
    chosen = threading.Event()
    pair.first.play(Reply("…", [LOOK], hold=chosen), HttpError(500, headers=AT_ONCE))
    daemon = pair.scratch.daemon()
    daemon.until("assistant/text", id=daemon.send("prompt", text="go"))
    daemon.request("settings_update", settings={"model": SECOND})
    chosen.set()
    assert answerers(daemon.until("done")) == [FIRST, FIRST]


@pytest.mark.parametrize("flags", [[], ["--keep-alive"]])
def test_a_new_login_serves_the_next_request(pair, flags):
    def keys(server):
        return [each.headers["x-api-key"][:5] for each in server.requests]

    def log_in(letter, **more):
        assert (
            kind(daemon.request("login", provider="first", apiKey=letter * 20, **more)) == "result"
        )

    logged_in = threading.Event()
    pair.first.play(HttpError(401), Reply("…", [LOOK], hold=logged_in), FOR_AN_HOUR)
    daemon = pair.scratch.daemon(*flags)
    assert daemon.prompt("go")[-1]["error"]["code"] == "auth_failed"
    log_in("a")  # between prompts
    daemon.until("assistant/text", id=daemon.send("prompt", text="go"))
    log_in("b")  # between turns
    logged_in.set()
    daemon.until("system/retry")
    daemon.send("login", provider="first", apiKey="c" * 20, baseUrl=pair.second.base_url)
    assert daemon.next("done")["status"] == "success"
    assert (keys(pair.first), keys(pair.second)) == (["sk-fi", "aaaaa", "bbbbb"], ["ccccc"])


def test_a_silent_model_is_told_of_before_it_counts_as_stalled(pair):
    pair.providers["first"]["stallSeconds"] = 5
    pair.settings()
    pair.first.script = Reply(ending="stall")
    daemon = pair.scratch.daemon()
    daemon.send("prompt", text="go")
    notice = daemon.next("system/notice", code="model_silent")
    assert notice["message"].startswith(f"{FIRST} has sent nothing for 1 s.")


def test_rate_limits_are_passed_on_from_answers_and_refusals(pair):
    def headers(remaining, reset):
        parts = {"limit": 50, "remaining": remaining, "reset": reset}
        return {f"x-ratelimit-{part}-requests": value for part, value in parts.items()}

    answer = {"type": "response.output_text.delta", "delta": "Hi."}
    events = [answer, {"type": "response.completed", "response": {}}]
    stream = "".join(f"data: {json.dumps(each)}\n\n" for each in events)
    pair.second.play(
        HttpError(200, headers=headers(1, "1s"), body=stream),
        HttpError(429, headers=headers(0, "2h")),
    )
    flags = "chat", "--trust", "--model", SECOND, "-o", "json", "go"
    answered, refused = (events_of(pair.scratch.run(*flags)) for _ in range(2))
    assert [
        (e["model"], e["limits"]) for e in of_kind(answered + refused, "system/rate_limit")
    ] == [
        (SECOND, [{"name": "requests", "limit": 50, "remaining": 1, "resetSeconds": 1}]),
        (SECOND, [{"name": "requests", "limit": 50, "remaining": 0, "resetSeconds": 7200}]),
    ]
    assert answered[-1]["text"] == "Hi." and refused[-1]["error"]["retryAfterSeconds"] == 7200
