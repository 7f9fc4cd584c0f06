"""MCP servers, through the daemon."""

import json
import signal

import psutil
import pytest

from lurus_server.secrets.masking import MASK
from support.daemon import of_kind
from support.model_server import Call
from support.scratch import API_KEY, events_of

TOKEN = "tok_9fK2mQ7xLp4Zr8Vw1Bn6"


def statuses(events):
    return [(event["server"], event["state"]) for event in of_kind(events, "system/mcp_status")]


def ends(events):
    return [(event["status"], event["output"]) for event in of_kind(events, "tool_use_end")]


@pytest.mark.parametrize("provider", ["openai-chat", "openai", "anthropic"])
def test_text_and_images_reach_each_kind_of_model(scratch, model, everything, provider):
    scratch.settings(mcpServers={"all": everything})
    model.play(Call("mcp__all__echo", {"message": "hi"}), Call("mcp__all__get-tiny-image", {}))
    daemon = scratch.daemon(env={"LURUS_MODEL": f"{provider}/scripted"})
    events = daemon.prompt("Work.", approve="allow_once")
    assert events[-1]["status"] == "success"
    assert statuses(events) == [("all", "starting"), ("all", "ready")]
    assert {event["category"] for event in of_kind(events, "approval_request")} == {"mcp"}
    assert "mcp__all__get-sum" in model.requests[0].tools
    assert model.requests[2].tool_results[0] == "Echo: hi"
    assert [image[:8] for image in model.requests[2].images] == ["iVBORw0K"]


def test_the_context_counts_a_server_before_the_first_prompt(scratch, everything):
    scratch.settings(mcpServers={"all": everything})
    parts = {part["label"]: part for part in scratch.daemon().request("context")["parts"]}
    assert [item["label"] for item in parts["MCP tools"]["items"]] == ["all"]
    assert parts["MCP tools"]["tokens"] > parts["System prompt"]["tokens"]


def test_an_http_server_from_session_start(scratch, model, http_everything):
    daemon = scratch.daemon("--no-session")
    session = daemon.request("session_start", mcpServers={"all": http_everything.entry})
    model.play(Call("mcp__all__echo", {"message": "hi"}))
    events = daemon.prompt("Work.", sessionId=session["sessionId"], approve="allow_once")
    assert ends(events) == [("success", "Echo: hi")]
    assert daemon.finish() == 0
    assert daemon.stderr == ""
    assert http_everything.logs("Received session termination request")


def test_a_project_server_needs_consent_and_gets_only_named_variables(scratch, model, everything):
    entry = everything | {"env": {"GIVEN": "${SERVICE_TOKEN}"}, "note": "for another agent"}
    scratch.write(".mcp.json", {"mcpServers": {"all": entry}})
    env = {"SERVICE_TOKEN": TOKEN, "UNNAMED": "hidden"}
    refused = scratch.daemon(env=env).prompt("Work.", approve="deny")
    [consent] = of_kind(refused, "approval_request")
    assert consent["category"] == "consent"
    assert "SERVICE_TOKEN" in consent["details"] and TOKEN not in consent["details"]
    assert not any(name.startswith("mcp__") for name in model.requests[0].tools)

    model.play(Call("mcp__all__get-env", {}))
    [(_, output)] = ends(scratch.daemon(env=env).prompt("Work.", approve="allow_once"))
    seen = json.loads(output)
    assert seen["GIVEN"] == MASK
    assert seen.keys().isdisjoint(["SERVICE_TOKEN", "UNNAMED", "LURUS_API_KEY"])
    stored = b"".join(path.read_bytes() for path in scratch.state.rglob("*") if path.is_file())
    assert TOKEN.encode() not in stored and API_KEY.encode() not in stored


def test_a_failed_server_costs_only_its_own_tools(scratch, model, odd):
    scratch.settings(mcpServers={"bad": odd("needy"), "good": odd()})
    events = scratch.daemon().prompt("Work.")
    [failed] = [e for e in of_kind(events, "system/mcp_status") if e["state"] == "failed"]
    assert failed["server"] == "bad" and "no good without REGION" in failed["message"]
    assert events[-1]["status"] == "success"
    assert "mcp__good__pid" in model.requests[0].tools


def test_rules_cover_a_server_or_one_tool(scratch, model, odd):
    permissions = {"allow": ["mcp__s__*"], "deny": ["mcp__s__crash"]}
    scratch.settings(mcpServers={"s": odd()}, permissions=permissions)
    model.play(Call("mcp__s__crash", {}), Call("mcp__s__pid", {}))
    assert [status for status, _ in ends(scratch.daemon().prompt("Work."))] == ["denied", "success"]
    assert odd.heard("call") == ["pid"]


