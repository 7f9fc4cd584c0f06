"""The side model: what it is asked for, what it costs, and who does its work when it cannot."""

import json

import pytest

from support.daemon import of_kind
from support.model_server import Call, HttpError, Reply

MAIN, SIDE = "scripted", "cheap"
EXPLORE = Call("Agent", {"subagent_type": "Explore", "prompt": "Find it."})
LOOK = Call("Glob", {"pattern": "*"})
OVERFLOW = HttpError(400, body={"error": {"code": "context_length_exceeded", "message": "long"}})
DOWN = HttpError(503, headers={"retry-after-ms": "1"})


def configure(scratch, model, **side):
    """A token costs $0.001 with the main model, and a tenth of that with the side model."""
    entry = {"api": "openai-chat", "baseUrl": model.base_url, "needsKey": False}
    entry |= {"contextWindow": 50_000, "prices": {"input": 100, "output": 100}} | side
    providers = {
        "openai-chat": {"prices": {"input": 1000, "output": 1000}},
        "side": {name: value for name, value in entry.items() if value is not None},
    }
    scratch.settings(providers=providers, sideModel=f"side/{SIDE}")


def asked(model):
    return [request.body["model"] for request in model.requests]


def skipped(events):
    notices = of_kind(events, "system/notice")
    return [each["message"] for each in notices if each["code"] == "side_model_skipped"]


def test_it_explores_and_summarises_and_is_priced_apart(scratch, model):
    configure(scratch, model)
    model.play(EXPLORE, LOOK, "In a.py.", Call("Agent", {"prompt": "Fix it."}), "Fixed.", "Done.")
    daemon = scratch.daemon()
    done = daemon.prompt("go")[-1]
    compacted = daemon.request("compact")
    assert asked(model) == [MAIN, SIDE, SIDE, MAIN, MAIN, MAIN, SIDE]
    assert "authorization" not in model.requests[1].headers
    side = done["sideModel"]
    assert (side["model"], side["usage"]["totalTokens"]) == ("side/cheap", 30)
    assert (side["costUsd"], done["costUsd"], done["usage"]["totalTokens"]) == (0.003, 0.063, 90)
    assert compacted["sideModel"]["costUsd"] == compacted["costUsd"] == 0.0015
    assert "sideModel" not in daemon.prompt("more")[-1]


def test_a_single_prompt_shows_its_part(scratch, model):
    configure(scratch, model)
    model.play(EXPLORE)
    said = scratch.run("chat", "--trust", "go").stderr
    assert "$0.0315; of this, side/cheap used 15 tokens, $0.0015\n" in said


def test_attempts_and_a_batch_add_up_its_parts(scratch, model):
    configure(scratch, model)
    scratch.git("commit", "-q", "--allow-empty", "-m", "start")
    model.script = lambda r: EXPLORE if "Agent" in r.tools and not r.tool_results else "ok"
    scratch.write("prompts.jsonl", '{"prompt": "a", "attempts": 2}\n{"prompt": "b"}\n')
    flags = ("--trust", "--verify=true", "--verify-tries=0", "-o", "json")
    report = json.loads(scratch.run("batch", "prompts.jsonl", *flags).stdout)
    parts = [each["sideModel"] for each in (*report["results"], report)]
    assert [each["costUsd"] for each in parts] == [0.003, 0.0015, 0.0045]


def test_it_counts_towards_the_cost_limit(scratch, model):
    configure(scratch, model)
    model.play(EXPLORE, Reply(calls=[LOOK], usage=(100_000, 0)))
    done = scratch.daemon().prompt("go", maxCostUsd=5)[-1]
    assert (done["error"]["code"], asked(model)) == ("max_cost", [MAIN, SIDE])


@pytest.mark.parametrize(
    ("side", "cause"),
    [
        ({"needsKey": True}, "lurus login"),
        ({"prices": None}, "price of side/cheap is unknown"),
        ({"contextWindow": 4000}, "tokens is too small"),
    ],
)
def test_one_that_cannot_be_used_is_passed_over_with_one_notice(scratch, model, side, cause):
    configure(scratch, model, **side)
    model.play(EXPLORE, "In a.py.", EXPLORE, "In b.py.", "Done.")
    events = scratch.daemon().prompt("go", maxCostUsd=1000)
    (notice,) = skipped(events)
    assert (events[-1]["text"], asked(model), cause in notice) == ("Done.", [MAIN] * 5, True)


@pytest.mark.parametrize(
    "failures", [[HttpError(401)], [DOWN, DOWN], [HttpError(429, headers={"retry-after": "600"})]]
)
def test_the_main_model_goes_on_with_a_search_that_it_fails_in(scratch, model, failures):
    configure(scratch, model)
    model.play(EXPLORE, LOOK, *failures, "In a.py.", "Done.")
    events = scratch.daemon().prompt("go")
    assert asked(model) == [MAIN, SIDE, *[SIDE] * len(failures), MAIN, MAIN]
    assert len(model.requests[-2].tool_results) == len(skipped(events)) == 1
    assert model.requests[-1].tool_results == ["In a.py."]


@pytest.mark.parametrize(
    ("window", "failures"),
    [(4000, []), (50_000, [OVERFLOW]), (50_000, [" "]), (50_000, [HttpError(404)])],
)
def test_a_summary_that_it_cannot_make_is_made_uncut_by_the_main_model(
    scratch, model, window, failures
):
    configure(scratch, model, contextWindow=window)
    daemon, long = scratch.daemon(), "old " * 5000
    daemon.prompt(long)
    model.play(OVERFLOW, *failures, "THE NOTES", "Done.")
    events = daemon.prompt("new")
    assert (events[-1]["text"], len(skipped(events))) == ("Done.", 1)
    assert asked(model) == [MAIN, MAIN, *[SIDE] * len(failures), MAIN, MAIN]
    assert len(model.requests[-2].user_texts[0]) > 0.85 * len(long)


def test_a_project_cannot_name_it_and_a_run_keeps_its_own(scratch, model):
    configure(scratch, model)
    for flags, expected in [(["--side-model", ""], MAIN), (["--continue"], MAIN), ([], SIDE)]:
        model.play(EXPLORE, "In a.py.")
        (daemon := scratch.daemon(*flags)).prompt("go")
        daemon.finish()
        assert asked(model)[-2] == expected

    scratch.settings()
    scratch.write(".lurus/settings.json", {"sideModel": f"openai-chat/{SIDE}"})
    model.requests.clear()
    model.play(EXPLORE)
    finished = scratch.run("chat", "--trust", "go", env={"LURUS_AUTO_CONSENT": "1"})
    assert SIDE not in asked(model) and "sideModel" in finished.stderr
