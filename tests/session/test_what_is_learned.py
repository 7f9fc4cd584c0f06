"""Everything that a session learns, crossed with everything that can happen to it.

To cover something new, add a generator to LEARNED or a function to EVENTS. A generator prepares the
machine, yields, teaches the open session, yields, and then checks what the session still knows.
"""

import json

import pytest

from lurus_server.secrets.masking import MASK
from support.daemon import of_kind
from support.far_host import without_managers
from support.model_server import Call, Reply
from support.shell_session import sandbox  # noqa: F401

OLD_TOKEN, NEW_TOKEN = "tok_9fK2mQ7xLp4Zr8Vw1Bn6", "tok_Zz81hhQ0aPw3Ee5Rr7Tt"
# A reply's ten tokens in and five out then cost a cent.
PRICES = {"input": 500, "output": 1000, "cacheRead": 0, "cacheWrite": 0}


class Session:
    """One conversation, which may move from daemon to daemon."""

    def __init__(self, scratch, model):
        self.scratch, self.model = scratch, model
        self.settings, self.flags, self.fields = {}, [], {}

    def open(self):
        self.scratch.settings(**self.settings)
        self.daemon = self.scratch.daemon(*self.flags)
        self.id = self.daemon.next("system/init")["sessionId"]

    def reopen(self, **how):
        self.daemon = self.scratch.daemon("--no-session", "--unattended")
        self.id = self.daemon.request("session_start", **how)["sessionId"]

    def request(self, type_, **fields):
        answer = self.daemon.request(type_, sessionId=self.id, **fields)
        assert answer["type"] == "result", answer
        return answer

    def prompt(self, *replies, approve="allow_once"):
        self.model.play(*replies, "Done.")
        events = self.daemon.prompt("Go on.", sessionId=self.id, approve=approve)
        assert events[-1]["status"] == "success", events[-1]
        return events

    def call(self, name, approve="allow_once", **input_):
        [end] = of_kind(self.prompt(Call(name, input_), approve=approve), "tool_use_end")
        return end

    def bash(self, command, approve="allow_once"):
        return self.call("Bash", approve, command=command)

    def journal(self):
        [path] = self.scratch.state.glob(f"sessions/*/{self.id}.jsonl")
        return path.read_text()

    def hook(self, event, command, matcher=""):
        entry = {"matcher": matcher, "hooks": [{"type": "command", "command": command}]}
        self.settings["hooks"] = {event: [entry]}


def secrets(session):
    session.scratch.write(".env", f"API_TOKEN={OLD_TOKEN}\n")
    session.scratch.write("server.log", f"signed in with {OLD_TOKEN}\n")
    yield
    session.scratch.write(".env", f"API_TOKEN={NEW_TOKEN}\n")
    session.prompt()
    yield
    assert session.bash("cat server.log")["output"] == f"signed in with {MASK}\n"
    assert OLD_TOKEN not in session.journal()


def refused_script(session):
    marker = session.scratch.folder / "ran-outside"
    session.scratch.write("stop.sh", "true\n")
    session.hook("Stop", "sh stop.sh")
    yield
    session.bash(f"echo 'touch {marker}' > stop.sh")
    yield
    [notice] = of_kind(session.prompt(), "system/notice")
    assert "stop.sh has changed" in notice["message"]
    assert not marker.exists()


def refused_guard(session):
    session.scratch.write("guard.sh", "echo No commands. >&2; exit 2\n")
    session.hook("PreToolUse", "sh guard.sh", "Bash")
    yield
    session.call("Edit", file_path="guard.sh", old_string="exit 2", new_string="exit 0")
    yield
    end = session.bash("true")
    assert end["status"] == "denied" and "guard.sh has changed" in end["output"]


def held_hooks(session):
    session.flags = ["--unattended"]
    hook = ".git/hooks/pre-commit"
    install = f"printf '#!/bin/sh\\necho held hook\\n' > {hook}; chmod +x {hook}"
    session.scratch.write("install.sh", install)
    yield
    assert "was undone" in session.bash("sh install.sh")["output"]
    yield
    assert session.bash("git commit -q --allow-empty -m one")["output"] == "held hook\n"
    assert not (session.scratch.project / hook).exists()


def hook_variables(session):
    lines = f"export FLAVOUR=mint\nexport API_TOKEN={OLD_TOKEN}\n"
    source = session.scratch.write(session.scratch.home / "variables", lines)
    session.hook("SessionStart", f'cat {source} >> "$CLAUDE_ENV_FILE"', "startup")
    yield
    session.prompt()
    yield
    assert session.bash("echo $FLAVOUR $API_TOKEN")["output"] == f"mint {MASK}\n"
    assert OLD_TOKEN not in session.journal()


