"""A model of under four billion weights gets help that no other model notices."""

import pytest

from lurus_server.models.abilities import MODEST, ORDINARY, abilities_of
from support.daemon import of_kind
from support.model_server import Call, Reply

READ = Call("Read", {"file_path": "a.py"})
WRITE = Call("Write", {"file_path": "a.py", "content": "new\n"})
CLAIM = "I've fixed the function."


@pytest.mark.parametrize("name", ["x/SmolLM3-3B", "ollama/llama3.2:3b", "local/a/Qwen3-1.7B:Q4_0"])
def test_sizes_that_are_modest(name):
    assert abilities_of(name) == MODEST


@pytest.mark.parametrize(
    "name",
    [
        "x/qwen3-30b-a3b",
        "x/mixtral-8x7b",
        "x/qwen3.5:4b",
        "x/gpt-5",
        "x/gpt-oss-120b",
        "x/ft-1a3b",
        "local",
    ],
)
def test_sizes_that_are_not(name):
    assert abilities_of(name) == ORDINARY


def test_it_must_call_first_one_call_at_a_time_and_make_what_it_claims(scratch, model):
    path = scratch.write("a.py", "old\n")
    model.play(Reply(calls=[READ, WRITE]), CLAIM, WRITE, CLAIM)
    events = scratch.daemon("--model", "openai-chat/tiny-3b").prompt("Fix.", approve="allow_once")
    assert [each["name"] for each in of_kind(events, "tool_use_begin")] == ["Read", "Write"]
    choices = [request.body.get("tool_choice") for request in model.requests]
    assert choices == ["required", None, "required", None]
    assert (path.read_text(), events[-1]["text"]) == ("new\n", CLAIM)
    assert str(scratch.project) not in model.requests[0].body["messages"][0]["content"]


def test_its_answer_to_a_question_stands(scratch, model):
    scratch.write("a.py", "old\n")
    model.play(READ, "It holds one word.")
    assert scratch.daemon("--model", "openai-chat/tiny-3b").prompt("What?")[-1]["turns"] == 2


def test_another_model_is_not_second_guessed(scratch, model):
    model.play(CLAIM)
    assert scratch.daemon().prompt("Fix.")[-1]["turns"] == 1
    assert "tool_choice" not in model.requests[0].body
