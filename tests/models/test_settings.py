"""How thinkingMode, effort and maxMode reach each kind of model; windows and prices."""

from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

from lurus_server.models.formats.parsing import usage_of
from lurus_server.models.price_lookup import entry_of, look_up
from lurus_server.models.prices import price
from lurus_server.models.providers import PRESETS
from support.model_client import Talk, open_catalog, options
from support.model_server import HttpError

OFF, LOW, MAX = {"thinking": False}, {"effort": "low"}, {"effort": "max"}
ADAPTIVE = {"type": "adaptive", "display": "summarized"}
FIELDS = ("thinking", "output_config", "reasoning", "reasoning_effort")


def claude(thinking, effort="high"):
    return {"thinking": thinking, "output_config": {"effort": effort}}


def gpt(effort):
    return {"reasoning": {"effort": effort, "summary": "auto"}}


@pytest.mark.parametrize(
    ("name", "chosen", "fields", "unmet"),
    [
        ("anthropic/claude-opus-5-5", {}, claude(ADAPTIVE), None),
        ("anthropic/claude-opus-5-5", OFF, claude(ADAPTIVE), "thinkingMode"),
        ("anthropic/claude-sonnet-4-6", OFF | MAX, claude({"type": "disabled"}, "max"), None),
        ("anthropic/claude-sonnet-5-5", OFF | MAX, claude({"type": "between_tools"}), "effort"),
        ("anthropic/claude-sonnet-5-6", OFF | LOW, claude(ADAPTIVE, "low"), "thinkingMode"),
        ("anthropic/claude-haiku-5-5", OFF, claude({"type": "disabled"}), None),
        (
            "anthropic/claude-sonnet-4-20250514",
            LOW,
            {"thinking": {"type": "enabled", "budget_tokens": 2048}},
            None,
        ),
        (
            "anthropic/claude-haiku-4-5",
            MAX,
            {"thinking": {"type": "enabled", "budget_tokens": 24000}},
            None,
        ),
        ("anthropic/claude-3-5-haiku-latest", LOW, {}, "effort"),
        ("anthropic/other", {}, {}, None),
        ("openai/gpt-6-astra", MAX, gpt("max"), None),
        ("openai/gpt-6-astra", OFF, {"reasoning": {"effort": "low"}}, "thinkingMode"),
        ("openai/gpt-6.1-terra", OFF, {"reasoning": {"effort": "none"}}, None),
        ("openai-chat/gpt-6.1-sol", MAX, {"reasoning_effort": "xhigh"}, None),
        ("gemini/gemini-3.8-flash", OFF, {"reasoning_effort": "low"}, "thinkingMode"),
        ("openai/gpt-5.4", OFF, {"reasoning": {"effort": "none"}}, None),
        ("openai/gpt-5.4", MAX, gpt("xhigh"), None),
        ("openai/o3", MAX, gpt("high"), "effort"),
        ("openai/gpt-4.1", {}, {}, None),
        ("openai/gpt-4.1", {"thinking": True}, {}, "thinkingMode"),
        ("openai-chat/m", {}, {}, None),
        ("openai-chat/m", LOW, {"reasoning_effort": "low"}, None),
        ("openai-chat/m", OFF, {"reasoning_effort": "none"}, None),
        ("openrouter/a/b", MAX, {"reasoning": {"effort": "xhigh"}}, None),
        ("deepseek/m", OFF, {"thinking": {"type": "disabled"}}, None),
        ("ollama/m", {"max_mode": True}, {}, "maxMode"),
    ],
)
async def test_settings_reach_the_request(scratch, monkeypatch, model, name, chosen, fields, unmet):
    scratch.settings(providers={"ollama": {"api": "openai-chat"}})
    if name.startswith(("openrouter", "deepseek")):
        model.extensions |= {"reasoning", "thinking"}
    talk = Talk(open_catalog(scratch, monkeypatch, name).open(name))
    await talk.turn(**chosen)
    assert {k: v for k, v in model.requests[0].body.items() if k in FIELDS} == fields
    notices = [notice.partition(":")[0] for notice in talk.heard.notices]
    assert notices == ([f"{name} cannot honour {unmet}"] if unmet else [])


