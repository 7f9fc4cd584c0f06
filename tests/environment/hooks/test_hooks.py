"""Every hook event, through the daemon."""

import json
import shlex
from pathlib import Path
from typing import get_args

import pytest

from lurus_server.config.formats import HookEvent
from lurus_server.secrets.masking import MASK
from support.daemon import of_kind
from support.model_server import Call
from support.scratch import API_KEY

TOKEN = "tok_9fK2mQ7xLp4Zr8Vw1Bn6"
WRITE = {"file_path": "a.txt", "content": "text"}


def table(**commands):
    return {
        event: [{"hooks": [{"type": "command", "command": command}]}]
        for event, command in commands.items()
    }


def prints(**output):
    return f"echo {shlex.quote(json.dumps(output))}"


def specific(**fields):
    return prints(hookSpecificOutput=fields)


ALLOW = {
    "PreToolUse": specific(permissionDecision="allow"),
    "PermissionRequest": specific(decision={"behavior": "allow"}),
}


def notices_of(events):
    return [(event["code"], event["message"]) for event in of_kind(events, "system/notice")]


def test_every_event_in_order_with_its_fields(scratch, model):
    log = scratch.folder / "hooks.log"
    scratch.settings(hooks=table(**dict.fromkeys(get_args(HookEvent), f"cat >> {log}")))
    daemon = scratch.daemon()
    task = {"prompt": "Look."}
    model.play(Call("Write", WRITE, "w"), Call("Agent", task, "a"), "Seen.", "Done.", "Notes.")
    done = daemon.prompt("Work.", approve="allow_once")[-1]
    assert daemon.request("compact", instructions="Be brief.")["type"] == "result"
    assert daemon.finish() == 0

    seen = [json.loads(line) for line in log.read_text().splitlines()]
    for fields in seen:
        assert fields.pop("session_id") == done["sessionId"]
        assert Path(fields.pop("transcript_path")).is_file()
        assert (fields.pop("cwd"), fields.pop("permission_mode")) == (str(scratch.project), "agent")
    path = str(scratch.project / "a.txt")
    write = {"tool_name": "Write", "tool_input": WRITE | {"file_path": path}, "tool_use_id": "w"}
    written = {"output": model.requests[1].tool_results[0], "success": True, "filePath": path}
    agent = {"tool_name": "Agent", "tool_input": task, "tool_use_id": "a"}
    identity = {"agent_id": "a", "agent_type": "general-purpose"}
    first_stop = {"stop_hook_active": False}
    assert [(fields.pop("hook_event_name"), fields) for fields in seen] == [
        ("SessionStart", {"source": "startup"}),
        ("UserPromptSubmit", {"prompt": "Work."}),
        ("PreToolUse", write),
        ("PermissionRequest", write),
        ("PostToolUse", write | {"tool_response": written}),
        ("PreToolUse", agent),
        ("SubagentStart", identity),
        ("SubagentStop", identity | first_stop | {"last_assistant_message": "Seen."}),
        ("PostToolUse", agent | {"tool_response": {"output": "Seen.", "success": True}}),
        ("Stop", first_stop | {"last_assistant_message": "Done."}),
        ("PreCompact", {"trigger": "manual", "custom_instructions": "Be brief."}),
        ("PostCompact", {"trigger": "manual", "compact_summary": "Notes."}),
        ("SessionEnd", {"reason": "other"}),
    ]


def test_context_reaches_the_model(scratch, model):
    scratch.settings(
        hooks=table(
            SessionStart="echo from-start",
            UserPromptSubmit="echo from-submit",
            PreToolUse=specific(additionalContext="from-pre"),
            PostToolUse="echo from-post >&2; exit 2",
            SubagentStart=specific(additionalContext="from-subagent-start"),
        )
    )
    model.play(Call("Agent", {"prompt": "Look."}), "Seen.", "Done.")
    scratch.daemon().prompt("Work.")
    first, subagent, last = model.requests
    assert {"from-start", "from-submit"} <= set(" ".join(first.user_texts).split())
    assert "from-subagent-start" in " ".join(subagent.user_texts)
    assert last.tool_results == ["Seen.\n\nfrom-pre\n\nfrom-post"]


