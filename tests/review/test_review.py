import json
import os
import re
import signal
import subprocess
import threading

import pytest

from support.model_server import Call, HttpError, Reply
from support.processes import skip_a_minute
from support.review import AFTER, BEFORE, answer, commit, finding, shown
from support.scratch import LURUS

PRICED = {"LURUS_MODEL": "openai/gpt-4o"}  # $2.50 for a million input tokens


@pytest.fixture
def change(scratch, model):
    base = commit(scratch, {"a.txt": BEFORE})
    scratch.write("a.txt", AFTER)
    model.script = answer()
    return base


def review(scratch, *flags, code=0, **options):
    finished = scratch.run("review", "-o", "json", *flags, **options)
    assert finished.returncode == code, finished.stderr
    report = json.loads(finished.stdout)
    del report["scope"]  # see test_scope.py
    return report


def large_change(scratch, parts):
    for number in range(parts):
        scratch.write(f"f{number:02}.txt", f"{number:02}{'x' * 90}\n" * 450)


def first_lines(request):
    return answer(*(finding(rows[0][0], path) for path, rows in shown(request).items()))


def test_the_text_shows_each_finding_with_its_code(scratch, model, change):
    model.script = answer(finding(30, severity="note"), finding(5, endLine=6, suggestion="5\n6\n"))
    finished = scratch.run("review", "Mind the numbers")
    assert finished.returncode == 0
    assert re.fullmatch(
        r"lurus: Reviewing 1 file in 1 part \(\d+ characters\)\.\n", finished.stderr
    )
    assert finished.stdout == (
        "a.txt:5-6: warning: Wrong.\n     5 +| five\n     6  | line 6\n"
        "  Suggestion:\n        | 5\n        | 6\n\n"
        "a.txt:30: note: Wrong.\n    30 +| thirty\n\nNeeds work.\n\n"
        f"The change: 1 file, uncommitted, on {change[:12]}.\n1 warning, 1 note.\n"
    )
    assert "Mind the numbers" in model.requests[0].user_texts[-1]
    assert json.loads(scratch.run("sessions", "--json").stdout) == {"sessions": []}


@pytest.mark.parametrize(("level", "code"), [("error", 0), ("warning", 1), ("note", 1)])
def test_fail_on(scratch, model, change, level, code):
    model.script = answer(finding())
    report = review(scratch, "--fail-on", level, code=code)
    assert report == {"summary": "Needs work.", "findings": [finding()]}


def test_a_failed_review_prints_no_report(scratch, model, change):
    model.script = HttpError(401, "bad key")
    finished = scratch.run("review", "-o", "sarif")
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr.endswith("[auth_failed]\n")


