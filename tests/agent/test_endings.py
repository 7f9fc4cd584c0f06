import os
import signal
import threading

import psutil
import pytest

from lurus_server.agent.endings import written_call
from lurus_server.agent.turn import joined
from support.daemon import of_kind
from support.model_server import Call, Raw, Reply
from support.processes import all_gone, skip_a_minute

TAGGED = "<function=Bash>\n<parameter=command>touch made</parameter>\n</function>"
JSON = '{"name":"Write","arguments":{"file_path":"made","content":"}"}}'
UNTIL_GO = "until [ -e go ]; do sleep 0.01; done"


def run(daemon):
    return daemon.prompt("Go", approve="allow_once")


def heard(request):
    return str(request.body["messages"][-1])


def states(events):
    return [(each["state"], each["exitCode"]) for each in of_kind(events, "system/job")]


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(""), "no_answer"),
        (Reply(" \n"), "no_answer"),
        (Reply(thinking="Hm."), "no_answer"),
        (Raw(["[DONE]"]), "no_answer"),
        (Reply(TAGGED), "call_as_text"),
    ],
)
def test_what_is_no_answer_is_asked_for_again_and_then_fails(scratch, model, reply, code):
    daemon = scratch.daemon()
    model.play(reply, reply, "Done.")
    assert (run(daemon)[-1]["text"], len(model.requests)) == ("Done.", 3)
    model.script = reply
    done = run(daemon)[-1]
    assert (done["error"]["code"], done["turns"]) == (code, 3)
    assert not (scratch.project / "made").exists()


@pytest.mark.parametrize(
    ("answer", "tool"),
    [
        (f"<tool_call>\n{TAGGED}\n</tool_call>\n", "Bash"),
        ('<function=Bash>{"command": "ls"}</function>', "Bash"),
        ('<invoke name="Bash"><parameter name="command">ls</parameter></invoke>', "Bash"),
        (f"I will write it.\n{JSON}", "Write"),
        (f"Now:\n```json\n{JSON}\n```", "Write"),
        (f"[TOOL_CALLS][{JSON}]", "Write"),
        (f"<tool_call>{JSON[:-1]}</tool_call>", "Write"),
        (f"The log has {JSON}, which is malformed.", None),
        (f"{TAGGED}\nThat is Qwen's syntax.", None),
        (f"A call looks like this:\n```\n{JSON}\n```", None),
        (f'{{"calls": [{JSON}], "count": 1}}', None),
        ('{"name": "get_weather", "arguments": {}}', None),
    ],
)
def test_only_an_answer_that_ends_in_a_call_is_taken_for_one(answer, tool):
    assert (written_call(answer, ["Bash", "Write"]) or [None])[0] == tool


def test_an_unknown_finish_reason_is_no_normal_end_and_the_answer_comes_once(scratch, model):
    choice = {"delta": {"content": "The answer is"}, "finish_reason": "network_error"}
    model.play(Raw([{"choices": [choice]}, "[DONE]"]), "The answer is 42.")
    events = run(scratch.daemon())
    assert "network_error" in of_kind(events, "system/retry")[0]["error"]["message"]
    assert events[-1]["text"] == "The answer is 42."


def test_joining_drops_only_what_was_said_again():
    assert joined("The answer is", " 42.") == "The answer is 42."
    first, second = "Two tests failed. ", "The cause is a missing import"
    assert joined(first + second, f"{second} of os.") == f"{first}{second} of os."
    row = "| the same long first cell | 1 |\n"
    assert joined(row * 2, row) == row * 3


def test_the_model_hears_of_a_running_job_once_and_the_user_too(scratch, model):
    model.play(Call("Bash", {"command": "sleep 600", "run_in_background": True}), "A.", "B.", "C.")
    daemon = scratch.daemon("--unattended")
    events = run(daemon)
    assert "Still running in the background: job 1 (`sleep 600`)" in heard(model.requests[2])
    assert [each["code"] for each in of_kind(events, "system/notice")] == ["job_running"]
    assert (events[-1]["text"], states(events)) == ("B.", [("running", None)])
    assert run(daemon)[-1]["turns"] == 1
    daemon.send("session_close")
    assert states(daemon.until("result")) == [("stopped", None)]


def test_an_answer_given_before_a_job_failed_does_not_stand(scratch, model):
    hold = threading.Event()
    job = Call("Bash", {"command": f"{UNTIL_GO}; echo 1 failed; exit 3", "run_in_background": True})
    model.play(job, Reply("All pass.", hold=hold), "One fails.")
    daemon = scratch.daemon()
    daemon.send("prompt", text="Go")
    daemon.until("assistant/text", approve="allow_once")
    scratch.write("go", "")
    assert states(daemon.until("system/job")) == [("exited", 3)]
    hold.set()
    assert daemon.next("done")["text"] == "One fails."
    assert "exited with code 3.\\n1 failed" in heard(model.requests[2])


def test_a_client_lists_and_stops_jobs_and_waiting_is_no_loop(scratch, model):
    waits = [Call("Job", {"id": 1, "wait": 1})] * 12
    model.play(Call("Bash", {"command": "sleep 600", "is_background": True}), *waits)
    daemon = scratch.daemon()
    assert run(daemon)[-1]["status"] == "success"
    job = {"job": 1, "command": "sleep 600", "state": "running", "exitCode": None}
    assert daemon.request("job_list")["jobs"] == [job]
    assert daemon.request("job_stop", job=2)["code"] == "not_found"
    daemon.request("job_stop", job=1)
    assert daemon.request("job_list")["jobs"] == [job | {"state": "stopped"}]
    run(daemon)
    assert "stopped by the user" in heard(model.requests[-1])


