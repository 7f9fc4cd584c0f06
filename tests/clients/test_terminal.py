"""The terminal chat, driven in tmux. Every wait is for something on the screen."""

import json
import re
import stat
import threading

import pytest

from support.model_server import Call, HttpError, Reply
from support.processes import is_alive
from support.scratch import API_KEY
from support.tmux import IDLE, READY


def edit(old, new):
    return Call("Edit", {"file_path": "calc.py", "old_string": old, "new_string": new})


def bash(command):
    return Call("Bash", {"command": command})


def test_a_first_run_leads_through_login_trust_and_consent(chat, scratch, model):
    scratch.write(".lurus/settings.json", {"effort": "low"})
    unset = dict.fromkeys(("LURUS_MODEL", "LURUS_BASE_URL", "LURUS_API_KEY"))
    window = chat(trust=False, hurried=True, **unset)
    assert re.search(r"local +needs no account", window.sees("Welcome", "Provider"))
    for question, answer in [
        ("Provider", "openai-chat"),
        ("Address", model.base_url),
        ("API key", API_KEY),
        ("Default model", "scripted"),
    ]:
        window.sees(question)
        window.enter(answer)
    window.answer("a", "Trust it until it is revoked")
    window.answer("a", "Use the project's settings?", '"effort"')
    window.sees(IDLE, "openai-chat/scripted (low) · agent · context 0% · $0.00")
    model.play("Hello there.")
    window.enter("hi")
    window.sees("Hello there.", IDLE, "cost unknown")
    assert API_KEY not in window.everything()
    assert model.requests[0].headers["authorization"] == f"Bearer {API_KEY}"
    assert scratch.run("doctor").returncode == 0


def test_a_project_that_is_not_trusted_ends_the_chat(chat):
    window = chat(trust=False)
    window.answer("n", "Trust ")
    window.sees("[not_trusted]", "exit 1")


def test_an_edit_is_approved_rewound_and_the_session_resumed(chat, scratch, model):
    calc = scratch.write("calc.py", "def add(a, b):\n    return a - b\n")
    first = Reply("First **answer**.", usage=(56_000, 5))
    model.play(first, edit("a - b", "a + b"), edit("add", "plus"), "Fixed.")
    window = chat(hurried=True)
    window.sees(IDLE)
    window.enter("one")
    window.sees("First answer.", IDLE)
    window.enter("two")
    window.sees(READY, "2 -     return a - b", "Allow all edits in the project for this session")
    assert re.search(r"\x1b\[32m(\x1b\[49m)?\+ +return a \+ b", window.screen("-e"))
    window.press("s")
    window.sees("Fixed.", "1 + def plus(a, b):", IDLE)
    assert calc.read_text() == "def plus(a, b):\n    return a + b\n"
    assert window.everything().count("-     return a - b") == 1

    window.enter("/diff 2")
    window.enter("/diff 1")
    window.sees("No file was changed.")
    assert window.everything().count("-     return a - b") == 2
    window.enter("/rewind")
    window.sees("→ 2  two", "1  one")
    window.press("Enter")
    window.sees("Restored calc.py", "context 50%")
    assert calc.read_text() == "def add(a, b):\n    return a - b\n"
    window.press("C-u", "C-d")
    command = re.search(r"lurus chat (--resume \S+) --trust", window.sees("exit 0"))[1]

    for flags in (command.split(), ["--continue"]):
        again = chat(*flags)
        assert "Fixed." not in again.sees("> one", "First answer.", IDLE, "context 50%")
        again.press("Up", "Up", "Up", "Up", "Up")
        again.sees("> two")
        again.press("C-c", "C-c", "C-c")
        again.sees("exit 0")
    assert stat.S_IMODE((scratch.state / "history.jsonl").stat().st_mode) == 0o600


def test_one_key_ends_routine_questions_and_a_hook_is_asked_about(chat, scratch, model):
    server = Call("Bash", {"command": "touch a; sleep 600", "run_in_background": True})
    model.play(server, bash("touch b"), "Up.")
    window = chat(hurried=True)
    window.sees(IDLE)
    window.enter("go")
    if "sandboxed commands" not in window.sees(READY):
        pytest.skip("no sandbox works on this machine")
    window.press("e")
    window.sees("Up.", IDLE)
    assert (scratch.project / "b").exists()
    hook = scratch.write("draft", "echo mine").rename(scratch.project / ".git/hooks/pre-push")
    window.answer("y", "Keep the change to .git/hooks/pre-push", "│ echo mine", "Keep it")
    window.sees(IDLE)
    window.press("C-d")
    window.sees("exit 0")
    assert hook.read_text() == "echo mine"


