"""Random requests, cancels and approvals against one daemon; then the spec's guarantees."""

import collections
import itertools
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from support.daemon import kind, of_kind
from support.model_server import Call, HttpError, ModelServer, Reply
from support.scratch import Scratch

SESSION = st.integers(0, 3)
REQUESTS = st.sampled_from(
    [
        ("cancel", {}),
        ("steer", {"text": "and this"}),
        ("compact", {}),
        ("rewind", {"promptNumber": 1}),
        ("rewind", {"promptNumber": 3}),
        ("settings_update", {"settings": {"mode": "plan"}}),
        ("settings_update", {"settings": {"mode": "agent", "effort": "low"}}),
        ("session_history", {}),
        ("session_export", {}),
        ("session_close", {}),
        ("session_delete", {}),
        ("status", {"bad": 1}),
    ]
)
PROMPTS = st.sampled_from(
    [
        {},
        {},
        {},
        {"maxTurns": 1},
        {"timeoutSeconds": 0.02},
        {"jsonSchema": {"type": "object"}},
        {"verify": "true"},
        {"text": "see @a.txt and @~/x.txt"},
        {"maxTurns": 0},
    ]
)


def restless_model(chance):
    numbers = itertools.count()

    def answer(request):
        n = next(numbers)
        calls = [
            Call("Read", {"file_path": "a.txt"}),
            Call("Write", {"file_path": f"{n}.txt", "content": "x" * chance.choice([1, 100_000])}),
            Call("Bash", {"command": f"touch {n}; sleep 0.02"}),
            Call("Agent", {"prompt": "look"}),
            Call("ExitPlanMode", {"plan": "p"}),
            Call("Nothing", "{"),
        ]
        return (
            chance.choice(
                [
                    Reply(["a", "b"], pace=0.002),
                    Reply("{}"),
                    Reply("{}", delay=0.02),
                    Reply("calling", chance.sample(calls, chance.randint(1, 3))),
                    Reply(calls=chance.sample(calls, 1)),
                    HttpError(chance.choice([400, 500]), headers={"retry-after-ms": "5"}),
                ]
            )
            if request.tools
            else "notes"
        )

    return answer


class Client(RuleBasedStateMachine):
    seeds = itertools.count()

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.model = ModelServer().__enter__()
        self.model.script = restless_model(random.Random(next(self.seeds)))
        self.scratch = Scratch(Path(self.folder.name), self.model.base_url)
        self.scratch.write("a.txt", "text")
        self.daemon = self.scratch.daemon()
        self.sessions = [self.daemon.next("system/init")["sessionId"]]
        self.sent = {}
        self.ending = "stdin"

    def send(self, type_, session=None, **fields):
        if session is not None:
            fields["sessionId"] = self.sessions[session % len(self.sessions)]
        self.sent[id_ := self.daemon.send(type_, **fields)] = type_
        return id_

    def catch_up(self, type_="status", **fields):
        id_ = self.send(type_, **fields)
        while (event := self.daemon.read()).get("id") != id_ or event["type"] not in (
            "result",
            "error",
        ):
            pass
        return event

    @rule(session=SESSION, fields=PROMPTS, times=st.integers(1, 3))
    def prompt(self, session, fields, times):
        for _ in range(times):
            self.send("prompt", session, **{"text": "go", **fields})

    @rule(session=SESSION, request=REQUESTS)
    def request(self, session, request):
        self.send(request[0], session, **request[1])

    @rule(session=SESSION, how=st.sampled_from(["new", "resume", "fork"]))
    def start(self, session, how):
        source = {} if how == "new" else {how: self.sessions[session % len(self.sessions)]}
        if (result := self.catch_up("session_start", **source))["type"] == "result":
            self.sessions.append(result["sessionId"])

    @rule(
        decision=st.sampled_from(["allow_once", "allow_session", "deny"]), rounds=st.integers(1, 8)
    )
    def approve(self, decision, rounds):
        for _ in range(rounds):
            self.catch_up()
            for request in of_kind(self.daemon.events, "approval_request")[-2:]:  # perhaps stale
                self.send("approval_response", requestId=request["requestId"], decision=decision)

    @rule(line=st.binary(max_size=20))
    def garbage(self, line):
        self.daemon.write(line + b"\n")

    @rule(ending=st.sampled_from(["stdin", "shutdown", "signal"]))
    def choose_ending(self, ending):
        self.ending = ending

    def teardown(self):
        try:
            if self.ending == "signal":
                self.catch_up()
                self.daemon.process.terminate()
            elif self.ending == "shutdown":
                self.send("shutdown")
            else:
                self.daemon.process.stdin.close()
            assert self.daemon.wait() == (143 if self.ending == "signal" else 0)
            check_guarantees(self.daemon.events, self.sent)
        finally:
            self.scratch.close()
            self.model.__exit__()
            self.folder.cleanup()


def check_guarantees(events, sent):
    assert kind(events[0]) == "ready"
    assert [error for error in of_kind(events, "error") if error["code"] == "internal"] == []
    by_id = collections.defaultdict(list)
    for event in events[1:]:
        by_id[event["id"]].append(event)
    assert by_id.keys() - {None} == sent.keys()
    for id_, type_ in sent.items():
        own = by_id[id_]
        endings = [
            e for e in own if e["type"] in (("done",) if type_ == "prompt" else ("result", "error"))
        ]
        assert endings == own[-1:], own
        if type_ == "prompt":
            assert len(of_kind(own, "error")) == (own[-1]["status"] == "error")
            assert len(of_kind(own, "accepted")) <= 1
        check_pairs(own, "tool_use_begin", "tool_use_end", "toolUseId")
        check_pairs(own, "approval_request", "approval_resolved", "requestId")


def check_pairs(events, opening, closing, key):
    steps = collections.defaultdict(list)
    for event in events:
        if event["type"] in (opening, closing):
            steps[event[key]].append(event["type"])
    assert all(each == [opening, closing] for each in steps.values()), steps


@pytest.mark.timeout(3600)
def test_the_guarantees_hold(size):
    options = settings(
        max_examples=size(6, 600),
        stateful_step_count=40,
        phases=[Phase.generate],  # timing decides too much for a failure to shrink
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Client, settings=options)
