"""`lurus batch`, apart from worktrees."""

import json
import signal
import subprocess
import threading
from xml.etree import ElementTree

import psutil
import pytest

from support.model_server import Call, HttpError, Reply
from support.scratch import LURUS

PARAGRAPH = "\n\n"  # what the daemon adds to a prompt comes after it
PRICED = "openai/gpt-4o"
DEAR = (40_000, 0)  # tokens that cost $0.10 there


def asked(request):
    return request.user_texts[-1].split(PARAGRAPH)[0]


def echo(request):
    return HttpError(400, "no") if "bad" in asked(request) else f"re: {asked(request)}"


def prompts(scratch, *texts):
    return scratch.write("prompts.txt", "\n---\n".join(texts)).name


def jsonl(scratch, *entries):
    return scratch.write("prompts.jsonl", "\n".join(map(json.dumps, entries))).name


def batch(scratch, file, *flags, **options):
    finished = scratch.run("batch", file, "--trust", "-o", "json", *flags, **options)
    return finished.returncode, json.loads(finished.stdout)


def column(report, name):
    return [result[name] for result in report["results"]]


def codes(report):
    return [error and error["code"] for error in column(report, "error")]


def test_the_report(scratch, model):
    model.script = echo
    file = prompts(scratch, "one\nline two", "", "bad", "see @missing.txt")
    code, report = batch(scratch, file, "--continue-on-error")
    results = report.pop("results")
    assert (code, report) == (1, {
        "file": "prompts.txt", "totalPrompts": 3, "processed": 3, "succeeded": 2, "failed": 1,
        "totalTokens": 30, "totalCostUsd": None, "sideModel": None, "error": None,
    })  # fmt: skip
    assert len({result.pop("sessionId") for result in results}) == 3
    assert results[0].pop("durationSeconds") > 0
    assert results[0] == {
        "index": 1, "prompt": "one\nline two", "status": "success",
        "response": "re: one\nline two", "structuredOutput": None, "attachmentNotices": [],
        "sideModel": None,
        "tokens": 15, "costUsd": None, "error": None, "deniedActions": [], "reused": False,
        "patch": "", "patchFile": None, "patchStatus": None, "checkout": str(scratch.project),
        "uncertainChanges": [], "changedFiles": [], "attempts": None, "id": None,
    }  # fmt: skip
    assert (results[1]["status"], results[1]["error"]["code"]) == ("error", "model_rejected")
    assert "missing.txt" in results[2]["attachmentNotices"][0]
    assert [request.assistant_texts for request in model.requests] == [[], [], []]


def test_a_line_has_an_id_and_with_one_job_a_patch_of_its_own(scratch, model):
    def script(request):
        return "Done." if request.tool_results else Call("Bash", {"command": asked(request)})

    model.script = script
    scratch.write("a.txt", "the user's\n")
    lines = [{"id": "first", "prompt": "echo 1 >> a.txt"}, {"id": 0, "prompt": "echo 2 >> a.txt"}]
    state = ["--state", scratch.folder / "state"]
    finished = scratch.run("batch", jsonl(scratch, *lines), "--trust", *state)
    assert finished.stdout == "## 1. first\n\nDone.\n\n## 2. 0\n\nDone.\n\n"
    assert "prompt 2: Changed 1 file: a.txt" in finished.stderr
    report = batch(scratch, jsonl(scratch, lines[0] | {"id": "renamed"}, lines[1]), *state)[1]
    assert (column(report, "id"), column(report, "reused")) == (["renamed", 0], [True, True])
    assert column(report, "patchStatus") == ["in_place"] * 2
    assert [patch.partition(" @@\n")[2] for patch in column(report, "patch")] == [
        " the user's\n+1\n",
        " the user's\n 1\n+2\n",
    ]
    error = batch(scratch, jsonl(scratch, lines[1], lines[1]))[1]["error"]
    assert "line 2: line 1 has the id 0 too" in error["message"]


def test_text_output_stops_at_the_first_failure(scratch, model):
    model.script = echo
    finished = scratch.run("batch", prompts(scratch, "one", "bad", "three"), "--trust")
    assert finished.stdout == "## 1. one\n\nre: one\n\n## 2. bad (failed)\n\n"
    assert (finished.returncode, len(model.requests)) == (1, 2)
    assert "prompt 2: " in finished.stderr
    assert "1 of 3 succeeded, 1 failed, 1 not run" in finished.stderr


