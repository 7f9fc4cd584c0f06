"""Providers, keys and recordings through the real process."""

import json
import re
import shutil
import stat
from pathlib import Path

import pytest

from support.daemon import of_kind, said
from support.model_client import APIS
from support.model_server import Call, HttpError, ModelServer, Reply
from support.scratch import API_KEY

STORED = "sk-stored-abcdefghij0123456789"
NO_VARIABLES = {"LURUS_API_KEY": None, "LURUS_BASE_URL": None, "LURUS_MODEL": None}
READ = Call("Read", {"file_path": "a.txt"})


def bearer(request):
    return request.headers.get("authorization", "").removeprefix("Bearer ")


@pytest.mark.parametrize("api", APIS)
def test_signed_thinking_survives_a_resume(scratch, model, api):
    scratch.write("a.txt", "alpha\n")
    model.play(Reply("Reading.", [READ, READ], "Hm."), Reply("Alpha.", thinking="So."))
    env = {"LURUS_MODEL": f"{api}/scripted"}
    daemon = scratch.daemon(env=env)
    done = daemon.prompt("Read it")[-1]
    assert (done["status"], done["usage"]["totalTokens"], done["costUsd"]) == ("success", 30, None)
    assert daemon.finish() == 0
    assert scratch.daemon("--continue", env=env).prompt("Again")[-1]["status"] == "success"
    _, second, third = model.requests
    assert ["alpha" in text for text in third.tool_results] == [True, True]
    assert [part.text for part in third.parts if part.kind == "thinking"] == ["Hm.", "So."]
    assert third.digest(len(second.history)) == second.digest()


def test_a_session_moves_through_every_format(scratch, model):
    scratch.write("a.txt", "alpha\n")
    scratch.settings(
        providers={
            f"my-{a}": {"api": a, "baseUrl": model.base_url, "needsKey": False} for a in APIS
        }
    )
    daemon = scratch.daemon()
    for api in (*APIS, "openai-chat"):
        daemon.request("settings_update", settings={"model": f"my-{api}/m"})
        model.play(Reply("Reading.", [READ], "Hm."), Reply("Alpha.", thinking="So."))
        assert daemon.prompt("Read it")[-1]["status"] == "success"
        assert model.requests[-1].api == api
    assert len(model.requests[-1].tool_results) == 4
    assert not any(API_KEY in str(request.headers) for request in model.requests)


def test_a_request_sent_again_without_a_refused_part_is_a_retry(scratch, model):
    daemon = scratch.daemon("--effort", "low")
    model.play(HttpError(400, "Unknown parameter: reasoning_effort"))
    events = daemon.prompt("Hello")
    [retry] = [event for event in events if event.get("subtype") == "retry"]
    assert (retry["delaySeconds"], retry["error"]["code"]) == (0, "model_rejected")
    assert (events[-1]["status"], events[-1]["turns"]) == ("success", 2)
    daemon.request("settings_update", settings={"effort": "medium"})
    model.play(HttpError(400, "Unknown parameter: reasoning_effort"))
    assert daemon.prompt("Again", maxTurns=1)[-1]["error"]["code"] == "max_turns"
    assert len(model.requests) == 3


def test_cost_counts_cached_tokens_apart(scratch, model):
    model.play(Reply("Hi", usage=(1_000_000, 100_000), cached=400_000))
    done = scratch.daemon("--model", "openai-chat/gpt-4o").prompt("Hello")[-1]
    assert done["costUsd"] == pytest.approx(0.6 * 2.5 + 0.4 * 1.25 + 0.1 * 10)


def test_login_and_logout(scratch, model):
    daemon = scratch.daemon("--no-session", env=NO_VARIABLES)
    assert daemon.request("status")["problem"]["code"] == "no_model"
    for bad in ("", "two words", "clé", "a\r\nX-Evil: 1"):
        assert daemon.request("login", provider="deepseek", apiKey=bad)["code"] == "usage"
    assert daemon.request("login", provider="deepseek")["code"] == "usage"
    assert daemon.request("login", provider="nobody", apiKey="k")["code"] == "unknown_provider"
    daemon.request("login", provider="deepseek", apiKey=f" {STORED}\r\n", baseUrl=model.base_url)
    assert stat.S_IMODE((scratch.state / "credentials.json").stat().st_mode) == 0o600
    assert daemon.request("status")["settings"]["model"] == "deepseek/deepseek-v4-pro"
    session = daemon.request("session_start")["sessionId"]
    daemon.prompt("Hello", sessionId=session)
    assert bearer(model.requests[0]) == STORED
    daemon.request("logout")
    assert daemon.request("session_start")["code"] == "not_logged_in"
    assert (
        STORED not in json.dumps(daemon.events) + (scratch.state / "credentials.json").read_text()
    )


