"""The commands that manage lurus."""

import json
import os
import subprocess
import sys

import pytest

from lurus.cli import COMMANDS
from lurus_protocol import VERSION
from support.model_server import Call
from support.scratch import API_KEY, events_of

NO_LOGIN = {"LURUS_MODEL": None, "LURUS_API_KEY": None, "LURUS_BASE_URL": None}
HOOKS = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "touch ran # \x1b[2J"}]}]}}


def succeed(scratch, *arguments, **options):
    finished = scratch.run(*arguments, **options)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def as_json(scratch, *arguments, **options):
    return json.loads(succeed(scratch, *arguments, "--json", **options))


def test_each_command_is_listed_and_has_examples(scratch):
    listing = succeed(scratch, "--help")
    for name in COMMANDS:
        assert f"\n  {name} " in listing
        assert f"lurus {name}" in succeed(scratch, name, "--help").lower().partition("examples:")[2]


def test_version_and_the_help_of_the_pipe(scratch):
    assert succeed(scratch, "--version") == f"lurus {VERSION}\n"
    assert succeed(scratch, "chat", "--pipe", "--help").startswith("usage: lurus chat")


@pytest.mark.parametrize(
    "line",
    [
        "frobnicate",
        "login",
        "status --bogus",
        "trust",
        "trust list --yes",
        "trust --consent hooks",
        "sessions rewind ID 0",
        "sessions show",
        "mcp add x",
        "mcp add x npx",
        "mcp add x --env NOVALUE -- server",
        "mcp add x http://127.0.0.1/mcp --env A=b",
    ],
)
def test_bad_usage_is_exit_1(scratch, line):
    finished = scratch.run(*line.split())
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr.endswith("[usage]\n")


def test_login_from_stdin_serves_later_runs_until_logout(scratch, model):
    assert scratch.run("status", env=NO_LOGIN).returncode == 1
    login = ["login", "openai-chat", "--base-url", model.base_url]
    succeed(scratch, *login, "--model", "mine", stdin="old-key", env=NO_LOGIN)
    succeed(scratch, *login, stdin=f"\ufeff{API_KEY}\r\n", env=NO_LOGIN)
    assert as_json(scratch, "status", env=NO_LOGIN)["settings"]["model"] == "openai-chat/mine"
    assert "openai-chat (stored)" in succeed(scratch, "status", env=NO_LOGIN)
    succeed(scratch, "chat", "--trust", "hi", env=NO_LOGIN)
    assert model.requests[0].headers["authorization"] == f"Bearer {API_KEY}"
    succeed(scratch, "logout", env=NO_LOGIN)
    assert "(stored)" not in scratch.run("status", env=NO_LOGIN).stdout


@pytest.mark.parametrize(
    ("provider", "stdin", "cause"),
    [
        ("anthropic", "", "No key"),
        ("anthropic", "a\nb", "more than a key"),
        ("nope", "k", "anthropic"),
    ],
)
def test_a_bad_login_stores_nothing(scratch, provider, stdin, cause):
    finished = scratch.run("login", provider, stdin=stdin, env=NO_LOGIN)
    assert finished.returncode == 1 and cause in finished.stderr
    assert not list(scratch.state.glob("*.json"))


@pytest.mark.parametrize("in_variable", [False, True])
def test_login_at_a_terminal_never_shows_the_key(scratch, at_terminal, in_variable):
    login = at_terminal("login", **NO_LOGIN, ANTHROPIC_API_KEY=API_KEY if in_variable else None)
    login.answer("Provider (number or name): ", "anthropic")
    login.answer(*(("ANTHROPIC_API_KEY? [y/N] ", "y") if in_variable else ("(hidden): ", API_KEY)))
    login.answer("Default model", "chosen")
    code, shown = login.finish()
    assert code == 0 and API_KEY not in shown
    assert API_KEY in (scratch.state / "credentials.json").read_text()
    assert as_json(scratch, "status", env=NO_LOGIN)["settings"]["model"] == "anthropic/chosen"


def test_models_joins_every_page(scratch, model):
    model.models = [f"model-{number:05}" for number in range(5000)]
    names = [f"openai-chat/{name}" for name in model.models]
    assert succeed(scratch, "models").splitlines() == names
    assert as_json(scratch, "models")["models"] == names


def test_yes_gives_trust_but_consent_only_where_named(scratch):
    scratch.write(".lurus/settings.json", HOOKS)
    shown = succeed(scratch, "trust", "show")
    assert "not trusted" in shown and "touch ran" in shown and "\x1b" not in shown

    assert "lack of consent: hooks" in succeed(scratch, "trust", "--yes")
    succeed(scratch, "chat", "hi")
    assert not (scratch.project / "ran").exists()
    succeed(scratch, "trust", "--yes", "--consent", "hooks")
    succeed(scratch, "chat", "hi")
    assert (scratch.project / "ran").exists()

    [project] = as_json(scratch, "trust", "list")["projects"]
    assert (project["root"], project["trusted"]) == (str(scratch.project), True)
    succeed(scratch, "trust", "revoke", scratch.project, cwd=scratch.home)
    assert scratch.run("chat", "hi").stderr.endswith("[not_trusted]\n")