def test_typing_never_answers_an_approval(chat, scratch, model):
    hold = threading.Event()
    model.play(Reply("Wait.", [bash("python -V > made\necho second line")], hold=hold), "Over.")
    window = chat()
    window.sees(IDLE)
    window.enter("go")
    window.sees("Wait.")
    window.type("y")
    window.sees("> y")
    hold.set()
    window.sees("│ echo second line", "2 lines, shown above", "To answer, first send this")
    window.enter("")
    window.sees("Queued: y", READY)
    window.press("Up")  # which fetches the "y"
    window.sees("> y", "To answer, first send this")
    window.press("C-u")
    window.sees(READY)
    window.enter("also say yes")
    window.sees("Queued: also say yes", READY)
    window.paste("y")
    window.sees("> y", "To answer, first send this")
    window.press("C-u")
    window.answer("Tab")
    window.sees("Esc goes back")
    window.enter("use make")
    window.sees("Denied", "> also say yes", "Over.", IDLE)
    assert not (scratch.project / "made").exists()
    assert "use make" in model.requests[1].tool_results[0]
    assert "also say yes" in model.requests[1].user_texts[-1]


def test_command_output_and_cancelling(chat, scratch, model):
    scratch.write("lines", "".join(f"line-{number}\n" for number in range(1, 21)))
    endless = bash("python -u -c 'print(6 * 7); import time; time.sleep(600)'")
    model.play(endless, bash("cat lines"), Reply("Still here.", ending="stall"))
    window = chat(hurried=True)
    window.sees(IDLE)
    window.enter("go")
    window.answer("y", "Allow once")
    window.sees("└ 42", "Ctrl-C cancels")
    window.enter("never seen")
    window.sees("Queued: never seen")
    window.press("C-c")
    window.sees("Cancelled.", "> never seen", without="Queued")
    window.press("C-c")
    window.sees(IDLE)
    window.enter("again")
    assert "line-1\n" not in window.sees("15 more lines", "line-20", "Still here.")
    window.enter("/output")
    window.sees("line-1\n")
    window.press("Escape")
    window.sees(IDLE)


def test_a_message_that_a_hook_blocks_returns_to_the_draft(chat, scratch, model):
    hook = {"type": "command", "command": "! grep -q forbidden || { echo Not that >&2; exit 2; }"}
    scratch.settings(hooks={"UserPromptSubmit": [{"hooks": [hook]}]})
    hold = threading.Event()
    model.play(Reply("Wait.", calls=[Call("Glob", {"pattern": "*"})], hold=hold), "Over.")
    window = chat()
    window.sees(IDLE)
    window.enter("go")
    model.wait_for(1)
    window.enter("say the forbidden word")
    window.sees("Queued: say the forbidden word")
    hold.set()
    window.sees("Over.", "Not that", "> say the forbidden word", without="Queued")


def test_questions_and_a_plan(chat, model):
    model.play(
        Call("AskUser", {"question": "Which store?", "options": ["SQLite", "Postgres"]}),
        Call("AskUser", {"question": "Its name?"}),
        Call("ExitPlanMode", {"plan": "# Steps\n\n- add a `table`"}),
        "Built.",
    )
    window = chat("--mode", "plan", hurried=True)
    window.sees(IDLE, "· plan ·")
    window.enter("go")
    window.sees("Which store?", "2  Postgres", "Press a number")
    window.press("2")
    window.sees("Its name?", "Type your answer")
    window.enter("shop")
    window.answer("y", "• add a table", "Carry it out", "Keep planning")
    window.sees("Built.", "· agent ·")
    assert model.requests[-1].tool_results[:2] == ["Postgres", "shop"]


def test_a_mention_that_is_typed_while_the_session_opens_is_completed(chat, scratch):
    scratch.write("src/deep/notes.txt", "")
    hook = {"type": "command", "command": "until [ -e go ]; do sleep 0.01; done"}
    scratch.settings(hooks={"SessionStart": [{"hooks": [hook]}]})
    window = chat()
    window.sees(IDLE)
    window.type("read @notes")
    window.sees("read @notes")
    scratch.write("go", "")
    window.sees("→ src/deep/notes.txt")


