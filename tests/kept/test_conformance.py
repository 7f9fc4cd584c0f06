"""What both SDKs must do with kept sessions, and the service that the manual shows in both.

Each SDK is behind a program in `drivers/`, which exchanges JSON lines with the test:

    → {id, method, arguments}           ← {id, value}, where a failure is the value {error: code}
    ← {callback, number, argument}      → {number, value} or {number, throw}
    ← {withdrawn: number}               the callback was cancelled
    ← {event}                           what the session's event callback got

At the end of its input, the program closes its client.
"""

import base64
import io
import itertools
import json
import os
import queue
import signal
import subprocess
import sys
import threading

import psutil
import pytest
from PIL import Image

from support.daemon import kind, of_kind, said
from support.editor import needs_node_modules
from support.keepers import is_alive, keeper_of, wait_until
from support.model_server import Call, Reply
from support.schema import ROOT
from support.typescript import build

FOLDERS = {"driver": ROOT / "tests/kept/drivers", "service": ROOT / "docs/examples"}
ALL = ["approval", "question", "tools"]
ASK = Call("AskUser", {"question": "Which?", "options": ["red", "blue"]})
STALL = Reply("Slow", ending="stall")


def write(name):
    return Call("Write", {"file_path": name, "content": "new\n"})


class Program:
    """A driver with one session at a time. Its lines may be taken in any order."""

    def __init__(self, process):
        self.process, self.session = process, None
        self.untaken = []
        self._lines = queue.Queue()
        self._ids = itertools.count(1)
        threading.Thread(target=self._read, daemon=True).start()

    def start(self, **options):
        value = self.result(self.send("start", options))
        self.session = value if isinstance(value, str) else self.session
        return value

    def send(self, method, *arguments):
        self._write(id=(id_ := next(self._ids)), method=method, arguments=arguments)
        return id_

    def begin(self, method, *arguments):
        """Call a method of the session, and go on once the driver has begun with it."""
        id_ = self.send(method, self.session, *arguments)
        self.call("queued")
        return id_

    def call(self, method, *arguments):
        return self.result(self.send(method, self.session, *arguments))

    def result(self, id_):
        return self._take(lambda line: line.get("id") == id_)["value"]

    def asked(self, callback):
        return self._take(lambda line: line.get("callback") == callback)

    def reply(self, asked, value):
        self._write(number=asked["number"], value=value)

    def throw(self, asked, message):
        self._write(number=asked["number"], throw=message)

    def withdrawn(self):
        return self._take(lambda line: "withdrawn" in line)["withdrawn"]

    def heard(self, name, **fields):
        def fits(line):
            event = line.get("event")
            return event and kind(event) == name and fields.items() <= event.items()

        return self._take(fits)["event"]

    def states(self):
        entries = self.result(self.send("list"))
        return {
            each["sessionId"]: (each["state"], each.get("keepAlive", False)) for each in entries
        }

    def finish(self):
        self.process.stdin.close()
        assert self.process.wait(30) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _write(self, **message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(json.loads(line))
        self._lines.put(None)

    def _take(self, fits):
        while not (found := next(filter(fits, self.untaken), None)):
            line = self._lines.get(timeout=30)
            assert line, f"the driver ended after {self.untaken}"
            self.untaken.append(line)
        self.untaken.remove(found)
        return found


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    sources = {f"{name}.mts": (FOLDERS[name] / f"{name}.mts").read_text() for name in FOLDERS}
    return build(tmp_path_factory.mktemp("sdk"), sources)


@pytest.fixture(params=["python", pytest.param("typescript", marks=needs_node_modules)])
def spawn(request, scratch):
    """Starts the "driver" or the "service" of one SDK."""
    processes = []

    def start(name, *arguments):
        if request.param == "typescript":
            command = ["node", request.getfixturevalue("built") / f"{name}.mjs"]
        else:
            command = [sys.executable, "-P", FOLDERS[name] / f"{name}.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        place = {"cwd": scratch.project, "env": scratch.env}
        processes.append(subprocess.Popen([*command, *arguments], **place, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def pair(spawn):
    """Two programs, which in Python run on different loops."""
    return [Program(spawn("driver", backend)) for backend in ("trio", "asyncio")]


def test_a_killed_programs_prompts_are_picked_up(pair, model, scratch):
    first, second = pair
    model.play("One.", Reply("Two", calls=[write("a")]), Reply(["H", "m"], calls=[ASK]))
    model.play(Call("deploy", {}), "Too.", "Three.")
    session = first.start(keepAlive=True, callbacks=ALL)
    assert first.call("wait") is None
    assert first.call("prompt", "1") == {"text": "One."}
    first.begin("prompt", "2")
    first.asked("approval")
    assert first.call("submit", "3") == 3
    first.kill()
    assert second.states() == {session: ("waiting", True)}

    assert second.start(resume=session, attachOnly=True, callbacks=ALL) == session
    assert (second.call("queued"), said(second.call("earlier"))) == (["3"], "One.")
    whole, waiting = second.begin("follow", True), second.begin("wait")
    second.call("steer", "Be brief.")
    second.reply(second.asked("approval"), "allow_once")
    question = second.asked("question")
    live = second.begin("follow", False)
    second.reply(question, question["argument"]["options"][1])
    second.reply(second.asked("deploy"), "Deployed.")
    assert second.result(waiting) == {"text": "Three."}
    assert model.requests[-1].tool_results[1:] == ["blue", "Deployed."]
    assert (scratch.project / "a").read_text() == "new\n"

    events = second.result(whole)
    assert (said(events), said(second.result(live))) == ("One.TwoHmToo.Three.", "TwoHmToo.Three.")
    told = [each["text"] for each in of_kind(events, "user_message")]
    assert (told, len(of_kind(events, "done"))) == (["1", "2", "Be brief.", "3"], 3)
    assert second.heard("done", promptNumber=2)["text"] == "Too."
    assert second.states() == {session: ("idle", True)}

    second.call("detach")
    second.start(resume=session)
    assert second.call("wait") == {"text": "Three."}
    assert said(second.call("follow", True)) == "One.TwoHmToo.Three."
    second.call("rewind", 3)
    assert second.call("wait") == {"text": "Too."}


def test_only_a_read_only_call_is_run_again(pair, model):
    first, second = pair
    model.play(Call("deploy", {}), Call("look", {}), "Done.")
    session = first.start(keepAlive=True, callbacks=["tools"])
    first.call("submit", "go")
    first.asked("deploy")
    first.kill()
    second.start(resume=session, callbacks=["tools"])
    interrupted = second.asked("look")
    second.call("detach")
    assert second.withdrawn() == interrupted["number"]

    second.start(resume=session, callbacks=["tools"])
    Image.new("RGB", (2, 2)).save(png := io.BytesIO(), "PNG")
    picture = base64.b64encode(png.getvalue()).decode()
    second.reply(second.asked("look"), {"text": "The chart.", "bytes": picture})
    assert second.call("wait") == {"text": "Done."}
    unknown, seen = model.requests[-1].tool_results
    assert "restarted during the call, so its outcome is unknown" in unknown
    assert (seen.startswith("The chart."), model.requests[-1].images) == (True, [picture])
    assert not [line for line in second.untaken if "callback" in line]


def test_two_clients_share_what_a_session_asks(pair, model, scratch):
    first, second = pair
    delegate = Call("Agent", {"description": "Write", "prompt": "Write c"})
    model.play(write("a"), ASK, ASK, write("b"))
    model.play(delegate, write("c"), "Written.", write("d"), "Done.")
    session = first.start(keepAlive=True, callbacks=ALL)
    second.start(resume=session, callbacks=ALL)
    prompt = first.begin("prompt", "go")
    for callback, answer in [("approval", "deny"), ("question", "red")]:  # the first one counts
        too_slow = first.asked(callback)
        second.reply(second.asked(callback), answer)
        assert first.withdrawn() == too_slow["number"]

    second.reply(second.asked("question"), None)  # a watcher may leave a question to others
    second.call("earlier")
    first.reply(first.asked("question"), "blue")

    waiting = second.begin("wait")  # a failed callback ends waits, and decides nothing
    second.throw(second.asked("approval"), "broken")
    assert second.result(waiting) == second.call("wait") == {"error": "broken"}
    first.reply(first.asked("approval"), "allow_once")

    second.reply(second.asked("approval"), None)  # nor does one that defers, here for a subagent
    second.call("earlier")
    assert second.states() == {session: ("waiting", True)}
    first.reply(first.asked("approval"), "allow_once")

    last = first.asked("approval")
    second.call("detach")
    second.start(resume=session)  # nor does a client without callbacks
    second.call("earlier")
    assert second.states() == {session: ("waiting", True)}
    first.reply(last, "deny")
    assert first.result(prompt) == second.call("wait") == {"text": "Done."}
    assert model.requests[-1].tool_results[1:3] == ["red", "blue"]
    assert sorted(file.name for file in scratch.project.glob("?")) == ["b", "c"]


def test_closing_a_client_cancels_only_what_is_not_kept(pair, model, scratch):
    first, second = pair
    hold = threading.Event()
    model.play(STALL, Reply("Hm", calls=[write("a")], hold=hold), "Done.", "Last.")
    plain = first.start()
    own = first.begin("prompt", "plain")
    model.wait_for(1)
    kept = first.start(keepAlive=True)
    calls = first.begin("prompt", "kept"), first.begin("wait"), first.begin("prompt", "last")
    first.finish()
    assert first.result(own) == {"cancelledBy": "signal"}
    assert list(map(first.result, calls)) == [{"error": "detached"}] * 3
    assert second.states() == {plain: ("closed", False), kept: ("running", True)}

    assert second.start(resume=plain, attachOnly=True) == {"error": "not_running"}
    second.start(resume=plain)
    assert second.call("wait") == {"cancelledBy": "signal"}
    assert second.call("detach") == {"error": "invalid_request"}
    second.start(resume=kept)  # it is unattended, so any client gives the default answer
    hold.set()
    assert second.call("wait") == {"text": "Last."}
    assert (scratch.project / "a").exists()


def test_cancelling_detaching_and_stopping(pair, model, scratch):
    first, second = pair
    model.script = STALL
    session = first.start(keepAlive=True)
    keeper = keeper_of(scratch.state, session)
    second.start(resume=session)
    prompts = [first.begin("prompt", text) for text in ("1", "2", "3")]
    second.heard("accepted", text="3")
    assert second.call("submit", "4") == 4
    first.heard("accepted", text="4")
    assert first.call("queued") == second.call("queued") == ["2", "3", "4"]
    for number in (2, 1):
        second.call("cancel", number)
        assert first.result(prompts[number - 1]) == {"cancelledBy": "client"}
    assert first.call("queued") == ["4"]

    waiting = second.begin("wait")
    second.call("detach")
    assert second.result(waiting) == second.call("wait") == {"error": "detached"}
    assert second.states() == {session: ("running", True)}
    waiting = first.begin("wait")
    assert second.result(second.send("stop", session)) is None
    assert first.result(prompts[2]) == first.result(waiting) == {"cancelledBy": "client"}
    assert first.heard("system/detached")["reason"] == "closed"
    assert first.call("wait") == {"error": "detached"}
    wait_until(lambda: not is_alive(keeper["pid"]))
    assert second.states() == {session: ("closed", False)}


def test_a_dead_keeper_ends_every_wait_and_loses_no_prompt(pair, model, scratch):
    first, second = pair
    model.play(write("a"), "Again.")
    session = first.start(keepAlive=True, callbacks=ALL)
    second.start(resume=session, callbacks=ALL)
    own = first.begin("prompt", "1"), first.begin("prompt", "2"), first.begin("wait")
    asked = second.asked("approval")
    second.heard("accepted", text="2")
    others = second.begin("wait"), second.begin("follow", True)
    os.kill(keeper_of(scratch.state, session)["pid"], signal.SIGKILL)
    ends = [*map(first.result, own), *map(second.result, others)]
    assert ends == [{"error": "daemon_died"}] * 5
    assert second.withdrawn() == asked["number"]

    assert second.start(resume=session, attachOnly=True) == {"error": "not_running"}
    second.start(resume=session)
    assert second.call("wait") == {"error": "daemon_died"}
    stored = of_kind(second.call("follow", True), "user_message")
    assert [each["text"] for each in stored] == ["1", "2"]
    assert second.call("prompt", "3") == {"text": "Again."}


def test_a_plain_session_tells_of_a_job_and_stores_its_queue(pair, model, scratch):
    first, second = pair
    os.mkfifo(fifo := scratch.project / "fifo")
    job = Call("Bash", {"command": "cat fifo", "run_in_background": True})
    model.play(job, "Started.", "It runs.", STALL)
    session = first.start()
    assert first.call("prompt", "job") == {"text": "It runs."}
    fifo.write_text("")
    assert first.heard("system/job", state="exited")["exitCode"] == 0

    first.begin("prompt", "running"), first.begin("prompt", "queued")
    first.call("earlier")  # the daemon serves this after both
    first.kill()
    second.start(resume=session)
    stored = of_kind(second.call("follow", True), "user_message")
    assert [each["text"] for each in stored] == ["job", "running", "queued"]


def test_the_manuals_service_is_killed_and_picks_up_its_work(spawn, model, scratch):
    hold = threading.Event()
    before, after = (Call("comment", {"text": text}) for text in ("Begun", "Fixed"))
    model.play(before, Reply("Working", calls=[after], hold=hold), "All done.")
    first = spawn("service", "Fix it")
    model.wait_for(2)
    [daemon] = psutil.Process(first.pid).children()
    first.kill()
    wait_until(lambda: not is_alive(daemon.pid))  # until then, a call could still be sent to it
    started, *rest = first.communicate()[0].splitlines()
    assert (started.split()[0], rest) == ("Started:", ["Comment: Begun"])
    keeper = keeper_of(scratch.state, started.split()[1])

    second = spawn("service")
    hold.set()
    assert second.communicate(timeout=30)[0] == "Comment: Fixed\nDone: All done.\n"
    assert (second.returncode, len(model.requests)) == (0, 3)
    assert not list((scratch.home / "pending").iterdir())
    wait_until(lambda: not is_alive(keeper["pid"]))