def test_an_empty_change_asks_no_model(scratch, model):
    assert review(scratch) == {"summary": "There is nothing to review.", "findings": []}
    assert not model.requests


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--base", "nowhere"], "nowhere...HEAD` finds no commit named nowhere"),
        (["--base=-x"], "is no branch or commit"),
        (["--head", "HEAD"], "--head needs --base"),
        (["--mode", "agent"], "unrecognized arguments"),
        (["--max-cost", "1"], "[unknown_price]"),
    ],
)
def test_bad_flags(scratch, model, change, flags, said):
    finished = scratch.run("review", *flags)
    assert (finished.returncode, finished.stdout, model.requests) == (1, "", [])
    assert said in finished.stderr


def test_outside_a_checkout(scratch):
    (folder := scratch.folder / "plain").mkdir()
    finished = scratch.run("review", cwd=folder)
    assert finished.returncode == 1 and "not a git repository" in finished.stderr


@pytest.mark.parametrize("trust", [False, True])
def test_it_changes_nothing_and_loads_the_project_only_if_trusted(scratch, model, change, trust):
    scratch.write("AGENTS.md", "HOUSE RULE")
    scratch.write("b.py", "see @a.txt\n")
    model.play(Call("Bash", {"command": "echo x > made.txt"}))
    review(scratch, *["--trust"] * trust)
    request = model.requests[0]
    assert ("HOUSE RULE" in request.system) == trust
    assert not {"Edit", "Write", "Agent", "WebFetch"} & set(request.tools)
    assert "line 15" not in "".join(request.user_texts)
    assert not (scratch.project / "made.txt").exists()


def test_findings_that_do_not_fit_are_repaired(scratch, model, change):
    cases = [
        (finding(15), "shows 2-8, 27-33"),
        (finding(5, endLine=30), "within one hunk"),
        (finding(5, endLine=4), "within one hunk"),
        (finding(5, endLine=2**60), "within one hunk"),
        (finding(0), "within one hunk"),
        (finding(path="b/a.txt"), "no file with this path"),
        (finding(suggestion="five\n"), "changes nothing"),
        (finding(suggestion="line 4\n5"), "stand twice"),
        (finding(suggestion="5\nline 6"), "stand twice"),
        (finding(suggestion="5 +|V"), "line numbers"),
        (finding(suggestion="```\n5\n```"), "code fence"),
        (finding(suggestion="key = [masked secret]"), "hidden from you"),
        (finding(1, "i.py", suggestion="c = 1"), "indentation"),
    ]
    scratch.write("i.py", "    a = 1\n    b = 2\n")
    bad = [each | {"message": f"{n:02}"} for n, (each, _) in enumerate(cases)]
    mended = [finding(message=each["message"], suggestion="5") for each in bad]
    good = finding(30)
    model.play(answer(good, *bad), answer(good, *mended, summary="Sorry."))
    shown = [each | {"replaces": "five"} for each in mended]
    assert review(scratch) == {"summary": "Needs work.", "findings": [*shown, good]}
    problems = re.findall(r'"problem": (.*)', model.requests[1].user_texts[-1])
    assert all(case[1] in problem for case, problem in zip(cases, problems, strict=True))


@pytest.mark.parametrize("dropped", [False, True])
def test_what_is_never_repaired_is_told_and_counts(scratch, model, change, dropped):
    found = finding(15, severity="error", message="Lost."), finding(suggestion="five")
    model.play(answer(*found))
    model.script = answer() if dropped else answer(*found)
    report = review(scratch, "--fail-on", "error", code=1)
    assert report["findings"] == [finding()]
    assert report["summary"].split("\n")[2:] == [
        "On no line of the diff: a.txt:15: error: Lost.",
        "The suggestion for a.txt:5 did not apply there, and is left out.",
    ]
    assert len(model.requests) == (2 if dropped else 3)


@pytest.mark.parametrize(
    "repair",
    [
        finding(30, severity="note", message="Something else."),
        finding(30, severity="note", message="Lost."),
        finding(5, severity="error", message="The kept one, in other words."),
    ],
)
def test_another_finding_does_not_stand_for_a_dropped_one(scratch, model, change, repair):
    model.play(answer(finding(), finding(15, severity="error", message="Lost.")), answer(repair))
    assert "a.txt:15: error: Lost." in review(scratch, "--fail-on", "error", code=1)["summary"]


def test_a_repair_that_fails_loses_no_finding(scratch, model, change):
    model.play(answer(finding(), finding(15, message="Lost.")), HttpError(401))
    report = review(scratch, code=1)
    assert report["findings"] == [finding()]
    assert "incomplete" in report["summary"] and "a.txt:15: warning: Lost." in report["summary"]


def test_a_large_diff_is_reviewed_whole_and_side_by_side(scratch, model):
    lines = [f"{number} {'y' * 60}" for number in range(1, 2001)]
    scratch.write("huge.txt", "\n".join(lines))
    large_change(scratch, 8)
    together, arrivals = threading.Barrier(8, timeout=30), iter(range(100))

    def script(request):
        if next(arrivals) < 8:
            together.wait()
        return first_lines(request)

    model.script = script
    report = review(scratch)
    assert len(report["findings"]) == len(model.requests) == 11
    assert max(each.user_texts[0].index("</attachment>") for each in model.requests) < 50_050
    seen = sorted(row for each in model.requests for row in shown(each).get("huge.txt", []))
    assert seen == [(number, "+", text) for number, text in enumerate(lines, 1)]


def test_turns_are_counted_over_all_parts(scratch, model):
    large_change(scratch, 5)
    model.script = first_lines
    report = review(scratch, "--max-turns", "3", code=1)
    assert len(model.requests) == len(report["findings"]) == 3
    assert "limit of 3 model requests" in report["summary"]
    assert report["summary"].count("Not reviewed") == 2


def test_a_part_may_use_the_turns_that_others_leave(scratch, model):
    large_change(scratch, 3)

    def script(request):
        if "f00.txt" in shown(request) and (count := len(request.tool_results)) < 3:
            return Call("Read", {"file_path": "f00.txt", "offset": count + 1, "limit": 1})
        is_last = "This is your last turn" in request.user_texts[-1]
        return first_lines(request) + "\nTask complete." * is_last

    model.script = script
    assert len(review(scratch, "--max-turns", "6")["findings"]) == 3
    assert len(model.requests) == 6


def test_a_part_that_is_cut_short_keeps_the_findings_that_it_hands_back(scratch, model, change):
    model.play(Call("Glob", {"pattern": "*"}), answer(finding()))
    report = review(scratch, "--max-turns", "2", code=1)
    assert report["findings"] == [finding()] and "Not reviewed" in report["summary"]


def test_a_failed_request_is_told_where_the_limit_prevents_its_retry(scratch, model, change):
    model.script = HttpError(500, "The disk is on fire")
    finished = scratch.run("review", "--max-turns", "1")
    [_, told, ending] = finished.stderr.splitlines()
    assert told.startswith("lurus: A model request failed: ") and "The disk is on fire" in told
    assert ending.endswith("review a smaller change. [max_turns]")


def test_the_cost_stops_a_part_that_is_running(scratch, model):
    large_change(scratch, 3)
    model.script = lambda request: Reply(
        calls=[Call("Glob", {"pattern": f"*{len(model.requests)}"})], usage=(40_000, 0)
    )
    finished = scratch.run("review", "--max-cost", "0.5", env=PRICED)
    assert "limit of $0.5 " in finished.stderr and finished.stderr.endswith("[max_cost]\n")
    assert 5 <= len(model.requests) <= 8  # five are paid for, and each part may add one


def test_cost_is_counted_over_all_parts(scratch, model):
    large_change(scratch, 6)
    model.script = lambda request: Reply(first_lines(request), usage=(40_000, 0))  # $0.10
    report = review(scratch, "--max-cost", "0.25", code=1, env=PRICED)
    assert len(model.requests) == len(report["findings"]) == 3
    assert "limit of $0.25" in report["summary"]
    assert len(review(scratch, "--max-cost", "0.61", env=PRICED)["findings"]) == 6


@pytest.mark.parametrize("code", ["timeout", "interrupted"])
def test_a_review_that_is_stopped_gives_what_it_has(scratch, model, code):
    large_change(scratch, 9)
    model.play(first_lines)
    model.script = Reply("{", ending="stall")
    process = subprocess.Popen(
        [LURUS, "review", "-o", "json", *["--timeout", "59"] * (code == "timeout")],
        cwd=scratch.project,
        env=scratch.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    model.wait_for(9)  # the last part starts once the first has answered
    if code == "interrupted":
        os.kill(process.pid, signal.SIGTERM)
    else:
        skip_a_minute(process)
    stdout, stderr = process.communicate(timeout=30)
    assert process.returncode == 1 and stderr.endswith(f"[{code}]\n")
    report = json.loads(stdout)
    assert len(report["findings"]) == 1 and report["summary"].count("Not reviewed") == 8


def test_a_change_of_over_twenty_parts_is_refused_unless_allowed(scratch, model):
    for number in range(21):
        scratch.write(f"{number}.txt", ("x" * 999 + "\n") * 30)
    model.script = answer()
    refused = scratch.run("review", "-o", "sarif")
    assert (refused.returncode, refused.stdout, model.requests) == (1, "", [])
    assert "21 files in 21 parts" in refused.stderr
    assert refused.stderr.endswith("--max-parts 21. [max_parts]\n")
    allowed = scratch.run("review", "--max-parts", "21")
    assert (allowed.returncode, len(model.requests)) == (0, 21)
    assert allowed.stderr.startswith("lurus: Reviewing 21 files in 21 parts (63")
