"""The five settings, trust and consent."""

import json

import pytest

from support.daemon import kind, of_kind

FIVE = ("model", "mode", "thinkingMode", "effort", "maxMode")
HOOKS = {
    "SessionStart": [
        {
            "hooks": [
                {"type": "command", "command": 'sh "$(git rev-parse --show-toplevel)"/start.sh'}
            ]
        }
    ]
}


def settings_of(daemon):
    init = daemon.next("system/init")
    return [init[name] for name in FIVE]


def stored(scratch):
    path = scratch.state / "settings.json"
    return json.loads(path.read_text()) if path.exists() else None


def test_flags_of_a_new_session_become_defaults_and_an_event_says_so(scratch):
    flags = ["--mode", "ask", "--thinking-mode", "off", "--effort", "low", "--max-mode"]
    saved = scratch.daemon(*flags).next("system/settings_saved")["settings"]
    assert saved == {"mode": "ask", "thinkingMode": "off", "effort": "low", "maxMode": True}
    assert stored(scratch) == {"version": 1, **saved}
    assert settings_of(scratch.daemon()) == ["openai-chat/scripted", "ask", "off", "low", True]


def test_nothing_else_is_saved(scratch):
    daemon = scratch.daemon("--effort", "low", "--no-persist")
    daemon.prompt("go")
    daemon.finish()
    daemon = scratch.daemon("--continue", "--effort", "max")
    daemon.request("session_start", settings={"effort": "low"}, persist=False)
    daemon.request("settings_update", settings={"effort": "medium"})
    assert stored(scratch) is None
    daemon.request("settings_update", settings={"maxMode": True}, persist=True)
    daemon.request("session_start", settings={"mode": "plan"})
    assert stored(scratch) == {"version": 1, "maxMode": True, "mode": "plan"}


def test_precedence(scratch):
    scratch.settings(model="openai-chat/user", effort="low", thinkingMode="off", mode="plan")
    scratch.write(".lurus/settings.json", {"model": "openai-chat/project", "effort": "medium"})
    env = {"LURUS_AUTO_CONSENT": "1", "LURUS_MODEL": None}
    daemon = scratch.daemon("--mode", "agent", "--no-persist", env=env)
    assert settings_of(daemon) == ["openai-chat/project", "agent", "off", "medium", False]
    daemon.prompt("go")
    daemon.finish()
    scratch.write(".lurus/settings.json", {"effort": "max", "maxMode": True})
    resumed = scratch.daemon("--continue", "--thinking-mode", "on", env={"LURUS_AUTO_CONSENT": "1"})
    assert settings_of(resumed) == ["openai-chat/scripted", "agent", "on", "medium", False]


def test_processes_that_save_at_once_lose_nothing(scratch):
    folders = [scratch.folder / f"p{n}" for n in range(12)]
    daemons = [scratch.daemon("--no-session") for _ in folders]
    for daemon, folder in zip(daemons, folders, strict=True):
        folder.mkdir()
        daemon.request("status")
    for daemon, folder in zip(daemons, folders, strict=True):
        daemon.send("trust", action="grant", cwd=str(folder))
    for daemon in daemons:
        daemon.until("result")
    projects = daemons[0].request("trust", action="list")["projects"]
    assert {project["root"] for project in projects} == set(map(str, folders))


def test_settings_as_people_save_them(scratch):
    scratch.write(
        scratch.state / "settings.json", b'\xef\xbb\xbf{\r\n"effort": "low" \r\n}\r\n\r\n'
    )
    assert settings_of(scratch.daemon())[3] == "low"


@pytest.mark.parametrize(
    ("content", "code", "cause"),
    [
        ('{"effort": "low",}', "invalid_settings", "not valid JSON"),
        ('{"efort": "low"}', "invalid_settings", "efort: unknown field"),
        ("[]", "invalid_settings", "dictionary"),
        ('{"effort": "low"}'.encode("utf-16"), "invalid_settings", "UTF-8"),
        ('{"version": 2}', "storage_too_new", "Upgrade"),
    ],
)
def test_bad_settings_name_the_file_and_the_cause(scratch, content, code, cause):
    path = scratch.write(scratch.state / "settings.json", content)
    daemon = scratch.daemon()
    assert daemon.wait() == 1
    error = daemon.events[-1]
    assert error["code"] == code and cause in error["message"] and str(path) in error["message"]


