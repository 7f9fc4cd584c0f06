import json

import pytest

from support.daemon import of_kind
from support.model_server import Call
from support.scratch import API_KEY


def run(daemon, model, command, **options):
    """The events of a prompt in which the model runs `command`, and all is approved."""
    model.play(Call("Bash", {"command": command, **options}), "Done.")
    return daemon.prompt("Go", approve="allow_once")


def ending(events):
    [end] = of_kind(events, "tool_use_end")
    return end


def test_a_script_gets_past_the_classifier_but_not_the_sandbox(scratch, model, sandbox):
    scratch.write(scratch.home / ".ssh/id_rsa", "planted-value")
    scratch.write("build.sh", "cat ~/.ssh/id_rsa; echo x >~/new; echo x >.git/hooks/pre-commit")
    events = run(scratch.daemon("--unattended"), model, "sh build.sh")
    assert ending(events)["output"].count("Permission denied") == 2
    assert not (scratch.home / "new").exists()
    assert not (scratch.project / ".git/hooks/pre-commit").exists()
    assert [action["category"] for action in events[-1]["deniedActions"]] == ["protected"]


def test_leaving_the_sandbox_is_dangerous(scratch, model, sandbox):
    scratch.write("build.sh", "echo x >~/new")
    events = run(scratch.daemon(), model, "sh build.sh", unsandboxed=True)
    assert [each["category"] for each in of_kind(events, "approval_request")] == ["dangerous"]
    assert (scratch.home / "new").exists()


def test_ask_mode_holds_a_script(scratch, model, sandbox):
    scratch.write("build.sh", "echo x >new")
    events = run(scratch.daemon("--mode", "ask"), model, "sh build.sh")
    assert "[The sandbox" in ending(events)["output"]
    assert not (scratch.project / "new").exists()


@pytest.mark.parametrize("setting", [None, "off"])
def test_a_command_finds_no_key_and_a_passed_secret_is_masked(scratch, model, setting):
    token = "tok-0123456789abcdefABCDEF"
    scratch.write("look.sh", "env; tr a-z A-Z </proc/$1/environ")
    env = {"LURUS_SANDBOX": setting, "LURUS_SHELL_PASS_ENV": "MY_TOKEN", "MY_TOKEN": token}
    events = run(scratch.daemon(env=env), model, "sh look.sh $PPID")
    assert "MY_TOKEN=[masked secret]" in ending(events)["output"]
    assert not any(secret in json.dumps(events) for secret in (token, API_KEY, API_KEY.upper()))


@pytest.mark.parametrize("end", ["kill", "terminate", "finish"])
def test_background_commands_end_with_the_daemon(scratch, model, gone, end):
    daemon = scratch.daemon()
    events = run(daemon, model, "trap '' TERM; sleep 600 & echo $!")
    getattr(daemon if end == "finish" else daemon.process, end)()
    daemon.wait()
    assert gone(ending(events)["output"].split()[0])


def test_a_secret_file_that_one_command_makes_and_prints_is_masked_live(scratch, model):
    scratch.write("make.sh", "echo DB_PASSWORD=hunter$((11*2)) >.env; cat .env; cut -d= -f2 .env")
    events = run(scratch.daemon(), model, "bash make.sh")
    assert ending(events)["output"] == "DB_PASSWORD=[masked secret]\n[masked secret]\n"
    assert "hunter22" not in json.dumps(events)
