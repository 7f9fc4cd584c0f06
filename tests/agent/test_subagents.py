"""Instructions, skills and subagents, through the daemon."""

import threading

import pytest

from support.daemon import of_kind, said
from support.model_server import Call, HttpError, Reply

WRITE = Call("Write", {"file_path": "a.txt", "content": "text"})


def define(scratch, lines="", name="helper"):
    text = f"---\ndescription: Helps: with {name} work\n{lines}\n---\nYou are the {name}.\n"
    scratch.write(f".claude/agents/{name}.md", text)


def delegate(task="The task.", id="parent", name="helper"):
    return Call("Agent", {"subagent_type": name, "prompt": task}, id)


def ends(events):
    return [(event["status"], event["output"]) for event in of_kind(events, "tool_use_end")]


def test_project_files_reach_the_model_unless_project_config_is_off(scratch, model):
    scratch.write(scratch.state / "AGENTS.md", "user-rule")
    scratch.write("AGENTS.md", "project-rule")
    scratch.write(".agents/skills/a/SKILL.md", "---\ndescription: skill-summary\n---\nskill-body")
    scratch.write(".lurus/agents/broken.md", "no front matter")
    define(scratch)
    events = scratch.daemon().prompt("Work.")
    assert "agent_skipped" in [event["code"] for event in of_kind(events, "system/notice")]
    scratch.daemon("--mode", "ask", "--no-project-config", trust=False).prompt("Work.")
    marks = [
        "user-rule",
        "project-rule",
        "skill-summary",
        "helper work",
        "skill-body",
        "the helper",
    ]
    full, bare = ([m for m in marks if m.encode() in request.raw] for request in model.requests)
    assert (full, bare) == (marks[:4], marks[:1])
    assert "Skill" not in model.requests[1].tools


def test_a_skill_loads_on_demand_and_its_folder_is_readable(scratch, model):
    folder = scratch.home / ".claude/skills/pdf"
    scratch.write(folder / "SKILL.md", "---\nname: pdf\ndescription: For PDFs\n---\nSee forms.md.")
    scratch.write(folder / "forms.md", "Fill them in.")
    scratch.write(scratch.home / ".claude/notes.md", "Private.")
    model.play(
        Call("Skill", {"skill": "pdf"}),
        Call("Read", {"file_path": str(folder / "forms.md")}),
        Call("Bash", {"command": f"cat {folder}/forms.md"}),
        Call("Read", {"file_path": str(folder / "../../notes.md")}),
        Call("Write", {"file_path": str(folder / "new.md"), "content": ""}),
    )
    skill, read, cat, *others = ends(scratch.daemon().prompt("Work.", approve="deny"))
    assert skill[1].endswith(f"{folder}\n\nSee forms.md.")
    assert "Fill them in." in read[1] and "Fill them in." in cat[1]
    assert [status for status, _ in others] == ["denied", "denied"]


def test_a_subagent_has_its_own_context_tools_and_model(scratch, model):
    scratch.write("AGENTS.md", "project-rule")
    define(
        scratch, "tools: Read, Glob, Grep, Agent\ndisallowedTools: Grep\nmodel: openai-chat/other"
    )
    model.play(delegate(), Call("Glob", {"pattern": "*.md"}), WRITE, "Found it.", "Done.")
    events = scratch.daemon().prompt("The parent's request.")
    first, inner, _, _, last = model.requests
    assert (inner.body["model"], last.body["model"]) == ("other", "scripted")
    assert (inner.tools, inner.user_texts) == (["Read", "Glob"], ["The task."])
    assert "You are the helper." in inner.system and "project-rule" in inner.system
    assert (last.tool_results, last.tools) == (["Found it."], first.tools)
    assert not (scratch.project / "a.txt").exists()

    assert said(events) == events[-1]["text"] == "Done."
    [spoken] = of_kind(events, "assistant/subagent_text")
    assert (spoken["text"], spoken["parentToolUseId"]) == ("Found it.", "parent")
    parents = [event.get("parentToolUseId") for event in of_kind(events, "tool_use_end")]
    assert parents == ["parent", "parent", None]
    assert events[-1]["usage"]["totalTokens"] == 5 * 15


def test_a_project_agent_cannot_send_the_key_to_another_provider(scratch, model):
    other = {"api": "openai-chat", "baseUrl": model.base_url, "needsKey": False}
    scratch.settings(providers={"other": other})
    define(scratch, "model: other/model")
    model.play(delegate())
    scratch.daemon().prompt("Work.")
    assert ["authorization" in request.headers for request in model.requests] == [True, False, True]


def test_max_turns_ends_the_subagent_but_not_its_parent(scratch, model):
    define(scratch, "maxTurns: 2")
    model.play(delegate(), Call("Glob", {"pattern": "a"}), Call("Glob", {"pattern": "b"}), "Done.")
    events = scratch.daemon().prompt("Work.")
    status, output = ends(events)[-1]
    assert status == "error" and "max_turns" in output
    assert (events[-1]["status"], events[-1]["text"]) == ("success", "Done.")


@pytest.mark.parametrize(
    ("lines", "call", "replies", "cause"),
    [
        ("", delegate(name="nobody"), [], "general-purpose, Explore, helper"),
        ("model: nowhere/model", delegate(), [], "nowhere"),
        ("", delegate(), [HttpError(400, "bad request")], "bad request"),
    ],
)
def test_a_failure_goes_back_to_the_parent(scratch, model, lines, call, replies, cause):
    define(scratch, lines)
    model.play(call, *replies)
    events = scratch.daemon().prompt("Work.")
    [(status, output)] = ends(events)
    assert status == "error" and cause in output
    assert events[-1]["status"] == "success"
    assert of_kind(events, "error") == []


