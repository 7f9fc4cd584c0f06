"""Per-run configuration, commands, plans, titles and jobs through ACP."""

import json
import re
import subprocess
import sys
import urllib.request

import psutil
import pytest

from support.editor import Editors, needs_node_modules
from support.interactive import start_both
from support.model_server import Call
from support.odd import ODD_SERVER

pytestmark = needs_node_modules


@pytest.fixture
def start(scratch):
    with Editors(scratch) as editors:
        yield editors


def next_update(editor, kind):
    editor.until(lambda message: f'"sessionUpdate": "{kind}"' in json.dumps(message))
    return editor.updates(kind)[-1]


def test_flags_and_meta_configure_a_session_and_survive_a_load(start, scratch, model):
    note = scratch.write(scratch.home / "elsewhere/note.txt", "far away")
    editor = start("--deny", "Bash", "--append-system-prompt", "By flag.")
    own = {"builtinTools": ["Bash", "Read", "Write"], "settings": {"effort": "low"}}
    meta = {"systemPrompt": "By meta.", "lurus": own}
    session = editor.new(_meta=meta, additionalDirectories=[str(note.parent)])
    assert editor.prompt(session) == "end_turn"
    editor.close()
    later = start("--approvals", "sandboxed")
    later.open("session/load", sessionId=session)
    model.play(Call("Write", {"file_path": str(note.with_name("new")), "content": ""}))
    assert later.prompt(session) == "end_turn" and note.with_name("new").exists()
    for request in model.requests:
        assert sorted(request.tools) == ["Read", "Write"]
        assert request.system.startswith("By meta.") and "By flag." in request.system
    assert not (scratch.state / "settings.json").exists()


def test_system_prompts_and_bad_meta(start, model):
    editor = start()
    blocks = [{"type": "text", "text": "Be brief."}]
    for given, is_first in [
        ({"systemPrompt": {"mode": "override", "content": blocks}}, True),
        ({"systemPrompt": {"mode": "append", "content": blocks}}, False),
        ({"_meta": {"systemPrompt": {"append": "Be brief."}}}, False),
    ]:
        assert editor.prompt(editor.new(**given)) == "end_turn"
        assert (model.requests[-1].system.index("Be brief.") == 0) == is_first
    assert editor.open(systemPrompt={"mode": "other", "content": blocks})["code"] == -32602
    for bad in ({"trust": True}, {"settings": 1}, {"save": "no"}, {"builtinTools": 1}):
        assert editor.open(_meta={"lurus": bad})["code"] == -32602


def test_no_save_works_in_a_project_that_needs_trust(start, scratch, model):
    editor = start("--no-save", trust=False)
    session = editor.new()
    assert editor.prompt(session, "A secret plan", "allow_once") == "end_turn"
    assert editor.prompt(session, "More") == "end_turn"
    assert "A secret plan" in model.requests[-1].user_texts[0]
    assert editor.call("session/list")["sessions"] == []
    assert editor.call("session/delete", sessionId=editor.new()) == {}
    assert editor.close() == 0 and not list(scratch.home.rglob("*.jsonl"))


def test_an_unsaved_session_says_that_it_died_with_the_daemon(start, model):
    editor = start()
    session = editor.new(_meta={"lurus": {"save": False}})
    model.play(Call("Bash", {"command": "touch a"}))
    id_ = editor.begin(session)
    editor.asked()
    psutil.Process(editor.process.pid).children()[0].kill()
    editor.response(id_)
    assert "Start a new one" in editor.prompt(session)["message"]


def test_a_chosen_id_is_used_once(scratch):
    daemon, id_ = scratch.daemon("--no-session"), "0" * 8 + "-0000" * 3 + "-" + "0" * 12
    assert daemon.request("session_start", newSessionId=id_)["sessionId"] == id_
    for more in ({}, {"save": False}, {"resumeLatest": True}, {"newSessionId": "../a"}):
        refused = daemon.request("session_start", **{"newSessionId": id_, **more})
        assert refused["code"] == "invalid_request"


def test_plans_titles_and_attachments_live_and_after_a_load(start, model):
    model.play(Call("TodoWrite", {"todos": [{"content": "Look", "status": "in_progress"}]}))
    plan = [{"content": "Look", "status": "in_progress", "priority": "medium"}]
    editor = start()
    text = {"type": "text", "text": "Fix it"}
    log = {"type": "resource", "resource": {"uri": "log:1", "text": "failed"}}
    image = {"type": "image", "mimeType": "image/gif", "data": "R0lGODlh"}
    session = editor.new()
    assert editor.prompt(session, [text, log, image]) == "end_turn"
    assert (editor.updates("plan")[-1]["entries"], editor.updates("tool_call")) == (plan, [])
    assert editor.updates("session_info_update")[-1]["title"] == "Fix it `log:1`"
    assert editor.prompt(session, "/rename Mine") == "end_turn"
    assert editor.updates("session_info_update")[-1]["title"] == "Mine"
    assert editor.call("session/set_title", sessionId=session, title="A\nb") == {"title": "A b"}
    editor.close()
    later = start()
    later.open("session/load", sessionId=session)
    next_update(later, "available_commands_update")
    assert later.said("user_message_chunk") == "Fix it `log:1`\n[Attached: image/gif]"
    assert later.updates("session_info_update")[-1]["title"] == "A b"
    assert later.updates("plan")[-1]["entries"] == plan