def test_a_stored_key_stays_with_its_server(scratch, model):
    daemon = scratch.daemon("--no-session", env=NO_VARIABLES)
    login = {"provider": "openai-chat", "model": "m"}
    daemon.request("login", **login, apiKey=STORED, baseUrl=model.base_url)
    daemon.request("login", **login, baseUrl=model.base_url)
    daemon.request("models")
    with ModelServer() as other:
        daemon.request("login", **login, baseUrl=other.base_url)
        assert daemon.request("models")["type"] == "result"
    assert model.listings[0]["authorization"] == f"Bearer {STORED}"
    assert "authorization" not in other.listings[0]


def test_the_variable_beats_a_stored_key_with_no_fallback(scratch, model):
    scratch.write(scratch.state / "credentials.json", {"keys": {"openai-chat": STORED}})
    model.play(HttpError(401, f"Wrong key: {API_KEY}"))
    events = scratch.daemon().prompt("Hello")
    assert events[-1]["error"]["code"] == "auth_failed"
    assert API_KEY not in json.dumps(events)
    scratch.daemon(env={"LURUS_API_KEY": ""}).prompt("Hello")
    assert list(map(bearer, model.requests)) == [API_KEY, STORED]


def test_variables_serve_only_the_provider_named_at_start(scratch, model):
    scratch.settings(providers={"openai": {"baseUrl": model.base_url}, "mine": {"needsKey": False}})
    daemon = scratch.daemon(env={"OPENAI_API_KEY": STORED})
    expected = {"openai/m": "not_logged_in", "mine/m": "usage", "m": "unknown_provider"}
    for name, code in expected.items():
        assert daemon.request("settings_update", settings={"model": name})["code"] == code


def test_models_are_listed_over_pages(scratch, model):
    first = {"data": [{"id": "b"}], "has_more": True, "last_id": "b"}
    model.models = lambda path: ["a"] if path.endswith("after_id=b") else first
    daemon = scratch.daemon("--no-session", env={"LURUS_MODEL": "anthropic/m"})
    assert daemon.request("models")["models"] == ["anthropic/a", "anthropic/b"]
    model.models = {"data": 5}
    assert daemon.request("models")["code"] == "model_rejected"


def test_a_recording_plays_in_another_checkout(scratch, model):
    recording = scratch.folder / "run.jsonl"
    write = Call("Write", {"file_path": str(scratch.project / "new.txt"), "content": "made\n"})
    model.play(
        Reply([API_KEY[:9], API_KEY[9:]], [write], "Hm."), Reply("Cut ", ending="cut"), "off."
    )
    recorded = scratch.daemon("--record", str(recording)).prompt("Write", approve="allow_once")
    assert API_KEY not in recording.read_text()
    assert str(scratch.project) not in recording.read_text()
    elsewhere = shutil.move(scratch.project, scratch.folder / "elsewhere")
    (elsewhere / "new.txt").unlink()
    recording.write_bytes(b"\xef\xbb\xbf" + recording.read_bytes().replace(b"\n", b" \r\n\r\n"))
    daemon = scratch.daemon("--model", f"replay/{recording}", env=NO_VARIABLES, cwd=elsewhere)
    replayed = daemon.prompt("Write", approve="allow_once")
    assert (elsewhere / "new.txt").read_text() == "made\n"
    assert said(replayed).endswith("Cut off.")
    assert (replayed[-1]["status"], replayed[-1]["usage"]) == ("success", recorded[-1]["usage"])
    assert daemon.prompt("More")[-1]["error"]["code"] == "replay_exhausted"
    assert len(model.requests) == 3


