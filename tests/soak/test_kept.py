"""Several clients do random things to one kept session, mostly without waiting for answers."""

import collections
import contextlib
import itertools
import os
import random
import signal

import pytest

from support.daemon import kind, of_kind, said
from support.keepers import is_alive, keeper_of, wait_until
from support.model_server import Call, Reply

TOOL = {"name": "own", "description": "A tool.", "inputSchema": {"type": "object"}}
ANSWERS = {
    "approval_request": ("approval_response", {"decision": "allow_once"}),
    "question_request": ("question_response", {"answer": "Yes."}),
    "client_tool_request": ("client_tool_response", {"output": "Done."}),
}


class Client:
    """A daemon whose client answers all that it is asked, whenever it reads."""

    def __init__(self, scratch, session):
        self.daemon, self.session = scratch.daemon("--no-session"), session
        self.sent = {}
        self.attach()

    def send(self, type_, **fields):
        named = {} if type_ == "session_start" else {"sessionId": self.session}
        self.sent[id_ := self.daemon.send(type_, **named, **fields)] = type_
        return id_

    def attach(self, tools=(TOOL,)):
        options = {"keepAlive": True, "canAnswer": True, "tools": tools}
        return self.send("session_start", resume=self.session, **options)

    def wait(self, id_):
        ending = ("done",) if self.sent[id_] == "prompt" else ("result", "error")
        while event := self.daemon.read():
            if event["type"] in ANSWERS:
                type_, fields = ANSWERS[event["type"]]
                self.sent[self.daemon.send(type_, requestId=event["requestId"], **fields)] = type_
            elif event["type"] in ending and event["id"] == id_:
                return event
        raise AssertionError(f"no answer to {id_}: {self.daemon.stderr}")

    def check_answers(self):
        by_id = collections.defaultdict(list)
        for event in self.daemon.events[1:]:
            assert event.get("code") != "internal", event
            by_id[event["id"]].append(event["type"])
        for id_, type_ in self.sent.items():
            endings = ("done",) if type_ == "prompt" else ("result", "error")
            places = [n for n, each in enumerate(by_id[id_]) if each in endings]
            assert places == [len(by_id[id_]) - 1], (id_, type_, by_id[id_])

    def whole_prompts(self):
        """Yield the number and the events of each prompt that ended while it was attached."""
        prompts = None
        for event in self.daemon.events[1:]:
            key = event["id"] or event.get("promptNumber")
            if kind(event) == "system/init":
                prompts = {}
            elif kind(event) == "system/detached" or event.get("request") == "session_detach":
                prompts = None
            elif event["type"] == "accepted":
                assert key not in prompts, event
                prompts[key] = [event]
            elif (key and not event["id"]) or key in (prompts or ()):
                prompts[key].append(event)  # so another client's event must follow its `accepted`
            if event["type"] == "done" and prompts and key in prompts and not event["error"]:
                yield prompts[key][0]["promptNumber"], prompts[key]


def transcript(events):
    calls = [each["toolUseId"] for each in of_kind(events, "tool_use_end")]
    return said(events), calls, of_kind(events, "done")[0]["status"]


def scripted(chance, ran):
    numbers = itertools.count()

    def answer(request):
        number = next(numbers)
        calls = [
            Call("Bash", {"command": f"echo {number} >> {ran}"}),
            Call("AskUser", {"question": "Sure?"}),
            Call("own", {}),
        ]
        is_last = not request.tools or chance.random() < 0.5
        words = [f"{number}.{n} " for n in range(5)]
        return Reply(words, [] if is_last else [chance.choice(calls)], pace=0.002)

    return answer


class Crowd:
    """Three clients of one session, and the steps that involve more than one request."""

    def __init__(self, scratch, session, chance):
        self.scratch, self.session, self.chance = scratch, session, chance
        self.clients = [Client(scratch, session) for _ in range(3)]
        self.finished, self.keepers = [], set()

    def keeper(self):
        with contextlib.suppress(ValueError, OSError):  # none may run just now
            self.keepers.add(pid := keeper_of(self.scratch.state, self.session)["pid"])
            return pid

    def stop_keeper(self, _):
        if (pid := self.keeper()) and is_alive(pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, self.chance.choice([signal.SIGTERM, signal.SIGKILL]))

    def replace(self, client):
        if self.chance.random() < 0.5:
            client.daemon.kill()
        else:
            self.leave_tool_to(client)
            assert client.daemon.finish() == 0
            self.finished.append(client)
        self.clients[self.clients.index(client)] = Client(self.scratch, self.session)

    def leave_tool_to(self, client):
        """Take the tool from the others, since a call would wait for them to read."""
        for other in self.clients:
            if other is not client:
                other.send("session_detach")
                other.wait(other.attach(tools=[]))

    def work(self, client):
        self.leave_tool_to(client)
        client.wait(client.attach())
        client.send("tools_update", tools=[TOOL])
        return client.wait(client.send("prompt", text="wait"))

    def act(self, count):
        chance = self.chance
        steps = {
            lambda client: client.send("prompt", text="go"): 20,
            lambda client: client.send("prompt", text="true", shell=True): 3,
            lambda client: client.send("steer", text="and this"): 5,
            lambda client: client.send("cancel"): 2,
            lambda client: client.send("cancel", promptId=chance.choice(list(client.sent))): 2,
            lambda client: client.send("cancel", promptNumber=chance.randrange(1, 40)): 2,
            lambda client: client.send("compact"): 2,
            lambda client: client.send("rewind", promptNumber=1, dryRun=True): 2,
            lambda client: client.send("session_history"): 2,
            lambda client: client.send("tools_update", tools=[TOOL]): 2,
            lambda client: client.send("session_detach"): 4,
            lambda client: client.send("session_close"): 1,
            lambda client: client.wait(client.send("job_list")): 25,
            Client.attach: 12,
            self.work: 3,
            self.replace: 2,
            self.stop_keeper: 1,
        }
        for step in chance.choices(list(steps), list(steps.values()), k=count):
            step(chance.choice(self.clients))
            self.keeper()


def stored_prompts(daemon, session):
    prompts, cursor = {}, {}
    while cursor.get("cursor", True):
        page = daemon.request("session_history", sessionId=session, **cursor)
        cursor = {"cursor": page["nextCursor"]}
        for event in page["events"]:
            if event["type"] == "accepted":
                prompt = prompts[event["promptNumber"]] = []
            prompt.append(event)
    return prompts


@pytest.mark.timeout(3600)
def test_each_request_has_one_answer_and_all_see_what_is_stored(scratch, model, size):
    ran = scratch.write("ran.txt", "")
    opener = scratch.daemon("--keep-alive", "--can-answer")
    session = opener.prompt("first")[-1]["sessionId"]
    opener.finish()
    model.script = scripted(random.Random(0), ran.name)
    crowd = Crowd(scratch, session, random.Random(0))
    crowd.act(size(100, 3000))
    crowd.work(crowd.clients[0])
    assert [client.daemon.finish() for client in crowd.clients] == [0, 0, 0]
    closer = scratch.daemon("--no-session")
    closer.request("session_close", sessionId=session)
    wait_until(lambda: not any(map(is_alive, crowd.keepers)))

    stored, seen = stored_prompts(closer, session), []
    for client in (*crowd.finished, *crowd.clients):
        client.check_answers()
        seen += [each for each in client.whole_prompts() if each[1][-1]["status"] == "success"]
    assert seen
    for number, live in seen:
        assert transcript(live) == transcript(stored[number])
    assert len(lines := ran.read_text().split()) == len(set(lines))
