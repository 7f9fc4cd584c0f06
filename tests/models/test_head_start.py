"""The daemon connects to the model's host while it still imports, and to no other."""

import contextlib
import os
import queue
import select
import socket
import threading
import time

import pytest

from lurus.client.process import Daemon
from support.daemon import said
from support.model_network import HOST, private_authority, proxy, serving
from support.model_server import ModelServer, Reply

# Stands in for trio until the test lets the import go on.
HELD_TRIO = """
import os, sys, time
here = os.path.dirname(__file__)
while not os.path.exists(here + "/go"):
    time.sleep(0.01)
sys.path.remove(here)
del sys.modules["trio"]
import trio
"""
SAVED_MODEL = {"LURUS_MODEL": None}


class Host:
    """A TLS front for the scripted model, which counts connections and handshakes."""

    def __init__(self, context, model):
        self.context, self.model = context, model
        self.connections = []  # the plain text that each one brought
        self.first = None  # serves the first connection in place of `relay`
        self.handshakes = queue.Queue()

    def handle(self, client):
        self.connections.append(received := bytearray())
        if self.first and received is self.connections[0]:
            self.first(client)
        else:
            self.relay(client, received)

    def relay(self, client, received):
        with (
            self.context.wrap_socket(client, server_side=True) as secure,
            socket.create_connection(("127.0.0.1", self.model.port)) as server,
        ):
            self.handshakes.put(secure)
            while True:
                source = select.select([secure, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is secure:
                    received += data
                (server if source is secure else secure).sendall(data)

    def starts(self):
        return [bytes(received[:4]) for received in self.connections]


@pytest.fixture
def host(scratch, model):
    authority, context = private_authority(scratch.folder)
    host = Host(context, model)
    with serving(host.handle) as host.port:
        url = f"https://127.0.0.1:{host.port}/v1"
        scratch.env |= {"LURUS_BASE_URL": url, "SSL_CERT_FILE": str(authority)}
        yield host


@pytest.fixture
def before_trio(scratch):
    """Within this block, a daemon gets no further than `import trio`."""

    @contextlib.contextmanager
    def held():
        folder = scratch.write(scratch.folder / "held/trio.py", HELD_TRIO).parent
        scratch.env["PYTHONPATH"] += f"{os.pathsep}{folder}"
        try:
            yield
        finally:
            (folder / "go").touch()

    return held


def answers(daemon):
    events = daemon.prompt("Hello")
    return (said(events), events[-1]["turns"]) == ("ok", 1)  # a retry would count as a turn


@pytest.mark.parametrize("source", ["environment", "flag", "login"])
def test_the_handshake_precedes_trio_and_serves_the_first_request(
    scratch, host, before_trio, source
):
    flags = ["--model", "openai-chat/m"] if source == "flag" else []
    env = {} if source == "environment" else SAVED_MODEL
    if source == "login":
        scratch.settings(
            model="mine/m", providers={"mine": {"baseUrl": scratch.env["LURUS_BASE_URL"]}}
        )
        scratch.write(scratch.state / "credentials.json", {"keys": {"mine": "sk-stored-0123456"}})
        env = env | {"LURUS_BASE_URL": None, "LURUS_API_KEY": None, "LURUS_HOME": None}
        env["XDG_CONFIG_HOME"] = str(scratch.home)
        (scratch.home / "lurus").symlink_to(scratch.state)
        scratch.write(scratch.home / "Library/Application Support/.keep", "")
        (scratch.home / "Library/Application Support/lurus").symlink_to(scratch.state)
    with before_trio():
        daemon = scratch.daemon(*flags, env=env)
        daemon.next("ready")
        host.handshakes.get(timeout=30)
    daemon.next("system/init")
    assert host.starts() == [b""]
    assert answers(daemon)
    assert host.starts() == [b"POST"]


def test_a_daemon_whose_flags_follow(scratch, host, before_trio, monkeypatch):
    monkeypatch.chdir(scratch.project)
    with before_trio():
        daemon = Daemon(["--trust", "--model=openai-chat/m"], scratch.environment(SAVED_MODEL))
        try:
            host.handshakes.get(timeout=30)
        finally:
            daemon.stop(force=True)
            daemon.reap()
    assert host.starts() == [b""]


def test_a_long_request_and_answer_and_the_next_share_it(scratch, host, model, before_trio):
    scratch.settings(providers={"openai-chat": {"contextWindow": 10_000_000}})
    words = [f"word{number} " for number in range(20_000)]
    model.play(Reply(words))
    with before_trio():
        daemon = scratch.daemon("--max-mode")
        host.handshakes.get(timeout=30)
    assert said(daemon.prompt("long " * 1_000_000)) == "".join(words)
    assert answers(daemon)
    assert host.starts() == [b"POST"]


def test_through_a_proxy(scratch, host, before_trio):
    heads = []
    with proxy(host.port, heads) as port:
        env = {"LURUS_BASE_URL": f"https://{HOST}/v1", "HTTPS_PROXY": f"me:pw@127.0.0.1:{port}"}
        with before_trio():
            daemon = scratch.daemon(env=env)
            host.handshakes.get(timeout=30)
        assert answers(daemon)
    lines = [f"CONNECT {HOST}:443 HTTP/1.1", f"Host: {HOST}:443"]
    assert heads == ["\r\n".join([*lines, "Proxy-Authorization: Basic bWU6cHc="])]


def test_a_proxy_that_refuses_is_explained_by_the_request(scratch, host):
    with proxy(0, [], refuse=True) as port:
        env = {"LURUS_BASE_URL": f"https://{HOST}/v1", "HTTPS_PROXY": f"127.0.0.1:{port}"}
        assert "HTTP 407" in scratch.daemon(env=env).prompt("Hello")[-1]["error"]["message"]


@pytest.mark.parametrize(
    ("authority", "cause"), [(None, "is not trusted"), ("/no/such.pem", "/no/such.pem")]
)
def test_certificates_are_checked(scratch, host, model, authority, cause):
    done = scratch.daemon(env={"SSL_CERT_FILE": authority}).prompt("Hello")[-1]
    assert cause in done["error"]["message"]
    assert not model.requests


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        (["--no-session"], {}),
        (["--model", "replay/none.jsonl"], {}),
        (["--model", "azure/m"], {}),
        (["--model"], {}),
        ([], {"LURUS_API_KEY": None}),
        ([], SAVED_MODEL),
    ],
    ids=["no session", "replay", "cloud", "bad flags", "not logged in", "no model"],
)
def test_starts_that_connect_nowhere(scratch, host, flags, env):
    scratch.daemon(*flags, env=env).finish()
    assert host.connections == []


