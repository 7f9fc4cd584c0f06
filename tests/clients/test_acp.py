"""`lurus acp` as an editor sees it."""

import base64
import functools
import itertools
import json
import subprocess

import psutil
import pytest

from support.editor import MODULES, PERMISSION, Editors, needs_node_modules
from support.model_server import Call, HttpError, ModelServer, Reply
from support.processes import all_gone, descendants
from support.scratch import API_KEY, LURUS

pytestmark = needs_node_modules

BROKEN, FIXED = ("#\n" * 9 + f"def add(a, b):\n    return a {sign} b\n" for sign in "-+")
FIX = Call("Edit", {"file_path": "calc.py", "old_string": "a - b", "new_string": "a + b"})


@pytest.fixture
def start(scratch):
    with Editors(scratch) as editors:
        yield editors


def current(state):
    return {option["id"]: option["currentValue"] for option in state["configOptions"]}


def test_edits_are_shown_approved_and_replayed(start, scratch, model):
    path = scratch.write("calc.py", BROKEN)
    write = Call("Write", {"file_path": "new.txt", "content": "one\ntwo"})
    model.play(Reply("Fixing. ", [FIX], thinking="Hm."), write, "Done")
    editor = start()
    session = editor.new()
    assert editor.prompt(session, "Fix add", "allow_always") == "end_turn"
    assert path.read_text() == FIXED
    assert (editor.said(), editor.said("agent_thought_chunk")) == ("Fixing. \n\nDone", "Hm.")
    whole = {"type": "diff", "path": str(path), "oldText": BROKEN, "newText": FIXED}
    (asked,) = editor.params(PERMISSION)
    assert (asked["toolCall"]["kind"], asked["toolCall"]["content"]) == ("edit", [whole])
    assert [o["optionId"] for o in asked["options"]] == ["allow_once", "allow_always", "deny"]
    call = editor.updates("tool_call")[0]
    assert (call["title"], call["locations"]) == ("Edit calc.py", [{"path": str(path)}])
    edited, written = (u for u in editor.updates("tool_call_update") if u["status"] == "completed")
    assert (edited["content"], edited["locations"]) == ([whole], [{"path": str(path), "line": 11}])
    assert [(d["oldText"], d["newText"]) for d in written["content"]] == [(None, "one\ntwo")]
    assert editor.updates("usage_update")[-1]["used"] > 0
    assert editor.close() == 0

    later = start()
    (entry,) = later.call("session/list", cwd=later.cwd)["sessions"]
    assert (entry["sessionId"], entry["title"]) == (session, "Fix add")
    later.open("session/load", sessionId=session)
    assert (later.said("user_message_chunk"), later.said()) == ("Fix add", "Fixing. \n\nDone")
    (hunk,) = later.updates("tool_call_update")[0]["content"]
    assert (hunk["oldText"], hunk["newText"]) == (BROKEN[14:], FIXED[14:])
    assert later.call("session/close", sessionId=session) == {}
    assert later.prompt(session)["code"] == -32002
    later.open("session/resume", sessionId=session)
    assert later.prompt(session, "More") == "end_turn"
    assert later.said("user_message_chunk") == "Fix add"
    assert "Done" in model.requests[-1].assistant_texts
    assert later.call("session/delete", sessionId=session) == {}
    assert later.call("session/list")["sessions"] == []
    assert later.open("session/load", sessionId=session)["code"] == -32002


def test_a_command_is_shown_whole_and_its_output_is_live(start, scratch, model):
    command = "echo '```early'; until [ -e go ]; do sleep 0.01; done; touch made"
    model.play(Call("Bash", {"command": command}))
    editor = start()
    id_ = editor.begin(editor.new())
    request = editor.asked()
    assert request["params"]["toolCall"]["title"] == command
    editor.choose(request, "allow_once")
    editor.until(lambda message: "````\\n```early\\n````" in json.dumps(message))
    scratch.write("go", "")
    assert editor.response(id_)["stopReason"] == "end_turn"


def test_a_subagent_speaks_inside_its_call_and_checks_are_shown(start, model):
    model.play(Call("Agent", {"prompt": "Look"}), "Found it.", "Done.")
    editor = start("--verify", "echo fine")
    assert editor.prompt(editor.new()) == "end_turn"
    agent, check = editor.updates("tool_call")
    live = editor.updates("tool_call_update")[0]
    assert (live["toolCallId"], editor.said()) == (agent["toolCallId"], "Done.")
    assert "Found it." in live["content"][0]["content"]["text"]
    assert (check["title"], check["status"]) == ("Verify", "completed")