def test_an_empty_list_succeeds_without_a_login(scratch):
    code, report = batch(scratch, prompts(scratch, "", " "), env={"LURUS_MODEL": None})
    assert (code, report["totalPrompts"], report["results"]) == (0, 0, [])


def test_a_terminal_gets_a_bar_and_no_control_sequence(scratch, model, at_terminal):
    model.script = "\x1b]0;title\x07"
    code, shown = at_terminal("batch", prompts(scratch, "one", "two"), "--trust").finish()
    assert (code, "\x1b]" in shown) == (0, False)
    assert f"{'█' * 10}{'░' * 10} 1/2" in shown


def test_jobs_run_together_and_report_in_file_order(scratch, model):
    together, last_started = threading.Barrier(3, timeout=30), threading.Event()

    def script(request):
        last_started.set() if asked(request) == "4" else together.wait()
        return Reply(f"re: {asked(request)}", hold=last_started if asked(request) == "1" else None)

    model.script = script
    finished = scratch.run("batch", prompts(scratch, *"1234"), "--trust", "--mode=ask", "--jobs=3")
    assert finished.stdout == "".join(f"## {n}. {n}\n\nre: {n}\n\n" for n in "1234")


def test_limits_and_checks_apply_to_each_prompt(scratch, model):
    scratch.write("schema.json", {"type": "array"})
    model.script = lambda request: {
        "loop": Call("Glob", {"pattern": f"*{len(request.tool_results)}"}),
        "slow": Reply(ending="stall"),
        "secret": "[2]" if request.tool_results else Call("Read", {"file_path": ".env"}),
        "fine": "```json\n[1]\n```",
    }[request.user_texts[0].split()[0]]
    scratch.write(".env", "A=1")
    file = jsonl(
        scratch,
        *({"prompt": text} for text in ("loop", "secret", "fine")),
        {"prompt": "slow", "timeoutSeconds": 0.1},
    )
    flags = ("--max-turns=3", "--json-schema=schema.json", "--verify=echo >> verified")
    _, report = batch(scratch, file, *flags, "--fail-on-denied", "--continue-on-error")
    assert codes(report) == ["max_turns", "denied", None, "timeout"]
    assert column(report, "structuredOutput")[2] == [1]
    assert column(report, "deniedActions")[1][0]["category"] == "secret"
    assert (scratch.project / "verified").read_text() == "\n\n"


def test_a_jsonl_line_has_its_own_folder_check_and_settings(scratch, model):
    scratch.write("sub/here", "")
    file = jsonl(
        scratch,
        {"prompt": "a", "cwd": "sub", "verify": "test -e here"},
        {"prompt": "b", "settings": {"mode": "ask", "model": "openai-chat/other"}},
        {"prompt": "c", "mode": "ask", "verify": None},
    )
    code, report = batch(scratch, file, "--verify=test -d sub")
    assert (code, codes(report)) == (0, [None] * 3)
    assert [(each.body["model"], "Write" in each.tools) for each in model.requests] == [
        ("scripted", True), ("other", False), ("scripted", False),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("second", "flags", "env", "code"),
    [
        ({}, [], {}, "not_trusted"),
        ({}, ["--trust", "--model=anthropic/any"], {"LURUS_API_KEY": None}, "not_logged_in"),
        ({}, ["--trust", "--require-sandbox"], {"LURUS_SANDBOX": "off"}, "no_sandbox"),
        ({}, ["--trust", "--max-total-cost=1"], {}, "unknown_price"),
        ({}, ["--trust", "--json-schema=schema.json"], {}, "invalid_schema"),
        ({}, ["--trust", "--apply"], {}, "usage"),
        ({}, ["--trust", "--add-dir=missing"], {}, "not_found"),
        ({"cwd": "missing"}, ["--trust"], {}, "not_found"),
        ({"verifyTries": 1}, ["--trust"], {}, "usage"),
        ({"model": "anthropic/any"}, ["--trust"], {}, "not_logged_in"),
    ],
)
def test_a_failure_to_start_is_told_once_and_costs_nothing(
    scratch, model, second, flags, env, code
):
    scratch.write("schema.json", {"type": 5})
    file = jsonl(scratch, {"prompt": "a"}, {"prompt": "b", **second}, *[{"prompt": "c"}] * 5)
    rest = ("--mode=ask", "--jobs=4", "--continue-on-error", "-o", "json", "--junit=out/a.xml")
    finished = scratch.run("batch", file, *flags, *rest, env=env)
    report = json.loads(finished.stdout)
    assert (finished.returncode, report["error"]["code"], report["results"]) == (1, code, [])
    assert (len(finished.stderr.splitlines()), model.requests) == (1, [])
    assert ("line 2" in finished.stderr) == bool(second)
    assert ElementTree.parse(scratch.project / "out/a.xml").find(".//error").get("type") == code


