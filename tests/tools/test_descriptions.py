"""What the daemon tells clients about each call, live and in history."""

import json
import re

from lurus_server.tools.catalog import BUILT_IN
from support.daemon import of_kind
from support.model_server import Call, Reply
from support.schema import ROOT

PATCH = (
    "*** Begin Patch\n*** Add File: new.txt\n+x\n"
    "*** Update File: a.txt\n*** Move to: b.txt\n*** End Patch"
)


def described(events):
    return [(e["kind"], e["title"], e["paths"]) for e in of_kind(events, "tool_input")]


def test_each_call_is_described_alike_live_and_in_history(scratch, model):
    root, home = scratch.project, scratch.home
    cases = [
        (Call("Read", {"file_path": f"{root}/a.txt"}), "read", "Read a.txt", [f"{root}/a.txt"]),
        (Call("Read", {"path": "src/../b"}), "read", "Read src/../b", [f"{root}/b"]),
        (Call("Read", {"file_path": "~/c"}), "read", "Read ~/c", [f"{home}/c"]),
        (Call("Read", {"file_path": "$TMPDIR/d"}), "read", "Read $TMPDIR/d", []),
        (Call("Write", {"content": "x", "file_path": "e"}), "edit", "Write e", [f"{root}/e"]),
        (Call("Grep", {"path": "src", "pattern": "x+"}), "search", "Grep x+", [f"{root}/src"]),
        (Call("Glob", {"pattern": "*.py"}), "search", "Glob *.py", []),
        (Call("Bash", {"cmd": "ls\npwd", "workdir": "src"}), "command", "Bash (in src) ls pwd", []),
        (Call("Job", {"id": 1, "stop": True}), "other", "Job stop 1", []),
        (Call("WebFetch", {"url": "no-address"}), "fetch", "WebFetch no-address", []),
        (Call("Agent", {"prompt": "Go", "subagent_type": "No"}), "agent", "Agent No Go", []),
        (
            Call("apply_patch", {"input": PATCH}),
            "edit",
            "apply_patch new.txt a.txt b.txt",
            [f"{root}/new.txt", f"{root}/a.txt", f"{root}/b.txt"],
        ),
        (Call("apply_patch", {"input": "*** Add File: f"}), "edit", "apply_patch f", [f"{root}/f"]),
        (Call("McpCall", {"name": "mcp__a__b", "arguments": {}}), "other", "mcp__a__b", []),
        (Call("Unknown", {"n": 1, "what": "it"}), "other", "Unknown it", []),
        (Call("Edit", {"file_path": ["g"]}), "edit", "Edit", []),
        (Call("Read", {"file_path": "h\0"}), "read", "Read h\0", []),
        (Call("Read", {"file_path": "i" * 5000}), "read", f"Read {'i' * 994}…", []),
    ]  # fmt: skip
    model.play(Reply(calls=[case[0] for case in cases]), "done")
    daemon = scratch.daemon("--mode", "ask")
    live = daemon.prompt("go", approve="deny") + daemon.prompt("echo hi", shell=True)
    assert described(live) == [*(case[1:] for case in cases), ("command", "Bash echo hi", [])]
    assert described(daemon.request("session_history")["events"]) == described(live)


def test_history_names_the_folder_that_each_prompt_worked_in(scratch, model):
    (other := scratch.project / "other").mkdir()
    model.play(*[Call("Read", {"file_path": "a"}), "done"] * 2)
    daemon = scratch.daemon()
    session = daemon.prompt("go")[-1]["sessionId"]
    daemon.finish()
    daemon = scratch.daemon()
    daemon.request("session_start", resume=session, cwd=str(other))
    daemon.prompt("again", sessionId=session)
    history = daemon.request("session_history", sessionId=session)["events"]
    paths = [paths for _, _, paths in described(history)]
    assert paths == [[f"{scratch.project}/a"], [f"{other}/a"]]


