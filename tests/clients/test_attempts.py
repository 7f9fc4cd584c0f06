"""`--attempts`, for a single prompt and for a batch."""

import json
import re
import signal
import subprocess
import threading

import pytest

from lurus.shared.attempts import changed_tests
from support.model_server import Call, HttpError, Reply
from support.processes import eventually
from support.scratch import LURUS, events_of
from support.shell_session import sandbox  # noqa: F401

CHECK = "grep -q right a.txt"
SMALL = "echo right > a.txt"
LARGE = "echo right > a.txt; seq 5 > b.txt"
WRONG = "echo wrong > a.txt"
PRICED = "--model=openai/gpt-4o"
DEAR = (40_000, 0)  # tokens that cost $0.10 there


@pytest.fixture(autouse=True)
def checkout(scratch):
    scratch.write("a.txt", "old\n")
    scratch.write("tests/test_a.py", "assert True\n")
    scratch.git("add", "-A")
    scratch.git("commit", "-qm", "first")


def deal(model, *commands, then=lambda request: None):
    """Each attempt runs the next command, and then answers with what that printed."""
    waiting = iter(commands)

    def script(request):
        if not request.tool_results:
            command = next(waiting)
            return Call("Bash", {"command": f"{command}; echo {command!r}"})
        return then(request) or request.tool_results[-1].strip()

    model.script = script


def chat(count, *flags, check=CHECK):
    return ["chat", "--trust", "Mend it", f"--verify={check}", f"--attempts={count}", *flags]


def changed(scratch):
    return [row[3:] for row in scratch.git("status", "--porcelain").splitlines()]


def codes(attempts):
    return sorted(each["error"]["code"] if each["error"] else "" for each in attempts)


def test_the_smallest_passing_change_is_applied_and_the_others_are_kept(scratch, model):
    together = threading.Barrier(3, timeout=60)
    deal(model, WRONG, LARGE, SMALL)

    def meet(request):
        together.wait()
        return model.script

    model.play(meet, meet, meet)
    finished = scratch.run(*chat(3, "-o", "stream-json"))
    events = events_of(finished)
    *_, applied, done = events
    assert (finished.returncode, done["text"], changed(scratch)) == (0, SMALL, ["a.txt"])
    assert (events[0]["subtype"], applied["files"]) == ("init", ["a.txt"])
    assert [event["type"] for event in events].count("done") == 1
    assert {event.get("sessionId") for event in events} - {None} == {done["sessionId"]}
    assert done["usage"]["totalTokens"] == 15 * done["turns"] == 15 * len(model.requests)
    outcomes = {(a["chosen"], not a["error"], a["changedLines"]) for a in done["attempts"]}
    assert outcomes == {(True, True, 2), (False, True, 7), (False, False, 2)}

    assert scratch.run("sessions", "undo", "--trust", done["sessionId"]).returncode == 0
    assert changed(scratch) == []
    [large] = [each for each in done["attempts"] if each["changedLines"] == 7]
    assert scratch.run("sessions", "apply", large["sessionId"]).returncode == 0
    assert changed(scratch) == ["a.txt", "b.txt"]


def test_text_output_and_going_on_with_the_chosen_attempt(scratch, model):
    deal(model, SMALL, LARGE)
    finished = scratch.run(*chat(2))
    assert (finished.returncode, finished.stdout) == (0, f"{SMALL}\n")
    for words in ("[2] • Verification passed", "is chosen: 2 lines in 1 file", "Wrote    a.txt"):
        assert words in finished.stderr
    assert scratch.run("chat", "--trust", "--continue", "And?").stdout == f"{SMALL}\n"


