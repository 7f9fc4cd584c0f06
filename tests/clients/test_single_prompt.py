"""`lurus chat PROMPT`, through the real command and daemon."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from argparse import ArgumentTypeError

import psutil
import pytest

from lurus.shared.options import PROMPT_FLAGS
from support.daemon import kind, of_kind, said
from support.model_server import Call, HttpError, Reply
from support.processes import open_stdin
from support.schema import check_event
from support.scratch import LURUS, events_of

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def stream_of(finished):
    """The events, held to the shape that every run promises."""
    events = events_of(finished)
    kinds = [kind(event) for event in events]
    assert (kinds[0], kinds[-1]) == ("system/init", "done")
    assert (kinds.count("system/init"), kinds.count("done")) == (1, 1)
    assert kinds.count("error") == (events[-1]["status"] == "error")
    assert finished.returncode == (events[-1]["status"] != "success")
    return events


def error_code(finished):
    return stream_of(finished)[-1]["error"]["code"]


@pytest.fixture
def start(scratch):
    processes = []

    def start(*arguments, **streams):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [LURUS, "chat", "--trust", *arguments]
        options = {"cwd": scratch.project, "env": scratch.env, "encoding": "utf-8"}
        processes.append(subprocess.Popen(command, **options, **(pipes | streams)))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def finish(process, before=""):
    stdout = before + process.stdout.read()
    return subprocess.CompletedProcess([], process.wait(30), stdout, process.stderr.read())


def read_until(process, name):
    seen = [process.stdout.readline()]
    while kind(check_event(json.loads(seen[-1]))) != name:
        seen.append(process.stdout.readline())
    return "".join(seen)


def test_text_is_the_last_answer_exactly_and_edits_are_allowed(scratch, model):
    write = Call("Write", {"file_path": "a.txt", "content": "new"})
    model.play(Reply("Writing.", calls=[write]), "\x1b[1mé\u2028done")
    finished = scratch.run(
        "chat", "--trust", "Write it", "--quiet", env={"LANG": "C", "LC_ALL": "C"}
    )
    assert (finished.returncode, finished.stdout, finished.stderr) == (
        0,
        "\x1b[1mé\u2028done\n",
        "",
    )
    assert (scratch.project / "a.txt").read_text() == "new"


@pytest.mark.parametrize(
    "flags",
    [["--output-format", "json"], ["--output-format=stream-json"], ["-o", "json"], ["-ojson"]],
)
def test_every_spelling_gives_the_stream_also_for_a_usage_error(scratch, flags):
    events = stream_of(scratch.run("chat", "--trust", "--prompt", "hi", *flags))
    assert (said(events), events[0]["model"]) == ("ok", "openai-chat/scripted")
    assert error_code(scratch.run("chat", "--bogus", *flags, "hi")) == "usage"


@pytest.mark.parametrize(
    "arguments",
    [
        ["hi", "--max-turns=1_0"],
        ["hi", "--timeout", "nan"],
        ["hi", "--mode"],
        ["hi", "--max-t", "3"],
        ["hi", "--prompt", "again"],
        ["hi", "--mode", "ask", "again"],
        [" "],
        [],
        ["--no-stdin"],
        ["hi", "-", "--no-stdin"],
        ["hi", "--verify", ""],
        ["hi", "--verify-tries", "1"],
        ["hi", "--schema-mode", "guide"],
        ["hi", "--base", "main"],
        ["hi", "--resume", "a", "--continue"],
        ["hi", "--no-session"],
        ["hi", "--approval-timeout", "5"],
    ],
    ids=str,
)
def test_bad_arguments_are_refused_before_login_is_looked_at(scratch, arguments):
    finished = scratch.run("chat", "-o", "json", *arguments, env={"LURUS_MODEL": None})
    assert error_code(finished) == "usage"
    assert finished.stderr.endswith("[usage]\n")


@pytest.mark.parametrize("text", ["0", "+1", "1.0", " 1", "1_0", "1e3", "٣", "", str(2**53)])
def test_max_turns_takes_plain_digits_only(text):
    with pytest.raises(ArgumentTypeError):
        PROMPT_FLAGS["--max-turns"]["type"](text)


@pytest.mark.parametrize(
    ("flags", "env", "code"),
    [
        ([], {}, "not_trusted"),
        (["--trust"], {"LURUS_MODEL": None}, "no_model"),
        (["--trust", "--resume", "gone"], {}, "session_not_found"),
    ],
)
def test_a_failed_start_still_has_init_error_and_done(scratch, model, flags, env, code):
    finished = scratch.run("chat", "hi", "-o", "json", *flags, env=env)
    init = stream_of(finished)[0]
    assert (init["sessionId"], init["model"], error_code(finished)) == (None, None, code)
    assert not model.requests


def test_text_that_is_no_answer_stays_off_stdout(scratch, model):
    model.play(Reply("Let me look.", [Call("Glob", {"pattern": "*"})]))
    finished = scratch.run("chat", "--trust", "hi", "--max-turns=1")
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr.startswith("• Glob *\nLet me look.\n")


def test_a_failure_in_text_format_leaves_stdout_empty(scratch, model):
    model.play(HttpError(401, "bad \x1b[2J key"))
    finished = scratch.run("chat", "--trust", "hi")
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr.endswith("[auth_failed]\n") and "\x1b" not in finished.stderr


def test_flags_are_not_saved_and_the_session_is(scratch, model):
    scratch.run("chat", "--trust", "--mode", "ask", "--effort", "low", "first")
    assert not (scratch.state / "settings.json").exists()
    assert scratch.run("--trust", "--continue", "--", "--second").returncode == 0
    assert model.requests[1].user_texts[-1] == "--second"
    assert model.requests[1].assistant_texts == ["ok"]


def test_stdin_is_the_prompt_however_it_was_saved(scratch, model):
    assert scratch.run("chat", "--trust", stdin="\ufeffone\r\ntwo\r\n").returncode == 0
    assert model.requests[0].user_texts[-1] == "one\ntwo"


@pytest.mark.parametrize(
    ("flags", "attached"), [([], True), (["-"], True), (["--no-stdin"], False)]
)
def test_piped_stdin_is_attached_beside_a_prompt(scratch, model, flags, attached):
    assert scratch.run("chat", "review", "--trust", *flags, stdin="+a diff\n").returncode == 0
    assert ("+a diff" in "".join(model.requests[0].user_texts)) == attached


def test_silent_stdin_is_given_up_with_a_notice_unless_a_dash_asks_to_wait(start, model):
    patient = start("late", "-", stdin=subprocess.PIPE)
    events = stream_of(finish(start("hi", "-o", "json", stdin=subprocess.PIPE)))
    assert "stdin" in [notice["code"] for notice in of_kind(events, "system/notice")]
    assert patient.communicate("at last") == (
        "ok\n",
        "lurus: 1 turn, 10 tokens in, 5 out, cost unknown\n",
    )
    assert "at last" in "".join(model.requests[1].user_texts)


def test_the_timeout_ends_a_stdin_that_never_does(scratch, start, model):
    with open_stdin("a line of a log\n") as stdin:
        process = start("hi", "--timeout=0.1", "-o", "json", stdin=stdin)
        assert (error_code(finish(process)), model.requests) == ("timeout", [])
    assert scratch.run("chat", "--trust", f"--timeout={2**52}", stdin="hi").stdout == "ok\n"


@pytest.mark.parametrize(
    ("prompt", "data", "code"),
    [
        ([], b"caf\xe9", "invalid_utf8"),
        (["hi"], "text".encode("utf-16"), "invalid_utf8"),
        (["hi"], b"x" * (17 << 20), "usage"),
    ],
    ids=["latin-1", "utf-16", "huge"],
)
def test_unusable_stdin_is_refused(scratch, start, model, prompt, data, code):
    with scratch.write("input", data).open("rb") as stdin:
        assert error_code(finish(start(*prompt, "-o", "json", stdin=stdin))) == code
    assert not model.requests


def test_stray_bytes_in_an_attachment_are_replaced_with_a_notice(scratch, start, model):
    with scratch.write("input", b"+caf\xe9\n").open("rb") as stdin:
        finished = finish(start("review", stdin=stdin))
    assert finished.returncode == 0 and "not UTF-8" in finished.stderr
    assert "+caf\ufffd" in "".join(model.requests[0].user_texts)


def test_a_large_prompt_and_a_large_answer_pass_whole(scratch, model):
    prompt, answer = "why é " * 30_000 + "?", 'because "é" ' * 50_000
    model.play(answer)
    events = stream_of(scratch.run("chat", "--trust", "--max-mode", "-o", "json", stdin=prompt))
    assert model.requests[0].user_texts[-1] == prompt
    assert events[-1]["text"] == said(events) == answer
    assert not any("overflow" in event for event in events)


def test_denials_are_listed_and_fail_the_run_only_on_request(scratch, model):
    outside = scratch.write(scratch.home / "notes.txt", "private")
    model.play(*[Call("Read", {"file_path": str(outside)}), "I could not."] * 2)
    lenient = scratch.run("chat", "--trust", "read")
    assert (lenient.returncode, lenient.stdout) == (0, "I could not.\n")
    assert "Denied (outside)" in lenient.stderr
    strict = scratch.run("chat", "--trust", "read", "--fail-on-denied", "-o", "json")
    assert error_code(strict) == "denied"
    assert [denial["category"] for denial in stream_of(strict)[-1]["deniedActions"]] == ["outside"]


@pytest.mark.parametrize(
    ("flags", "answer", "code"),
    [
        (["--max-turns", "1"], Call("Glob", {"pattern": "*"}), "max_turns"),
        (["--timeout", "0.2"], Reply("slow", ending="stall"), "timeout"),
        (["--max-cost", "1"], "ok", "unknown_price"),
        (["--verify", "false"], "ok", "verify_failed"),
    ],
)
def test_limits_and_checks_reach_the_daemon(scratch, model, flags, answer, code):
    model.script = answer
    assert error_code(scratch.run("chat", "--trust", "hi", "-o", "json", *flags)) == code


def test_a_schema_file_with_bom_and_crlf_gives_exactly_the_json(scratch, model):
    scratch.write("s.json", "\ufeff" + json.dumps(SCHEMA, indent=1).replace("\n", "\r\n") + "\r\n")
    model.play('{"n": "one"}', '```json\n{"n": 1}\n```')
    finished = scratch.run("chat", "--trust", "count", "--json-schema", "s.json")
    assert (finished.returncode, json.loads(finished.stdout)) == (0, {"n": 1})


@pytest.mark.parametrize(
    "content",
    [None, "", "{", "[]", '{"type": 3}', "{}".encode("utf-16"), '{"not":' * 300 + "{}" + "}" * 300],
    ids=["missing", "empty", "broken", "list", "invalid", "utf-16", "deep"],
)
def test_a_bad_schema_stops_the_run_before_any_model_request(scratch, model, content):
    if content is not None:
        scratch.write("s.json", content)
    finished = scratch.run("chat", "--trust", "hi", "--json-schema", "s.json", "-o", "json")
    assert (error_code(finished), model.requests) == ("invalid_schema", [])


def test_guide_mode_warns_of_an_unreadable_schema_and_goes_on(scratch):
    flags = ["--json-schema", "gone.json", "--schema-mode", "guide"]
    finished = scratch.run("chat", "--trust", "hi", *flags)
    assert (finished.returncode, finished.stdout) == (0, "ok\n")
    assert "gone.json" in finished.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_and_the_stream_still_ends_with_done(start, model, number):
    model.play(Reply("Thinking", hold=threading.Event()))
    process = start("hi", "-o", "json")
    seen = read_until(process, "assistant/text")
    [daemon] = psutil.Process(process.pid).children()
    assert os.getpgid(daemon.pid) == daemon.pid
    process.send_signal(number)
    assert stream_of(finish(process, seen))[-1]["status"] == "cancelled"
    assert not daemon.is_running()


def test_a_signal_while_waiting_for_stdin_ends_with_done(start):
    process = start("-", "-o", "json", stdin=subprocess.PIPE)
    process.stdin.write("x" * 200_000)  # more than a pipe holds, so it is being read by now
    process.stdin.flush()
    process.terminate()
    assert error_code(finish(process)) == "interrupted"


def test_the_death_of_the_daemon_ends_with_error_and_done(start, model):
    model.play(Reply("Thinking", hold=threading.Event()))
    process = start("hi", "-o", "json")
    seen = read_until(process, "assistant/text")
    psutil.Process(process.pid).children()[0].kill()
    assert error_code(finish(process, seen)) == "daemon_died"


def test_a_closed_stdout_ends_the_run_quietly(start, model):
    release = threading.Event()
    model.play(Reply("Thinking", hold=release))
    process = start("hi", "-o", "json")
    read_until(process, "assistant/text")
    process.stdout.close()
    release.set()
    assert (process.wait(30), process.stderr.read()) == (1, "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_an_answer_that_cannot_be_written_is_a_failure(start):
    with open("/dev/full", "w") as full:
        process = start("hi", stdout=full)
    assert process.wait(30) == 1
    assert "Cannot write to stdout" in process.stderr.read()


def test_a_terminal_shows_activity_and_no_control_sequence_of_the_model(at_terminal, model):
    model.play(Call("Glob", {"pattern": "\x1b]0;x\x07*"}), "Done\x1b]52;c;eA==\x07.")
    code, shown = at_terminal("chat", "--trust", "look").finish()
    assert code == 0 and "\x1b]" not in shown
    assert "• Glob \\x1b]0;x\\x07*" in shown
    assert "\x1b[KDone\\x1b]52;c;eA==\\x07.\r\nlurus: 2 turns" in shown


def test_interactive_chat_refuses_the_flags_of_a_single_prompt(at_terminal):
    code, shown = at_terminal("chat", "--max-turns", "3").finish()
    assert code == 1 and "--max-turns needs a prompt" in shown


def test_the_client_loads_nothing_heavy_and_very_little_before_the_spawn(scratch):
    command = [sys.executable, "-X", "importtime", LURUS, "chat", "--trust", "hi", "-o", "json"]
    report = subprocess.run(
        command, cwd=scratch.project, env=scratch.env, input="", capture_output=True, text=True
    )
    assert report.returncode == 0
    modules = [line.rpartition("|")[2].strip() for line in report.stderr.splitlines()]
    assert not {"trio", "anyio", "pydantic", "rich", "subprocess"} & set(modules)
    before_spawn = modules[: modules.index("lurus.single")]
    assert not {"typing", "json", "orjson", "pathlib", "shutil"} & set(before_spawn)


def test_a_log_shows_each_call_and_what_the_prompt_used(scratch, model):
    scratch.write("a.txt", "one\n")
    calls = [Call("Read", {"file_path": name}) for name in ("none.txt", "##[error]\x1b")]
    failing = Call("Bash", {"command": "echo a\nexit 3"})
    for flags in ([], ["--quiet"]):
        model.play(*calls, failing, Reply("Done.", usage=(2000, 30), cached=1500))
        done = scratch.run("chat", "--trust", "Go.", *flags)
        assert (done.returncode, done.stdout) == (0, "Done.\n")
        assert re.sub(r", \d+\.\ds", "", done.stderr).splitlines() == [
            "• Read none.txt",
            "  Read: error",
            "• Read ## [error]\\x1b",
            "  Read: error",
            "• Bash echo a exit 3",
            "  Bash: exit 3",
            "lurus: 4 turns, 2,030 tokens in (1,500 cached), 45 out, cost unknown",
        ] * (not flags)


def test_a_resumed_session_also_shows_its_total_cost(scratch, model):
    scratch.settings(providers={"openai-chat": {"prices": {"input": 1000, "output": 2000}}})
    model.play("One.", "Two.")
    assert scratch.run("chat", "--trust", "-p", "Go").stderr.endswith(" out, $0.0200\n")
    again = scratch.run("chat", "--trust", "--continue", "-p", "Go")
    assert again.stderr.endswith(" out, $0.0200 ($0.0400 for the session)\n")


def test_a_run_ends_by_listing_the_files_that_it_changed(scratch, model):
    model.play(Call("Bash", {"command": "touch b a"}), "Done.")
    finished = scratch.run("chat", "--trust", "Go")
    assert finished.stdout == "Done.\n"
    assert finished.stderr.endswith("\nlurus: Changed 2 files: a, b\n")
