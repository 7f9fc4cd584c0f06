"""Drives a real `lurus chat --pipe`, and holds every line that it prints to the spec."""

import contextlib
import itertools
import json
import queue
import subprocess
import threading

from support.processes import skip_a_minute
from support.schema import check_line

WAIT_SECONDS = 30


def kind(event):
    """`done`, or `system/init`."""
    return "/".join(filter(None, (event["type"], event.get("subtype"))))


def of_kind(events, name):
    return [event for event in events if kind(event) == name]


def said(events):
    return "".join(event["text"] for event in of_kind(events, "assistant/text"))


class Daemon:
    def __init__(self, command, *, cwd, env, stderr_path):
        self.stderr_path = stderr_path
        with stderr_path.open("wb") as stderr:
            self.process = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )
        self.events = []  # all that were read so far
        self._lines = queue.Queue()
        self._ids = itertools.count(1)
        self._ended = False
        self._reader = threading.Thread(target=self._pump, daemon=True)
        self._reader.start()

    def _pump(self):
        with self.process.stdout as stdout:
            for line in stdout:
                self._lines.put(line)
        self._lines.put(None)

    @property
    def stderr(self):
        return self.stderr_path.read_text()

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, type_, **fields):
        """Send a request, with a fresh id unless one is given, and return that id."""
        message = {"type": type_, "id": f"r{next(self._ids)}", **fields}
        self.write(json.dumps(message).encode() + b"\n")
        return message["id"]

    def send_together(self, *requests):
        """Send whole requests in one write, so that no work begins between them."""
        self.write("".join(f"{json.dumps(each)}\n" for each in requests).encode())

    def read(self):
        """The next event, or None at the end of stdout."""
        try:
            line = None if self._ended else self._lines.get(timeout=WAIT_SECONDS)
        except queue.Empty:
            raise AssertionError(f"silent after {self.events[-3:]}; {self.stderr}") from None
        # A killed process may leave half a line.
        if line is None or (not line.endswith(b"\n") and self.process.wait() < 0):
            self._ended = True
            return None
        self.events.append(check_line(line))
        return self.events[-1]

    def until(self, name, *, approve=None, **fields):
        """The events up to the next one of that kind and with those fields.

        `approve` is a decision for every approval request on the way, or a function from the
        request to a decision, to the fields of a response, or to None for no answer.
        """
        start = len(self.events)
        while event := self.read():
            if kind(event) in name.split("|") and fields.items() <= event.items():
                return self.events[start:]
            if event["type"] == "approval_request":
                assert approve, f"nobody answers {event}"
                if decision := approve(event) if callable(approve) else approve:
                    self.answer(event, decision)
        raise AssertionError(f"no {name} {fields}: ended with {self.events[-3:]}; {self.stderr}")

    def next(self, name, **options):
        return self.until(name, **options)[-1]

    def answer(self, request, decision):
        fields = {"decision": decision} if isinstance(decision, str) else decision
        message = {"type": "approval_response", "requestId": request["requestId"], **fields}
        self.write(json.dumps(message).encode() + b"\n")

    def prompt(self, text, *, approve=None, **fields):
        """The events up to this prompt's `done`."""
        return self.until("done", id=self.send("prompt", text=text, **fields), approve=approve)

    def request(self, type_, *, approve=None, **fields):
        """The request's `result` or `error`."""
        return self.next("result|error", id=self.send(type_, **fields), approve=approve)

    def skip_a_minute(self):
        """Move the daemon's clock on, once it is through with the step that it last told of."""
        self.request("status", approve=lambda _: None)
        skip_a_minute(self.process)

    def value(self, handle):
        text, offset = "", 0
        while offset is not None:
            page = self.request("value_read", handle=handle, offset=offset)
            text, offset = text + page["text"], page["nextOffset"]
        return json.loads(text)

    def wait(self):
        """Read to the end and return the exit code."""
        while self.read():
            pass
        return self.process.wait(WAIT_SECONDS)

    def finish(self):
        """End stdin, then `wait`."""
        self.process.stdin.close()
        return self.wait()

    def kill(self):
        """Kill the daemon, as a client's crash would, and forget what it had still written."""
        self.process.kill()
        self.process.wait()

    def close(self):
        self.process.terminate()
        try:
            self.wait()
        finally:
            self.process.kill()
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.close()
        assert "Traceback" not in self.stderr, self.stderr