@pytest.mark.parametrize("is_trusted", [False, True])
def test_each_hint_at_an_undo_works_as_it_is_printed(scratch, model, is_trusted):
    def undo(said):
        words = re.search(r"`lurus (sessions undo .*)`", said)[1].split()
        assert ("--trust" in words) != is_trusted
        assert (scratch.run(*words).returncode, changed(scratch)) == (0, [])
        return words[-2]

    if is_trusted:
        scratch.run("trust", "--yes")
    deal(model, SMALL)
    session = undo(scratch.run(*chat(1)).stderr)
    undo(scratch.run("sessions", "apply", session).stdout)


def test_leaving_tests_alone_counts_before_size_and_any_change_before_none(scratch, model):
    deal(model, "true", "echo skip >> tests/test_a.py", "seq 9 > tests/test_new.py")
    done = events_of(scratch.run(*chat(3, "-o", "json", check="true")))[-1]
    assert changed(scratch) == ["tests/test_new.py"]
    assert sorted(each["changedTests"] for each in done["attempts"])[-1] == ["tests/test_a.py"]


def test_passing_with_no_change_at_all_is_a_success(scratch, model):
    finished = scratch.run(*chat(2, check="true"))
    assert (finished.returncode, "Nothing to apply" in finished.stderr) == (0, True)


@pytest.mark.parametrize(
    ("path", "is_test"),
    [
        *((path, True) for path in ("tests/a.py", "a/test_b.py", "a_test.go", "a/b.spec.ts")),
        *((path, True) for path in ("src/FooTest.java", "conftest.py", "app/tests.py", "ci/ok.sh")),
        *((path, False) for path in ("latest.py", "contest/a.py", "src/Attest.java", "ci/book.sh")),
    ],
)
def test_which_files_are_tests(path, is_test):
    files = [{"path": path, "change": "modified"}, {"path": "test_new.py", "change": "added"}]
    assert changed_tests(files, "cd ci && sh ./ok.sh") == ([path] if is_test else [])


def test_nothing_is_applied_if_none_passes(scratch, model):
    deal(model, WRONG, then=lambda request: "Done.")
    scratch.write(".env", "A=1\n")
    model.play(Reply(calls=[Call("Bash", {"command": SMALL}), Call("Read", {"file_path": ".env"})]))
    finished = scratch.run(*chat(2, "-o", "json", "--fail-on-denied"))
    *_, error, done = events_of(finished)
    assert (finished.returncode, changed(scratch)) == (1, [".env"])
    assert error["code"] == done["error"]["code"] == "verify_failed"
    assert codes(done["attempts"]) == ["denied", "verify_failed"]
    assert not any(each["chosen"] for each in done["attempts"])


def test_what_the_check_writes_is_neither_measured_nor_applied(scratch, model):
    deal(model, SMALL, LARGE)
    litter = "test -e b.txt || seq 99 > report.txt; echo ran >> tests/test_a.py"
    check = f"{litter}; echo tidied >> a.txt; {CHECK}"
    done = events_of(scratch.run(*chat(2, "-o", "json", "--worktree", check=check)))[-1]
    assert scratch.run("sessions", "apply", done["sessionId"]).returncode == 0
    assert changed(scratch) == done["changedFiles"] == ["a.txt"]
    assert (scratch.project / "a.txt").read_text() == "right\ntidied\n"
    assert "report.txt" in scratch.run("sessions", "diff", done["sessionId"]).stderr


def test_a_file_of_the_check_counts_once_the_user_has_changed_it(scratch, model):
    flags = ["--trust", "--worktree", "-o", "json", "--verify", "echo 1 | tee one two"]
    init = events_of(scratch.run("chat", "Hello", *flags))[0]
    scratch.write(f"{init['cwd']}/two", "mine\n")
    assert scratch.run("sessions", "apply", init["sessionId"]).returncode == 0
    assert changed(scratch) == ["two"]


