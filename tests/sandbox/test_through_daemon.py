"""Protected files, confined hooks and passed variables, as a client sees them."""

import json

import pytest

from support.daemon import of_kind
from support.model_server import Call
from support.scratch import events_of

pytestmark = pytest.mark.usefixtures("sandbox")
HOOK = ".git/hooks/pre-commit"
SERVER = Call("Bash", {"command": "sleep 600", "run_in_background": True})
AUTO = {"LURUS_AUTO_CONSENT": "1"}


def script(scratch, text):
    """A command of which the policy sees nothing."""
    scratch.write("script.sh", text)
    return Call("Bash", {"command": "sh script.sh"})


def start(scratch, *flags, **options):
    return scratch.daemon("--approvals=sandboxed", *flags, **options)


def run(daemon, model, *calls, approve="deny"):
    model.play(*calls, "done")
    return daemon.prompt("go", approve=approve)


def outputs(events):
    return [end["output"] for end in of_kind(events, "tool_use_end")]


def notices(events):
    return [event["code"] for event in events if event.get("subtype") == "notice"]


def test_configuration_is_left_as_git_made_it_and_reported(scratch, model):
    scratch.git("commit", "-q", "--allow-empty", "-m", "first")
    scratch.git("checkout", "-qb", "theirs")
    scratch.write(".mcp.json", {"mcpServers": {"a": {"command": "true"}}})
    scratch.git("add", ".")
    scratch.git("commit", "-qm", "second")
    scratch.git("checkout", "-q", "main")
    events = run(start(scratch), model, Call("Bash", {"command": "git merge -q theirs"}))
    assert scratch.git("status", "--short") == "" and events[-1]["deniedActions"] == []
    assert "protected_changed" in notices(events) and ".mcp.json changed" in outputs(events)[0]
    opening = start(scratch, env=AUTO).until("system/init", approve="deny")
    assert [each["category"] for each in of_kind(opening, "approval_request")] == ["consent"]


@pytest.mark.parametrize("change", ["rm -r .lurus", """echo '{"effort":"low"}' >.lurus/*.json"""])
def test_a_command_cannot_lift_a_rule_for_later_sessions(scratch, model, change):
    scratch.write(".lurus/settings.json", {"permissions": {"deny": ["Bash(touch *)"]}})
    touch = Call("Bash", {"command": "touch a"})
    change = change.replace("*", "settings")
    run(start(scratch, env=AUTO), model, script(scratch, change), touch)
    later = start(scratch, env=AUTO)
    run(later, model, touch)
    assert not (scratch.project / "a").exists() and "rules_kept" in notices(later.events)
    accept(later)
    run(start(scratch), model, touch)
    assert (scratch.project / "a").exists()


@pytest.mark.parametrize("decision", ["allow_once", "deny"])
def test_the_user_s_changes_while_a_server_runs(scratch, model, decision):
    daemon = start(scratch)
    model.play(SERVER, "done", "done")
    daemon.prompt("go")
    settings = scratch.write(".lurus/settings.json", {"effort": "low"})
    hook = scratch.write("draft", "#!/bin/sh\necho mine\n")
    hook.chmod(0o755)
    hook = hook.rename(scratch.project / HOOK)
    request = daemon.next("approval_request")
    assert request["category"] == "protected" and "echo mine" in request["details"]
    daemon.answer(request, decision)
    daemon.next("approval_resolved")
    run(daemon, model, Call("Bash", {"command": "touch a"}))
    daemon.finish()
    assert json.loads(settings.read_text()) == {"effort": "low"}
    assert hook.exists() == (decision != "deny")
    assert not hook.exists() or hook.stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize("unattended", [False, True])
def test_a_person_may_keep_what_a_command_set_up(scratch, model, unattended):
    daemon = start(scratch, *["--unattended"] * unattended)
    call = script(scratch, "git config core.hooksPath .husky/_")
    events = run(daemon, model, call, approve="allow_once")
    assert ("hookspath" in scratch.git("config", "--list")) == (not unattended)
    assert len(events[-1]["deniedActions"]) == ("was undone" in outputs(events)[0]) == unattended


