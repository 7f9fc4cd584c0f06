"""Each format against the judging server."""

import threading

import pytest
import trio

from lurus_server.core.conversation import user_text
from lurus_server.models.base import ModelError
from support.model_client import APIS, IMAGE, PNG, Heard, Talk, open_catalog, options, result
from support.model_server import Call, HttpError, Raw, Reply
from support.scratch import API_KEY


@pytest.fixture
def talk_to(scratch, monkeypatch):
    return lambda name, **more: Talk(open_catalog(scratch, monkeypatch, name).open(name), **more)


@pytest.fixture(params=APIS)
def talk(request, talk_to):
    return talk_to(f"{request.param}/scripted")


def bare(reply):
    return [
        {k: v for k, v in block.items() if k not in ("opaque", "phase")} for block in reply.content
    ]


async def test_a_tool_round_with_thinking_and_parallel_calls(talk, model):
    calls = [Call("Read", {"n": "é"}, "a"), Call("Read", "", "b")]
    model.play(Reply(["Let ", "me."], calls, "Hm.", usage=(100, 7), cached=60))
    model.play(Reply(calls=[Call("Read", {})], thinking="More."), "Done.")
    reply = await talk.turn()
    assert bare(reply) == [
        {"type": "thinking", "text": "Hm."},
        {"type": "text", "text": "Let me."},
        {"type": "tool_call", "id": "a", "name": "Read", "input": {"n": "é"}},
        {"type": "tool_call", "id": "b", "name": "Read", "input": {}},
    ]
    assert list(reply.usage.values()) == [40, 7, 60, 0, 107]
    await talk.turn()
    await talk.turn()
    first, _, last = model.requests
    assert (last.system, last.tools, last.tool_results) == ("Be brief.", ["Read"], ["done"] * 3)
    assert last.digest(len(first.history)) == first.digest()
    assert [part.text for part in last.parts if part.kind == "thinking"] == ["Hm.", "More."]
    assert last.connection == first.connection
    assert last.headers["authorization"] == f"Bearer {API_KEY}"
    assert last.headers.get("x-api-key") == (API_KEY if last.api == "anthropic" else None)
    assert ("".join(talk.heard.texts), talk.heard.thoughts) == ("Let me.Done.", ["Hm.", "More."])


@pytest.mark.parametrize("ending", ["length", "refusal"])
async def test_calls_of_an_unfinished_answer_are_dropped(talk, model, ending):
    model.play(Reply(calls=[Call("Read", {})], thinking="Hm.", ending=ending))
    reply = await talk.turn()
    assert (reply.stop, bare(reply)) == (ending, [{"type": "thinking", "text": "Hm."}])
    assert (await talk.turn()).stop == "end"


@pytest.mark.parametrize(
    ("ending", "code"),
    [("cut", "stream_broken"), ("garble", "stream_broken"), ("stall", "stream_stalled")],
)
async def test_text_arrives_before_the_error(talk, model, mock_clock, ending, code):
    async def hear(fragment):
        talk.heard.texts.append(fragment)
        if ending == "stall" and fragment.endswith("far"):
            mock_clock.autojump_threshold = 0

    talk.heard.text = hear
    model.play(Reply(["So ", "far"], [Call("Read", {"a": 1})], ending=ending))
    with pytest.raises(ModelError) as caught:
        await talk.turn()
    assert (caught.value.code, caught.value.retryable) == (code, True)
    assert "".join(talk.heard.texts) == "So far"


async def test_keep_alives_prolong_the_wait_but_not_for_ever(
    talk_to, model, mock_clock, slow_reads
):
    def pings():
        while not threading.Event().wait(0.005):
            yield b": ping\n\n"
            yield {"choices": [{"delta": {"content": ""}}]}

    model.judge = False
    model.play(Raw(pings()))
    with pytest.raises(ModelError, match="no progress for 1800 s"):
        await talk_to("openai-chat/m").turn()


