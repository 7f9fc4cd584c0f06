"""The rules and hooks in `.claude/settings.json`, and the hooks that are written for it."""

import json

import pytest

from support.daemon import of_kind
from support.model_server import Call

CONSENT = {"LURUS_AUTO_CONSENT": "1"}
WRITE = Call("Write", {"file_path": "a.txt", "content": "text"})


def notices_of(daemon):
    return "\n".join(event["message"] for event in of_kind(daemon.events, "system/notice"))


def hook(command, matcher="", **fields):
    return {"matcher": matcher, "hooks": [{"type": "command", "command": command, **fields}]}


def settings(scratch, **content):
    scratch.write(".claude/settings.json", content)


def bash(command):
    return Call("Bash", {"command": command})


def statuses(events):
    return [event["status"] for event in of_kind(events, "tool_use_end")]


def test_deny_and_ask_hold_at_once_and_the_rest_after_consent(scratch, model):
    rules = {"deny": ["Read(./plan.md)", "NotebookEdit"], "allow": ["Write"]}
    settings(scratch, permissions=rules, hooks={"Stop": [hook("touch stopped")]})
    scratch.write(".claude/settings.local.json", {"permissions": {"ask": ["Read(notes.md)"]}})
    scratch.write(scratch.home / ".claude/settings.json", {"permissions": {"deny": ["Read(c.md)"]}})
    for name in ("plan.md", "notes.md", "c.md"):
        scratch.write(name, "UNWANTED")
    reads = [Call("Read", {"file_path": name}) for name in ("plan.md", "notes.md", "c.md")]
    for consent, last in (("deny", "denied"), ("allow_once", "success")):
        model.play(*reads, WRITE, "Done.")
        events = scratch.daemon().prompt(
            "Work.",
            approve=lambda asked, c=consent: c if asked["category"] == "consent" else "deny",
        )
        assert statuses(events) == ["denied"] * 3 + [last]
        assert (scratch.project / "stopped").exists() == (last == "success")
        assert b"UNWANTED" not in model.requests[-1].raw


def test_a_stored_consent_holds_and_covers_no_more(scratch, model):
    scratch.write(".lurus/settings.json", {"hooks": {"Stop": [hook("touch ours")]}})
    scratch.run("trust", "--yes", "--consent", "hooks")
    settings(scratch, hooks={"Stop": [hook("touch theirs")]})
    assert "hooks in .claude/settings.json for lack" in scratch.run("chat", "Go.").stderr
    assert [(scratch.project / name).exists() for name in ("ours", "theirs")] == [True, False]
    scratch.run("trust", "--yes", "--consent", "hooks")
    assert scratch.run("chat", "Go.", "--quiet").stderr == ""
    assert (scratch.project / "theirs").exists()


def test_what_cannot_be_honoured_is_named_and_spoils_nothing(scratch, model):
    hooks = {
        "Setup": [hook("true")],
        "Later": [hook("true")],
        "PreToolUse": [hook("true", "(")],
        "Stop": [
            {"hooks": [{"type": "prompt", "prompt": "Done?"}]},
            hook("dir", shell="powershell"),
            hook("touch", args=["${CLAUDE_PROJECT_DIR}/a $b"], statusMessage="Tidying") | {"x": 1},
        ],
    }
    settings(scratch, env={}, hooks=hooks, permissions={"defaultMode": "plan", "deny": ["Bash("]})
    daemon = scratch.daemon(env=CONSENT)
    assert daemon.prompt("Work.")[-1]["status"] == "success"
    named = ["Setup", "Later", "bad regex", "`prompt`", "not bash", "env", "defaultMode", "Bash("]
    assert [each for each in named if each not in notices_of(daemon)] == []
    assert (scratch.project / "a $b").exists()
    assert [each["label"] for each in of_kind(daemon.events, "system/progress")] == ["Tidying"]


@pytest.mark.parametrize(("text", "code"), [('{"permissions": {"deny": [],}}', 1), ("{env", 0)])
def test_a_broken_file_stops_the_run_only_if_it_may_forbid_something(scratch, model, text, code):
    scratch.write(".claude/settings.json", text)
    finished = scratch.run("chat", "--trust", "Go.")
    assert finished.returncode == code and ".claude/settings.json" in finished.stderr


def test_the_model_cannot_give_itself_hooks(scratch, model):
    model.play(Call("Write", {"file_path": ".claude/settings.local.json", "content": "{}"}), "Ok.")
    done = scratch.daemon().prompt("Work.", approve="deny")[-1]
    assert [denial["category"] for denial in done["deniedActions"]] == ["protected"]


