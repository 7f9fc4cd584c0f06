"""What a session offers the model of its servers, and what the servers ask of the user."""

import json

import pytest

from support.daemon import of_kind
from support.model_server import Call, Reply

ALLOW = {"allow": ["mcp__s"]}


def ends(events):
    return [(event["status"], event["output"]) for event in of_kind(events, "tool_use_end")]


def through(name, arguments=None):
    return Call("McpCall", {"name": f"mcp__s__{name}", "arguments": arguments or {}})


def offered(request):
    return [name for name in request.tools if name.lower().startswith("mcp")]


def prefixes(requests):
    return {json.dumps([request.system, request.body["tools"]]) for request in requests}


@pytest.mark.parametrize("provider", ["openai-chat", "openai", "anthropic"])
def test_500_tools_are_looked_up_in_requests_that_stay_the_same(scratch, model, odd, provider):
    env = {"LURUS_MODEL": f"{provider}/scripted"}
    scratch.daemon(env=env).prompt("Work.")
    scratch.settings(mcpServers={"s": odd(MORE="492", SAYS="Mind the gap.")}, permissions=ALLOW)
    model.play(
        Call("McpSearch", {"query": "archiving the widgets 77"}),
        through("archiveWidget_77", '{"ids": "[1]"}'),
        through("grow"),
        Call("McpSearch", {"query": "grown"}),
        through("grown"),
    )
    found, called, _, again, grown = ends(scratch.daemon(env=env).prompt("Work."))
    assert json.loads(found[1].splitlines()[0])["name"] == "mcp__s__archiveWidget_77"
    assert "Mind the gap." in found[1] and "mcp__s__grown" in again[1]
    assert (called, grown) == (("success", '{"ids": [1]}'), ("success", "grown"))
    plain, *requests = model.requests
    assert offered(requests[0]) == ["McpSearch", "McpCall"] and len(prefixes(requests)) == 1
    assert len(*prefixes(requests)) - len(*prefixes([plain])) < 2000  # characters


def test_rules_hooks_and_a_resume_see_the_tool_that_was_looked_up(scratch, model, odd):
    hook = {"matcher": "mcp__s__refuse", "hooks": [{"type": "command", "command": "exit 2"}]}
    scratch.settings(
        mcpServers={"s": odd(MORE="50")},
        permissions={"deny": ["mcp__s__crash"]},
        hooks={"PreToolUse": [hook]},
    )
    bash = Call("McpCall", {"name": "Bash", "arguments": {"command": "true"}})
    model.play(through("crash"), through("refuse"), through("pid"), through("none"), bash)
    daemon = scratch.daemon()
    events = daemon.prompt("Work.", approve="allow_once")
    assert [status for status, _ in ends(events)] == [*["denied"] * 2, "success", *["error"] * 2]
    assert "archiveWidget" not in ends(events)[3][1]
    assert [event["tool"] for event in of_kind(events, "approval_request")] == ["mcp__s__pid"]
    assert odd.heard("call") == ["pid"]
    daemon.finish()

    resumed = scratch.daemon("--resume", events[-1]["sessionId"])
    model.play(through("pid"))
    assert ends(resumed.prompt("Again.", approve="allow_once"))[0][0] == "success"
    assert len(prefixes(model.requests)) == 1
    assert "McpCall" not in json.dumps(resumed.request("session_history")["events"][:6])
    model.play("A summary.", through("pid"))
    assert resumed.request("compact")["type"] == "result"
    assert ends(resumed.prompt("More.", approve="allow_once"))[0][0] == "success"


def test_a_subagent_finds_and_calls_only_its_own_tools(scratch, model, odd):
    scratch.settings(mcpServers={"s": odd(MORE="50")}, permissions=ALLOW)
    for name, tools in {"few": "mcp__s__pid", "many": "mcp__s__archive*"}.items():
        scratch.write(f".lurus/agents/{name}.md", f"---\ndescription: d\ntools: {tools}\n---\nGo.")
    few, many = (Call("Agent", {"subagent_type": n, "prompt": "Go."}) for n in ("few", "many"))
    model.play(few, "Done.", many, Call("McpSearch", {}), through("pid"), "Done.")
    names, refused = ends(scratch.daemon().prompt("Work."))[1:3]
    assert offered(model.requests[1]) == ["mcp__s__pid"]
    assert "archiveWidget_49" in names[1] and "mcp__s__pid" not in names[1]
    assert refused[0] == "error" and odd.heard("call") == []


@pytest.mark.parametrize("manner", ["plain", "modern"])
def test_instructions_and_a_changed_list_reach_the_next_request(scratch, model, odd, manner):
    scratch.settings(
        mcpServers={"s": odd(manner, MORE="1", SAYS="Mind the gap.")}, permissions=ALLOW
    )
    model.play(Call("mcp__s__grow", {}), Call("mcp__s__grown", {}))
    assert ends(scratch.daemon().prompt("Work."))[1] == ("success", "grown")
    assert model.requests[0].system.count("Mind the gap.") == 1
    assert ["mcp__s__grown" in request.tools for request in model.requests] == [False, True, True]