def test_commands_are_announced_once_trusted_and_run(start, scratch, model):
    head = "---\ndescription: Sorts\nargument-hint: NUMBER\n---\n"
    scratch.write(".lurus/commands/triage.md", f"{head}Sort issue $ARGUMENTS")
    editor = start(trust=False)
    session = editor.new()
    before = next_update(editor, "available_commands_update")["availableCommands"]
    assert [c["name"] for c in before] == [
        "apply",
        "compact",
        "context",
        "jobs",
        "mcp-login",
        "model",
        "rename",
        "rewind",
        "trust",
        "undo",
    ]
    assert editor.prompt(session, "/triage 7", "allow_once") == "end_turn"
    assert model.requests[-1].user_texts[-1] == "Sort issue 7"
    triage = {"name": "triage", "description": "Sorts", "input": {"hint": "NUMBER"}}
    assert triage in editor.updates("available_commands_update")[-1]["availableCommands"]
    assert editor.prompt(session, "/context") == "end_turn"
    assert "tokens are in use" in editor.said() and "  Sort issue 7\n" in editor.said()
    assert editor.prompt(session, "/compact") == "end_turn"
    assert editor.updates("tool_call")[-1]["title"] == "Compact the conversation"


def test_a_worktree_is_applied_by_a_command_that_hides_the_users(start, scratch, model):
    scratch.write(".lurus/commands/apply.md", "OUR WAY")
    model.play(Call("Write", {"file_path": "b.txt", "content": "b"}))
    editor = start("--approvals", "sandboxed")
    session = editor.new(_meta={"lurus": {"worktree": True}})
    next_update(editor, "available_commands_update")
    assert editor.prompt(session) == "end_turn" and not (scratch.project / "b.txt").exists()
    assert editor.prompt(session, "/apply") == "end_turn"
    assert (scratch.project / "b.txt").read_text() == "b"
    assert "apply is built in" in editor.said() and "Applied to" in editor.said()


def test_a_literal_prompt_runs_no_built_in_command(start, model):
    editor = start("--literal")
    assert editor.prompt(editor.new(), "/rename Theirs") == "end_turn"
    assert model.requests[0].user_texts == ["/rename Theirs"]


def test_a_job_is_a_call_that_outlives_its_prompt(start, model):
    model.play(Call("Bash", {"command": "sleep 600", "run_in_background": True}))
    editor = start("--approvals", "sandboxed")
    session = editor.new()
    assert editor.prompt(session) == "end_turn"
    job = editor.updates("tool_call")[-1]
    assert (job["title"], job["status"]) == ("Job 1 (running): sleep 600", "in_progress")
    assert editor.prompt(session, "/jobs stop 1") == "end_turn"
    (end,) = (u for u in editor.updates("tool_call_update") if u["toolCallId"] == job["toolCallId"])
    assert end["status"] == "completed" and editor.said().endswith("Job 1 (stopped): sleep 600")
    assert editor.prompt(session, "/jobs kill")["code"] == -32602


def test_a_jobs_screen_is_a_block_of_code(start, scratch, model):
    start_both(scratch, model)
    editor = start("--approvals", "sandboxed")
    session = editor.new()
    editor.prompt(session)

    def shown(command):
        assert editor.prompt(session, command) == "end_turn"
        return editor.updates("agent_message_chunk")[-1]["content"]["text"].strip()

    assert shown("/jobs show 1").endswith("\n-> total = 6 * 7\n(Pdb)\n```")
    assert shown("/jobs type 1 p '`' * 3").endswith("\n'```'\n(Pdb)\n````")
    assert shown("/jobs press 2 down") == "```\nred\n«green»\nblue\n```"
    assert shown("/jobs press 2 enter").endswith("blue\n\n\nYou chose green\n```")
    assert editor.prompt(session, "/jobs press 1 sideways")["code"] == -32602


def test_the_picker_has_chat_models_with_their_details(start, model):
    model.models = ["scripted", "gpt-5", "whisper-1", "text-embedding-3-small"]
    editor = start(env={"LURUS_MODEL": "openai/gpt-5"})
    editor.new()
    options = next_update(editor, "config_option_update")["configOptions"]
    values = {value["name"]: value.get("description") for value in options[1]["options"]}
    assert list(values) == ["openai/gpt-5", "openai/scripted"]
    wanted = r"[\d,]+ tokens · \$[\d.]+ in, \$[\d.]+ out per million · images · effort low, .*"
    assert re.fullmatch(wanted, values["openai/gpt-5"])


def test_an_mcp_login(start, model):
    command = [sys.executable, "-P", ODD_SERVER.with_name("odd_authority.py"), ""]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as authority:
        try:
            url = f"{authority.stdout.readline().strip()}/mcp"
            editor = start()
            session = editor.new(
                mcpServers=[{"type": "http", "name": "s", "url": url, "headers": []}]
            )
            while "Send /mcp-login s" not in editor.said():  # it fails in the background
                assert editor.prompt(session) == "end_turn" and len(model.requests) < 10
            id_ = editor.begin(session, "/mcp-login s")
            said = next_update(editor, "agent_message_chunk")["content"]["text"]
            browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            browser.open(re.search("<(.*)>", said)[1]).close()
            assert editor.response(id_)["stopReason"] == "end_turn"
            model.play(Call("mcp__s__whoami", {}))
            assert editor.prompt(session, "Who?", "allow_once") == "end_turn"
            assert "You are" in model.requests[-1].parts[-1].text
        finally:
            authority.kill()