def test_commands_that_ask_no_model_connect_nowhere(scratch, host):
    for command in (["status"], ["sessions", "list"], ["chat", "--help"]):
        scratch.run(*command)
    assert host.connections == []


@pytest.mark.parametrize("named_by", ["project", "session"])
def test_no_host_is_reached_if_another_model_may_be_named(scratch, host, model, named_by):
    with ModelServer(tls=host.context) as other:
        providers = {"other": {"baseUrl": other.base_url, "needsKey": False}}
        scratch.settings(model="openai-chat/m", providers=providers)
        if named_by == "project":
            scratch.write(".lurus/settings.json", {"model": "other/m"})
        else:
            env = {"LURUS_BASE_URL": None}
            assert scratch.run("chat", "--trust", "--model=other/m", "Hi", env=env).returncode == 0
        flags = ["--continue"] if named_by == "session" else []
        daemon = scratch.daemon(*flags, env=SAVED_MODEL | {"LURUS_AUTO_CONSENT": "1"})
        assert daemon.next("system/init")["model"] == "other/m"
        assert answers(daemon)
    assert (host.connections, model.requests) == ([], [])


@pytest.mark.parametrize("last_words", [b"", b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n"])
def test_a_connection_that_the_server_gave_up_is_replaced(scratch, host, last_words):
    closed = threading.Event()

    def give_up(client):
        with host.context.wrap_socket(client, server_side=True) as secure:
            secure.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            secure.sendall(last_words)
        closed.set()

    host.first = give_up
    daemon = scratch.daemon()
    assert closed.wait(30)
    assert answers(daemon)


def test_a_connection_closed_as_it_is_used_is_replaced(scratch, host):
    host.first = lambda client: host.context.wrap_socket(client, server_side=True).recv(1)
    assert answers(scratch.daemon())
    assert host.starts() == [b"", b"POST"]


def test_a_handshake_that_hangs_holds_up_neither_the_answer_nor_the_exit(scratch, host):
    over = threading.Event()
    host.first = lambda client: over.wait(60)
    began = time.monotonic()
    finished = scratch.run("chat", "--trust", "Hello")
    over.set()
    assert (finished.returncode, finished.stdout) == (0, "ok\n")
    assert time.monotonic() - began < 20  # the attempt itself lasts 30 s


def test_a_slow_handshake_is_used_if_it_still_ends_first(scratch, host):
    relay, overtaking = host.relay, threading.Event()

    def late(client):
        overtaking.wait(30)
        relay(client, host.connections[0])

    def hang(client, received):
        overtaking.set()
        while client.recv(1 << 16):
            pass

    host.first, host.relay = late, hang
    assert answers(scratch.daemon())
    assert host.starts() == [b"POST", b""]
