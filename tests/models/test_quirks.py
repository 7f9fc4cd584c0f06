"""How providers really word errors, ask for waits, bill and want their history back."""

import json

import pytest
import trio

from lurus_server.models.failures import http_failure
from lurus_server.models.formats.openai_stream import ResponsesParser
from lurus_server.models.http.routes import Origin, proxy_for
from lurus_server.models.retry import allowed_retries, retry_delay
from support.daemon import of_kind
from support.model_client import IMAGE, Talk, open_catalog, result
from support.model_documents import answering
from support.model_server import Call, HttpError, Raw, Reply
from support.scratch import events_of

GLOB = Call("Glob", {"pattern": "*"})
PRICES = {"input": 2, "output": 10, "cacheRead": 0.5}


@pytest.fixture
def talk_to(scratch, monkeypatch):
    return lambda name: Talk(open_catalog(scratch, monkeypatch, name).open(name))


def chat(*deltas, **last):
    end = {"choices": [{"delta": {}, "finish_reason": "stop"}], **last}
    return Raw([*({"choices": [{"delta": delta}]} for delta in deltas), end, "[DONE]"])


def notices(events, code):
    return [n["message"] for n in of_kind(events, "system/notice") if n["code"] == code]


@pytest.mark.parametrize(
    "words",
    [
        "litellm.ContextWindowExceededError: AnthropicError",
        "The number of tokens to keep from the initial prompt is greater than the context length",
        "Please reduce the length of the messages or completion.",
        "Input is too long for requested model.",
        "Your request exceeded model token limit: 262144",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "the input length exceeds the context length",
        "too_many_prompt_tokens",
    ],
)
def test_wordings_of_an_overflow(words):
    assert http_failure(400, {}, words).code == "context_overflow"


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        ('[{"error": {"details": [{"retryDelay": "48s"}]}}]', 48),
        ("Please try again in 27s. Visit us.", 27),
        ("Please try again in 1m2.5s.", 62.5),
        ("Please try again in 250ms.", 0.25),
        ("Please retry after 6 seconds.", 6),
        ("Please try again in a while.", None),
    ],
)
def test_a_wait_in_the_body(body, seconds):
    assert http_failure(429, {}, body).retry_after == seconds
    assert http_failure(429, {"retry-after": "3"}, body).retry_after == 3


@pytest.mark.parametrize(("status", "least", "most"), [(529, 240, 400), (500, 10, 16)])
def test_only_an_outage_is_awaited_for_minutes(status, least, most):
    error = http_failure(status, {}, "")
    retries = allowed_retries(error, None)
    assert least < sum(retry_delay(error, n + 1, retries) for n in range(retries)) < most
    assert allowed_retries(error, 2) == 2


def test_a_wait_past_the_time_limit_is_reported_at_once(scratch, model):
    model.play(HttpError(429, "Please try again in 48s."))
    error = scratch.daemon().prompt("go", timeoutSeconds=20)[-1]["error"]
    assert error["code"] == "rate_limited" and "a wait of 48 s" in error["message"]


def test_an_outage_leaves_the_other_retries(scratch, model):
    model.play(*[HttpError(529, headers={"retry-after": "0"})] * 7, Reply("A", ending="cut"), "B")
    assert scratch.daemon().prompt("go")[-1]["text"] == "AB"


async def test_silent_thinking_is_awaited_while_the_server_is_alive(
    talk_to, model, mock_clock, slow_reads
):
    def events():
        for _ in range(10):
            yield {"type": "keepalive"}
            slow_reads.acquire(timeout=30)
        yield {"type": "response.completed", "response": {}}

    model.play(Raw(events()))
    assert (await talk_to("openai/m").turn()).stop == "end"
    assert trio.current_time() >= 1000


def test_thinking_into_the_limit_is_tried_once_more_at_low_effort(scratch, model):
    model.script = Reply(thinking="Hm.", ending="length")
    done = scratch.daemon("--model", "openai/gpt-6.2-sol").prompt("go")[-1]
    assert done["error"]["code"] == "output_limit"
    sent = [(r.body["reasoning"]["effort"], r.body["max_output_tokens"]) for r in model.requests]
    assert sent == [("high", 128_000), ("low", 32_000)]


def test_a_call_that_the_server_refuses_goes_back_to_the_model(scratch, model):
    error = {"code": "tool_use_failed", "message": "missing properties: 'name'"}
    model.play(Raw([{"error": error | {"type": "invalid_request_error"}}]), "Fine.")
    assert scratch.daemon().prompt("go")[-1]["text"] == "Fine."
    assert "missing properties: 'name'" in model.requests[1].user_texts[-1]