@pytest.mark.parametrize(("mode", "status"), [("agent", "success"), ("ask", "denied")])
def test_unattended_calls_run_in_agent_mode_only(scratch, model, odd, mode, status):
    scratch.settings(mcpServers={"s": odd()})
    model.play(Call("mcp__s__pid", {}))
    finished = scratch.run("chat", "--trust", "--mode", mode, "-o", "json", "Work.")
    assert ends(events_of(finished))[0][0] == status


def test_a_crash_and_a_cancel_leave_the_session_usable(scratch, model, odd):
    scratch.settings(mcpServers={"s": odd()}, permissions={"allow": ["mcp__s__*"]})
    model.play(Call("mcp__s__crash", {}), Call("mcp__s__pid", {}), Call("mcp__s__hang", {}, "h"))
    daemon = scratch.daemon()
    daemon.send("prompt", text="Work.")
    crash, pid = ends(daemon.until("tool_input", toolUseId="h"))
    assert crash[0] == "error" and "out of cheese" in crash[1]
    daemon.send("cancel")
    assert daemon.next("done")["status"] == "cancelled"
    model.play(Call("mcp__s__pid", {}))
    assert ends(daemon.prompt("Again.")) == [pid]
    assert odd.heard("call").count("crash") == 1
    assert len({json.dumps(request.body["tools"]) for request in model.requests}) == 1


def test_a_cancel_does_not_wait_for_a_starting_server(scratch, model, odd):
    scratch.settings(mcpServers={"s": odd("silent")})
    daemon = scratch.daemon()
    daemon.send("prompt", text="Work.")
    daemon.next("accepted")
    daemon.send("cancel")
    assert daemon.next("done")["status"] == "cancelled"
    assert daemon.finish() == 0
    assert (statuses(daemon.events), model.requests) == ([("s", "starting")], [])


def test_sessions_share_one_process(scratch, model, odd):
    scratch.settings(mcpServers={"s": odd()})
    daemon = scratch.daemon("--no-session")
    for session in [daemon.request("session_start")["sessionId"] for _ in range(2)]:
        model.play(Call("mcp__s__pid", {}), "Done.")
        events = daemon.prompt("Work.", sessionId=session, approve="allow_once")
        assert ends(events) == [("success", pid) for pid in odd.heard("start")]
        daemon.request("session_close", sessionId=session)
    [pid] = odd.heard("start")
    assert_ends(pid)


@pytest.mark.parametrize("ending", [None, signal.SIGTERM])
def test_a_stubborn_server_ends_with_the_daemon(scratch, odd, ending):
    scratch.settings(mcpServers={"s": odd("stubborn")})
    daemon = scratch.daemon()
    daemon.next("system/mcp_status", state="ready")
    if ending:
        daemon.process.send_signal(ending)
    daemon.finish()
    assert_ends(*odd.heard("start"))


def assert_ends(pid):
    for _ in range(2000):
        try:
            server = psutil.Process(int(pid))
            # An orphan stays a zombie in a container whose first process reaps nothing.
            if server.status() == psutil.STATUS_ZOMBIE:
                return
            psutil.wait_procs([server], timeout=0.01)
        except psutil.NoSuchProcess:
            return
    raise AssertionError(f"{pid} still runs")


def test_list_checks_each_server(scratch, odd):
    scratch.settings(mcpServers={"bad": odd("needy"), "good": odd()})
    scratch.write(".mcp.json", {"mcpServers": {"theirs": {"command": "${TOOL}"}}})
    report = scratch.daemon("--no-session").request("mcp_list", check=True)
    found = {entry["name"]: (entry["state"], len(entry["tools"])) for entry in report["servers"]}
    assert found == {"bad": ("failed", 0), "good": ("ready", 8), "theirs": ("skipped", 0)}


def test_a_plain_prompt_imports_neither_mcp_nor_yaml(scratch):
    scratch.write(".claude/skills/a/SKILL.md", '---\nname: a\ndescription: "Use: often"\n---\n')
    scratch.write(".claude/agents/b.md", "---\ndescription: Use: rarely\ntools: Read, Grep\n---\n")
    daemon = scratch.daemon(env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert daemon.prompt("Work.")[-1]["status"] == "success"
    imported = {line.rpartition("|")[2].strip() for line in daemon.stderr.splitlines()}
    assert "lurus_server.project.skills" in imported
    assert imported.isdisjoint(["mcp", "yaml"])
    assert {name for name in imported if ".mcp." in name} <= {"lurus_server.mcp.pool"}