def test_a_conflict_with_the_users_edit_loses_nothing(scratch, model):
    deal(model, SMALL, then=lambda request: scratch.write("a.txt", "mine\n") and None)
    finished = scratch.run(*chat(1, "-o", "json"))
    done = events_of(finished)[-1]
    assert (finished.returncode, done["error"]["code"]) == (1, "patch_conflict")
    assert (scratch.project / "a.txt").read_text() == "mine\n"
    assert f"lurus sessions apply {done['sessionId']}" in finished.stderr
    assert "+right" in scratch.run("sessions", "diff", done["sessionId"]).stdout


@pytest.mark.parametrize("cause", ["ignored", "edit", "no change"])
def test_the_check_must_also_pass_in_the_checkout(scratch, model, cause):
    scratch.write(".gitignore", "built\n")
    if cause == "edit":
        check = f"{CHECK} && ! grep mine b.txt"
        deal(model, SMALL, then=lambda request: scratch.write("b.txt", "mine\n") and None)
    else:
        check = "cat built"
        deal(model, f"{SMALL}; touch built" if cause == "ignored" else "touch built")
    finished = scratch.run(*chat(1, "-o", "json", check=check))
    *_, applied, error, done = events_of(finished)
    assert (finished.returncode, done["error"]["code"]) == (1, "verify_failed")
    assert ("mine" if cause == "edit" else "No such file") in error["message"]
    assert applied["files"] == ([] if cause == "no change" else ["a.txt"])
    assert ("sessions undo" in finished.stderr) == bool(applied["files"])
    assert len(json.loads(scratch.run("sessions", "--json").stdout)["sessions"]) == 1


@pytest.mark.usefixtures("sandbox")
def test_the_check_in_the_checkout_is_confined_and_runs_no_hook(scratch, model):
    hook = {"type": "command", "command": f"pwd >> {scratch.home}/hooks"}
    scratch.settings(hooks={name: [{"hooks": [hook]}] for name in ("SessionStart", "SessionEnd")})
    deal(model, SMALL)
    finished = scratch.run(*chat(1, check=f"touch ran {scratch.home}/out; {CHECK}"))
    assert (finished.returncode, changed(scratch)) == (0, ["a.txt", "ran"])
    assert not (scratch.home / "out").exists()
    [worktree] = set((scratch.home / "hooks").read_text().splitlines())
    assert worktree != str(scratch.project)