def test_only_an_offered_option_allows(start, scratch, model):
    path = scratch.write("calc.py", BROKEN)
    editor = start()
    session = editor.new()
    for answer in [
        {"result": {"outcome": {"outcome": "selected", "optionId": "deny"}}},
        {"result": {"outcome": {"outcome": "selected", "optionId": "yes"}}},
        {"result": {"outcome": {"outcome": "cancelled"}}},
        {"error": {"code": -32603, "message": "no"}},
    ]:
        model.play(FIX)
        id_ = editor.begin(session)
        editor.write({"id": editor.asked()["id"], **answer})
        assert editor.response(id_)["stopReason"] == "end_turn"
        assert editor.updates("tool_call_update")[-1]["status"] == "failed"
        assert path.read_text() == BROKEN


def test_cancel_ends_open_requests_and_queued_prompts_of_one_session(start, scratch, model):
    path = scratch.write("calc.py", BROKEN)
    model.play(FIX)
    editor = start()
    one, other = editor.new(), editor.new()
    ids = [editor.begin(one), editor.begin(one)]
    request = editor.asked()
    assert editor.prompt(other) == "end_turn"
    editor.cancel(one)
    editor.choose(request, "allow_once")
    assert [editor.response(id_)["stopReason"] for id_ in ids] == ["cancelled"] * 2
    assert editor.params("$/cancel_request") == [{"requestId": request["id"]}]
    assert (path.read_text(), editor.said(session=one)) == (BROKEN, "")
    assert editor.prompt(one) == "end_turn"
    model.play(Reply("Slow", ending="stall"))
    id_ = editor.begin(one)
    editor.write({"method": "$/cancel_request", "params": {"requestId": id_}})
    assert editor.response(id_)["stopReason"] == "cancelled"


def test_a_first_run_asks_for_trust_and_consent_in_the_first_prompt(start, scratch, model):
    scratch.write("AGENTS.md", "Say ahoy.")
    scratch.write(".lurus/settings.json", {"effort": "low"})
    editor = start(trust=False)
    opened = editor.open()
    session = opened["sessionId"]
    assert (opened["modes"]["currentModeId"], editor.params(PERMISSION)) == ("agent", [])
    assert editor.prompt(session, "Go", "deny")["data"]["code"] == "not_trusted"
    id_ = editor.begin(session)
    editor.asked()
    other = editor.new()  # an open question holds nothing else up
    editor.cancel(session)
    assert (editor.response(id_), model.requests) == ({"stopReason": "cancelled"}, [])

    ids = [editor.begin(session, "First"), editor.begin(session, "Second")]
    editor.response(ids[0], "allow_once", "allow_once")
    assert editor.response(ids[1])["stopReason"] == "end_turn"
    trust, consent = (asked["toolCall"] for asked in editor.params(PERMISSION)[-2:])
    assert (trust["title"], trust["kind"]) == (f"Trust {scratch.project}", "other")
    assert "low" in consent["content"][0]["content"]["text"]
    request = model.requests[-1]
    assert "Say ahoy." in request.system + "".join(request.user_texts) and "Edit" in request.tools
    assert "First" in request.user_texts[0] and request.user_texts[-1] == "Second"
    assert current(editor.updates("config_option_update", session)[-1])["effort"] == "low"

    id_, request = editor.begin(other), editor.asked()
    editor.call("session/set_mode", sessionId=other, modeId="ask")
    editor.choose(request, "allow_once")
    assert editor.response(id_, "deny")["stopReason"] == "end_turn"
    assert "Skipped the project's settings" in editor.said(session=other)
    assert "Edit" not in model.requests[-1].tools
    editor.close()
    later = start(trust=False)
    later.open("session/load", sessionId=session)
    assert later.said("user_message_chunk") == "FirstSecond"
    assert later.prompt(session, "Go", "allow_once", "allow_once") == "end_turn"


def test_a_missing_login_asks_for_authentication(start, scratch, model, at_terminal):
    env = {"LURUS_API_KEY": None, "LURUS_MODEL": None, "LURUS_BASE_URL": None}
    editor = start(env=env, abilities={"auth": {"terminal": True}}, trust=False)
    assert editor.open()["code"] == -32000
    assert editor.call("authenticate", methodId="login")["code"] == -32000
    terminal = at_terminal("acp", "--trust", *editor.hello["authMethods"][0]["args"], **env)
    terminal.answer("Provider (number", "openai-chat")
    terminal.answer("Address", model.base_url)
    terminal.answer("API key", API_KEY)
    terminal.answer("Default model", "scripted")
    assert terminal.finish()[0] == 0
    assert editor.call("authenticate", methodId="login") == {}
    assert editor.prompt(editor.new(), "Go", "allow_once") == "end_turn"