def test_continue_on_error_gets_past_any_number_of_refused_requests(scratch, model):
    model.play(*[HttpError(401)] * 5)
    code, report = batch(scratch, prompts(scratch, *"abcdef"), "--continue-on-error")
    assert (code, codes(report), report["error"]) == (1, ["auth_failed"] * 5 + [None], None)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--resume=x"], "--state"),
        (["--continue"], "--continue-on-error"),
        (["--jobs=201"], "200"),
        (["--shard=0/3"], "Add 1"),
        (["--shard=4/3"], "1 to N"),
        (["--junit=./prompts.txt"], "overwritten"),
        (["--record=prompts.txt"], "overwritten"),
        (["--state=notes.txt"], "not a batch's state file"),
    ],
)
def test_bad_flags_are_refused_and_nothing_is_lost(scratch, flags, said):
    notes = scratch.write("notes.txt", "mine")
    finished = scratch.run("batch", prompts(scratch, "a"), *flags)
    assert (finished.returncode, said in finished.stderr) == (1, True)
    assert (notes.read_text(), (scratch.project / "prompts.txt").read_text()) == ("mine", "a")


def test_shards_share_out_the_file(scratch, model):
    file = prompts(scratch, *"aaaaa")
    reports = [batch(scratch, file, f"--shard={n}/2", "--state=state")[1] for n in (1, 2)]
    assert [column(report, "index") for report in reports] == [[1, 3, 5], [2, 4]]
    assert ([report["totalPrompts"] for report in reports], len(model.requests)) == ([3, 2], 5)