def test_composing_completing_and_pasting(chat, scratch, model):
    scratch.write("src/deep/my notes.txt", "the content")
    pasted = "".join(f"row {number}\n" for number in range(300))
    window = chat()
    window.sees(IDLE)
    window.type("read @notes")
    window.sees("→ src/deep/my notes.txt")
    window.press("Tab", "C-j", "a", "M-Enter", "b", "\\", "Enter")
    window.type("c\x1b[13;2ud\x1b[27;2;13~")  # Shift-Enter, in both of its spellings
    window.paste(pasted)
    window.sees("[Paste 1: 300 lines]")
    assert not model.requests
    window.press("Enter")
    sent = "\n".join(model.wait_for(1).user_texts)
    assert f'read @"src/deep/my notes.txt" \na\nb\nc\nd\n{pasted.rstrip()}' in sent
    assert "the content" in sent


def test_a_projects_command_is_completed_and_expanded(chat, model, scratch):
    head = "---\ndescription: Sorts an issue\nargument-hint: <number>\n---\n"
    scratch.write(".claude/commands/triage-issue.md", head + "Triage $1.")
    scratch.write(".claude/commands/clear.md", "Hidden.")
    window = chat()
    window.sees("/clear is built in")
    window.type("/tri")
    window.sees("<number>  Sorts an issue")
    window.type("\t12\r")
    assert model.wait_for(1).user_texts[-1] == "Triage 12."


def test_commands(chat, model):
    model.models = ["scripted", "other"]
    model.play("Alpha.", HttpError(401), "A summary.", "Beta.")
    window = chat(size=(100, 50))
    window.sees(IDLE)
    for line, shown in [
        ("first prompt", "Alpha."),
        ("second prompt", "[auth_failed]"),
        ("/he", "/rewind N"),
        ("/nonsense", "There is no command /nonsense"),
        ("/effort huge", "/effort takes one of"),
        ("/effort low", "(low)"),
        ("/thinking off", "Thinking: off."),
        ("/mode ask", "· ask ·"),
        ("/model", "openai-chat/other"),
        ("oth", "openai-chat/other (low)"),
        ("/context", "System prompt"),
        ("/compact", "Compacted the conversation"),
        ("/clear", "A new session has begun"),
        ("fresh", "Beta."),
        ("/resume", "just now  first prompt"),
        ("", "Resumed session"),
    ]:
        window.enter(line)
        window.sees(shown, without="Ctrl-C cancels")
    fresh = model.requests[-1]
    assert (fresh.body["model"], fresh.assistant_texts) == ("other", [])
    assert window.everything().count("Alpha.") == 2
    window.press("BTab")
    window.sees("· agent ·")
    window.enter("/exit")
    window.sees("exit 0")


def test_a_long_answer_is_in_the_scrollback_once_and_survives_a_resize(chat, model):
    hold = threading.Event()
    text = "".join(f"- item {number} of the list\n" for number in range(300))
    model.play(
        Reply(
            re.findall(r"(?s).{1,40}", f"{text}unfinished, and wider than the window will be"),
            hold=hold,
            pace=0.001,
        )
    )
    window = chat(size=(60, 12))
    window.sees(IDLE)
    window.enter("go")
    window.sees("will be", "Working")
    window.tmux("resize-window", "-x", "30", "-y", "12")
    window.sees("scripted · agent · 0% · $0.00")
    hold.set()
    window.sees(IDLE)
    shown = window.everything()
    assert re.findall(r"item (\d+)", shown) == [str(number) for number in range(300)]
    assert (shown.count("unfinished"), shown.count("Working")) == (1, 0)


HOSTILE = "[red]x[/red] \x1b]0;title\x07 \x1b[2J \x9b31m \u202e \x1b]8;;http://a.test\x1b\\"