def test_an_answer_that_fills_the_window_leads_to_compaction(scratch, model):
    block = {"type": "content_block_start", "index": 0}
    block["content_block"] = {"type": "text", "text": "Half, "}
    full = {"type": "message_delta", "delta": {"stop_reason": "model_context_window_exceeded"}}
    model.play("word " * 4000, Raw([block, full]), "NOTES", "whole.")
    daemon = scratch.daemon("--model", "anthropic/m")
    daemon.prompt("one")
    events = daemon.prompt("two")
    assert (len(of_kind(events, "system/compacted")), events[-1]["text"]) == (1, "Half, whole.")


def test_a_listed_window_is_used(scratch, model):
    model.models = {"data": [{"id": "m", "max_model_len": 40_000}]}
    events = scratch.daemon("--model", "openai-chat/m", "--max-mode").prompt("go")
    assert of_kind(events, "system/turn_complete")[0]["contextWindow"] == 30_000


@pytest.mark.parametrize("api", ["openai-chat", "openai", "anthropic"])
@pytest.mark.parametrize("even_as_text", [False, True])
def test_a_refused_history_does_not_end_the_session(scratch, model, api, even_as_text):
    def answer(request):
        seen = request.raw.decode() if even_as_text else "".join(request.tool_results)
        return HttpError(400, "No.") if "POISON" in seen else "Fine."

    scratch.write("a.txt", "POISON")
    model.play(Reply("Reading.", [Call("Read", {"file_path": "a.txt"})]))
    model.script = answer
    run = ("chat", "--trust", "--model", f"{api}/m", "-o", "json", "-p")
    assert scratch.run(*run, "read").returncode == 1
    events = events_of(scratch.run(*run, "go on", "--continue"))
    assert (events[-1]["text"], len(notices(events, "history_refused"))) == ("Fine.", 1)
    assert model.requests[-1].user_texts[-1].endswith("go on")
    model.requests.clear()
    assert (scratch.run(*run, "more", "--continue").returncode, len(model.requests)) == (0, 1)


def test_a_history_that_is_not_the_cause_stays(scratch, model):
    model.play(GLOB)
    model.script = HttpError(400, "temperature is out of range")
    daemon = scratch.daemon()
    for _ in range(2):
        events = daemon.prompt("go")
        assert "temperature" in events[-1]["error"]["message"]
    assert not of_kind(events, "system/compacted")


async def test_a_failed_call_with_an_image_on_anthropic(talk_to, model):
    talk = talk_to("anthropic/m")
    call = {"type": "tool_call", "id": "a", "name": "Read", "input": {}}
    talk.epoch.messages.append({"role": "assistant", "content": [call]})
    talk.epoch.messages.append(result("a", "no such button", status="error", images=[IMAGE]))
    await talk.turn()
    (request,) = model.requests
    assert request.images == [IMAGE["data"]] and "status error" in request.tool_results[0]


@pytest.mark.parametrize("name", ["kimi-k3", "alias"])
async def test_reasoning_content_is_sent_where_it_is_needed(talk_to, model, name):
    model.extensions.add("reasoning_content")
    talk = talk_to(f"openai-chat/{name}")
    model.play(Call("Read", {}))
    await talk.turn()
    if name == "alias":
        model.play(HttpError(400, "reasoning_content is missing in assistant tool call message"))
        assert await talk.refused()
    await talk.turn()
    sent = model.requests[-1].history[2]
    assert (sent["reasoning_content"], sent["content"]) == ("", None)


async def test_claude_behind_a_gateway_is_cached_and_signed(talk_to, model):
    model.extensions |= {"cache_control", "thinking_blocks"}
    talk = talk_to("openai-chat/claude-sonnet-5-6")
    pieces = [{"thinking": "H"}, {"thinking": "m."}, {"thinking": "", "signature": "s"}]
    model.play(chat(*({"thinking_blocks": [p]} for p in pieces), {"content": "Hi"}), GLOB)
    for _ in range(3):
        await talk.turn()
    history = model.requests[-1].history
    assert ["cache_control" in str(m) for m in history] == [True, False, False, True, False, True]
    signed = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    assert history[2]["thinking_blocks"] == [signed]
    model.play(HttpError(400, "cache_control is not permitted"))
    assert await talk.refused()
    await talk.turn()
    assert b"cache_control" not in model.requests[-1].raw