@pytest.mark.parametrize(("trust", "consent"), [("", None), ("y", "n"), ("y", "y")])
def test_trust_at_a_terminal_stores_just_what_was_agreed(scratch, at_terminal, trust, consent):
    scratch.write(".lurus/settings.json", HOOKS)
    dialogue = at_terminal("trust")
    dialogue.answer("Trust this project? [y/N] ", trust)
    if consent:
        dialogue.answer("Use its hooks? [y/N] ", consent)
    code, shown = dialogue.finish()
    assert code == (trust != "y") and shown.index("touch ran") < shown.index("Trust this")
    [project] = as_json(scratch, "trust", "show")["projects"]
    assert (project["trusted"], project["parts"][0]["consented"]) == (trust == "y", consent == "y")


def test_a_session_is_listed_shown_exported_forked_rewound_and_deleted(scratch, model):
    model.play("Hello.", Call("Write", {"file_path": "a.txt", "content": "new"}), "Written.")
    id_ = events_of(scratch.run("chat", "--trust", "Greet", "-o", "json"))[0]["sessionId"]
    succeed(scratch, "chat", "--trust", "--continue", "Write")

    assert succeed(scratch, "sessions", env=NO_LOGIN).split()[::3] == [id_, "Greet"]
    transcript = "[1] Greet\nHello.\n\n[2] Write\n• Write a.txt\nWritten.\n"
    assert succeed(scratch, "sessions", "show", id_, env=NO_LOGIN) == transcript
    events = events_of(scratch.run("sessions", "history", id_, "--json"))
    assert [e["text"] for e in events if e["type"] == "user_message"] == ["Greet", "Write"]
    assert "Written." in succeed(scratch, "sessions", "export", id_, env=NO_LOGIN)

    assert scratch.run("sessions", "fork", id_).stderr.endswith("[not_trusted]\n")
    copy = succeed(scratch, "sessions", "fork", id_, "--trust").strip()
    rewound = as_json(scratch, "sessions", "rewind", id_, "2", "--trust")
    assert (rewound["text"], len(rewound["restored"]), rewound["skipped"]) == ("Write", 1, [])
    assert not (scratch.project / "a.txt").exists()
    assert succeed(scratch, "sessions", "show", copy) == transcript

    succeed(scratch, "sessions", "delete", id_, env=NO_LOGIN)
    assert [s["sessionId"] for s in as_json(scratch, "sessions", "--all")["sessions"]] == [copy]
    assert scratch.run("sessions", "show", id_).stderr.endswith("[session_not_found]\n")


def test_a_rewind_that_leaves_a_file_says_so_and_fails(scratch, model):
    model.play(Call("Write", {"file_path": "a.txt", "content": "new"}))
    id_ = events_of(scratch.run("chat", "--trust", "Write", "-o", "json"))[0]["sessionId"]
    scratch.write("a.txt", "mine")
    finished = scratch.run("sessions", "rewind", id_, "1", "--trust")
    assert finished.returncode == 1 and "Not restored" in finished.stdout


def test_mcp_servers_are_added_listed_and_removed(scratch):
    command = [sys.executable, "-c", "pass", "--json", "--"]
    succeed(scratch, "mcp", "add", "dead", "--env", "A=b=c", "--", *command)
    url, header = "http://127.0.0.1/mcp", "Authorization: Bearer ${TOKEN}"
    succeed(scratch, "mcp", "add", "web", "--scope", "project", url, "--header", header)
    assert json.loads((scratch.state / "settings.json").read_text())["mcpServers"] == {
        "dead": {"command": command[0], "args": command[1:], "env": {"A": "b=c"}}
    }
    assert json.loads((scratch.project / ".mcp.json").read_text())["mcpServers"] == {
        "web": {"type": "http", "url": url, "headers": {"Authorization": "Bearer ${TOKEN}"}}
    }
    succeed(scratch, "mcp", "remove", "web", "--scope", "project")
    assert succeed(scratch, "mcp").split()[:2] == ["dead", "user"]

    checked = scratch.run("mcp", "list", "--check", "--json")
    states = [server["state"] for server in json.loads(checked.stdout)["servers"]]
    assert (checked.returncode, states) == (1, ["failed"])
    succeed(scratch, "mcp", "remove", "dead")
    assert as_json(scratch, "mcp") == {"servers": []}


def test_too_few_open_files_give_a_message(scratch):
    script = f'ulimit -n 8; exec "{os.path.dirname(sys.executable)}/lurus" status'
    ran = subprocess.run(["sh", "-c", script], env=scratch.env, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr.count("\n"), "ulimit -n" in ran.stderr) == (1, 1, True)