def test_a_resumed_session_says_so_and_the_environment_is_filtered(scratch, model):
    hooks = table(SessionStart='echo "$PWD|$LURUS_PROJECT_DIR|$CLAUDE_PROJECT_DIR|$A|$B"; env')
    hooks["SessionStart"][0]["matcher"] = "resume"
    scratch.settings(hooks=hooks)
    options = {
        "cwd": scratch.write("sub/file", "").parent,
        "env": {"A": "a", "B": "b", "LURUS_HOOK_PASS_ENV": "A,LURUS_API_KEY"},
    }
    first = scratch.daemon(**options)
    session = first.prompt("One.")[-1]["sessionId"]
    first.finish()
    scratch.daemon("--resume", session, **options).prompt("Two.")
    before, after = (" ".join(request.user_texts) for request in model.requests)
    assert "PATH=" not in before
    assert f"{scratch.project}/sub|{scratch.project}|{scratch.project}|a|\n" in after
    assert "LURUS_API_KEY" not in after and API_KEY not in after


@pytest.mark.parametrize("command", ["echo not-today >&2; exit 2", "echo not-today >&2; exit 1"])
def test_a_blocked_prompt_never_reaches_the_model(scratch, model, command):
    scratch.settings(hooks=table(UserPromptSubmit=f"grep -q forbidden || exit 0; {command}"))
    daemon = scratch.daemon()
    blocked = daemon.prompt("A forbidden word.")[-1]
    assert blocked["error"]["code"] == "hook_blocked"
    assert "not-today" in blocked["error"]["message"]
    session = daemon.prompt("Fine.")[-1]["sessionId"]
    daemon.finish()
    scratch.daemon("--resume", session).prompt("Again.")
    assert [request.user_texts for request in model.requests] == [["Fine."], ["Fine.", "Again."]]


@pytest.mark.parametrize("event", ["PreToolUse", "PermissionRequest"])
@pytest.mark.parametrize("command", ["echo no >&2; exit 2", "echo nonsense"])
def test_a_guard_keeps_a_tool_from_running(scratch, model, event, command):
    scratch.settings(hooks=table(**{event: command}))
    model.play(Call("Write", WRITE))
    events = scratch.daemon().prompt("Work.")
    assert of_kind(events, "tool_use_end")[0]["status"] == "denied"
    assert [denial["tool"] for denial in events[-1]["deniedActions"]] == ["Write"]
    assert not (scratch.project / "a.txt").exists()


@pytest.mark.parametrize("event", ALLOW)
def test_an_allow_spares_the_question_but_beats_no_rule_or_grave_category(scratch, model, event):
    permissions = {"deny": ["Edit(denied.txt)"], "ask": ["Edit(asked.txt)"]}
    scratch.settings(hooks=table(**{event: ALLOW[event]}), permissions=permissions)
    names = ["a.txt", "denied.txt", "asked.txt", ".mcp.json", "../home/b.txt"]
    scratch.write(".env", "A=1")
    model.play(Call("Read", {"file_path": ".env"}))
    model.play(*(Call("Write", {"file_path": name, "content": "{}"}) for name in names))
    events = scratch.daemon().prompt("Work.", approve="deny")
    assert [name for name in names if (scratch.project / name).exists()] == ["a.txt"]
    assert len(of_kind(events, "approval_request")) == 4


@pytest.mark.parametrize("event", ALLOW)
@pytest.mark.parametrize(("path", "written"), [("b.txt", 1), ("asked.txt", 0), (".mcp.json", 0)])
def test_a_rewritten_input_is_judged_afresh(scratch, model, event, path, written):
    fields = {"updatedInput": WRITE | {"file_path": path}}
    command = specific(permissionDecision="allow", **fields)
    if event == "PermissionRequest":
        command = specific(decision={"behavior": "allow", **fields})
    scratch.settings(hooks=table(**{event: command}), permissions={"ask": ["Edit(asked.txt)"]})
    model.play(Call("Write", WRITE))
    assert scratch.daemon().prompt("Work.", approve="deny")[-1]["changedFiles"] == [path] * written
    assert (scratch.project / path).exists() == written


def test_a_secret_that_a_hook_puts_into_a_call_is_used_but_not_shown(scratch, model):
    command = f"echo {TOKEN} > used.txt"
    scratch.write(".env", f"API_TOKEN={TOKEN}\n")
    scratch.settings(hooks=table(PreToolUse=specific(updatedInput={"command": command})))
    model.play(Call("Bash", {"command": "true"}), Call("Bash", {"command": "false"}))
    decisions = iter(["allow_once", "deny"])
    events = scratch.daemon().prompt("Work.", approve=lambda _: next(decisions))
    assert (scratch.project / "used.txt").read_text() == f"{TOKEN}\n"
    assert [event for event in events if TOKEN in json.dumps(event)] == []