@pytest.mark.parametrize("decision", ["allow_once", "deny"])
def test_approvals_reach_the_client(scratch, model, decision):
    define(scratch, "permissionMode: bypassPermissions")
    model.play(delegate(), WRITE)
    events = scratch.daemon().prompt("Work.", approve=decision)
    [request] = of_kind(events, "approval_request")
    assert (request["category"], request["parentToolUseId"]) == ("edit", "parent")
    denied = [denial["tool"] for denial in events[-1]["deniedActions"]]
    expected = ([], ["Write"]) if decision == "deny" else (["a.txt"], [])
    assert (events[-1]["changedFiles"], denied) == expected


GUARD = {"PreToolUse": [{"matcher": "Write", "hooks": [{"type": "command", "command": "exit 2"}]}]}


@pytest.mark.parametrize(
    ("mode", "settings"),
    [
        ("ask", {}),
        ("plan", {}),
        ("agent", {"permissions": {"deny": ["Edit(a.txt)"]}}),
        ("agent", {"hooks": GUARD}),
    ],
)
def test_a_subagent_has_no_more_rights_than_its_parent(scratch, model, mode, settings):
    scratch.settings(**settings)
    define(scratch, "tools: Write, ExitPlanMode")
    model.play(delegate(), Call("ExitPlanMode", {"plan": "Write."}), WRITE)
    events = scratch.daemon("--mode", mode).prompt("Work.", approve="allow_once")
    assert [status for status, _ in ends(events)] == ["error", "denied", "success"]
    assert not (scratch.project / "a.txt").exists()


def test_a_rule_denies_one_agent(scratch, model):
    scratch.settings(permissions={"deny": ["Agent(helper)"]})
    define(scratch)
    model.play(delegate(), delegate(id="second", name="general-purpose"))
    assert [status for status, _ in ends(scratch.daemon().prompt("Work."))] == ["denied", "success"]


def test_a_subagent_can_use_mcp_tools(scratch, model, odd):
    scratch.settings(mcpServers={"s": odd()})
    define(scratch, "tools: mcp__s\ndisallowedTools: mcp__s__crash*")
    model.play(delegate(), Call("mcp__s__pid", {}))
    events = scratch.daemon().prompt("Work.", approve="allow_once")
    assert ends(events)[0] == ("success", *odd.heard("start"))
    assert len(model.requests[1].tools) == 6


def test_several_run_at_once(scratch, model):
    define(scratch)
    names = ["a", "b", "c"]
    together = threading.Barrier(len(names), timeout=20)

    def answer(request):
        together.wait()
        return f"Answer to {request.user_texts[0]}"

    model.play(Reply(calls=[delegate(name, name) for name in names]), *[answer] * len(names))
    events = scratch.daemon().prompt("Work.")
    expected = {name: f"Answer to {name}" for name in names}
    spoken = of_kind(events, "assistant/subagent_text")
    assert {event["parentToolUseId"]: event["text"] for event in spoken} == expected
    assert {p.id: p.text for p in model.requests[-1].parts if p.kind == "result"} == expected


def test_a_cancel_closes_a_subagents_approval_and_calls(scratch, model):
    define(scratch)
    model.play(delegate(), WRITE)
    daemon = scratch.daemon()
    daemon.send("prompt", text="Work.")
    daemon.next("approval_request")
    daemon.send("cancel")
    events = daemon.until("done")
    assert of_kind(events, "approval_resolved")[0]["by"] == "cancel"
    assert [status for status, _ in ends(events)] == ["cancelled", "cancelled"]
    assert daemon.prompt("Again.")[-1]["status"] == "success"


def test_the_last_turn_hands_back_what_was_found(scratch, model):
    define(scratch, "maxTurns: 2")
    model.play(delegate(), Call("Glob", {"pattern": "a"}), "It is in a.py.", "Done.")
    events = scratch.daemon().prompt("Work.")
    assert "This is your last turn" in model.requests[2].user_texts[-1]
    report = "The subagent ran out of turns (max_turns). It hands back:\nIt is in a.py."
    assert (ends(events)[-1], events[-1]["status"]) == (("error", report), "success")


def test_a_report_beside_a_last_call_is_not_lost(scratch, model):
    define(scratch)
    found, above = "The fault is in a.py, line 3.", "My report is above."
    work = [Reply(text, calls=[Call("Glob", {"pattern": text})]) for text in ("Looking.", found)]
    model.play(delegate(), *work, "That is all.", work[1], above, work[1], "Done.")
    daemon = scratch.daemon()
    assert daemon.prompt("Work.")[-1]["text"] == f"{found}\n\n{above}"
    assert model.requests[-1].tool_results[0] == f"{found}\n\nThat is all."
    assert daemon.prompt("Again.")[-1]["text"] == "Done."


def test_an_answer_that_only_holds_the_word_above_keeps_its_form(scratch, model):
    daemon = scratch.daemon()
    for answer in ("above", "It is above 5.", "It is above the limit.", '{"a": "See above."}'):
        model.play(Reply("I will look at the limits first.", [Call("Glob", {"pattern": "*"})]))
        model.play(answer)
        assert daemon.prompt("Where?")[-1]["text"] == answer


@pytest.mark.parametrize(
    ("lines", "tools"),
    [
        ("tools: Read, Bash", ["Read", "Bash", "Job"]),
        ("tools: Read, Bash\ndisallowedTools: Job", ["Read", "Bash"]),
        ("tools: Read, Bash\ndisallowedTools: Bash", ["Read"]),
    ],
)
def test_job_comes_with_bash(scratch, model, lines, tools):
    define(scratch, lines)
    model.play(delegate())
    scratch.daemon().prompt("Work.")
    assert model.requests[1].tools == tools