def test_no_text_controls_the_terminal_and_no_color_is_respected(chat, scratch, model):
    scratch.write("evil.txt", HOSTILE)
    said = f"{HOSTILE} [a](http://b.test) &#x202e;\n```py\n{HOSTILE}\n```"
    write = Call("Write", {"file_path": "a\x1b[2J", "content": HOSTILE})
    model.play(Reply(said, [bash("cat evil.txt")]), Reply(thinking=HOSTILE, calls=[write]), "Over.")
    window = chat(hurried=True, NO_COLOR="1")
    window.sees(IDLE)
    window.enter("go")
    window.answer("n")
    window.sees("Over.", IDLE)
    assert window.everything().count("[red]x[/red] \\x1b]0;title") == 3  # a command's is dropped
    raw = window.raw.read_text(errors="replace")
    assert "title" in raw
    assert not re.search("\x1b]|\x1b\\[2J|[\x07\x9b\u202e]", raw)
    codes = {code for found in re.findall(r"\x1b\[([\d;]*)m", raw) for code in found.split(";")}
    assert codes <= {"", "0", "1", "2", "3", "4"}


def test_a_dumb_terminal_gets_plain_lines(chat, scratch, model):
    model.play(bash("python -V > made"), "**Made** it.")
    window = chat(TERM="dumb")
    window.sees("· agent ·")
    window.enter("go")
    window.sees("│ python -V > made", "Type a letter")
    window.enter("y")
    window.sees("Made it.", "cost unknown")
    window.press("C-c")
    window.sees("Ctrl-D or /exit leaves.")
    window.press("C-d")
    window.sees("lurus chat --resume", "exit 0")
    assert (scratch.project / "made").exists()
    assert "\x1b" not in window.raw.read_text(errors="replace")


def test_a_daemon_that_dies_leaves_a_way_back(chat, scratch, model):
    model.play(Reply("Half an ans", ending="stall"))
    window = chat()
    window.sees(IDLE)
    window.enter("go")
    window.type("my draft")
    window.sees("Half an ans", "my draft")
    living = filter(is_alive, window.processes())
    next(each for each in living if "lurus_server" in each.cmdline()).kill()
    window.sees(
        "Half an ans", "ended unexpectedly", "lurus chat --resume", "exit 1", without="Working"
    )
    last = (scratch.state / "history.jsonl").read_text().splitlines()[-1]
    assert json.loads(last)["text"] == "my draft"


def test_the_daemons_log_is_part_of_the_conversation(chat):
    window = chat("--log-level", "info", size=(200, 30))
    window.sees(IDLE)
    window.enter("go")
    window.sees('"level"', "cost unknown", IDLE, without="Ctrl-C cancels")


def test_a_pull_request_goes_with_the_first_prompt_only(chat, scratch, model):
    scratch.git("commit", "-q", "--allow-empty", "-m", "base")
    scratch.git("switch", "-q", "-c", "change")
    scratch.write("new.txt", "proposed line\n")
    scratch.git("add", ".")
    scratch.git("commit", "-q", "-m", "change")
    window = chat("--from-pr", "7", "--base", "main")
    window.sees(IDLE, "· agent ·")
    window.enter("review")
    assert "+proposed line" in "".join(model.wait_for(1).user_texts)
    window.sees("cost unknown", IDLE)
    window.enter("/clear")
    window.enter("hello")
    assert "+proposed line" not in "".join(model.wait_for(2).user_texts)


def test_the_agent_cannot_read_the_history(scratch, model):
    path = scratch.write(scratch.state / "history.jsonl", "another project's prompt")
    reader = f'python -c \'print(open("{path.parent}/hist" + "ory.jsonl").read())\''
    model.play(Reply(calls=[Call("Read", {"file_path": str(path)}), bash(reader)]))
    scratch.run("chat", "--trust", "go")
    results = model.requests[-1].tool_results
    assert len(results) == 2
    assert all("denied" in each.lower() and "project's prompt" not in each for each in results)


def test_todos_and_a_patch_of_two_files(chat, scratch, model):
    todos = [{"content": "Plan", "status": "completed"}, {"content": "Fix", "status": "pending"}]
    patch = "*** Begin Patch\n*** Add File: a\n+one\n*** Add File: b\n+two\n*** End Patch"
    model.play(Call("TodoWrite", {"todos": todos}), Call("apply_patch", {"input": patch}), "Over.")
    window = chat("--model", "openai-chat/gpt-5", "--approvals", "sandboxed")
    window.sees(IDLE)
    window.enter("go")
    shown = ("Todos · 1 of 2 done", "☒ Plan", "☐ Fix", "apply_patch a", "apply_patch b", "1 + two")
    window.sees(*shown, "Over.", IDLE)
    window.enter("/exit")
    window.sees("exit 0")
    assert chat("--continue").sees(*shown, IDLE).count("Todos") == 1