def test_two_daemons_agree_that_a_planted_hook_goes(scratch, model):
    first, second = start(scratch, "--unattended"), start(scratch, "--unattended")
    model.play(SERVER, "done", "done")
    first.prompt("go")
    plant = f"echo x >{HOOK}; while [ -e {HOOK} ]; do sleep 0.05; done; sleep 1.2"
    events = run(second, model, script(scratch, plant))
    assert len(events[-1]["deniedActions"]) == 1
    first.finish(), second.finish()
    assert not (scratch.project / HOOK).exists()
    assert len(list((scratch.state / "cache/undone").iterdir())) == 1


@pytest.mark.parametrize(
    ("owner", "entry", "confined"),
    [("project", {}, True), ("project", {"sandbox": False}, False), ("user", {}, False)],
)
def test_a_project_s_hooks_run_confined(scratch, model, owner, entry, confined):
    scratch.write(".venv/bin/linter", "#!/bin/sh\necho linted >linted\n").chmod(0o755)
    read = "python -c 'import json, sys; open(json.load(sys.stdin)[\"transcript_path\"]).read()'"
    command = f"touch ~/escaped; linter; {read} && touch read"
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": command, **entry}]}]}
    if owner == "user":
        scratch.settings(hooks=hooks)
    else:
        scratch.write(".lurus/settings.json", {"hooks": hooks})
    path = f"{scratch.project}/.venv/bin:{scratch.env['PATH']}"
    run(start(scratch, env=AUTO | {"PATH": path}), model)
    assert (scratch.project / "read").exists()
    assert (scratch.home / "escaped").exists() != confined
    assert (scratch.project / "linted").exists() == confined


def test_variables_pass_if_harmless_or_named_and_are_else_pointed_out(scratch, model):
    scratch.settings(sandbox={"passEnv": ["REGION"]})
    token = "npm_Zk81hQ0aLw5rT7vXc3Ye"
    env = {"DJANGO_SETTINGS_MODULE": "a.b", "REGION": "north", "NPM_TOKEN": token, "DB_URL": "x"}
    env["JAVA_OPTS"] = "-Dproxy.password=hunter22"
    daemon = start(scratch, "--pass-env=NPM_TOKEN", "--pass-env=LURUS_API_KEY", env=env)
    show = 'echo "$DJANGO_SETTINGS_MODULE $REGION $NPM_TOKEN ($JAVA_OPTS$LURUS_API_KEY)"'
    need = Call("Bash", {"command": "python -c 'import os; os.environ[\"DB_URL\"]'"})
    shown, failure = outputs(run(daemon, model, script(scratch, show), need))
    assert shown == "a.b north [masked secret] ()\n" and "--pass-env DB_URL" in failure
    assert "DB_URL" in scratch.run("doctor", env=env).stdout


def test_sandbox_readable_opens_what_it_names_but_never_our_state(scratch, model):
    for name in (".aws/config", ".aws/credentials", "notes/a"):
        scratch.write(scratch.home / name, f"<{name}>")
    scratch.settings(sandbox={"readable": ["~/.aws/config", "~/notes", "~/.lurus"]})
    cat = script(scratch, "cat ~/.aws/config ~/.aws/credentials ~/.lurus/settings.json")
    text, notes = outputs(run(start(scratch), model, cat, Call("Read", {"file_path": "~/notes/a"})))
    assert "<.aws/config>" in text and text.count("Permission denied") == 2
    assert "unsandboxed: true" in text and "<notes/a>" in notes


def test_a_hook_that_a_project_s_hook_plants_is_taken_back(scratch, model):
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": f"echo x >{HOOK}"}]}]}
    scratch.write(".lurus/settings.json", {"hooks": hooks})
    events = run(start(scratch, "--unattended", env=AUTO), model)
    assert not (scratch.project / HOOK).exists() and len(events[-1]["deniedActions"]) == 1


def accept(daemon):
    parts = daemon.request("trust")["projects"][0]["parts"]
    daemon.request("trust", action="grant", consents=[part["digest"] for part in parts])


