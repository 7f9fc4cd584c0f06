"""A scripted model on loopback, which speaks all three formats and judges every request."""

import collections
import contextlib
import dataclasses
import itertools
import json
import select
import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from support.model_judge import Violation, judge
from support.model_requests import Request
from support.model_streams import MIDWAY, PAUSE, STREAMS, frame

__all__ = ["Call", "HttpError", "ModelServer", "Raw", "Reply", "Request"]


@dataclasses.dataclass
class Call:
    name: str
    input: dict | str  # a string is sent as it is
    id: str | None = None


@dataclasses.dataclass
class Reply:
    text: str | list[str] = ""
    calls: Any = ()
    thinking: str = ""
    # Or length, refusal, or a fault: cut, stall or garble. A fault comes after the text, in the
    # middle of the first call if there is one.
    ending: str = "complete"
    usage: tuple[int, int] | None = (10, 5)
    delay: float = 0  # seconds before the answer begins
    hold: threading.Event | None = None  # waited for after the text
    pace: float = 0  # seconds between events
    cached: int = 0  # how many of the input tokens were read from the cache

    @property
    def deltas(self):
        return list(filter(None, [self.text] if isinstance(self.text, str) else self.text))


@dataclasses.dataclass
class HttpError:
    status: int
    message: str = ""
    headers: dict | None = None
    body: Any = None  # JSON, text or bytes, in place of the usual error object


@dataclasses.dataclass
class Raw:
    """A stream given event by event (a dict, "[DONE]" or bytes), for one server's quirks."""

    events: Any  # any iterable; each event is sent as soon as it is produced


class ModelServer:
    """`play` queues answers and `script` gives the rest.

    An answer is a str, Reply, Call, HttpError or Raw, or a function from a Request to one.
    """

    def __init__(self, tls=None):
        self.requests = []
        self.script = "ok"
        self.judge = True
        self.extensions = set()  # keys that are accepted beyond the SDK's types
        self.violations = []
        self.models = ["scripted"]  # or an answer's whole body, or a function from path to body
        self.listings = []  # the headers of each GET
        self._tls = tls
        self._queue = collections.deque()
        self._arrived = threading.Condition()
        self._closing = threading.Event()
        self._sockets = set()
        self._connections = itertools.count(1)
        self._call_ids = itertools.count(1)
        self._thought_before = set()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.base_url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        self.hang_up()
        assert not self.violations, "\n".join(self.violations)

    def play(self, *replies):
        self._queue.extend(replies)

    def wait_for(self, count, timeout=30):
        """Wait until `count` requests have come, and return the last of these."""
        with self._arrived:
            came = self._arrived.wait_for(lambda: len(self.requests) >= count, timeout)
        assert came, f"{len(self.requests)} of {count} requests came"
        return self.requests[count - 1]

    def hang_up(self):
        """Close every open connection, as servers do with idle ones."""
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def _answer(self, request):
        with self._arrived:
            self.requests.append(request)
            answer = self._queue.popleft() if self._queue else self.script
            self._arrived.notify_all()
        try:
            if self.judge:
                judge(request, self.extensions, self._thought_before)
            while callable(answer):
                answer = answer(request)
        except Exception as error:
            cause = str(error) if isinstance(error, Violation) else traceback.format_exc()
            self.violations.append(f"{cause} in {request}")
            return HttpError(400, cause)
        if isinstance(answer, str | Call):
            answer = Reply(answer) if isinstance(answer, str) else Reply(calls=[answer])
        return self._prepared(answer, request) if isinstance(answer, Reply) else answer

    def _prepared(self, reply, request):
        calls = [Call(c.name, c.input, c.id or f"call_{next(self._call_ids)}") for c in reply.calls]
        if reply.thinking and self.judge:
            self.extensions.add("reasoning_content")
            self._thought_before.update((request.digest(), call.id) for call in calls)
        return dataclasses.replace(reply, calls=calls)


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.model = self.server.model
        self.number = next(self.model._connections)
        self.model._sockets.add(self.connection)
        with contextlib.suppress(OSError):  # clients cancel, and get killed
            super().handle()
        self.model._sockets.discard(self.connection)

    def do_GET(self):
        self.model.listings.append({name.lower(): value for name, value in self.headers.items()})
        models = self.model.models
        models = models(self.path) if callable(models) else models
        if not self.path.partition("?")[0].endswith(("/models", "/key")):
            self._refuse(HttpError(404, "no such path"))
        elif isinstance(models, HttpError):
            self._refuse(models)
        elif isinstance(models, list):
            self._whole(200, {"object": "list", "data": [{"id": name} for name in models]})
        else:
            self._whole(200, models)

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(raw := self.rfile.read(length)) < length:
            raise ConnectionAbortedError
        request = Request(self.path, self.headers, raw, self.number)
        answer = self.model._answer(request)
        if isinstance(answer, HttpError):
            self._refuse(answer)
        elif isinstance(answer, Raw):
            self._begin()
            for event in answer.events:
                self._send([event if isinstance(event, bytes) else frame(event)])
            self._send([], last=True)
        else:
            self._stream(answer, request)

    def _refuse(self, error):
        detail = {"type": "api_error", "message": error.message or f"HTTP {error.status}"}
        body = {"type": "error", "error": detail} if error.body is None else error.body
        self._whole(error.status, body, error.headers)

    def _whole(self, status, body, headers=None):
        body = body if isinstance(body, str | bytes) else json.dumps(body)
        body = body if isinstance(body, bytes) else body.encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def _begin(self):
        self.wfile.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
            b"Transfer-Encoding: chunked\r\n\r\n"
        )

    def _send(self, frames, last=False):
        chunks = b"".join(b"%x\r\n%b\r\n" % (len(data), data) for data in frames)
        self.wfile.write(chunks + (b"0\r\n\r\n" if last else b""))
        frames.clear()

    def _stream(self, reply, request):
        self.model._closing.wait(reply.delay)
        self._begin()
        frames, fault_at = [], MIDWAY if reply.calls else PAUSE
        for event in STREAMS[request.api](reply, request):
            if event is PAUSE and reply.hold:
                self._send(frames)
                self._wait(reply.hold)
            if event is fault_at and reply.ending == "garble":
                frames.append(b'data: {"type": "content_bl\x00\xff\n\n')
            elif event is fault_at and reply.ending in ("cut", "stall"):
                self._send(frames)
                if reply.ending == "stall":
                    self._wait(threading.Event())
                raise ConnectionAbortedError
            elif event is not PAUSE and event is not MIDWAY:
                frames.append(frame(event))
            if reply.pace or len(frames) >= 500:
                self._send(frames)
                self.model._closing.wait(reply.pace)
        self._send(frames, last=True)

    def _wait(self, event):
        """Until `event`, unless the connection ends first."""
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        while not event.wait(0.02):
            if poll.poll(0):
                raise ConnectionAbortedError