async def test_an_alias_of_openrouter_is_cached(talk_to, model):
    model.extensions.add("cache_control")
    await talk_to("openrouter/~anthropic/claude-sonnet-latest").turn()
    assert model.requests[0].body["cache_control"] == {"type": "ephemeral"}


async def test_mistral_gets_its_thinking_back_and_a_cache_key(talk_to, model):
    model.judge = False
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]
    parts.append({"type": "text", "text": "Hi"})
    model.play(chat({"content": parts}))
    talk = talk_to("mistral/m")
    await talk.turn()
    await talk.turn()
    body = model.requests[1].body
    assert (body["messages"][2]["content"], body["prompt_cache_key"]) == (parts, "conversation")


USAGE = {"prompt_tokens": 10, "completion_tokens": 5}
OWN_KEY = {"is_byok": True, "cost_details": {"upstream_inference_cost": 2}}


@pytest.mark.parametrize(
    ("last", "cost"),
    [
        ({"usage": USAGE | {"cost": 0.25}}, 0.25),
        ({"usage": USAGE | {"cost": 0.25} | OWN_KEY}, 2.25),
        ({"usage": USAGE | {"cost": {"total_cost": 0.5}}}, 0.5),
        ({"usage": USAGE | {"cost_in_usd_ticks": 10**9}}, 0.1),
        ({"usage": USAGE | {"cost": -1}}, None),
        ({"x_groq": {"usage": USAGE}}, None),
    ],
)
async def test_the_providers_own_figures(talk_to, model, last, cost):
    model.play(chat({"content": "Hi"}, **last))
    reply = await talk_to("openai-chat/m").turn()
    assert (reply.usage["totalTokens"], reply.cost) == (15, cost)


def test_openrouter_keeps_a_cost_limit_without_a_listed_price(scratch, model):
    call = {"id": "a", "function": {"name": "Glob", "arguments": '{"pattern": "*"}'}}
    model.play(chat({"tool_calls": [call]}, usage=USAGE | {"cost": 0.25}))
    done = scratch.daemon("--model", "openrouter/new/m").prompt("go", maxCostUsd=0.2)[-1]
    assert (done["error"]["code"], done["costUsd"]) == ("max_cost", 0.25)


def test_own_prices_and_estimates(scratch, model):
    scratch.settings(providers={"openai-chat": {"prices": PRICES}})
    daemon = scratch.daemon()
    model.play(Reply("Hi", usage=(1000, 100), cached=400))
    done = daemon.prompt("go")[-1]
    assert (done["costUsd"], "costEstimated" in done) == (0.0024, False)
    model.play(Reply("word " * 8000, ending="stall"))
    daemon.send("prompt", text="go", timeoutSeconds=50)
    daemon.next("assistant/text")
    daemon.skip_a_minute()
    done = daemon.next("done")
    assert done["costEstimated"] and 0.1 < done["costUsd"] < 0.12


def test_doctor_tries_a_key_of_openrouter(scratch, model):
    model.models = lambda path: HttpError(401) if path.endswith("/key") else ["m"]
    finished = scratch.run("doctor", "--model", "openrouter/m")
    assert finished.returncode == 1 and "problem  login" in finished.stdout


def test_models_describes_chat_models_only(scratch, model):
    listed = {"id": "a/b", "context_length": 9000, "supported_parameters": []}
    listed |= {"pricing": {"prompt": "0.000001", "completion": "0.000002"}}
    listed |= {"architecture": {"input_modalities": ["text"]}}
    others = ("gpt-4o", "gpt-6.2-sol", "text-embedding-3-small", "whisper-1", "gpt-image-1")
    model.models = {"data": [listed, *({"id": name} for name in others)]}
    page = scratch.daemon().request("models")
    assert page["models"] == [f"openai-chat/{n}" for n in ("a/b", "gpt-4o", "gpt-6.2-sol")]
    rows = [(d["vision"], d["efforts"], d["prices"]["output"]) for d in page["details"]]
    assert rows == [(False, [], 2), (True, [], 10), (True, ["low", "medium", "high", "max"], 10)]
    assert [d["contextWindow"] for d in page["details"][:2]] == [9000, 128_000]


def test_models_looks_up_only_the_prices_that_are_not_cached(scratch, model):
    model.models = ["gpt-4o"]
    scratch.daemon().request("models")
    [cached] = (p for p in scratch.state.glob("cache/prices/*") if "gpt-4o" in p.read_text())
    cached.write_text(cached.read_text().replace("128000", "1234"))
    model.models = ["gpt-4-turbo", "gpt-4o"]
    details = scratch.daemon().request("models")["details"]
    assert [each["contextWindow"] for each in details] == [128_000, 1234]


