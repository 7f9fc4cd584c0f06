"""The terminal chat's commands for sessions, work and access, driven in tmux."""

import re
import subprocess
import sys
import threading
import urllib.request

from lurus_server.secrets.masking import MASK
from support.interactive import start_both
from support.model_server import Call, Reply
from support.odd import ODD_SERVER
from support.tmux import IDLE


def do(window, text, *expected, without=None):
    window.enter(text)
    return window.sees(*expected, without=without)


def test_a_command_of_the_users_is_shown_whole_told_masked_and_replayed(chat, scratch, model):
    scratch.write(".env", "API_TOKEN=tok_9fK2mQ7xLp4Zr8Vw1Bn6\n")
    window = chat()
    window.sees(IDLE)
    window.type("!seq 101 112; cat .env; exit 3")
    window.sees("Runs as you, outside the sandbox")
    shown = ("✗ ! seq 101 112; cat .env; exit 3 · exit 3", "│ 101", f"│ API_TOKEN={MASK}")
    do(window, "", *shown, IDLE)
    model.play("Seen.")
    do(window, "![a](b.png)", "Seen.")
    told = "".join(model.requests[0].user_texts)
    assert f"112\nAPI_TOKEN={MASK}" in told and told.endswith("![a](b.png)")
    do(window, "/exit", "exit 0")
    window = chat("--continue")
    window.sees(*shown, "Resumed session", IDLE)
    do(window, "/rewind 1", "Took back prompt 1", "> !seq 101 112")


def test_queued_prompts_run_in_turn_or_return_to_the_draft(chat, model):
    go_on = threading.Event()
    model.play(Reply("Slow", hold=go_on), Reply("Slower", hold=threading.Event()))
    window = chat()
    window.sees(IDLE)
    do(window, "one", "Slow", "Tab queues")
    for text in ("two", "unwanted", "four"):
        window.type(f"{text}\t")
        window.sees(f": {text}")
    window.sees("Next 1: two", "Next 3: four")
    do(window, "/unqueue 2", "> unwanted", "Next 2: four", without="Cancelled")
    window.press("C-u")
    go_on.set()
    window.sees("> two", "Slower", "Next 1: four")
    window.press("C-c")
    assert window.sees("Cancelled.", "> four", without="Next 1").count("Cancelled.") == 1
    assert [request.user_texts[-1] for request in model.requests] == ["one", "two"]


def test_jobs_rules_folders_and_init(chat, scratch, model):
    (scratch.folder / "my lib").mkdir()
    window = chat("--approvals", "sandboxed", "--deny", "Read(a)")
    window.sees(IDLE)
    do(window, "/jobs", "no background jobs")
    model.play(Call("Bash", {"command": "sleep 99", "run_in_background": True}), "Up.")
    do(window, "serve", "· 1 job", IDLE)
    do(window, "/jobs", "1 running sleep 99")
    do(window, "/add-dir '../my lib'", "First stop job 1")
    do(window, "/jobs stop 1", "Job 1 stopped: sleep 99", without="· 1 job")
    do(window, "/add-dir '../my lib'", "my lib counts as the project")
    do(window, "/permissions deny Bash(rm *)", "deny Bash(rm *) (this session)")
    do(window, "/permissions remove Read(a)", "Cannot remove 'Read(a)'")
    do(window, "/permissions", "approvals: sandboxed", "Added folder:")
    model.play(Call("Write", {"file_path": "AGENTS.md", "content": "Run make.\n"}), "Written.")
    do(window, "/init in French", "Written.")
    asked = model.requests[-1].user_texts
    assert any("Write AGENTS.md" in text and text.endswith("in French") for text in asked)