async def test_text_does_not_wait_and_a_slow_listener_is_no_stall(talk, model, mock_clock):
    hold = threading.Event()

    class Slow(Heard):
        async def text(self, fragment):
            mock_clock.jump(10_000)
            await trio.lowlevel.checkpoint()
            hold.set()

    model.play(Reply("First", hold=hold))
    assert (await talk.model.stream(talk.epoch, options(), Slow())).stop == "end"


async def test_surrogates_split_or_alone(talk, model):
    text = ["a\ud83d", "\ude00", "\ud83d", "b\udc00", "\ud83d"]
    model.play(Reply(text, [Call("Read", '{"p": "\\ud800"}')], pace=0.002))
    reply = await talk.turn()
    assert "".join(talk.heard.texts) == reply.content[0]["text"] == "a😀\ufffdb\ufffd\ufffd"
    assert reply.content[1]["input"] == {"p": "\ufffd"}


async def test_bad_calls_leave_a_valid_history(talk, model):
    deep = '{"a":' * 230 + "1" + "}" * 230
    calls = [Call("Read", "{oops", "x"), Call("a.b c", "[1]", "x"), Call("Read", deep, "f.Read:0")]
    model.play(Reply(calls=calls), Call("Read", {}, "x"))
    first, second = await talk.turn(), await talk.turn()
    causes = [call["malformed"].split(" (")[0] for call in first.content]
    assert causes == [
        "they are not valid JSON",
        "they are not a JSON object",
        "they nest deeper than 200 levels",
    ]
    assert len({call["id"] for call in first.content + second.content}) == 4
    assert (await talk.turn()).stop == "end"


def history_with_images():
    calls = [{"type": "tool_call", "id": n, "name": "Read", "input": {}} for n in "ab"]
    return [
        {"role": "user", "content": [{"type": "text", "text": "See"}, IMAGE]},
        {"role": "assistant", "content": [{"type": "text", "text": "\n"}, *calls]},
        result("a", images=[IMAGE]),
        result("b", "", status="denied"),
        user_text("And"),
        {"role": "assistant", "content": []},
        user_text("then?"),
    ]


@pytest.mark.parametrize("tools", [True, False])
async def test_a_foreign_history_with_images(talk, model, tools):
    talk.epoch.messages = history_with_images()
    talk.epoch.tools = talk.epoch.tools if tools else []
    await talk.turn()
    (request,) = model.requests
    assert request.images == [PNG, PNG]
    assert request.user_texts[-2:] == ["And", "then?"]
    assert b"done" in request.raw


async def test_refused_images_are_left_out(talk, model):
    talk.epoch.messages = history_with_images()
    model.play(HttpError(500, "image input is not supported"))
    assert await talk.refused()
    await talk.turn()
    await talk.turn()
    assert [len(request.images) for request in model.requests] == [2, 0, 0]
    assert "refused an image" in talk.heard.notices[0]


async def test_images_stay_when_they_were_not_the_cause(talk, model):
    talk.epoch.messages = history_with_images()
    model.play(*[HttpError(400, "bad image quota header")] * 2)
    assert [await talk.refused(), await talk.refused()] == [True, False]
    await talk.turn()
    assert [len(request.images) for request in model.requests] == [2, 0, 2]


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("anthropic/m", "bound to a different conversation"),
        ("anthropic/claude-sonnet-5-6", "`thinking` blocks in the message cannot be modified"),
        ("openai/gpt-5.5", "Item of type 'reasoning' was provided without its required item"),
        ("openai-chat/m", "property 'reasoning_content' is unsupported"),
    ],
)
async def test_thinking_that_is_refused_is_left_out(talk_to, model, name, refusal):
    talk = talk_to(name)
    model.play(Reply("One", thinking="Hm."), HttpError(400, refusal))
    model.play(Reply("Two", thinking="Again."))
    await talk.turn()
    assert await talk.refused()
    await talk.turn()
    await talk.turn()
    thoughts = [[p.text for p in r.parts if p.kind == "thinking"] for r in model.requests]
    assert thoughts == [[], ["Hm."], [], ["Again."]]


