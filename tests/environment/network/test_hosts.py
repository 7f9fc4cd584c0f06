"""Which hosts a command reaches, and how the user is asked."""

import hashlib
import json
import os
import socketserver

import pytest

from support.daemon import kind, of_kind
from support.far_host import ADDRESS
from support.model_server import Call

GET = "curl -sS http://one.test/"
TUNNEL = "curl -sS -p http://one.test/"


@pytest.mark.parametrize("command", [GET, TUNNEL])
def test_an_unknown_host_is_denied_unattended_and_not_even_looked_up(user, far, command):
    [output] = user.unattended(command)
    assert "[Refused: connections to one.test. Only allowed hosts can be reached" in output
    assert user.denied == [("network", "Connect to one.test")]
    assert far.heard_nothing()


@pytest.mark.parametrize("pattern", ["one.test", "ONE.test.", "*.test", "*"])
def test_the_flag_allows_a_host(user, pattern):
    assert user.unattended(GET, TUNNEL, flags=["--allow-host", pattern]) == ["far away"] * 2


def test_a_pattern_covers_no_other_host(user, scratch):
    scratch.settings(sandbox={"allowHosts": ["*.one.test"]})
    names = ["a.one.test", "one.test", "anyone.test", "a.one.test.two.test", ADDRESS]
    outputs = user.unattended(*(f"curl -sS http://{name}/" for name in names))
    assert [output == "far away" for output in outputs] == [True, False, False, False, False]


def test_hosts_belong_to_their_session(user, model):
    daemon = user.daemon("--no-session")
    for hosts, questions in ([["one.test"], 0], [[], 1]):
        started = daemon.request("session_start", allowHosts=hosts)
        user.play(GET)
        events = daemon.prompt("go", approve="deny", sessionId=started["sessionId"])
        assert len(of_kind(events, "approval_request")) == questions


@pytest.mark.parametrize("host", ["https://one.test", "one.test:80", "one.test/a", "", "a*.test"])
def test_a_wrong_pattern_is_refused(scratch, host):
    finished = scratch.run("chat", "--trust", f"--allow-host={host}", "go")
    assert finished.returncode == 1 and "without scheme, port or path" in finished.stderr


def test_a_deny_rule_outranks_the_star(user, far):
    flags = ["--allow-host", "*", "--deny", "Network(one.test)"]
    refused, allowed = user.unattended(GET, "curl -sS http://two.test/", flags=flags)
    assert "The rule Network(one.test)" in refused and allowed == "far away"
    assert [host for _, host, _, _ in far.requests] == ["two.test"]


@pytest.mark.parametrize(
    ("decision", "again", "later"),
    [("allow_once", 1, 1), ("allow_session", 0, 1), ("allow_always", 0, 0)],
)
def test_one_question_serves_a_command_and_can_be_remembered(user, decision, again, later):
    daemon = user.daemon()
    assert user.attended(daemon, decision, f"{GET} & {TUNNEL}; wait") == ["Connect to one.test"]
    assert user.outputs == ["far awayfar away"]
    assert len(user.attended(daemon, decision, GET)) == again
    assert len(user.attended(user.daemon(), decision, GET)) == later


def test_the_timeout_stands_still_while_the_user_decides(user):
    daemon = user.daemon()
    user.play(Call("Bash", {"command": GET, "timeout": 50_000}))
    daemon.send("prompt", text="go")
    question = daemon.next("approval_request")
    daemon.skip_a_minute()
    daemon.answer(question, "allow_once")
    assert daemon.next("tool_use_end")["output"] == "far away"


@pytest.mark.parametrize("end", ["cancel", "command"])
def test_an_open_question_is_withdrawn_before_its_call_ends(user, scratch, far, end):
    daemon = user.daemon()
    user.play(f"{GET} & until [ -e go ]; do sleep 0.01; done; kill $!; wait")
    daemon.send("prompt", text="go")
    daemon.next("approval_request")
    daemon.send("cancel") if end == "cancel" else scratch.write("go", "")
    ends = [e for e in daemon.until("done") if kind(e) in ("approval_resolved", "tool_use_end")]
    assert [each.get("by") for each in ends] == ["cancel", None]
    assert far.heard_nothing()


def test_the_question_of_a_job_comes_with_the_next_call(user, scratch):
    daemon = user.daemon()
    job = Call("Bash", {"command": GET, "run_in_background": True})
    wait = Call("Job", {"id": 1, "wait": 20_000})
    assert user.attended(daemon, "allow_once", job, wait) == ["Connect to one.test"]
    assert user.outputs[1].startswith("far away")


def test_verify_is_held_too(user, scratch, model, far):
    model.play(*["Done."] * 4)
    finished = scratch.run("chat", "--trust", "--verify", f"{GET} -f", "-o", "json", "go")
    denial = json.loads(finished.stdout.splitlines()[-1])["deniedActions"][0]
    assert (denial["tool"], denial["category"]) == ("verify", "network")
    assert far.heard_nothing()