def test_duration_and_exit_code_are_live_and_in_history(scratch, model):
    model.play(Call("Bash", {"command": "sleep 0.05; exit 3", "description": "Fail"}))
    daemon = scratch.daemon()
    [end] = of_kind(run(daemon), "tool_use_end")
    assert (end["exitCode"], end["durationMs"] >= 50) == (3, True)
    assert of_kind(daemon.request("session_history")["events"], "tool_use_end") == [end]


@pytest.mark.parametrize("name", ["workdir", "cwd", "workingDirectory"])
def test_a_command_runs_in_its_workdir_or_not_at_all(scratch, model, name):
    root, web = scratch.write("build/a", ""), scratch.write("we b/build/a", "")
    model.play(*(Call("Bash", {"command": "true; rm -r build", name: d}) for d in ("no", "we b")))
    ends = of_kind(run(scratch.daemon()), "tool_use_end")
    assert [end["status"] for end in ends] == ["error", "success"]
    assert (root.exists(), web.exists()) == (True, False)


def test_the_policy_judges_in_the_workdir(scratch, model):
    scratch.write(scratch.home / ".aws/config", "")
    model.play(Call("Bash", {"command": "cat config", "workdir": "~/.aws"}))
    done = scratch.daemon().prompt("Go", approve="deny")[-1]
    assert [each["category"] for each in done["deniedActions"]] == ["secret"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (Call("Write", {"path": "made", "content": "", "append": True}), "no argument append"),
        (Call("Bash", {"command": "touch made", "env": {"A": "1"}}), "no argument env"),
        (Call("Bash", {"command": "touch made", "cwd": "a", "workdir": "."}), "given twice"),
        (Call("Bash", {"command": "echo '[masked secret]' >made"}), "stands for"),
    ],
)
def test_a_call_that_would_not_do_what_was_asked_is_refused(scratch, model, call, words):
    model.play(call)
    assert words in of_kind(run(scratch.daemon()), "tool_use_end")[0]["output"]
    assert not (scratch.project / "made").exists()


def test_a_command_that_finished_while_the_daemon_was_suspended_did_not_time_out(scratch, model):
    command = f"echo $$ > pid; echo on; {UNTIL_GO}; echo finished"
    model.play(Call("Bash", {"command": command, "timeout": 50_000}))
    daemon = scratch.daemon()
    daemon.send("prompt", text="Go")
    daemon.until("tool_output", approve="allow_once")
    os.kill(daemon.process.pid, signal.SIGSTOP)
    shell = psutil.Process(int((scratch.project / "pid").read_text()))
    scratch.write("go", "")
    assert all_gone([shell])
    skip_a_minute(daemon.process)
    os.kill(daemon.process.pid, signal.SIGCONT)
    end = daemon.next("tool_use_end")
    assert (end["output"], end["exitCode"]) == ("on\nfinished\n", 0)


def test_a_stricter_mode_holds_for_the_running_prompt(scratch, model):
    model.play(*[Call("Write", {"file_path": "made", "content": "x"})] * 2)
    daemon = scratch.daemon()
    daemon.send("prompt", text="Go")
    waiting = daemon.next("approval_request")
    daemon.request("settings_update", settings={"mode": "ask"})
    daemon.answer(waiting, "allow_once")
    ends = of_kind(daemon.until("done"), "tool_use_end")
    assert [end["status"] for end in ends] == ["denied", "denied"]
    assert not (scratch.project / "made").exists()


def test_verify_gets_the_users_variables_but_no_secret(scratch, model):
    env = {"TEST_DATABASE_URL": "postgres://localhost/test", "DEPLOY_TOKEN": "planted-value"}
    env |= {"PWD": str(scratch.project), "PASSED_TOKEN": "another-value"}
    model.play(Call("Bash", {"command": 'echo "[$TEST_DATABASE_URL]"'}))
    check = 'echo "[$TEST_DATABASE_URL] [$DEPLOY_TOKEN] [$LURUS_API_KEY]"'
    daemon = scratch.daemon("--pass-env", "PASSED_TOKEN", env=env)
    events = daemon.prompt("Go", verify=check, approve="allow_once")
    assert of_kind(events, "tool_use_end")[0]["output"].startswith("[]\n")
    assert of_kind(events, "system/verified")[0]["output"] == "[postgres://localhost/test] [] []\n"
    [notice] = of_kind(events, "system/notice")
    assert "without DEPLOY_TOKEN, which" in notice["message"]


def test_a_subagent_and_then_its_parent_hear_of_its_job(scratch, model):
    start = Call("Bash", {"command": "sleep 600 &", "shell": "bash"})
    model.play(Call("Agent", {"prompt": "Go", "description": "A"}), start, "A.", "B.", "C.", "D.")
    events = run(scratch.daemon("--unattended"))
    assert (of_kind(events, "tool_use_end")[-1]["output"], events[-1]["text"]) == ("B.", "D.")


def test_what_is_taken_back_is_told_to_the_model_and_the_client(scratch, model):
    scratch.write("build.sh", "mkdir -p .git/hooks; echo x >.git/hooks/pre-commit")
    model.play(Call("Bash", {"command": "sh build.sh"}))
    daemon = scratch.daemon()
    daemon.send("prompt", text="Go")
    daemon.answer(daemon.next("approval_request"), "allow_once")
    events = daemon.until("done", approve="deny")
    assert "pre-commit" in model.requests[1].tool_results[0]
    assert ["pre-commit" in each["message"] for each in of_kind(events, "system/notice")] == [True]
