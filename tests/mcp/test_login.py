"""OAuth logins, against the official SDK's authorization server."""

import json
import subprocess
import sys
import urllib.request

import pytest

from lurus_server.secrets.masking import MASK
from support.daemon import of_kind
from support.model_server import Call, Reply
from support.odd import ODD_SERVER
from support.scratch import LURUS


def visit(url, data=None):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, data) as response:
        return response.read()


class Authority:
    def __init__(self, origin):
        self.origin, self.entry = origin, {"url": f"{origin}/mcp"}

    def grants(self, order=""):
        return json.loads(visit(f"{self.origin}/state", order.encode()))


@pytest.fixture
def authority(request, scratch):
    command = [sys.executable, "-P", ODD_SERVER.with_name("odd_authority.py")]
    with subprocess.Popen(
        [*command, getattr(request, "param", "")],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        authority = Authority(process.stdout.readline().strip())
        scratch.settings(mcpServers={"s": authority.entry}, permissions={"allow": ["mcp__s"]})
        yield authority
        process.kill()


def log_in(daemon, **fields):
    id_ = daemon.send("mcp_login", name="s", **fields)
    event = daemon.next("system/mcp_login|error", id=id_)
    if event["type"] == "error":
        return event
    visit(event["url"])
    return daemon.next("result|error", id=id_)


def whoami(request):
    called = request.parts[-1].kind == "result"
    return Reply("Done.") if called else Reply(calls=[Call("mcp__s__whoami", {})])


def output(events):
    [end] = of_kind(events, "tool_use_end")
    return end["output"]


def test_a_login_revives_the_server_and_two_daemons_share_one_refresh(scratch, model, authority):
    model.play(*[whoami] * 10)
    first = scratch.daemon()
    failed = first.next("system/mcp_status", state="failed")
    assert failed["needsLogin"] and "Run `lurus mcp login s`" in failed["message"]
    assert log_in(first)["type"] == "result"
    assert output(first.prompt("Work.")) == f"You are {MASK}"
    file = scratch.state / "credentials.json"
    assert file.stat().st_mode & 0o777 == 0o600 and json.loads(file.read_text())["version"] == 1

    second = scratch.daemon()
    second.next("system/mcp_status", state="ready")
    authority.grants("expire")
    for daemon in (first, second):
        daemon.send("prompt", text="Again.")
    assert [output(daemon.until("done")) for daemon in (first, second)] == [f"You are {MASK}"] * 2
    assert authority.grants() == ["code", "refresh"]

    authority.grants("forget")
    assert "lurus mcp login s" in output(first.prompt("Once more."))
    assert log_in(second)["type"] == "result"
    assert output(first.prompt("And now.")) == f"You are {MASK}"
    assert (first.finish(), first.stderr) == (0, "")


@pytest.mark.parametrize("is_named", [False, True])
def test_a_login_revives_the_server_of_a_kept_session(scratch, model, authority, is_named):
    model.script = whoami
    daemon = scratch.daemon("--keep-alive")
    session = daemon.next("system/mcp_status", state="failed")["sessionId"]
    other = scratch.daemon("--resume", session)
    other.next("system/init")
    assert log_in(daemon, **({"sessionId": session} if is_named else {}))["type"] == "result"
    assert output(daemon.prompt("Work.")) == f"You are {MASK}"
    assert not of_kind(other.until("done"), "system/mcp_login")


def test_tokens_are_masked_in_a_session_without_the_server(scratch, model, authority):
    log_in(scratch.daemon("--no-session"))
    scratch.settings()
    file = scratch.state / "credentials.json"
    [stored] = [
        each for key, each in json.loads(file.read_text())["mcpLogins"].items() if "/tokens/" in key
    ]
    tokens = json.loads(stored["value"])["tokens"]
    copy = scratch.write("notes.txt", f"{tokens['access_token']} {tokens['refresh_token']}")
    model.play(Call("Read", {"file_path": str(copy)}))
    assert f"{MASK} {MASK}" in output(scratch.daemon().prompt("Work."))


def test_a_shutdown_does_not_wait_for_a_login(scratch, authority):
    daemon = scratch.daemon("--no-session")
    daemon.send("mcp_login", name="s")
    daemon.next("system/mcp_login")
    daemon.send("shutdown")
    assert (daemon.wait(), daemon.stderr) == (0, "")


def test_the_commands(scratch, authority):
    assert "lurus mcp login s" in scratch.run("mcp", "list", "--check").stdout
    with subprocess.Popen(
        [LURUS, "mcp", "login", "s"],
        cwd=scratch.project,
        env=scratch.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as login:
        visit(login.stderr.readline().split()[-1])
        assert (login.stdout.read(), login.wait()) == ("Logged in to s.\n", 0)
    assert scratch.run("mcp", "list", "--check").returncode == 0
    assert scratch.run("mcp", "logout", "s").returncode == 0
    assert "revoked" in authority.grants()
    assert "access_token" not in (scratch.state / "credentials.json").read_text()
    [entry] = json.loads(scratch.run("mcp", "list", "--check", "--json").stdout)["servers"]
    assert entry["needsLogin"]


@pytest.mark.parametrize("authority", ["closed"], indirect=True)
def test_a_client_that_was_registered_by_hand(scratch, model, authority):
    daemon = scratch.daemon("--no-session", env={"HAND": "hand-secret-7Hq2Lw9x"})
    assert "`clientId`" in log_in(daemon)["message"]
    entry = authority.entry | {"oauth": {"clientId": "by-hand", "clientSecret": "${HAND}"}}
    authority.grants("refuse")
    assert "access_denied" in log_in(daemon, server=entry)["message"]
    authority.grants()
    assert log_in(daemon, server=entry)["type"] == "result"
    authority.grants("expire")
    session = daemon.request("session_start", mcpServers={"s": entry})["sessionId"]
    model.play(whoami)
    assert output(daemon.prompt("Work.", sessionId=session)) == f"You are {MASK}"
    assert authority.grants() == ["code", "refresh"]
    assert "hand-secret" not in (scratch.state / "credentials.json").read_text()


@pytest.mark.parametrize("authority", ["scoped"], indirect=True)
def test_a_refused_call_names_its_scope_and_the_next_login_adds_it(scratch, model, authority):
    def call(name, daemon, **arguments):
        model.play(Call(f"mcp__s__{name}", arguments), "Done.")
        return output(daemon.prompt("Work."))

    daemon = scratch.daemon()
    daemon.next("system/mcp_status", state="failed")
    log_in(daemon)
    assert call("whoami", daemon) == f"You are {MASK}"
    since = len(daemon.events)
    assert call("erase", daemon) == (
        "The server refused the call. It needs a scope that was not granted: write. "
        "Run `lurus mcp login s`."
    )
    assert call("whoami", daemon, why="forbidden") == (
        "The server refused with HTTP 403: check what your account may do."
    )
    assert of_kind(daemon.events[since:], "system/mcp_status") == []

    assert log_in(daemon)["type"] == "result"
    authority.grants("expire")
    assert call("erase", daemon) == "Erased with read write"
    assert authority.grants() == ["code", "code", "refresh"]


@pytest.mark.parametrize("authority", ["plain-refresh"], indirect=True)
def test_a_refresh_names_no_scope_to_an_issuer_that_takes_none(scratch, model, authority):
    daemon = scratch.daemon()
    daemon.next("system/mcp_status", state="failed")
    log_in(daemon)
    authority.grants("expire")
    model.script = whoami
    assert output(daemon.prompt("Work.")) == f"You are {MASK}"
    assert authority.grants() == ["code", "refresh"]


def test_servers_that_have_no_login(scratch, odd):
    keyed = {"url": "http://127.0.0.1/mcp", "headers": {"authorization": "Bearer x"}}
    scratch.settings(mcpServers={"local": odd(), "keyed": keyed})
    scratch.write(".mcp.json", {"theirs": {"url": "${UNSET}"}})
    daemon = scratch.daemon("--no-session")
    causes = {"local": "local program", "keyed": "of its own", "theirs": "`lurus trust`"}
    for name, cause in causes.items():
        assert cause in daemon.request("mcp_login", name=name)["message"]