def test_loopback_works_both_ways(user, model, scratch):
    scratch.write("index.html", "served")
    server = "python -u -m http.server 8123 -b :: >log 2>&1 &"
    fetch = "curl -sS --retry 20 --retry-delay 1 --retry-connrefused"
    daemon = user.daemon()
    user.attended(daemon, "deny", server, f"{fetch} http://localhost:8123/ 'http://[::1]:8123/'")
    assert user.outputs[1].endswith("servedserved")
    assert os.popen("curl -sS http://127.0.0.1:8123/").read() == "served"


def test_bodies_arrive_whole(user, scratch, far):
    data = os.urandom(5 << 20)
    scratch.write("data", data)
    far.pages["/big"] = data
    uploads = [
        f"{GET} --data-binary @data{h}" for h in ("", " -H Transfer-Encoding:chunked", " -p")
    ]
    downloads = [f"{GET}big | sha256sum", f"{TUNNEL}big | sha256sum"]
    outputs = user.unattended(*uploads, *downloads, flags=["--allow-host", "one.test"])
    assert [body == data for method, _, _, body in far.requests if method == "POST"] == [True] * 3
    assert {output.split()[0] for output in outputs[3:]} == {hashlib.sha256(data).hexdigest()}


@pytest.mark.parametrize("exempt", ["near.test", "*.near.test"])
def test_the_users_proxy_carries_what_is_allowed(user, far, exempt):
    env = {"HTTP_PROXY": "http://ann:p%40ss-word@proxy.test", "NO_PROXY": exempt}
    env["HTTPS_PROXY"] = env["HTTP_PROXY"]
    far.pages["one.test:80"] = b""
    commands = (GET, TUNNEL, "curl -sS http://near.test/", "curl -sS http://two.test/", "env")
    flags = ["--allow-host", "one.test", "--allow-host", "near.test"]
    outputs = user.unattended(*commands, flags=flags, env=env)
    assert outputs[:3] == ["far away"] * 3 and "ss-word" not in outputs[4]
    targets = ["http://one.test/", "one.test:80", "/", "/"]
    assert [path for _, _, path, _ in far.requests] == targets
    logins = [headers.get("Proxy-Authorization") for headers in far.headers]
    assert logins == ["Basic YW5uOnBAc3Mtd29yZA=="] * 2 + [None] * 2


def test_a_second_request_does_not_ride_on_an_allowed_one(user, scratch, far):
    scratch.write(
        "two.py",
        "import os, socket\n"
        "s = socket.create_connection(('127.0.0.1', os.environ['http_proxy'].split(':')[2]))\n"
        "s.sendall(b'GET http://one.test/ HTTP/1.1\\r\\nHost: two.test\\r\\n\\r\\n'\n"
        "          b'GET http://two.test/ HTTP/1.1\\r\\n\\r\\n')\n"
        "print(s.makefile().read())",
    )
    env = {"HTTP_PROXY": "http://proxy.test"}
    user.unattended("python two.py", flags=["--allow-host", "one.test"], env=env)
    assert far.requests == [("GET", "one.test", "http://one.test/", b"")]


def test_the_users_proxy_and_resolver_on_loopback_are_closed(user, far):
    reached = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            reached.append(self.server.server_address[1])

    for port in (53, 3128, 3129):
        far.serve(socketserver.TCPServer(("127.0.0.1", port), Handler))
    tries = [
        f"curl -s {route} http://127.0.0.1:{port}/"
        for port in (53, 3128, 3129)
        for route in ("", "--noproxy '' -p")
    ]
    user.unattended(*tries, env={"HTTPS_PROXY": "http://localhost:3128"})
    assert reached == [3129, 3129]


def test_a_program_that_ignores_the_proxy_fails_at_once_and_the_model_hears_why(user):
    direct, named = user.unattended(f"curl --noproxy '*' {ADDRESS}", f"{GET} --noproxy '*'")
    assert f"a program tried to connect to {ADDRESS}" in direct
    assert "a program tried to look up a name" in named and "--allow-host '*'" in named


def test_the_star_leaves_the_network_as_it_is(user):
    [output] = user.unattended(
        f"{GET} --noproxy '*'; env | grep -ci proxy", flags=["--allow-host=*"]
    )
    assert output.startswith("far away0\n")


def test_ask_mode_has_no_network_whatever_is_allowed(user, far):
    user.unattended(GET, f"curl {ADDRESS}", flags=["--mode", "ask", "--allow-host", "*"])
    assert far.heard_nothing()


def test_an_outage_is_told_from_a_refusal(user, far):
    [text] = user.unattended("curl -sS https://far.test:9/", flags=["--allow-host", "far.test"])
    assert "[far.test:9 is allowed, but could not be reached" in text and not user.denied