def test_an_unlisted_model_is_chosen_by_name_and_each_prompt_reports_its_usage(start, model):
    editor = start()
    session = editor.new()
    assert editor.prompt(session, "/model nobody/knows")["data"]["code"] == "unknown_provider"
    assert editor.response(editor.begin(session, "/model openai-chat/rare")) == {
        "stopReason": "end_turn"
    }
    assert current(editor.updates("config_option_update")[-1])["model"] == "openai-chat/rare"
    assert "The model is openai-chat/rare." in json.dumps(editor.updates("agent_message_chunk")[-1])
    model.play("First.", Call("Glob", {"pattern": "*"}), Reply("Done.", usage=(100, 7), cached=60))
    editor.prompt(session)
    assert editor.response(editor.begin(session))["usage"] == {
        "totalTokens": 122,
        "inputTokens": 110,
        "outputTokens": 12,
        "cachedReadTokens": 60,
        "cachedWriteTokens": 0,
    }
    assert {request.body["model"] for request in model.requests} == {"rare"}


def test_modes_models_and_plans(start, scratch, model):
    model.models = ["scripted", "other"]
    editor = start("--mode", "ask")
    assert "type" not in editor.hello["authMethods"][0]
    opened = editor.open()
    session = opened["sessionId"]
    assert opened["modes"]["currentModeId"] == current(opened)["mode"] == "ask"
    editor.until(lambda message: "openai-chat/other" in json.dumps(message))
    choose = functools.partial(editor.call, "session/set_config_option", sessionId=session)
    assert current(choose(configId="model", value="openai-chat/other"))["model"].endswith("other")
    assert current(choose(configId="effort", value="low"))["effort"] == "low"
    assert choose(configId="effort", value="huge")["code"] == -32602
    assert editor.call("session/set_mode", sessionId=session, modeId="plan") == {}
    model.play(Call("ExitPlanMode", {"plan": "1. Do it"}))
    assert editor.prompt(session, "Go", "allow_once") == "end_turn"
    assert editor.params(PERMISSION)[0]["toolCall"]["kind"] == "switch_mode"
    assert [u["currentModeId"] for u in editor.updates("current_mode_update")] == ["plan", "agent"]
    assert editor.updates("tool_call_update")[-1]["content"][0]["content"]["text"] == "1. Do it"
    assert model.requests[0].body["model"] == "other"
    assert not (scratch.state / "settings.json").exists()


def test_stop_reasons_and_failures(start, scratch, model):
    editor = start("--max-turns", "1", abilities={"session": {"notices": {}}})
    session = editor.new()
    model.play(Call("Glob", {"pattern": "*"}), Reply("No.", ending="refusal"), HttpError(401))
    assert editor.prompt(session) == "max_turn_requests"
    assert editor.prompt(session, "Forbidden") == "refusal"
    assert editor.prompt(session)["code"] == -32000
    assert editor.prompt(session, "Read @gone/file.py") == "end_turn"
    assert "Forbidden" not in "".join(model.requests[-1].user_texts)
    assert "gone/file.py" in editor.updates("notice")[-1]["title"]
    editor.close()
    editor = start("--continue")
    assert editor.new() == session != editor.new()
    model.script = Reply("Long", ending="length")
    assert editor.prompt(session) == "max_tokens"


@pytest.fixture
def stranger():
    """Stands for an HTTP MCP server that refuses us."""
    with ModelServer() as server:
        server.judge, server.script = False, HttpError(403)
        yield server


def test_context_and_the_editors_mcp_servers(start, scratch, model, stranger):
    linked, secret = scratch.write("a b.txt", "linked text"), scratch.write(".env", "A=hidden")
    picture = base64.b64encode(b"\x89PNG\r\n\x1a\nIEND\xaeB`\x82").decode()
    script = MODULES / "@modelcontextprotocol/server-everything/dist/index.js"
    url, header = f"{stranger.base_url}/chat/completions", {"name": "X-Editor", "value": "yes"}
    servers = [
        {"type": "http", "name": "web", "url": url, "headers": [header]},
        {"name": "My tools!", "command": "node", "args": [str(script)], "env": []},
        {"name": "unset", "command": "${NOT_SET}", "args": [], "env": []},
        {"type": "sse", "name": "old", "url": model.base_url, "headers": []},
    ]
    model.play(Call("mcp__My_tools___echo", {"message": "ping"}))
    editor = start()
    blocks = [
        {"type": "text", "text": "Compare"},
        {"type": "resource_link", "name": "a b.txt", "uri": linked.as_uri()},
        {"type": "resource_link", "name": ".env", "uri": secret.as_uri()},
        {"type": "resource", "resource": {"uri": "file:///u.py#L1:2", "text": "x" * 200_000}},
        {"type": "image", "mimeType": "image/png", "data": picture},
    ]
    assert editor.prompt(editor.new(mcpServers=servers), blocks, "deny", "allow_once") == "end_turn"
    told = "".join(model.requests[0].user_texts)
    assert f"Compare `{linked}` `{secret}` `/u.py#L1:2`" in told
    assert "linked text" in told and "x" * 200_000 in told and "hidden" not in told
    assert len(model.requests[0].images) == 1
    assert "Echo: ping" in str(model.requests[1].tool_results)
    assert "Skipped the MCP server old" in editor.said()
    assert all(f"MCP server {name} failed" in editor.said() for name in ("unset", "web"))
    assert stranger.requests[0].headers["x-editor"] == "yes"
    assert "ping" in editor.params(PERMISSION)[1]["toolCall"]["content"][0]["content"]["text"]