def test_conditions_and_the_shapes_of_results(scratch, model):
    hooks = {
        "PostToolUse": [
            hook("cat >> log", **{"if": "Bash(echo *)"}),
            hook("cat >> log ", "Edit|Write", **{"if": "Edit(*.txt)"}),
        ],
        "PostToolUseFailure": [hook("cat >> log")],
    }
    settings(scratch, hooks=hooks)
    other = Call("Write", {"file_path": "a.py", "content": ""})
    missing = Call("Read", {"file_path": "gone"})
    model.play(bash("true && echo hi"), bash("true"), WRITE, other, bash("exit 3"), missing, "Ok.")
    scratch.daemon(env=CONSENT).prompt("Work.", approve="allow_once")
    lines = (scratch.project / "log").read_text().splitlines()
    echoed, written, exited, unread = map(json.loads, lines)
    assert echoed["tool_response"]["stdout"].strip() == "hi"
    path = str(scratch.project / "a.txt")
    assert written["tool_input"]["file_path"] == written["tool_response"]["filePath"] == path
    assert "3" in exited["error"] and "gone" in unread["error"]


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("echo checked", "success"),
        ("exit 1", "success"),
        ("exit 2", "denied"),
        ("no-such-program", "denied"),
        ("""echo checked; echo '{"decision": "block"}'""", "denied"),
    ],
)
def test_a_guard_may_log_and_warn(scratch, model, command, status):
    settings(scratch, hooks={"PreToolUse": [hook(command)]})
    model.play(WRITE, "Done.")
    assert statuses(scratch.daemon(env=CONSENT).prompt("Go.", approve="allow_once")) == [status]


def test_an_async_hook_holds_nothing_up_and_is_heard_later(scratch, model):
    waits = "until [ -e a.txt ]; do sleep 0.02; done; echo LATE >&2; exit 2"
    ends = "sleep 0.3; touch ended"
    hooks = {"UserPromptSubmit": [hook(waits, **{"async": True})]}
    settings(scratch, hooks=hooks | {"Stop": [hook(ends, **{"async": True})]})
    model.play(WRITE)
    model.script = lambda request: (
        "Done." if "LATE" in "".join(request.user_texts) else bash(f"echo {len(model.requests)}")
    )
    daemon = scratch.daemon(env=CONSENT)
    assert daemon.prompt("Work.", approve="allow_once")[-1]["status"] == "success"
    assert "LATE" in "".join(model.requests[-1].user_texts)
    assert daemon.finish() == 0 and (scratch.project / "ended").exists()


def test_a_person_is_notified_of_a_question_that_waits(scratch, model):
    command = """grep -q 'a.txt' && echo '{"systemMessage": "Ring."}'"""
    settings(scratch, hooks={"Notification": [hook(command, "permission_prompt")]})
    model.play(WRITE, "Done.")
    daemon = scratch.daemon(env=CONSENT)
    daemon.send("prompt", text="Work.")
    request = daemon.next("approval_request")
    assert daemon.next("system/notice")["message"] == "Ring."
    daemon.answer(request, "allow_once")
    assert daemon.next("done")["status"] == "success"


def test_only_a_start_hook_that_asks_runs_after_a_compaction(scratch, model):
    settings(scratch, hooks={"SessionStart": [hook("echo FIRST"), hook("echo AGAIN", "compact")]})
    daemon = scratch.daemon(env=CONSENT)
    daemon.prompt("Work.")
    daemon.request("compact")
    daemon.prompt("More.")
    first, last = ("".join(model.requests[n].user_texts) for n in (0, -1))
    assert ("FIRST" in first, "AGAIN" in first) == (True, False)
    assert ("FIRST" in last, "AGAIN" in last) == (False, True)


def test_rules_for_skills_agents_and_hosts(scratch, model):
    scratch.write(".claude/skills/ship/SKILL.md", "Ship.")
    deny = ["Skill(ship *)", "Task(Explore)", "WebFetch(domain:127.0.0.1)"]
    settings(scratch, permissions={"deny": deny})
    model.play(
        Call("Skill", {"skill": "ship"}),
        Call("Agent", {"subagent_type": "Explore", "prompt": "Look."}),
        Call("WebFetch", {"url": scratch.env["LURUS_BASE_URL"]}),
        "Done.",
    )
    denials = scratch.daemon().prompt("Work.")[-1]["deniedActions"]
    assert [denial["reason"].split(" forbids")[0] for denial in denials] == [
        f"The rule {rule}" for rule in ("Skill(ship *)", "Agent(Explore)", deny[2])
    ]


def test_a_formatter_and_nested_instructions_follow_a_patch(scratch, model):
    settings(scratch, hooks={"PostToolUse": [hook("cat >> log", "Edit|MultiEdit|Write")]})
    scratch.write("web/AGENTS.md", "WEB")
    patch = "*** Begin Patch\n*** Add File: web/a.js\n+a\n*** End Patch"
    model.play(Call("apply_patch", {"input": patch}), "Done.")
    daemon = scratch.daemon(env=CONSENT | {"LURUS_MODEL": "openai-chat/gpt-5"})
    daemon.prompt("Work.", approve="allow_once")
    seen = json.loads((scratch.project / "log").read_text())
    assert seen["tool_input"]["file_path"] == str(scratch.project / "web/a.js")
    assert "WEB" in model.requests[-1].user_texts[-1]
