"""Plays the model for one real daemon, so that the test decides each call as it comes."""

import errno
import json
import os
import queue
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.daemon import WAIT_SECONDS, of_kind
from support.model_server import Call


class Director:
    """A model server's script that hands each request to the test. One is open at a time."""

    def __init__(self):
        self.waiting = queue.Queue()

    def __call__(self, request):
        self.waiting.put((request, answer := queue.Queue()))
        return answer.get()


class Actor:
    """A daemon, which outlives many sequences, and its session in the present one."""

    def __init__(self, name, scratch, director, flags):
        self.name, self._scratch, self._director, self._flags = name, scratch, director, flags
        self._fifo = scratch.folder / f"fifo-{name}"
        os.mkfifo(self._fifo)
        self._reader = ThreadPoolExecutor(1)
        self._daemon = scratch.daemon(*flags)
        self._prompt = self._answer = None
        self.session = self.ledger = None
        self.prompts, self.restores = {}, {}  # by their numbers

    def __repr__(self):
        return self.name

    @property
    def is_busy(self):
        return self._prompt is not None

    def start(self, **options):
        """Start a session, and return the folder in which it works."""
        started = self._daemon.request("session_start", approve="allow_once", **options)
        assert started["type"] == "result", started
        self.session = started["sessionId"]
        return Path(of_kind(self._daemon.events, "system/init")[-1]["cwd"])

    def end(self):
        """Close the session. After a failure in the middle of a prompt, start afresh."""
        if self.is_busy:
            self.kill()
        elif self.session:
            self.request("session_close")
        self.session, self.prompts, self.restores = None, {}, {}
        self._daemon.events.clear()

    def request(self, type_, **fields):
        return self._daemon.request(type_, sessionId=self.session, **fields)

    def run(self, *arguments, cwd):
        """Run `lurus sessions …` on the session, and return its exit code and its report."""
        self.request("session_close")
        action, *rest = arguments
        ended = self._scratch.run("sessions", action, self.session, *rest, "--json", cwd=cwd)
        self._resume()
        return ended.returncode, json.loads(ended.stdout or "{}") or {"message": ended.stderr}

    def report_save(self, path):
        self._daemon.write(json.dumps({"type": "user_saved", "path": str(path)}).encode() + b"\n")
        self._daemon.request("session_delete", sessionId="none")  # its answer comes after that

    def kill(self):
        self._daemon.process.kill()
        if self._prompt:
            self._prompt.exception()
            self._prompt = None
            self._answer.put("")
        self._daemon.close()
        self._daemon = self._scratch.daemon(*self._flags)
        self._resume()

    def kill_during(self, type_, seconds, **fields):
        """Send a request that restores files, and kill the daemon `seconds` into its work."""
        self._daemon.send(type_, sessionId=self.session, **fields)
        scratch = self._scratch.state / "scratch"
        while self._daemon._lines.empty() and not any(scratch.glob("restore-*")):
            time.sleep(0.0005)
        time.sleep(seconds)
        self.kill()

    def _resume(self):
        resumed = self._daemon.request("session_start", resume=self.session)
        assert resumed["type"] == "result", resumed

    def begin_prompt(self):
        """Return once the model is asked."""
        options = {"sessionId": self.session, "approve": "allow_once"}
        self._prompt = self._reader.submit(self._daemon.prompt, "Go.", **options)
        self.await_result()

    def call(self, call):
        self._answer.put(call)

    def call_and_pause(self, first, second):
        """Run `first`, and return a file. Closing that lets the same command run `second`."""
        self.call(Call("Bash", {"command": f"{first}; read -r < {self._fifo}; {second}"}))
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            try:
                return open(os.open(self._fifo, os.O_WRONLY | os.O_NONBLOCK), "wb")
            except OSError as error:  # which it is until the command reads
                assert error.errno == errno.ENXIO and time.monotonic() < deadline
                assert self._director.waiting.empty(), self.await_result()
                time.sleep(0.001)

    def await_result(self):
        """Wait until the model is asked again, and return the last result that it is given."""
        try:
            request, self._answer = self._director.waiting.get(timeout=WAIT_SECONDS)
        except queue.Empty:
            raise AssertionError(f"the model was not asked: {self._daemon.events[-3:]}") from None
        return "".join(request.tool_results[-1:])

    def end_prompt(self):
        """Return the prompt's `done`."""
        self._answer.put("Done.")
        done, self._prompt = self._prompt.result()[-1], None
        assert done["status"] == "success", done
        return done