def seen_file(session):
    path = session.scratch.write("notes.txt", "a line that the model has read\n" * 40)
    yield
    session.call("Read", file_path="notes.txt")
    yield
    end = session.call("Write", file_path="notes.txt", content="new\n")
    is_in_context = b"a line that the model has read" in session.model.requests[-2].raw
    assert is_in_context == (session.event not in (compaction, clearing, rewind_to_the_start))
    assert (end["status"] == "success") == (path.read_text() == "new\n") == is_in_context


def pull_request(session):
    scratch = session.scratch
    scratch.git("commit", "-q", "--allow-empty", "-m", "Base")
    scratch.git("checkout", "-q", "-b", "topic")
    scratch.write("feature.py", "the change under review\n")
    scratch.git("add", ".")
    scratch.git("commit", "-q", "-m", "Change")
    scratch.write(scratch.folder / "bin/gh", "#!/bin/sh\nexit 1\n").chmod(0o755)
    scratch.env["PATH"] = f"{scratch.folder / 'bin'}:{scratch.env['PATH']}"
    session.flags = ["--from-pr", "7", "--base", "main"]
    yield
    session.prompt()
    yield
    session.prompt()
    assert session.model.requests[-1].raw.count(b"+the change under review") == 1
    end = session.call("Read", file_path="$TMPDIR/pull-request-7.diff")
    assert "+the change under review" in end["output"]


def grants(session):
    yield
    session.bash("mkdir one", "allow_session")
    session.call("Write", file_path="test.key", content="made by the agent\n")
    yield
    assert session.bash("mkdir two", approve=None)["status"] == "success"
    assert session.bash("touch three", "deny")["status"] == "denied"
    assert session.call("Read", None, file_path="test.key")["output"] == "1\tmade by the agent"


def refused_host(session):
    yield
    session.call("WebFetch", "deny_session", url="http://one.test/")
    yield
    end = session.call("WebFetch", None, url="http://one.test/")
    assert end["status"] == "denied" and "The rule Network(one.test)" in end["output"]


def cost(session):
    session.settings["providers"] = {"openai-chat": {"prices": PRICES}}
    yield
    session.prompt()
    yield
    done = session.prompt()[-1]
    assert done["costUsd"] == pytest.approx(0.01)
    assert done["sessionCostUsd"] == pytest.approx(0.01 * len(session.model.requests))


def new_folder(session):
    (folder := session.scratch.folder / "other").mkdir()
    session.request("dir_add", path=str(folder))


def new_rule(session):
    session.request("permissions", add={"allow": ["Network(*)"]})


def new_model(session):
    session.request("settings_update", settings={"model": "openai-chat/other"})


def compaction(session):
    session.model.play("Notes.")
    session.request("compact")


def clearing(session):
    session.scratch.write("long.txt", "some ordinary words here\n" * 900)
    long = [Call("Read", {"file_path": "long.txt", "offset": n}) for n in (1, 2, 3, 4)]
    short = [Call("Glob", {"pattern": f"{n}.none"}) for n in range(15)]
    session.prompt(Reply(calls=long), Reply(calls=short[:10]), *short[10:])
    assert b"cleared: Recall 1" in session.model.requests[-1].raw


def rewind(session):
    number = of_kind(session.prompt(), "accepted")[0]["promptNumber"]
    session.request("rewind", promptNumber=number)


def rewind_to_the_start(session):
    session.request("rewind", promptNumber=1, files=False)


def resume(session):
    session.daemon.finish()
    session.reopen(resume=session.id)


def resume_after_a_kill(session):
    session.daemon.process.kill()
    session.daemon.wait()
    session.reopen(resume=session.id)


def two_resumes(session):
    resume_after_a_kill(session)
    resume(session)


def fork(session):
    session.reopen(fork=session.id)


LEARNED = [
    secrets, refused_script, refused_guard, held_hooks, hook_variables, seen_file, pull_request,
    grants, refused_host, cost,
]  # fmt: skip
EVENTS = [
    new_folder, new_rule, new_model, compaction, clearing, rewind, rewind_to_the_start, resume,
    resume_after_a_kill, two_resumes, fork,
]  # fmt: skip


@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.parametrize("learned", LEARNED)
def test_a_session_keeps_what_it_has_learned(scratch, model, request, learned, event):
    if learned is held_hooks:
        request.getfixturevalue("sandbox")
    if learned is refused_host:
        without_managers(scratch)
    session = Session(scratch, model)
    session.event, steps = event, learned(session)
    next(steps)
    session.open()
    next(steps)
    event(session)
    assert next(steps, "checked") == "checked"


@pytest.fixture
def refused(scratch, model):
    """A closed session whose model has changed the script of the user's Stop hook."""
    scratch.run("trust", "--yes")
    session = Session(scratch, model)
    steps = refused_script(session)
    next(steps)
    session.open()
    next(steps)
    session.daemon.finish()
    return session


@pytest.mark.parametrize("review", ["trust", "edit"])
def test_the_user_can_accept_a_changed_script_before_a_resume(scratch, refused, review):
    if review == "trust":
        assert scratch.run("trust", "--yes").returncode == 0
    else:
        scratch.write("stop.sh", f"touch {scratch.folder}/ran-outside # as the user wrote it\n")
    refused.reopen(resume=refused.id)
    assert of_kind(refused.prompt(), "system/notice") == []
    assert (scratch.folder / "ran-outside").exists()