def test_junit_is_valid_whatever_was_said(scratch, model):
    model.play("]]></a>&\x1b\x00\uffff é", HttpError(400, '<"\x08'))
    batch(scratch, prompts(scratch, '<"a">\x07', "b", "c"), "--junit=report.xml")
    suite = ElementTree.parse(scratch.project / "report.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == [*"3101"]
    assert suite[0].get("name") == '1: <"a">\\x07'
    assert suite[0].findtext("system-out") == "]]></a>&\\x1b\\x00\\uffff é"
    assert [case[0].tag for case in suite] == ["system-out", "failure", "skipped"]


def test_state_reuses_only_what_succeeded_and_is_unchanged(scratch, model):
    def paid_for(*texts, flags=()):
        model.requests.clear()
        file = prompts(scratch, *texts)
        _, report = batch(scratch, file, "--state=state", "--continue-on-error", *flags)
        assert column(report, "index") == list(range(1, len(texts) + 1))
        assert column(report, "response") == ["" if t == "bad" else f"re: {t}" for t in texts]
        assert column(report, "reused").count(False) == len(model.requests)
        return list(map(asked, model.requests))

    model.script = echo
    assert paid_for("a", "bad", "b") == ["a", "bad", "b"]
    with open(scratch.project / "state", "a") as state:
        state.write('{"key":"cut off by a kil')
    assert paid_for("b", "new", "a", "bad", "a", flags=["--timeout=99"]) == ["new", "bad", "a"]
    assert paid_for("a", "a", "new") == []
    assert paid_for("a", flags=["--verify=true"]) == ["a"]
    scratch.settings(effort="low")
    assert paid_for("a") == ["a"]


def test_a_newer_state_file_is_left_alone(scratch):
    state = scratch.write("state", text := '{"format":"lurus-batch-state","version":2}\nmore')
    _, report = batch(scratch, prompts(scratch, "a"), "--state=state")
    assert (report["error"]["code"], state.read_text()) == ("storage_too_new", text)


def start(scratch, *flags):
    command = [LURUS, "batch", prompts(scratch, *"abc"), "--trust", "-o", "json", *flags]
    return subprocess.Popen(command, cwd=scratch.project, env=scratch.env, stdout=subprocess.PIPE)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_batch_reports_and_goes_on(scratch, model, number):
    model.play("first", Reply(ending="stall"))
    with start(scratch, "--state=state") as process:
        model.wait_for(2)
        assert batch(scratch, "prompts.txt", "--state=state")[1]["error"]["code"] == "busy"
        process.send_signal(number)
        printed = process.communicate()[0]
    if number != signal.SIGKILL:
        report = json.loads(printed)
        assert (process.returncode, codes(report)) == (1, [None, "interrupted"])
        assert number.name in report["error"]["message"]
    code, report = batch(scratch, "prompts.txt", "--state=state")
    assert (code, column(report, "response")) == (0, ["first", "ok", "ok"])


def test_a_closed_stdout_stops_the_batch(scratch, model):
    model.play(Reply("first", hold=(closed := threading.Event())))
    model.script = Reply(ending="stall")
    with start(scratch, "-o", "text", "--junit=report.xml") as process:
        process.stdout.close()
        closed.set()
    error = ElementTree.parse(scratch.project / "report.xml").find(".//error")
    assert (process.returncode, error.text, len(model.requests)) == (1, "Stdout was closed.", 1)


def test_a_dead_daemon_ends_the_batch(scratch, model):
    model.script = Reply(ending="stall")
    with start(scratch, "--continue-on-error") as process:
        model.wait_for(1)
        psutil.Process(process.pid).children()[0].kill()
        report = json.loads(process.communicate()[0])
    assert (process.returncode, codes(report)) == (1, ["daemon_died"])


def test_the_total_cost_holds_with_many_jobs(scratch, model):
    model.script = Reply("ok", usage=DEAR)
    flags = (f"--model={PRICED}", "--mode=ask", "--jobs=20", "--continue-on-error")
    code, report = batch(scratch, prompts(scratch, *"x" * 30), *flags, "--max-total-cost=0.5")
    assert (code, report["error"]["code"], report["totalCostUsd"]) == (1, "max_cost", 0.5)
    assert (codes(report), len(model.requests)) == ([None] * 5, 5)


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_total_cost_cannot_be_kept_without_token_counts(scratch, model, jobs):
    model.script = Reply("ok", usage=None)
    flags = (f"--model={PRICED}", "--mode=ask", "--max-total-cost=5", f"--jobs={jobs}")
    code, report = batch(scratch, prompts(scratch, *"abc"), *flags)
    assert (code, report["error"]["code"], report["totalCostUsd"]) == (1, "unknown_price", None)
    assert len(model.requests) == 1


def test_a_last_turn_under_the_total_cost_ends_the_batch(scratch, model):
    model.play(Reply(calls=[Call("Glob", {"pattern": "*"})], usage=DEAR), "Half done.")
    flags = (f"--model={PRICED}", "--mode=ask", "--continue-on-error", "--max-total-cost=0.2")
    _, report = batch(scratch, prompts(scratch, *"ab"), *flags)
    assert (codes(report), report["results"][0]["response"]) == (["max_cost"], "Half done.")
    assert "nearly reached, with $0.1001 spent. Raise --max-total" in report["error"]["message"]


def test_the_total_cost_stops_prompts_that_are_running(scratch, model):
    def dear_turn(request):
        return Reply(calls=[Call("Glob", {"pattern": f"*{len(model.requests)}"})], usage=DEAR)

    model.play("cheap")
    model.script = dear_turn
    flags = (f"--model={PRICED}", "--mode=ask", "--jobs=3", "--max-total-cost=2")
    _, report = batch(scratch, prompts(scratch, *"abcd"), *flags)
    assert codes(report) == [None, "max_cost", "max_cost", "max_cost"]
    assert 2 <= report["totalCostUsd"] < 2.7  # each alone could have spent $2
