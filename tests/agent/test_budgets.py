"""What the model hears of its limits, and what its last turn hands back. Time is in test_loop."""

import itertools
import json
import threading

import pytest

from support.daemon import of_kind, said
from support.model_server import Call, HttpError, Reply

SCHEMA = {"type": "object", "required": ["n"]}
PRICED = ("--model", "openai/gpt-4o")
_patterns = itertools.count()


def look(text="", **fields):
    return Reply(text, calls=[Call("Glob", {"pattern": f"{next(_patterns)}*"})], **fields)


def note(request):
    """Return the note on the budget with which a request ends, if it does."""
    text = request.parts[-1].text
    return text if text.startswith("<budget_note>") else ""


def until_told(answer, **fields):
    """Script a model that works until it hears that its last turn has come."""
    return lambda request: answer if "is your last turn" in note(request) else look(**fields)


def ending(done):
    return done["error"] and done["error"]["code"], done["text"], done.get("handedBack", False)


@pytest.mark.parametrize("provider", ["openai-chat", "openai", "anthropic"])
def test_turns_are_told_as_they_near_by_appending_only(scratch, model, provider):
    model.script = until_told("Half done.")
    daemon = scratch.daemon("--model", f"{provider}/scripted")
    done = daemon.prompt("go", maxTurns=20, timeoutSeconds=9999)[-1]
    assert (ending(done), done["turns"]) == (("max_turns", "Half done.", True), 20)
    notes = {number: note(each) for number, each in enumerate(model.requests, 1) if note(each)}
    assert list(notes) == [16, 18, 19, 20] and "Left for this task: 5 turns, " in notes[16]
    for before, after in itertools.pairwise(model.requests):
        assert (after.system, after.parts[: len(before.parts)]) == (before.system, before.parts)
    assert model.requests[0].user_texts == ["go"]


def test_a_short_task_under_a_small_limit_is_not_disturbed(scratch, model):
    model.play(look())
    done = scratch.daemon().prompt("go", maxTurns=3)[-1]
    assert (ending(done), model.requests[1].user_texts) == ((None, "ok", False), ["go"])


def test_one_turn_is_told_nothing_and_can_succeed(scratch, model):
    done = scratch.daemon().prompt("go", maxTurns=1)[-1]
    assert (ending(done), model.requests[0].user_texts) == ((None, "ok", False), ["go"])


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("It is **3**\n\nTask complete.\n", (None, "It is **3**", False)),
        ("It is 3.\n**Task complete.**", (None, "It is 3.", False)),
        ("Task complete.", (None, "Task complete.", False)),
        ("It is 3. Task complete.", (None, "It is 3.", False)),
        ("It is 3\n- ✅ Task complete.", (None, "It is 3", False)),
        ("I cannot say Task complete.", ("max_turns", "I cannot say Task complete.", True)),
        ("Not yet: Task complete.", ("max_turns", "Not yet: Task complete.", True)),
        ("Task complete? No.", ("max_turns", "Task complete? No.", True)),
        (" ", ("max_turns", "So far, a.py.", False)),
        (look(), ("max_turns", "So far, a.py.", False)),
    ],
)
def test_only_a_last_turn_that_says_so_is_a_success(scratch, model, answer, expected):
    model.play(look("So far, a.py."), answer)
    assert ending(scratch.daemon().prompt("go", maxTurns=2)[-1]) == expected
    assert len(model.requests) == 2


def test_a_retry_that_is_the_last_request_is_told_so(scratch, model):
    model.play(look(), HttpError(500, headers={"retry-after-ms": "1"}))
    model.script = until_told("Half done.")
    assert ending(scratch.daemon().prompt("go", maxTurns=3)[-1]) == (
        "max_turns",
        "Half done.",
        True,
    )
    assert len(model.requests) == 3


def test_a_model_that_must_call_first_may_answer_in_its_last_turn(scratch, model):
    model.script = until_told("I have changed nothing.")
    done = scratch.daemon("--model", "openai-chat/tiny-3b").prompt("go", maxTurns=4)[-1]
    assert [each.body.get("tool_choice") for each in model.requests] == ["required", *[None] * 3]
    assert [bool(note(each)) for each in model.requests] == [False, False, False, True]
    assert ending(done) == ("max_turns", "I have changed nothing.", True)


def test_a_check_that_passes_does_not_make_a_run_complete_that_never_finished(scratch, model):
    daemon = scratch.daemon()
    model.script = until_told("Half done.")
    events = daemon.prompt("go", maxTurns=2, verify="true")
    assert (events[-1]["error"]["code"], of_kind(events, "system/verified")) == ("max_turns", [])

    model.play("Done.", Call("Write", {"file_path": "made", "content": ""}), "Mended.")
    done = daemon.prompt("go", maxTurns=3, verify="ls made", approve="allow_once")[-1]
    assert ending(done) == (None, "Mended.", False)

    model.play(look(), "Done.\nTask complete.")
    done = daemon.prompt("go", maxTurns=2, verify="false")[-1]
    assert ending(done) == ("max_turns", "Done.", True)


def test_a_stop_hook_may_ask_for_new_work(scratch, model):
    once = "grep -q 'stop_hook_active\": *true' || { echo Write the docs. >&2; exit 2; }"
    scratch.settings(hooks={"Stop": [{"hooks": [{"type": "command", "command": once}]}]})
    model.play("Done.", look(), "No docs yet.")
    done = scratch.daemon().prompt("go", maxTurns=3)[-1]
    assert ending(done) == ("max_turns", "No docs yet.", True)