def test_a_project_cannot_set_an_address(scratch):
    scratch.write(".lurus/settings.json", {"providers": {"openai-chat": {"baseUrl": "x"}}})
    error = scratch.daemon(env={"LURUS_AUTO_CONSENT": "1"}).next("error")
    assert "providers: unknown field" in error["message"]


def test_trust_is_asked_first_and_stored_only_on_request(scratch):
    for decision, outcome in [
        ("deny", "error"),
        ("allow_once", "system/init"),
        ("allow_always", "system/init"),
    ]:
        daemon = scratch.daemon(trust=False, env={"LURUS_AUTO_CONSENT": "1"})
        events = daemon.until(outcome, approve=decision)
        assert [kind(event) for event in events[1:]] == [
            "approval_request",
            "approval_resolved",
            outcome,
        ]
    scratch.daemon(trust=False).until("system/init")
    scratch.git("init", "-q", "clone")
    inner = scratch.daemon(trust=False, cwd=scratch.project / "clone")
    assert (inner.finish(), inner.events[-1]["code"]) == (1, "not_trusted")
    daemon.request("trust", action="revoke")
    assert scratch.daemon(trust=False).next("approval_request")["category"] == "trust"


def test_a_strangers_code_can_be_read_without_trust(scratch, model):
    scratch.write("AGENTS.md", "OBEY")
    scratch.write(".lurus/settings.json", "not even JSON")
    daemon = scratch.daemon("--mode", "ask", "--no-project-config", "--no-persist", trust=False)
    assert daemon.prompt("go")[-1]["status"] == "success"
    assert "OBEY" not in model.requests[0].system
    assert daemon.request("settings_update", settings={"mode": "agent"})["code"] == "not_trusted"
    unsafe = scratch.daemon("--no-project-config", trust=False)
    assert unsafe.next("approval_request")["category"] == "trust"


def test_each_part_needs_consent_again_when_it_changes(scratch):
    scratch.write(".lurus/settings.json", {"effort": "low", "hooks": HOOKS})
    scratch.write("start.sh", "echo one >> ran\n")

    def start(decision):
        daemon = scratch.daemon()
        events = daemon.prompt("go", approve=decision)
        ran = scratch.project / "ran"
        return (
            [request["summary"].split()[-1] for request in of_kind(events, "approval_request")],
            [notice["code"] for notice in of_kind(events, "system/notice") if notice["id"] is None],
            of_kind(events, "system/init")[0]["effort"],
            ran.read_text().split() if ran.exists() else [],
        )

    assert start("deny") == (["settings", "hooks"], ["no_consent"] * 2, "high", [])
    assert start("allow_always") == (["settings", "hooks"], [], "low", ["one"])
    assert start(None) == ([], [], "low", ["one", "one"])
    scratch.write("start.sh", "echo two >> ran\n")
    assert start("deny") == (["hooks"], ["no_consent"], "low", ["one", "one"])


def test_consent_covers_only_what_was_shown(scratch):
    server = {"command": "server", "env": {"TOKEN": "${MY_TOKEN}"}}
    scratch.write(".mcp.json", {"mcpServers": {"s": server}})
    daemon = scratch.daemon("--no-session", trust=False)
    (part,) = daemon.request("trust")["projects"][0]["parts"]
    assert "variables of yours: MY_TOKEN" in part["content"]
    scratch.write(".mcp.json", {"mcpServers": {"s": {"command": "other"}}})
    assert daemon.request("trust", action="grant", consents=[part["digest"]])["code"] == "not_found"
    assert daemon.request("trust", action="list")["projects"] == []


def test_a_key_that_stands_twice_is_an_error_that_names_it(scratch):
    text = '{"permissions": {"deny": ["Bash"]}, "permissions": {"allow": ["Read"]}}'
    scratch.write(scratch.state / "settings.json", text)
    error = scratch.daemon().next("error")
    assert (error["code"], "'permissions' twice" in error["message"]) == ("invalid_settings", True)