def test_conversations_replay_in_any_order(scratch, model):
    model.script = lambda request: request.user_texts[-1].upper()

    def answers(flags, texts):
        daemon = scratch.daemon("--no-session", *flags)
        sessions = {text: daemon.request("session_start")["sessionId"] for text in texts}
        return {text: said(daemon.prompt(text, sessionId=s)) for text, s in sessions.items()}

    recorded = answers(["--record", "run.jsonl"], ["one", "two"])
    assert answers(["--model", "replay/run.jsonl"], ["two", "one"]) == recorded
    assert recorded["one"] != recorded["two"]


def test_a_recording_follows_the_session_not_the_daemon(scratch, model):
    def run(folder, *flags):
        (cwd := scratch.folder / folder).mkdir()
        daemon = scratch.daemon("--no-session", *flags)
        id_ = daemon.request("session_start", cwd=str(cwd), persist=False)["sessionId"]
        return daemon.prompt("Write", sessionId=id_, approve="allow_once")[-1]["changedFiles"]

    model.play(Call("Write", {"file_path": f"{scratch.folder}/a/new.txt", "content": "x"}))
    assert (
        run("a", "--record", "run.jsonl") == run("b", "--model", "replay/run.jsonl") == ["new.txt"]
    )


def test_a_recording_replaces_no_other_file(scratch):
    path = scratch.write("README.md", "# Mine\n")
    assert scratch.daemon("--record", "README.md").next("error")["code"] == "usage"
    assert path.read_text() == "# Mine\n"


def test_unusable_recordings(scratch):
    head = '{"format": "lurus-recording", "version": %d}\n'
    daemon = scratch.daemon()
    for content, cause in [
        (None, "no such file"),
        ("", "empty"),
        ("{}", "not a recording"),
        (head % 2, "newer lurus"),
        (head % 1 + '{"content": [{"type": "text"}]}', "line 2"),
    ]:
        if content is not None:
            scratch.write("run.jsonl", content)
        error = daemon.request("settings_update", settings={"model": "replay/run.jsonl"})
        assert cause in error["message"]


def example(language):
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    return re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]


def test_the_provider_in_the_docs(scratch, model):
    settings = json.loads(example("json"))
    settings["providers"]["lab"]["baseUrl"] = model.base_url
    scratch.settings(**settings)
    daemon = scratch.daemon(env=NO_VARIABLES | {"LAB_KEY": STORED})
    assert daemon.prompt("Hello")[-1]["status"] == "success"
    assert (bearer(model.requests[0]), model.requests[0].body["temperature"]) == (STORED, 0.2)


def test_the_recording_in_the_docs(scratch):
    scratch.write("README.md", "# Demo\n")
    scratch.write("run.jsonl", example("jsonl"))
    command = ["chat", "--trust", "--model", "replay/run.jsonl", "--prompt", "What is this?"]
    finished = scratch.run(*command, env=NO_VARIABLES)
    assert (finished.returncode, finished.stdout.strip()) == (0, "It is a demo.")


def test_parallel_subagents_replay(scratch, model):
    tasks = [
        Call("Agent", {"subagent_type": "general-purpose", "prompt": p}) for p in ("left", "right")
    ]
    model.play(Reply(calls=tasks))
    model.script = lambda request: f"I did {request.user_texts[-1]}"

    def outputs(*flags):
        events = scratch.daemon(*flags).prompt("Split", approve="allow_once")
        assert events[-1]["status"] == "success"
        return {event["toolUseId"]: event["output"] for event in of_kind(events, "tool_use_end")}

    recorded = outputs("--record", "run.jsonl")
    assert "I did left" in recorded["call_1"]
    # As if the subagents had begun in the other order.
    lines = [json.loads(line) for line in (scratch.project / "run.jsonl").read_text().splitlines()]
    for line in lines[1:]:
        line["conversation"] = {1: 1, 2: 3, 3: 2}[line["conversation"]]
    scratch.write("run.jsonl", "\n".join(map(json.dumps, lines)))
    assert outputs("--model", "replay/run.jsonl") == recorded


def test_a_replay_of_a_modest_model_runs_the_calls_that_it_ran(scratch, model):
    model.play(Reply(calls=[Call("Grep", {"pattern": word}) for word in "ab"]), "None.")
    for flags in (["openai-chat/llama3.2:3b", "--record", "../run"], ["replay/../run"]):
        events = scratch.daemon("--model", *flags).prompt("Search.")
        assert len(of_kind(events, "tool_use_end")) == 1 and events[-1]["text"] == "None."