def test_a_report_that_a_last_turn_refers_to_is_handed_back(scratch, model):
    model.play(look("The fault is in a.py, line 3."), "See above.")
    done = scratch.daemon().prompt("go", maxTurns=2)[-1]
    assert ending(done) == ("max_turns", "The fault is in a.py, line 3.\n\nSee above.", True)


def test_a_steer_is_new_work_for_a_model_that_had_finished(scratch, model):
    model.play(Reply("Done.", hold=(steered := threading.Event())), "Half of it.")
    daemon = scratch.daemon()
    daemon.until("assistant/text", id=daemon.send("prompt", text="go", maxTurns=2))
    daemon.request("steer", text="and more")
    steered.set()
    assert ending(daemon.until("done")[-1]) == ("max_turns", "Half of it.", True)


@pytest.mark.parametrize(
    ("answer", "code", "value"),
    [
        ('{"n": 1}\nTask complete.', None, {"n": 1}),
        ('{"n": 1}', "max_turns", {"n": 1}),
        ("No time.", "max_turns", None),
    ],
)
def test_with_a_schema_only_valid_json_is_handed_back(scratch, model, answer, code, value):
    model.script = until_told(answer)
    events = scratch.daemon().prompt("go", maxTurns=2, jsonSchema=SCHEMA)
    text = json.dumps(value) if value else ""
    assert ending(events[-1]) == (code, text, bool(code and value))
    assert (events[-1]["structuredOutput"], said(events)) == (value, text)


def test_the_next_prompt_withdraws_the_notes_once_and_a_summary_omits_them(scratch, model):
    model.script = until_told("Half done.")
    first = scratch.daemon()
    first.prompt("go", maxTurns=2)
    first.finish()
    model.script = "ok"
    resumed = scratch.daemon("--continue")
    resumed.prompt("go on"), resumed.prompt("again")
    *_, withdrawn, again = model.requests[-1].user_texts
    assert ("no longer apply" in "".join(model.requests[-2].user_texts), again) == (True, "again")
    assert withdrawn.endswith("go on")
    assert model.requests[-1].raw.count(b"no longer apply") == 1
    resumed.request("compact")
    assert b"last turn" not in model.requests[-1].raw


def test_a_single_prompt_prints_the_report_and_fails(scratch, model):
    model.script = until_told("Half done.")
    finished = scratch.run("chat", "--trust", "go", "--max-turns", "3")
    assert (finished.returncode, finished.stdout) == (1, "Half done.\n")
    assert finished.stderr.endswith("[max_turns]\n")


def test_the_request_that_would_pass_the_cost_limit_is_the_last_turn(scratch, model):
    model.script = until_told("Half done.", usage=(40_000, 0))  # $0.10
    done = scratch.daemon(*PRICED).prompt("go", maxCostUsd=1.05)[-1]
    assert (ending(done), done["turns"]) == (("max_cost", "Half done.", True), 11)
    assert "$0.25 of $1.05" in note(model.requests[8])


def test_a_cache_is_counted_on_and_money_that_is_left_can_be_used(scratch, model):
    model.script = lambda request: look(usage=(40_000, 0), cached=40_000)  # $0.05
    done = scratch.daemon(*PRICED).prompt("go", maxCostUsd=0.215)[-1]
    assert (ending(done), done["costUsd"]) == (("max_cost", "", False), 0.25)
    assert ["is your last" in note(each) for each in model.requests] == [False] * 3 + [True] * 2


def test_a_last_turn_stays_the_last_when_requests_get_cheaper(pair):
    pair.first.script = until_told(HttpError(402), usage=(40_000, 0))  # $0.12
    pair.second.script = "Half done."
    done = pair.daemon().prompt("go", maxCostUsd=0.35)[-1]
    assert ending(done) == ("max_cost", "Half done.", True)


def test_a_last_turn_that_would_not_fit_gets_a_summary(pair):
    pair.providers["second"]["contextWindow"] = 8000
    pair.settings()
    pair.first.play(look("word " * 8000, usage=(1000, 10_000)), HttpError(402))
    pair.second.play("Notes.", until_told("Half done."))
    done = pair.daemon().prompt("go", maxTurns=3)[-1]
    assert ending(done) == ("max_turns", "Half done.", True)


def test_no_summary_takes_the_money_of_the_last_turn(scratch, model):
    scratch.settings(providers={"openai": {"contextWindow": 8000}})
    scratch.write("big.txt", ("x" * 99 + "\n") * 220)
    model.play(Reply(calls=[Call("Read", {"file_path": "big.txt"})], usage=(2000, 0)), "Big.")
    done = scratch.daemon(*PRICED).prompt("go", maxCostUsd=0.02)[-1]
    assert (ending(done), len(model.requests)) == (("max_cost", "Big.", True), 2)


@pytest.mark.parametrize("subagents", [1, 3])
def test_subagents_leave_their_parent_the_money_for_a_last_turn(scratch, model, subagents):
    model.play(Reply(calls=[Call("Agent", {"prompt": f"look {n}"}) for n in range(subagents)]))
    works = until_told(Reply("In a.py.", usage=(40_000, 0)), usage=(40_000, 0))
    model.script = lambda request: "They say a.py." if "Agent" in request.tools else works
    done = scratch.daemon(*PRICED).prompt("go", maxCostUsd=2)[-1]
    report = "The subagent ran out of money (max_cost). It hands back:\nIn a.py."
    assert model.requests[-1].tool_results == [report] * subagents
    assert ending(done) == ("max_cost", "They say a.py.", True) and 1 < done["costUsd"] < 2