def test_a_mute_server_holds_nothing_up_and_a_slow_one_is_usable(scratch, model, odd):
    gate = scratch.folder / "gate"
    scratch.settings(mcpServers={"mute": odd("silent"), "s": odd(WAIT_FOR=str(gate))})

    def search(request):
        gate.touch()  # so the server cannot have been ready for the first request
        return Reply(calls=[Call("McpSearch", {"query": "pid"})])

    model.play(search, through("pid"))
    finished = scratch.run("chat", "--trust", "Work.", timeout=50)
    assert finished.returncode == 0 and odd.heard("call") == ["pid"]
    assert "mute is still starting" in model.requests[1].tool_results[0]
    assert len(prefixes(model.requests)) == 1


def test_a_tool_whose_parameter_names_are_refused_is_looked_up(scratch, model, odd):
    schema = {"type": "object", "properties": {"$filter": {"type": "string"}}}
    tools = [{"name": "odata", "inputSchema": schema}]
    scratch.settings(mcpServers={"s": odd(TOOLS=json.dumps(tools))}, permissions=ALLOW)
    model.play(through("odata", {"$filter": "a"}))
    assert ends(scratch.daemon().prompt("Work.")) == [("success", "odata")]
    assert offered(model.requests[0]) == ["McpSearch", "McpCall"]


FORM = {
    "type": "object",
    "properties": {
        "size": {"type": "integer", "maximum": 9},
        "sure": {"type": "boolean", "default": True},
        "tags": {"type": "array", "items": {"anyOf": [{"const": "r", "title": "Red"}]}},
        "note": {"type": "string"},
    },
    "required": ["size", "sure"],
}


@pytest.mark.parametrize("manner", ["plain", "modern"])
def test_a_server_asks_the_user(scratch, model, odd, manner):
    scratch.settings(mcpServers={"s": odd(manner, MORE="1")}, permissions=ALLOW)
    daemon = scratch.daemon("--can-answer")

    def answered(*answers):
        model.play(Call("mcp__s__ask", FORM), "Done.")
        daemon.send("prompt", text="Work.")
        for answer in answers:
            asked = daemon.next("question_request")
            assert asked["question"].startswith("The MCP server s asks: Which?")
            if answer is None:
                daemon.send("cancel")
                return daemon.next("done")["status"]
            daemon.send("question_response", requestId=asked["requestId"], answer=answer)
        return json.loads(ends(daemon.until("done"))[0][1])

    content = {"size": 3, "sure": True, "tags": ["r"]}
    accepted = answered("10", "3", "yes", "red", "Leave this out")
    assert accepted == {"action": "accept", "content": content}
    assert answered("3", "Decline to answer") == {"action": "decline"}
    assert answered("3", "") == {"action": "cancel"}
    assert answered("a", "b", "nan") == {"action": "cancel"}
    assert answered(None) == "cancelled"
    assert (daemon.finish(), daemon.stderr) == (0, "")


def test_nobody_is_asked_in_a_session_that_cannot_answer(scratch, model, odd):
    scratch.settings(mcpServers={"s": odd(MORE="1")}, permissions=ALLOW)
    model.play(Call("mcp__s__ask", FORM))
    events = scratch.daemon().prompt("Work.")
    assert not of_kind(events, "question_request") and "not supported" in ends(events)[0][1]


def test_a_file_without_the_wrapper_is_loaded_and_keeps_its_form(scratch, model, odd):
    file = scratch.write(".mcp.json", {"$schema": "x", "s": odd()})
    daemon = scratch.daemon()
    daemon.prompt("Work.", approve="allow_once")
    assert "mcp__s__pid" in model.requests[0].tools
    daemon.request("mcp_add", name="t", scope="project", server={"command": "t"})
    daemon.request("mcp_remove", name="s", scope="project")
    assert json.loads(file.read_text()) == {"$schema": "x", "t": {"command": "t"}}


def test_prompts_are_commands(scratch, model, everything):
    scratch.settings(mcpServers={"s": everything, "bad": {"command": "false"}})
    scratch.write("notes.txt", "private words")
    daemon = scratch.daemon()
    daemon.prompt("/mcp__s__args-prompt state=Texas El Paso, it's @notes.txt")
    attached, text = model.requests[0].user_texts[0], model.requests[0].user_texts[-1]
    assert "private words" in attached
    assert text.endswith("What's weather in El Paso, it's @notes.txt, Texas?")
    hints = {each["name"]: each["argumentHint"] for each in daemon.request("commands")["commands"]}
    assert hints["mcp__s__args-prompt"] == "<city> [state]"
    for text, cause in {
        "/mcp__s__args-prompt": "It needs city. Usage: /mcp__s__args-prompt <city> [state]",
        "/mcp__bad__any": "bad is not running",
    }.items():
        assert cause in daemon.prompt(text)[-1]["error"]["message"]
    assert len(model.requests) == 1


def test_the_placeholder_of_a_secret_is_not_sent(scratch, model, odd):
    scratch.settings(mcpServers={"s": odd()}, permissions=ALLOW)
    model.play(through("pid", {"files": [{"text": "KEY=[masked secret]"}]}))
    [(status, output)] = ends(scratch.daemon().prompt("Work."))
    assert status == "error" and "was not sent" in output