def test_rename_fork_and_search(chat, scratch, model):
    scratch.write("a.txt", "one\ntwo\n")
    daemon = scratch.daemon()
    model.play("It was the cookie.", "Second answer.")
    daemon.prompt("Why?", attachments=[{"type": "file", "path": "a.txt", "startLine": 2}])
    daemon.prompt("And then?")
    daemon.request("session_rename", title="Login")
    daemon.finish()
    window = chat(size=(100, 30))
    window.sees(IDLE)
    do(window, "/resume cake", "No other session holds")
    do(window, "/resume COOKIE", "just now Login · It was the cookie.")
    do(window, "", "> Why? └ a.txt:2-", "Second answer.", "· Login", IDLE)
    do(window, "/rename Cookie bug", "Renamed to: Cookie bug", "· Cookie bug")
    do(window, "/fork", "all the whole conversation", "2 before: And then?")
    do(window, "2", "a copy from before prompt 2", without=IDLE)
    model.play("Other answer.")
    do(window, " Quickly.", "Other answer.")
    assert model.requests[-1].assistant_texts == ["It was the cookie."]
    assert model.requests[-1].user_texts[-1] == "And then? Quickly."
    assert scratch.run("sessions").stdout.count("Cookie bug") == 2


def test_an_unsaved_chat_stores_no_prompt_and_offers_no_resume(chat, scratch, model):
    model.play("First answer.", "Second answer.")
    window = chat("--no-save", "--system-prompt", "Be a poet.")
    window.sees(IDLE)
    do(window, "private", "First answer.", IDLE)
    do(window, "/fork all", "This is a copy.", IDLE)
    do(window, "/clear", "A new session", IDLE)
    do(window, "private too", "Second answer.", IDLE)
    assert "resume" not in do(window, "/exit", "exit 0")
    assert "Be a poet." in model.requests[-1].system
    assert not [p for p in scratch.home.rglob("*") if p.is_file() and b"private" in p.read_bytes()]


def test_a_server_of_this_run_is_logged_in_to_from_the_chat(chat, scratch):
    command = [sys.executable, "-P", ODD_SERVER.with_name("odd_authority.py"), ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as authority:
        try:
            origin = authority.stdout.readline().decode().strip()
            servers = scratch.write("servers.json", {"s": {"url": f"{origin}/mcp"}})
            window = chat("--mcp-config", str(servers))
            window.sees("type `/mcp login s`", IDLE)
            do(window, "/mcp login s", "open this in a browser", "Waiting for the browser")
            [url] = re.findall(r"http://127.0.0.1:\d+/\w+", window.everything())
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()
            window.sees("Logged in to s.", "MCP server s is ready.", IDLE)
            do(window, "/mcp", "s ready")
        finally:
            authority.kill()


def test_the_user_types_to_a_debugger_and_a_menu(chat, scratch, model):
    start_both(scratch, model)
    window = chat("--approvals", "sandboxed")
    window.sees(IDLE)
    do(window, "debug", "· 2 jobs", IDLE)
    do(window, "/jobs type 1 next", "-> print(")
    do(window, "/jobs type 1 p total # @su", "(Pdb) p total # @su 42")
    do(window, "/jobs press 2 sideways", "'sideways' is no key")
    do(window, "/jobs press 2 down down", "«blue»")
    do(window, "/jobs press 2 enter", "Job 2 exited with 0", "You chose blue")
    do(window, "/jobs type 2 more", "Job 2 has ended")
    do(window, "/jobs show 3", "There is no job 3. Jobs: 1, 2.")
    window.press("Up")
    window.sees("> /jobs show 3")
    window.press("Up")
    window.sees("> debug", without="> /jobs")  # what was typed is in no history


def test_a_chat_applies_its_last_worktree_and_names_the_others(chat, scratch):
    window = chat("--apply")
    window.sees(IDLE, "/apply brings")
    window.enter("!touch first")
    window.sees("No output", IDLE)
    (first,) = scratch.state.glob("sessions/*/*.worktree")
    window.enter("/clear")
    window.sees("A new session has begun")
    (second,) = set(scratch.state.glob("sessions/*/*.worktree")) - {first}
    (second / "files/project/by-hand").touch()
    window.enter("/exit")
    window.sees(f"lurus sessions apply {first.stem}", "Wrote by-hand", "exit 0")
    assert {each.name for each in scratch.project.iterdir()} == {".git", "by-hand"}
    window = chat("--apply")
    window.sees(IDLE, "/apply brings")
    window.enter("/exit")
    window.sees("exit 0")