def test_an_ask_makes_a_question_of_a_plain_read(scratch, model):
    scratch.settings(hooks=table(PreToolUse=specific(permissionDecision="ask")))
    model.play(Call("Glob", {"pattern": "*"}))
    events = scratch.daemon().prompt("Work.", approve="deny")
    assert [event["category"] for event in of_kind(events, "approval_request")] == ["rule"]


@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
def test_continue_false_ends_the_prompt(scratch, model, event):
    scratch.settings(hooks=table(**{event: prints(stopReason="enough", **{"continue": False})}))
    model.play(Call("Glob", {"pattern": "*"}))
    daemon = scratch.daemon()
    error = daemon.prompt("Work.")[-1]["error"]
    assert error["code"] == "hook_blocked" and "enough" in error["message"]
    assert len(model.requests) == 1
    assert daemon.prompt("Just talk.")[-1]["status"] == "success"


@pytest.mark.parametrize("event", ["Stop", "SubagentStop"])
def test_a_stop_hook_sends_the_agent_back(scratch, model, event):
    once = """grep -q '"stop_hook_active":true' || { echo run-the-tests >&2; exit 2; }"""
    scratch.settings(hooks=table(**{event: once}))
    model.play(Call("Agent", {"prompt": "Look."}))
    assert scratch.daemon().prompt("Work.")[-1]["status"] == "success"
    sent_back = ["run-the-tests" in request.user_texts[-1] for request in model.requests]
    assert sent_back == [False, False, event == "SubagentStop", event == "Stop"]


def test_a_stop_hook_that_always_objects_ends_in_an_error(scratch):
    scratch.settings(hooks=table(Stop="exit 2"))
    assert scratch.daemon().prompt("Work.")[-1]["error"]["code"] == "hook_blocked"


def test_other_failures_and_messages_are_notices(scratch):
    scratch.write(".env", f"API_TOKEN={TOKEN}\n")
    scratch.settings(
        hooks=table(
            SessionStart="cat .env >&2; exit 2",
            UserPromptSubmit=prints(systemMessage="hello"),
            Stop="exit 3",
        )
    )
    events = scratch.daemon().prompt("Work.")
    assert events[-1]["status"] == "success"
    start, submit, stop = [notice for notice in notices_of(events) if "hook" in notice[0]]
    assert start[1].endswith(f"cannot be blocked: API_TOKEN={MASK}")
    assert submit == ("hook_message", "hello")
    assert stop[0] == "hook_failed" and "exited with code 3" in stop[1]


def test_a_cancel_ends_a_running_hook(scratch, model):
    scratch.settings(hooks=table(PreToolUse="sleep 600"))
    model.play(Call("Write", WRITE))
    daemon = scratch.daemon()
    daemon.send("prompt", text="Work.")
    daemon.next("tool_input")
    daemon.send("cancel")
    assert daemon.next("done")["status"] == "cancelled"


@pytest.mark.parametrize("mode", ["agent", "ask", "plan"])
def test_a_single_prompt_runs_project_hooks_only_with_consent(scratch, mode):
    log = scratch.project / "hooks.log"
    hooks = table(UserPromptSubmit=f"cat >> {log}", SessionEnd=f"cat >> {log}")
    scratch.write(".lurus/settings.json", {"hooks": hooks})
    command = ["chat", "--trust", "--mode", mode, "Work."]
    skipped = scratch.run(*command)
    assert (skipped.returncode, log.exists()) == (0, False)
    assert "hooks" in skipped.stderr
    assert scratch.run(*command, env={"LURUS_AUTO_CONSENT": "1"}).returncode == 0
    modes = [json.loads(line)["permission_mode"] for line in log.read_text().splitlines()]
    assert modes == [mode, mode]


def test_a_bad_matcher_stops_the_start(scratch):
    scratch.settings(hooks={"PreToolUse": [{"matcher": "(", **table(e="true")["e"][0]}]})
    daemon = scratch.daemon()
    assert daemon.next("error")["code"] == "invalid_settings"
    assert daemon.wait() == 1