@pytest.mark.parametrize(
    ("host", "direct"),
    [
        ("10.1.2.3", True),
        ("11.1.2.3", False),
        ("llm.corp.example", True),
        ("notcorp.example", False),
        ("fd00::5", True),
        ("a.port.example", True),
        ("other.example", False),
    ],
)
def test_no_proxy(monkeypatch, host, direct):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    entries = "10.0.0.0/8, *.corp.example fd00::/8,port.example:443,other.example:80"
    monkeypatch.setenv("no_proxy", entries)
    assert (proxy_for(Origin(True, host, 443)) is None) == direct


def test_a_search_by_anthropic_is_shown_priced_and_sent_back(scratch, model):
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    query = {"type": "input_json_delta", "partial_json": '{"query": "tea"}'}
    usage = {"input_tokens": 1, "server_tool_use": {"web_search_requests": 1}}
    start = {"type": "content_block_start"}
    events = [
        start | {"index": 0, "content_block": use},
        {"type": "content_block_delta", "index": 0, "delta": query},
        {"type": "content_block_stop", "index": 0},
        start | {"index": 1, "content_block": found},
        start | {"index": 2, "content_block": {"type": "text", "text": "Green."}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    model.play(Raw(events))
    daemon = scratch.daemon("--model", "anthropic/claude-sonnet-5-6", "--web-search")
    events = daemon.prompt("go")
    assert notices(events, "web_search") == ["The model searched the web: tea"]
    assert events[-1]["costUsd"] == pytest.approx(0.010002)
    daemon.prompt("more")
    assert model.requests[1].tools[-1] == "web_search"
    assert model.requests[1].history[1]["content"][:2] == [use | {"input": {"query": "tea"}}, found]


def test_a_search_by_openai_is_shown_and_sent_back(scratch, model):
    item = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    item["action"] = {"type": "search", "query": "tea"}
    events = [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.output_text.delta", "delta": "Green."},
        {"type": "response.output_text.annotation.added", "annotation": {"url": "https://t.test"}},
        {"type": "response.completed", "response": {}},
    ]
    model.play(Raw(events))
    daemon = scratch.daemon("--model", "openai/gpt-6.2-sol", "--web-search")
    assert notices(daemon.prompt("go"), "web_source") == ["The answer cites https://t.test"]
    daemon.prompt("more")
    assert model.requests[1].tools[-1] == "web_search" and item in model.requests[1].history


@pytest.mark.parametrize(
    ("action", "told", "charges"),
    [
        ({"type": "search", "queries": ["tea", "milk"]}, ["tea", "milk"], 1),
        ({"type": "search", "queries": ["tea"], "query": "tea"}, ["tea"], 1),
        ({"type": "search"}, [], 1),
        ({"type": "open_page", "url": "https://t.test"}, [], 0),
    ],
)
def test_each_of_openais_searches_is_told_and_charged(action, told, charges):
    parser = ResponsesParser()
    item = {"type": "web_search_call", "id": "ws_1", "action": action}
    parser.handle({"type": "response.output_item.done", "item": item})
    assert [message.partition(": ")[2] for _, message in parser.notices] == told
    assert parser.searches == charges


def test_a_provider_without_a_search_says_so(scratch, model):
    events = scratch.daemon("--web-search").prompt("go")
    assert "cannot honour webSearch" in notices(events, "setting_not_honoured")[0]
    assert b"web_search" not in model.requests[0].raw


@pytest.mark.parametrize(
    ("parameters", "loaded", "window"),
    [("", 4096, 32_768), ("", 65_536, 65_536), ("num_ctx   20000", 4096, 20_000)],
)
def test_ollama_is_told_its_window(scratch, parameters, loaded, window):
    facts = {"general.architecture": "a", "a.context_length": 131_072}
    documents = {
        "/api/show": {"parameters": parameters, "model_info": facts},
        "/api/ps": {"models": [{"name": "m:latest", "context_length": loaded}]},
    }
    call = {"function": {"name": "Glob", "arguments": {"pattern": "*"}}}
    messages, sent = [{"thinking": "Hm.", "tool_calls": [call]}, {"content": "Done."}], []

    def answer(path, body):
        if path in documents:
            return json.dumps(documents[path])
        sent.append(body)
        return json.dumps({"message": messages.pop(0), "done": True, "done_reason": "stop"})

    with answering(answer) as url:
        daemon = scratch.daemon("--model", "ollama/m", env={"LURUS_BASE_URL": f"{url}/v1"})
        assert daemon.prompt("go")[-1]["text"] == "Done."
    assert [(b["options"], b["truncate"]) for b in sent] == [({"num_ctx": window}, False)] * 2
    asked, answered = sent[1]["messages"][-2:]
    assert (asked["thinking"], answered["tool_name"]) == ("Hm.", "Glob")


def test_ollama_at_its_compatible_address_is_pointed_out(scratch, model):
    model.play(chat({"content": "Hi"}, system_fingerprint="fp_ollama"))
    assert "/api paths" in notices(scratch.daemon().prompt("go"), "may_truncate")[0]


def test_ollama_lists_no_hosted_price_in_any_format(scratch, model):
    scratch.settings(providers={"ollama": {"api": "openai-chat"}})
    model.models = ["gpt-4o"]
    daemon = scratch.daemon("--no-session", env={"LURUS_MODEL": "ollama/gpt-4o"})
    [entry] = daemon.request("models")["details"]
    assert (entry["name"], entry["prices"]) == ("ollama/gpt-4o", None)


def test_ollama_on_any_port_is_asked_again_in_its_own_format(scratch):
    chunk = {"choices": [{"delta": {"content": "Cut."}}], "system_fingerprint": "fp_ollama"}
    documents = {
        "/v1/chat/completions": f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n",
        "/api/version": '{"version": "0.12.0"}',
        "/api/show": '{"parameters": "num_ctx 20000"}',
        "/api/chat": '{"message": {"content": "Whole."}, "done": true, "done_reason": "stop"}',
    }
    asked = []

    def answer(path, body):
        asked.append((path, body))
        return documents[path]

    with answering(answer) as url:
        daemon = scratch.daemon(env={"LURUS_BASE_URL": f"{url}/v1"})
        answers = [daemon.prompt("go", maxTurns=1)[-1]["text"] for _ in range(2)]
    assert answers == ["Whole."] * 2 and [path for path, _ in asked] == [*documents, "/api/chat"]
    assert (asked[-1][1]["options"], asked[-1][1]["truncate"]) == ({"num_ctx": 20_000}, False)


def test_an_error_that_repeats_the_output_limit_is_that_limit(scratch, model):
    end = {"choices": [{"delta": {"content": "Half"}, "finish_reason": "length"}]}
    error = {"error": {"code": 400, "message": "Token limit reached"}, "choices": []}
    model.play(Raw([end, error, "[DONE]"]), " and half.")
    events = scratch.daemon().prompt("go")
    assert of_kind(events, "system/retry")[0]["error"]["code"] == "output_limit"
    assert events[-1]["text"] == "Half and half."


def test_a_paused_answer_keeps_the_searches_that_have_results(scratch, model):
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    events = [
        {"type": "content_block_start", "index": index, "content_block": block}
        for index, block in enumerate([use, found, use | {"id": "srvtoolu_2"}])
    ]
    events += [{"type": "message_delta", "delta": {"stop_reason": "pause_turn"}}]
    model.play(Raw([*events, {"type": "message_stop"}]), "Green.")
    events = scratch.daemon("--model", "anthropic/claude-sonnet-5-6", "--web-search").prompt("go")
    assert events[-1]["text"] == "Green."
    assert "limit on searches" in of_kind(events, "system/retry")[0]["error"]["message"]
    first, second = model.requests
    assert second.history[1]["content"] == [use, found]
    assert second.body["output_config"] == first.body["output_config"]


def test_a_header_that_is_a_plain_word_is_masked_only_beside_its_name(scratch, model):
    headers = {"Proxy-Authorization": "Bearer anything", "X-Team": "${TEAM}", "X-Id": "${ID}"}
    headers["X-Token"] = "${WORD}"
    scratch.settings(providers={"openai-chat": {"headers": headers}})
    scratch.write("a", "anything on a platform, Bearer anything, TEAM=platform, k3J9x0Qp, sesame")
    model.play(Call("Read", {"file_path": "a"}))
    events = scratch.daemon(env={"TEAM": "platform", "ID": "k3J9x0Qp", "WORD": "sesame"}).prompt(
        "go"
    )
    assert of_kind(events, "tool_use_end")[0]["output"].replace("[masked secret]", "#") == (
        "1\tanything on a platform, Bearer #, TEAM=#, #, #"
    )