async def test_anthropic_marks_the_prompt_and_the_last_two_user_messages(talk_to, model):
    talk = talk_to("anthropic/m")
    model.play(Call("Read", {}), Call("Read", {}))
    for _ in range(3):
        await talk.turn()
    body = model.requests[-1].body
    marked = ["cache_control" in message["content"][-1] for message in body["messages"]]
    assert marked == [False, False, True, False, True]
    assert body["system"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(("name", "eager"), [("claude-sonnet-5-6", True), ("m", None)])
async def test_claude_streams_long_arguments(talk_to, model, name, eager):
    await talk_to(f"anthropic/{name}").turn()
    assert model.requests[0].body["tools"][0].get("eager_input_streaming") is eager


async def test_responses_are_stateless_and_keep_their_phase(talk_to, model):
    talk = talk_to("openai/gpt-5.5")
    model.play(Reply("Looking.", [Call("Read", {})]))
    await talk.turn()
    await talk.turn()
    body = model.requests[-1].body
    assert (body["store"], body["prompt_cache_key"]) == (False, "conversation")
    assert body["tools"][0]["strict"] is False
    assert body["input"][1]["phase"] == "commentary"
    assert not any("id" in item for item in body["input"])


async def test_mistral_gets_its_ids_and_no_user_after_a_tool(talk_to, model):
    talk = talk_to("mistral/m")
    talk.epoch.messages = history_with_images()
    await talk.turn()
    (request,) = model.requests
    roles = " ".join(message["role"] for message in request.history)
    assert "tool user" not in roles
    assert [len(p.id) for p in request.parts if p.kind == "call"] == [9, 9]
    assert "stream_options" not in request.body


async def test_gemini_gets_its_signatures_back(talk_to, model):
    model.extensions.add("extra_content")
    signed = {"google": {"thought_signature": "abc"}}
    deltas = [{"id": "c", "function": {"name": "Read"}}, {"extra_content": signed}]
    model.play(Raw([*({"choices": [{"delta": {"tool_calls": [d]}}]} for d in deltas), "[DONE]"]))
    talk = talk_to("gemini/m")
    talk.epoch.messages = history_with_images()
    await talk.turn()
    await talk.turn()
    turns = [m["tool_calls"] for m in model.requests[-1].history if "tool_calls" in m]
    signatures = [calls[0]["extra_content"]["google"]["thought_signature"] for calls in turns]
    assert signatures == ["skip_thought_signature_validator", "abc"]


async def test_deepseek_gets_reasoning_on_every_answer(talk_to, model):
    model.play(Reply("One", thinking="Hm."))
    talk = talk_to("deepseek/m")
    for _ in range(3):
        await talk.turn()
    answers = [m for m in model.requests[-1].history if m["role"] == "assistant"]
    assert [answer["reasoning_content"] for answer in answers] == ["Hm.", ""]


async def test_openrouter_gets_its_details_back_whole(talk_to, model):
    model.extensions |= {"reasoning_details", "cache_control"}
    piece = {"type": "reasoning.text", "index": 0}
    deltas = [
        {"reasoning": "a", "reasoning_details": [piece | {"text": "a"}]},
        {"reasoning": "b", "reasoning_details": [piece | {"text": "b", "signature": "s"}]},
        {"content": "Hi"},
    ]
    model.play(Raw([*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]"]))
    talk = talk_to("openrouter/anthropic/claude-sonnet-4.5")
    await talk.turn()
    await talk.turn()
    body = model.requests[-1].body
    assert body["messages"][2]["reasoning_details"] == [piece | {"text": "ab", "signature": "s"}]
    assert body["cache_control"] == {"type": "ephemeral"}