def test_a_signal_during_the_check_in_the_checkout_fails_the_run(scratch, model):
    deal(model, SMALL)
    check = f'test "$PWD" != {scratch.project} || {{ touch began; sleep 600; }}'
    options = {"cwd": scratch.project, "env": scratch.env, "stdin": subprocess.DEVNULL}
    command = [LURUS, *chat(1, check=check)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as run:
        assert eventually((scratch.project / "began").exists)
        run.send_signal(signal.SIGINT)
        said = run.stderr.read()
    assert (run.returncode, "[interrupted]" in said, "Wrote    a.txt" in said) == (1, True, True)


@pytest.mark.parametrize(("flags", "files"), [([], ["a.txt"]), (["--worktree"], [])])
def test_setup_runs_for_each_and_only_worktree_holds_the_apply_back(scratch, model, flags, files):
    deal(model, SMALL, SMALL)
    check = f'{CHECK} && test -e made -o "$PWD" = {scratch.project}'
    finished = scratch.run(*chat(2, "--setup=touch made", *flags, check=check))
    assert (finished.returncode, changed(scratch)) == (0, files)
    assert finished.stderr.count("• Verification passed") == 2


def test_a_signal_applies_nothing_and_keeps_every_attempt(scratch, model):
    deal(model, SMALL, LARGE, then=lambda r: LARGE in r.tool_results[0] and Reply(ending="stall"))
    options = {"cwd": scratch.project, "env": scratch.env, "stdin": subprocess.DEVNULL}
    with subprocess.Popen([LURUS, *chat(2)], stderr=subprocess.PIPE, text=True, **options) as run:
        next(line for line in run.stderr if "Verification passed" in line)
        model.wait_for(4)
        run.send_signal(signal.SIGINT)
        said = run.stderr.read()
    assert (run.returncode, changed(scratch), "[interrupted]" in said) == (1, [], True)
    sessions = [line.split()[-1] for line in said.splitlines() if ". Session " in line]
    assert ["+right" in scratch.run("sessions", "diff", id_).stdout for id_ in sessions] == [1, 1]


def endless(request):
    return Reply(calls=[Call("Glob", {"pattern": f"*{len(request.tool_results)}"})], usage=DEAR)


def test_one_cost_cap_holds_for_all(scratch, model):
    model.script = endless
    done = events_of(scratch.run(*chat(3, "-o", "json", PRICED, "--max-cost=0.75")))[-1]
    assert (done["error"]["code"], codes(done["attempts"])) == ("max_cost", ["max_cost"] * 3)
    assert 0.6 <= done["costUsd"] <= 0.9  # the last request of each may pass its part


@pytest.mark.parametrize(
    "flag",
    ["--resume=x", "--continue", "--no-save", "--detach", "--keep-alive", "--mode=ask"],
)
def test_flags_that_cannot_serve_are_refused(scratch, flag):
    finished = scratch.run(*chat(2, flag))
    assert (finished.returncode, "--attempts" in finished.stderr) == (1, True)
    assert "[usage]" in finished.stderr


def test_a_failure_to_start_is_told_once(scratch, model):
    assert "needs --verify" in scratch.run("chat", "--trust", "Hi", "--attempts=2").stderr
    assert "at most 32" in scratch.run(*chat(33)).stderr
    (plain := scratch.folder / "plain").mkdir()
    finished = scratch.run(*chat(2, "-o", "json"), cwd=plain)
    init, error, _ = events_of(finished)
    assert (finished.returncode, init["sessionId"], error["code"]) == (1, None, "setup_failed")
    assert (finished.stderr.count("git init"), model.requests) == (1, [])


def batch(scratch, lines, *flags):
    file = scratch.write(scratch.folder / "lines.jsonl", "\n".join(map(json.dumps, lines)))
    finished = scratch.run("batch", file, "--trust", "-o", "json", *flags)
    return finished.returncode, json.loads(finished.stdout)


LINE = {"prompt": "Mend it", "verify": CHECK, "attempts": 2}


def test_with_one_job_a_line_sees_what_the_attempts_before_it_chose(scratch, model):
    deal(model, LARGE, SMALL, "cat a.txt", WRONG)
    lines = [LINE, {"prompt": "Look"}, LINE | {"attempts": 1}]
    code, report = batch(scratch, lines)
    chosen, looked, failed = report["results"]
    assert (chosen["response"], chosen["patchStatus"], chosen["tokens"]) == (SMALL, "applied", 60)
    assert (codes(chosen["attempts"]), looked["attempts"]) == (["", ""], None)
    assert looked["response"].startswith("right")
    assert (code, failed["error"]["code"], failed["patchStatus"]) == (
        1,
        "verify_failed",
        "unapplied",
    )
    assert (scratch.project / "a.txt").read_text() == "right\n"


def test_with_worktrees_the_chosen_patch_waits_for_apply(scratch, model):
    deal(model, LARGE, SMALL)
    lines, flags = [{"prompt": "Mend it"}], ["--attempts=2", f"--verify={CHECK}", "--jobs=2"]
    flags += ["--state", scratch.folder / "state"]
    [result] = batch(scratch, lines, *flags)[1]["results"]
    assert (result["patchStatus"], changed(scratch)) == ("unapplied", [])
    [again] = batch(scratch, lines, *flags, "--apply")[1]["results"]
    assert (again["reused"], again["attempts"]) == (True, result["attempts"])
    assert changed(scratch) == ["a.txt"]


def test_a_resumed_batch_applies_the_choice_that_met_a_conflict(scratch, model):
    deal(model, SMALL, SMALL, then=lambda r: scratch.write("a.txt", "mine\n") and None)
    lines, state = [LINE | {"attempts": 1}, {"prompt": "Next"}], ["--state", scratch.folder / "s"]
    code, report = batch(scratch, lines, *state)
    assert (code, [each["patchStatus"] for each in report["results"]]) == (1, ["conflict"])
    scratch.write("a.txt", "old\n")
    model.script = "ok"
    code, report = batch(scratch, lines, *state)
    assert (code, report["results"][0]["reused"], len(model.requests)) == (0, True, 3)
    assert (scratch.project / "a.txt").read_text() == "right\n"


@pytest.mark.parametrize("flags", [[], ["--apply"]])
def test_a_line_fails_until_its_check_passes_in_the_checkout(scratch, model, flags):
    scratch.write(".gitignore", "built\n")
    deal(model, f"{SMALL}; touch built")
    lines = [LINE | {"attempts": 1, "verify": "cat built"}]
    for expected in (1, 1, 0):
        if not expected:
            scratch.write("built", "")
        code, report = batch(scratch, lines, "--state", scratch.folder / "s", *flags)
        [result] = report["results"]
        assert (code, result["patchStatus"], len(model.requests)) == (expected, "applied", 2)
        assert codes([result]) == ["verify_failed" if expected else ""]


def test_a_later_patch_must_not_break_a_check_but_a_later_prompt_may(scratch, model):
    deal(model, SMALL, "touch b.txt", SMALL, "touch b.txt")
    lines = [LINE | {"attempts": 1, "verify": "test ! -e b.txt"}, {"prompt": "Add"}]
    code, report = batch(scratch, lines, "--apply")
    assert (code, codes(report["results"][:1])) == (1, ["verify_failed"])
    (scratch.project / "b.txt").unlink()
    assert [batch(scratch, lines, "--state", scratch.folder / "s")[0] for _ in "12"] == [0, 0]


@pytest.mark.parametrize("flag", ["--max-cost", "--max-total-cost"])
def test_a_cap_that_one_request_spends_lets_no_other_attempt_begin(scratch, model, flag):
    model.script = endless
    report = batch(scratch, [LINE], PRICED, f"{flag}=0.05")[1]
    [result] = report["results"]
    assert (result["error"]["code"], report["totalCostUsd"]) == ("max_cost", 0.1)
    assert sorted(bool(each["sessionId"]) for each in result["attempts"]) == [False, True]
    assert bool(report["error"]) == (flag == "--max-total-cost")


@pytest.mark.parametrize("lines", [[LINE], [{"prompt": "a"}, {"prompt": "b"}]])
def test_a_request_that_broke_off_is_in_the_total(scratch, model, lines):
    scratch.settings(maxRetries=0)
    model.play(Reply(thinking="Hm. " * 100, ending="cut"))
    report = batch(scratch, lines, PRICED, "--continue-on-error")[1]
    parts = report["results"][0]["attempts"] or report["results"]
    assert sorted((each["tokens"] > 0, each["costUsd"] > 0) for each in parts)[0] == (False, True)
    assert report["totalCostUsd"] == pytest.approx(sum(each["costUsd"] for each in parts))


def test_the_wait_of_a_rate_limit_is_passed_on(scratch, model):
    model.script = HttpError(429, headers={"retry-after": "3600"})
    error = events_of(scratch.run(*chat(2, "-o", "stream-json")))[-1]["error"]
    assert (error["code"], error["retryAfterSeconds"]) == ("rate_limited", 3600)


@pytest.mark.parametrize("line", [{"verify": None}, {"mode": "ask"}, {"attempts": 33}])
def test_a_bad_line_is_refused_before_any_prompt_runs(scratch, model, line):
    model.script = HttpError(400)
    error = batch(scratch, [LINE, LINE | line])[1]["error"]
    assert (error["code"], "line 2" in error["message"], model.requests) == ("usage", True, [])
