"""A lasting "no", and what a result says of refused hosts."""

from support.daemon import of_kind
from support.interactive import allow_slow_programs
from support.model_server import Call, Reply

GET = "curl -sS http://one.test/"
BROWSER = "for h in one one two two; do curl -so /dev/null http://$h.test/ & done; wait; echo shown"
# The proxy has heard the first request by the time that it has answered a later one.
HASTY = (
    f"{GET} -v 2>log & until [ -e go ] && grep -qs '^> Host' log; do sleep 0.01; done; rm log; "
    "curl -so /dev/null http://two.test/; kill $!; wait; echo shown"
)


def test_each_host_is_asked_for_once_until_the_rule_is_lifted(user, far):
    daemon = user.daemon()
    job = Call("Bash", {"command": BROWSER, "run_in_background": True})
    calls = (BROWSER, BROWSER, job, Call("Job", {"id": 1, "wait": 20_000}))
    asked = user.attended(daemon, "deny_session", *calls)
    assert sorted(asked) == ["Connect to one.test", "Connect to two.test"]
    assert len(user.denied) == 2 and far.heard_nothing()
    for output in user.outputs[:2]:
        shown, code, refused = output.splitlines()
        assert (shown, code) == ("shown", "[Exit code 0.]")
        assert "one.test" in refused and "two.test" in refused
    rules = daemon.request("permissions", remove=["Network(one.test)"])["rules"]
    assert rules == [{"rule": "Network(two.test)", "effect": "deny", "source": "session"}]
    assert user.attended(daemon, "allow_once", GET) == ["Connect to one.test"]
    assert user.outputs == ["far away"]


def test_what_a_command_ended_without_is_asked_for_again_only_if_one_waits(user, scratch):
    daemon = user.daemon("--allow-host", "two.test")
    user.play(HASTY, HASTY, GET)
    daemon.send("prompt", text="go")
    daemon.next("approval_request")
    scratch.write("go", "")
    user.events = daemon.until("done", approve="allow_once")
    assert [each["input"]["command"] for each in of_kind(user.events, "approval_request")] == [GET]
    assert [each.splitlines()[:2] for each in user.outputs] == [
        ["shown", "[Exit code 0.]"],
        ["shown", "[Exit code 0.]"],
        ["far away"],
    ]


def test_a_command_is_not_asked_for_the_host_of_one_that_ended(user, scratch):
    """The first command ends while the package managers are asked whether the host is theirs."""
    manager = scratch.folder / "bin/uv"
    manager.unlink()
    manager.write_text(f"#!/bin/sh\nuntil [ -e {scratch.project}/second ]; do sleep 0.01; done\n")
    manager.chmod(0o755)
    scratch.write("go", "")
    daemon = user.daemon("--allow-host", "two.test")
    second = "touch second; curl -sS http://three.test/"
    assert user.attended(daemon, "allow_once", HASTY, second) == ["Connect to three.test"]
    assert user.outputs == ["shown\n", "far away"]


def test_a_terminal_s_pause_does_not_withdraw_its_question(user, scratch):
    allow_slow_programs(scratch)
    daemon = user.daemon()
    user.play(Call("Bash", {"command": f"{GET}; cat", "tty": True}))
    daemon.send("prompt", text="go")
    question = daemon.next("approval_request")
    daemon.skip_a_minute()  # longer than the silence after which it seems to wait for input
    daemon.request("status")
    daemon.answer(question, "deny_session")
    assert daemon.next("approval_resolved")["by"] == "client"


def test_calls_side_by_side_share_the_question(user, model):
    fetches = [Call("WebFetch", {"url": f"http://one.test/{n}"}) for n in range(3)]
    model.play(Reply(calls=fetches), "Done.")
    events = user.daemon().prompt("go", approve="deny_session")
    assert len(of_kind(events, "approval_request")) == 1
    assert [end["status"] for end in of_kind(events, "tool_use_end")] == ["denied"] * 3


def test_unattended_the_hosts_are_told_in_one_line_and_listed_once(user):
    for output in user.unattended(BROWSER, BROWSER):
        assert output.startswith("shown\n[Exit code 0.]\n") and output.count("--allow-host") == 1
    assert len(user.denied) == 2


def test_refusals_are_told_plainly_and_fail_no_check(user):
    command = "for h in a.test b.test c.invalid; do curl -so /dev/null http://$h/; done; echo shown"
    flags = ("--deny", "Network(*.invalid)", "--verify", command)
    (output,) = user.unattended(f"{command}; exit 3", flags=flags)
    assert output.splitlines() == [
        "shown",
        "[Exit code 3.]",
        "[Refused: connections to a.test, b.test. Only allowed hosts can be reached; --allow-host "
        "NAME adds one. This needs a person's approval, and the run is unattended.]",
        "[Refused: connections to c.invalid. A rule forbids them.]",
    ]
    assert [each["passed"] for each in of_kind(user.events, "system/verified")] == [True]


def test_where_it_is_not_on_offer_it_denies_once(user, scratch):
    daemon = scratch.daemon()
    assert len(user.attended(daemon, "deny_session", "touch made", "touch made")) == 2
    assert {each["decision"] for each in of_kind(user.events, "approval_resolved")} == {"deny"}
    assert not (scratch.project / "made").exists()