def test_the_title_of_the_users_command_is_masked(scratch, model):
    secret = "hunter2-8f3kq0zl5v"
    (scratch.project / ".env").write_text(f"PASSWORD={secret}\n")
    daemon = scratch.daemon()
    [event] = of_kind(daemon.prompt(f"true {secret}", shell=True), "tool_input")
    assert event["title"].startswith("Bash true ") and secret not in json.dumps(event)


def test_a_file_that_a_clients_tool_writes_is_the_prompts_change(scratch, model):
    model.play(Call("generate", {}), "done")
    daemon = scratch.daemon()
    daemon.request(
        "tools_update", tools=[{"name": "generate", "description": "d", "inputSchema": {}}]
    )
    daemon.send("prompt", text="go")
    request = daemon.next("client_tool_request")
    (scratch.project / "made.txt").write_text("x")
    daemon.send("client_tool_response", requestId=request["requestId"], output="ok")
    assert daemon.next("done")["changedFiles"] == ["made.txt"]


def test_a_change_comes_in_runs_of_lines_wherever_there_is_a_diff(scratch, model):
    path = scratch.project / "a b.txt"
    path.write_text("same\n-- old\nend")
    edit = {"file_path": "a b.txt", "old_string": "-- old", "new_string": "++ one\n@@ two"}
    model.play(Call("Edit", edit), "done")
    daemon = scratch.daemon()
    live = daemon.prompt("go", approve="allow_once")
    runs = [
        {"kind": "context", "oldLine": 1, "newLine": 1, "text": "same\n"},
        {"kind": "removed", "oldLine": 2, "newLine": 2, "text": "-- old\n"},
        {"kind": "added", "oldLine": 3, "newLine": 2, "text": "++ one\n@@ two\n"},
        {"kind": "context", "oldLine": 3, "newLine": 4, "text": "end"},
    ]
    change = {"path": str(path), "created": False, "added": 2, "removed": 1, "hunks": [runs]}
    [asked], [ended] = of_kind(live, "approval_request"), of_kind(live, "tool_use_end")
    [replayed] = of_kind(daemon.request("session_history")["events"], "tool_use_end")
    assert asked["kind"] == "edit"
    assert asked["changes"] == ended["changes"] == replayed["changes"] == [change]
    assert daemon.request("diff", changes=True)["changes"] == [change | {"path": "a b.txt"}]


def test_roles_and_bodies(scratch, model):
    calls = [
        Call("TodoWrite", {"todos": []}),
        Call("ExitPlanMode", {"plan": "One.\nTwo."}),
        Call("AskUser", {"question": "Which?"}),
        Call("Job", {"id": 1}),
        Call("Bash", {"command": "ls\npwd"}),
        Call("Read", {"file_path": "a"}),
    ]
    model.play(Reply(calls=calls), "done")
    events = scratch.daemon("--mode", "ask").prompt("go", approve="deny")
    assert [(e.get("role"), e.get("body")) for e in of_kind(events, "tool_input")] == [
        ("todos", None),
        ("plan", "One.\nTwo."),
        ("question", "Which?"),
        ("job", None),
        (None, "ls\npwd"),
        (None, None),
    ]


def test_no_client_names_a_built_in_tool():
    names = "|".join([*BUILT_IN, "Recall", "McpSearch", "McpCall", "mcp__"])
    literal = re.compile(rf"""(["'])({names})\1""")
    folders = ("lurus", "github-action", "typescript/src", "vscode/src", "vscode/webview")
    sources = [
        path
        for folder in folders
        for path in (ROOT / "clients" / folder).rglob("*")
        if path.suffix in (".py", ".ts")
    ]
    found = [
        line.strip()
        for path in sources
        for line in path.read_text().splitlines()
        if literal.search(line)
    ]
    assert len(sources) > 50
    assert found == ['label: "Agent",']  # the mode of that name, in VS Code's picker