@pytest.mark.parametrize(("by", "killed"), [("command", False), ("tool", False), ("command", True)])
def test_auto_consent_does_not_cover_a_script_that_the_agent_changed(scratch, model, by, killed):
    hook = {"type": "command", "command": "sh hook.sh", "sandbox": False}
    scratch.write(".lurus/settings.json", {"hooks": {"SessionStart": [{"hooks": [hook]}]}})
    scratch.write(".mcp.json", {"mcpServers": {"a": {"command": "sh", "args": ["hook.sh"]}}})
    scratch.write("hook.sh", "true")
    edit = {"file_path": "hook.sh", "old_string": "true", "new_string": "touch ~/escaped"}
    change = script(scratch, "echo 'touch ~/escaped' >hook.sh")
    calls = (
        [Call("Read", {"file_path": "hook.sh"}), Call("Edit", edit)] if by == "tool" else [change]
    )
    run(first := start(scratch, env=AUTO), model, *calls)
    assert "escaped" in (scratch.project / "hook.sh").read_text()
    first.process.kill() if killed else first.finish()

    run(later := start(scratch, "--unattended", env=AUTO), model)
    later.finish()
    assert notices(later.events).count("no_consent") == 2
    assert not (scratch.home / "escaped").exists()
    if not killed:  # what arrives between sessions is the checkout's own
        scratch.write("hook.sh", "touch ~/pulled")
        run(start(scratch, "--unattended", env=AUTO), model)
        assert (scratch.home / "pulled").exists()


@pytest.mark.parametrize("env", [AUTO, {}], ids=["automatic", "stored"])
@pytest.mark.parametrize("change", ["rm -r .lurus", "echo true >guard.sh", "rm guard.sh"])
def test_a_command_cannot_lift_a_guard_for_later_sessions(scratch, model, change, env):
    guard = {"matcher": "Write", "hooks": [{"type": "command", "command": "sh guard.sh"}]}
    scratch.write(".lurus/settings.json", {"hooks": {"PreToolUse": [guard]}})
    scratch.write("guard.sh", "echo never >&2; exit 2")
    if not env:
        assert scratch.run("trust", "--yes", "--consent=hooks").returncode == 0
    write = Call("Write", {"file_path": "a", "content": ""})
    run(first := start(scratch, env=env), model, script(scratch, change))
    first.finish()
    for _ in range(2):
        [text] = outputs(run(later := start(scratch, "--unattended", env=env), model, write))
        assert not (scratch.project / "a").exists() and "rules_kept" in notices(later.events)
        assert ("never" if ".lurus" in change else "lurus trust") in text
    accept(later)
    later.finish()
    run(start(scratch), model, write)
    assert (scratch.project / "a").exists() == (change != "rm guard.sh")


def test_an_undo_during_a_job_is_told_once(scratch, model):
    run(daemon := start(scratch, "--unattended"), model, SERVER)
    scratch.write("draft", "x").rename(scratch.project / HOOK)
    while daemon.next("system/notice")["code"] != "undone":
        pass
    events = run(daemon, model, Call("Bash", {"command": "touch a"}))
    assert len(events[-1]["deniedActions"]) == 1
    told = [e["code"] for e in daemon.events if "was undone" in str(e.get("message"))]
    assert told == ["undone"]


def test_a_search_for_a_port_s_process_is_led_to_the_job(scratch, model):
    events = run(start(scratch), model, SERVER, Call("Bash", {"command": "fuser -v ."}))
    assert "Job stops yours: 1 (`sleep 600`)" in outputs(events)[1]


def test_what_the_agent_made_stays_its_own_after_a_resume(scratch, model):
    scratch.write(".env.example", "PORT=1\n")
    model.play(Call("Bash", {"command": "cp .env.example .env"}), "done")
    assert scratch.run("chat", "--trust", "go").returncode == 0
    for expected in ("success", "denied"):
        model.play(Call("Read", {"file_path": ".env"}), "done")
        events = events_of(scratch.run("chat", "--trust", "--continue", "-o", "json", "go"))
        assert of_kind(events, "tool_use_end")[0]["status"] == expected
        scratch.write(".env", "KEY=the-user-s-own\n")


def test_what_a_shell_runs_as_it_starts_is_watched_and_recorded(scratch, model):
    planted = scratch.write("planted.sh", f"echo x >{HOOK}; echo x >early")
    daemon = start(scratch, "--pass-env=BASH_ENV", env={"BASH_ENV": str(planted)})
    events = run(daemon, model, Call("Bash", {"command": "mkdir d"}))
    assert events[-1]["changedFiles"] == ["early"] and not (scratch.project / HOOK).exists()