@pytest.mark.parametrize(
    ("name", "chosen", "refusal", "instead", "noticed"),
    [
        ("openai-chat/m", LOW, "Unknown parameter: reasoning_effort", {}, True),
        ("openai/gpt-5.4", LOW, "Verify for reasoning.summary", {"reasoning": LOW}, False),
        (
            "openai-chat/gpt-6-sol",
            {},
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
            {"reasoning_effort": "none"},
            False,
        ),
    ],
)
async def test_refused_reasoning_gives_way_to_the_nearest(
    scratch, monkeypatch, model, name, chosen, refusal, instead, noticed
):
    talk = Talk(open_catalog(scratch, monkeypatch, name).open(name))
    model.play(HttpError(400, refusal), HttpError(400, "Another fault"))
    assert [await talk.refused(**chosen), await talk.refused(**chosen)] == [True, False]
    model.play(HttpError(400, refusal), "Fine.", HttpError(400, "Another fault"))
    assert await talk.refused(**chosen)
    await talk.turn(**chosen)
    assert not await talk.refused(**chosen)
    await talk.turn(**chosen)
    first, *rest = [{k: v for k, v in r.body.items() if k in FIELDS} for r in model.requests]
    assert first != instead
    assert rest == [instead, first, instead, instead, instead]
    assert any(refusal in notice for notice in talk.heard.notices) == noticed


async def test_provider_settings(scratch, monkeypatch, model):
    own = {
        "baseUrl": model.base_url + "/",
        "apiKeyEnv": "OWN_KEY",
        "headers": {"X-Team": "blue", "X-Auth": "Bearer header-secret"},
        "contextWindow": 32_000,
        "maxOutputTokens": 4000,
        "tokenLimitField": "max_completion_tokens",
        "streamOptions": False,
        "extraBody": {"temperature": 0},
    }
    scratch.settings(providers={"own": own})
    env = {"OWN_KEY": " own-key\n", "LURUS_API_KEY": None}
    catalog = open_catalog(scratch, monkeypatch, None, env=env)
    talk = Talk(catalog.open("own/a/b"), tools=[])
    await talk.turn()
    (request,) = model.requests
    assert (request.headers["authorization"], request.headers["x-team"]) == (
        "Bearer own-key",
        "blue",
    )
    assert request.body | {"messages": []} == {
        "model": "a/b",
        "stream": True,
        "max_completion_tokens": 4000,
        "temperature": 0,
        "messages": [],
    }
    assert talk.model.context_window(options()) == 28_000
    assert catalog.accounts.keys() == ["own-key", "header-secret"]


async def test_a_model_is_looked_up_once(scratch, monkeypatch, model, nursery):
    name, usage = "anthropic/claude-opus-4-8", usage_of(1000, 200, 5000, 300)
    first = open_catalog(scratch, monkeypatch, name, nursery=nursery)
    assert await first.open("anthropic/unheard-of").cost(usage) is None
    cost = await first.open(name).cost(usage)
    assert cost == pytest.approx(float(calc_price(as_theirs(usage), "claude-opus-4-8").total_price))
    # This catalog cannot look anything up.
    second = open_catalog(scratch, monkeypatch, name)
    assert await second.open("anthropic/unheard-of").cost(usage) is None
    talk = Talk(second.open(name))
    assert await talk.model.cost(usage) == cost
    assert talk.model.context_window(options()) == 200_000 - 32_000
    assert talk.model.context_window(options(max_mode=True)) == 1_000_000 - 128_000
    await talk.turn(effort="low")
    await talk.turn(effort="low", max_mode=True)
    await talk.turn()
    assert [r.body["max_tokens"] for r in model.requests] == [32_000, 128_000, 128_000]


def test_a_known_family_has_its_window_before_the_look_up(scratch, monkeypatch):
    catalog = open_catalog(scratch, monkeypatch, "openai-chat/m")
    names = ("claude-sonnet-5-6", "gpt-6.2-sol", "m")
    windows = [catalog.open(f"openai-chat/{name}").context_window(options()) for name in names]
    assert windows == [168_000, 168_000, 112_000]


def as_theirs(usage):
    return Usage(
        input_tokens=usage["totalTokens"] - usage["outputTokens"],
        output_tokens=usage["outputTokens"],
        cache_read_tokens=usage["cacheReadTokens"],
        cache_write_tokens=usage["cacheWriteTokens"],
    )


def test_every_listed_price_comes_out_as_in_genai_prices():
    cases = [
        (usage_of(1000, 200, 5000, 300), datetime(2025, 3, 1, 3, tzinfo=UTC)),
        (usage_of(100_000, 9000, 250_000, 7), datetime(2027, 1, 1, 20, tzinfo=UTC)),
        (usage_of(200_000, 1, 0, 0), datetime(2027, 1, 1, 7, tzinfo=UTC)),
    ]
    for provider in get_snapshot().providers:
        for listed in provider.models:
            entry = entry_of(listed)
            for usage, moment in cases:
                theirs = listed.calc_price(
                    as_theirs(usage), provider, genai_request_timestamp=moment
                )
                ours = price(entry, usage, moment.timestamp())
                assert ours == pytest.approx(float(theirs.total_price)), listed.id


def test_suggested_models_are_listed():
    for provider in PRESETS.values():
        if provider.suggested_model:
            assert look_up(provider.suggested_model, provider.price_list, "")["tariffs"]