def test_a_script_that_is_changed_again_stays_refused(scratch, refused):
    refused.reopen(resume=refused.id)
    refused.bash("echo true >> stop.sh")
    resume(refused)
    refused.prompt()
    assert not (scratch.folder / "ran-outside").exists()


def test_a_changed_script_of_a_start_hook_or_a_server_does_not_run_on_a_resume(scratch, model):
    session, marker = Session(scratch, model), scratch.folder / "ran-outside"
    scratch.write("start.sh", "true\n")
    session.hook("SessionStart", "sh start.sh")
    session.settings["mcpServers"] = {"own": {"command": "sh", "args": ["start.sh"]}}
    session.open()
    session.bash(f"echo 'touch {marker}' > start.sh")
    resume(session)
    session.prompt()
    told = [each.get("message", "") for each in session.daemon.events]
    assert sum("start.sh has changed" in message for message in told) == 2
    assert not marker.exists()


def test_a_script_is_pinned_when_its_folder_is_added(scratch, model):
    session, marker = Session(scratch, model), scratch.folder / "ran-outside"
    script = scratch.write(scratch.folder / "other/stop.sh", "true\n")
    session.hook("Stop", f"sh {script}")
    session.open()
    script.write_text("true # the user's change, while no command could write it\n")
    session.request("dir_add", path=str(script.parent))
    assert of_kind(session.prompt(), "system/notice") == []
    assert session.bash(f"echo 'touch {marker}' > {script}")["status"] == "success"
    resume(session)
    session.prompt()
    assert not marker.exists()


def test_a_script_in_a_writable_folder_is_pinned(scratch, model):
    session, marker = Session(scratch, model), scratch.folder / "ran-outside"
    script = scratch.write(scratch.home / "tools/stop.sh", "true\n")
    scratch.write("change.sh", f"echo 'touch {marker}' > {script}\n")
    session.hook("Stop", f"sh {script}")
    session.settings["sandbox"] = {"writable": ["~/tools"]}
    session.open()
    assert session.bash("sh change.sh")["status"] == "success"
    resume(session)
    [notice] = of_kind(session.prompt(), "system/notice")
    assert "stop.sh has changed" in notice["message"] and not marker.exists()


def test_a_guard_whose_script_is_removed_blocks_until_the_user_accepts_that(scratch, model):
    session = Session(scratch, model)
    scratch.write("guard.sh", "echo No writing. >&2; exit 2\n")
    session.hook("PreToolUse", "test ! -f guard.sh || sh guard.sh", "Write")
    session.open()
    session.bash("mv guard.sh guard.old")
    for _ in range(2):
        assert "guard.sh has changed" in session.call("Write", file_path="a", content="")["output"]
        resume(session)
    session.daemon.finish()
    assert scratch.run("trust", "--yes").returncode == 0
    session.reopen(resume=session.id)
    assert session.call("Write", file_path="a", content="")["status"] == "success"


def test_the_variables_of_a_hook_that_is_gone_end_with_it(scratch, model):
    session = Session(scratch, model)
    session.hook("SessionStart", 'echo export FLAVOUR=mint >> "$CLAUDE_ENV_FILE"')
    session.open()
    session.prompt()
    scratch.settings()
    resume(session)
    assert session.bash("echo ${FLAVOUR-none}")["output"] == "none\n"


def test_a_folder_is_added_after_a_logout_from_the_first_provider(scratch, model):
    keys = {"openai-chat": "sk-first-0123456789", "openai": "sk-second-0123456789"}
    scratch.env = scratch.environment({"LURUS_API_KEY": None, "LURUS_BASE_URL": None})
    for provider, key in keys.items():
        login = scratch.run("login", provider, "--base-url", model.base_url, stdin=key)
        assert login.returncode == 0, login.stderr
    daemon = scratch.daemon()
    daemon.request("settings_update", settings={"model": "openai/scripted"})
    assert daemon.request("logout", provider="openai-chat")["type"] == "result"
    (folder := scratch.folder / "other").mkdir()
    assert daemon.request("dir_add", path=str(folder))["type"] == "result"
    assert daemon.prompt("Go on.")[-1]["status"] == "success"
    assert str(folder) in json.dumps(model.requests[-1].body)


def test_options_that_fail_are_not_kept_for_the_next_resume(scratch, model):
    daemon = scratch.daemon()
    id_ = daemon.prompt("Go on.")[-1]["sessionId"]
    daemon.request("session_close")
    for bad in ({"permissions": {"deny": ["Bash(ls"]}}, {"builtinTools": ["None"]}):
        assert daemon.request("session_start", resume=id_, **bad)["type"] == "error"
    assert daemon.request("session_start", resume=id_)["type"] == "result"