def test_bad_lines_are_refused_one_by_one(start):
    editor = start()
    session = editor.new()
    audio = [{"type": "audio", "data": "", "mimeType": "audio/wav"}]
    for line, code in [
        (b"{", -32700),
        (b"\xff", -32700),
        (b"[]", -32600),
        ({"id": [], "method": "initialize"}, -32600),
        ({"id": "a"}, -32600),
        ({"id": "b", "method": "nope"}, -32601),
        ({"id": "c", "method": "session/list", "params": {"cwd": 3}}, -32602),
        ({"id": "d", "method": "session/new", "params": [1]}, -32602),
        ({"id": "e", "method": "session/new", "params": {"cwd": "relative"}}, -32602),
    ]:
        editor.write({"method": "session/cancel", "params": 5})
        editor.write({"id": 999, "result": {}})
        editor.write(line)
        assert editor.until(lambda message: "error" in message)["error"]["code"] == code, line
    for blocks in ([], [5], [{"type": "text"}], audio):
        assert editor.prompt(session, blocks)["code"] == -32602
    assert editor.prompt(session) == "end_turn"


def test_a_dead_daemon_fails_the_prompt_and_is_replaced(start, scratch, model):
    scratch.write("calc.py", BROKEN)
    model.play(FIX)
    editor = start("--effort", "max", trust=False)
    session = editor.new()
    id_ = editor.begin(session, "Remember me")
    editor.choose(editor.asked(), "allow_once")
    request = editor.asked()
    choose = functools.partial(editor.call, "session/set_config_option", sessionId=session)
    choose(configId="effort", value="low")
    psutil.Process(editor.process.pid).children()[0].kill()
    assert editor.response(id_)["data"] == {"code": "daemon_died", "retryable": True}
    assert editor.params("$/cancel_request") == [{"requestId": request["id"]}]
    assert editor.updates("tool_call_update")[-1]["status"] == "failed"
    assert editor.prompt(session) == "end_turn"
    assert current(choose(configId="mode", value="agent"))["effort"] == "low"
    assert "Remember me" in model.requests[-1].user_texts[0]


@pytest.mark.parametrize("signal", [None, 15])
def test_nothing_outlives_the_editor(start, model, signal):
    model.play(Reply("Slow", ending="stall"))
    editor = start()
    id_ = editor.begin(editor.new())
    model.wait_for(1)
    children = descendants(editor.process.pid)
    if signal:
        editor.process.send_signal(signal)
    else:
        assert (editor.close(), editor.response(id_)["stopReason"]) == (0, "cancelled")
    assert all_gone(children)


def test_an_editor_may_write_much_while_a_long_answer_waits_unread(scratch, model):
    model.play(answer := "a long line\n" * 100_000)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [LURUS, "acp", "--trust"]
    with subprocess.Popen(command, cwd=scratch.project, env=scratch.env, **pipes) as process:

        def send(method, **params):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()

        messages = map(json.loads, process.stdout)
        send("session/new", cwd=str(scratch.project))
        session = next(messages)["result"]["sessionId"]
        send("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Go"}])
        model.wait_for(1)
        send("unknown", text="x" * 20_000_000)
        seen = itertools.takewhile(lambda m: m.get("id") != "session/prompt", messages)
        updates = [message["params"]["update"] for message in seen if "params" in message]
        process.stdin.close()
    assert "".join(u["content"]["text"] for u in updates if "content" in u) == answer


def test_the_cost_is_the_whole_sessions(start, scratch, model):
    scratch.settings(providers={"openai-chat": {"prices": {"input": 1000, "output": 2000}}})
    model.play("One.", "NOTES")
    editor = start()
    session = editor.new()
    totals = []
    for text in ("Go", "/compact"):
        editor.prompt(session, text)
        totals.append(editor.updates("usage_update")[-1]["cost"])
    assert totals == [{"amount": amount, "currency": "USD"} for amount in (0.02, 0.04)]
    editor.close()
    later = start()
    later.open("session/load", sessionId=session)
    later.until(lambda _: later.updates("usage_update"))
    assert later.updates("usage_update")[-1]["cost"] == totals[-1]
