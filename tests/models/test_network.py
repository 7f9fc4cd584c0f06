"""Connections, errors, certificates and proxies."""

import base64
import socket

import pytest
import trio

from lurus_server.models.base import ModelError
from lurus_server.models.http.routes import Origin, load_authorities, proxy_for
from support.model_client import Talk, open_catalog
from support.model_network import HOST, private_authority, proxy, serving
from support.model_server import HttpError, ModelServer, Reply
from support.scratch import API_KEY

NAME = "openai-chat/m"
ANSWER = b'data: {"choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}\n\n'


@pytest.fixture
def talk(scratch, monkeypatch):
    load_authorities.cache_clear()
    return lambda **env: Talk(open_catalog(scratch, monkeypatch, NAME, env=env).open(NAME))


@pytest.fixture
def secure(tmp_path):
    path, context = private_authority(tmp_path)
    with ModelServer(tls=context) as server:
        server.authority = str(path)
        yield server


async def failure(talk):
    with pytest.raises(ModelError) as caught:
        await talk.turn()
    return caught.value


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (HttpError(401, f"Bad key {API_KEY}"), ("auth_failed", False, None)),
        (
            HttpError(400, body=[{"error": {"message": "API key not valid"}}]),
            ("auth_failed", False, None),
        ),
        (HttpError(404), ("model_not_found", False, None)),
        (HttpError(400, "no"), ("model_rejected", False, None)),
        (HttpError(400, "prompt is too long: 9 tokens"), ("context_overflow", False, None)),
        (HttpError(413, body="<html>"), ("context_overflow", False, None)),
        (
            HttpError(429, "maximum context length per minute", {"Retry-After": "7"}),
            ("rate_limited", True, 7),
        ),
        (HttpError(429, body={"error": {"code": "insufficient_quota"}}), ("billing", False, None)),
        (HttpError(529, headers={"retry-after-ms": "250"}), ("model_unavailable", True, 0.25)),
        (
            HttpError(503, headers={"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}),
            ("model_unavailable", True, 0),
        ),
        (
            HttpError(500, headers={"x-should-retry": "false", "Retry-After": "nan"}),
            ("model_unavailable", False, None),
        ),
        (HttpError(502, body=b"\xff\x1b[2J " * 500_000), ("model_unavailable", True, None)),
        (
            HttpError(307, headers={"Location": "/v2/chat/completions"}),
            ("model_rejected", False, None),
        ),
        (HttpError(200, body="<html>Sign in</html>"), ("model_rejected", False, None)),
        (HttpError(200, "credit balance is too low"), ("billing", False, None)),
    ],
    ids=lambda value: str(getattr(value, "status", "")),
)
async def test_errors_are_classified(talk, model, error, expected):
    model.play(error)
    error = await failure(talk())
    assert (error.code, error.retryable, error.retry_after) == expected
    assert API_KEY not in error.message + str(error)
    assert error.message.isprintable()
    assert len(model.requests) == 1


async def test_nobody_listens(talk):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        error = await failure(talk(LURUS_BASE_URL=f"http://127.0.0.1:{port}/v1"))
    assert (error.code, error.retryable) == ("connection_failed", True)
    assert f"127.0.0.1:{port}" in error.message
    assert "refused" in error.message


async def test_a_connection_closed_while_idle_is_replaced(talk, model):
    talk = talk()
    await talk.turn()
    model.hang_up()
    await talk.turn()
    assert [request.connection for request in model.requests] == [1, 2]


async def test_a_connection_closed_as_it_is_used_is_replaced(talk):
    def once(client):
        client.recv(1 << 16)
        body = ANSWER + b"data: [DONE]\n\n"
        client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        client.recv(1 << 16)

    with serving(once) as port:
        talk = talk(LURUS_BASE_URL=f"http://127.0.0.1:{port}/v1")
        await talk.turn()
        await talk.turn()
    assert talk.heard.texts == ["Hi", "Hi"]


@pytest.mark.parametrize(
    ("response", "text", "code"),
    [
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\n\r\n" + ANSWER, ["Hi"], None),
        (
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\nzz"
            % (len(ANSWER), ANSWER),
            ["Hi"],
            "stream_broken",
        ),
        (b"SSH-2.0-OpenSSH\r\n", [], "connection_failed"),
        (b"HTTP/1.1 200 OK\r\nX: " + b"x" * 400_000, [], "connection_failed"),
        (b"", [], "connection_failed"),
    ],
    ids=["until close", "bad chunk", "not http", "endless head", "nothing"],
)
async def test_odd_http(talk, response, text, code):
    with serving(lambda client: client.recv(1 << 16) and client.sendall(response)) as port:
        talk = talk(LURUS_BASE_URL=f"http://127.0.0.1:{port}/v1")
        assert (await failure(talk)).code == code if code else await talk.turn()
    assert talk.heard.texts == text


async def test_a_cancelled_stream_leaves_nothing_for_the_next(talk, model):
    talk = talk()
    model.play(Reply("Old", ending="stall"), "New")
    with trio.CancelScope() as scope:

        async def cancel(fragment):
            scope.cancel()

        talk.heard.text = cancel
        await talk.turn()
    assert (await talk.turn()).content == [{"type": "text", "text": "New"}]


async def test_many_streams_share_their_connections_later(talk, model):
    shared = talk().model
    model.script = lambda request: request.user_texts[0]
    talks = [Talk(shared, f"n{number}") for number in range(20)]
    for _ in range(2):
        async with trio.open_nursery() as nursery:
            for each in talks:
                nursery.start_soon(each.turn)
    assert [each.heard.texts for each in talks] == [[f"n{n}"] * 2 for n in range(20)]
    assert max(request.connection for request in model.requests) <= 20


async def test_an_unknown_authority_is_named_as_the_cause(talk, secure):
    error = await failure(talk(LURUS_BASE_URL=secure.base_url))
    assert (error.code, error.retryable, secure.requests) == ("connection_failed", False, [])
    assert "SSL_CERT_FILE" in error.message


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
async def test_a_private_authority(talk, secure, variable):
    talk = talk(LURUS_BASE_URL=secure.base_url, **{variable: secure.authority})
    await talk.turn()
    await talk.turn()
    assert [request.connection for request in secure.requests] == [1, 1]


async def test_a_missing_authority_file(talk, secure):
    error = await failure(talk(LURUS_BASE_URL=secure.base_url, SSL_CERT_FILE="/no/such.pem"))
    assert "/no/such.pem" in error.message


async def test_https_through_a_proxy(talk, secure):
    heads = []
    with proxy(secure.port, heads) as port:
        env = {
            "HTTPS_PROXY": f"http://me:p%40ss@127.0.0.1:{port}",
            "SSL_CERT_FILE": secure.authority,
        }
        await talk(LURUS_BASE_URL=f"https://{HOST}/v1", **env).turn()
        error = await failure(talk(LURUS_BASE_URL="https://other.invalid/v1", **env))
    assert heads[0].split("\r\n") == [
        f"CONNECT {HOST}:443 HTTP/1.1",
        f"Host: {HOST}:443",
        f"Proxy-Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}",
    ]
    (request,) = secure.requests
    assert (request.headers["host"], "proxy-authorization" in request.headers) == (HOST, False)
    assert "Hostname mismatch" in error.message


async def test_http_through_a_proxy(talk, model):
    with proxy(model.port, []) as port:
        await talk(LURUS_BASE_URL=f"http://{HOST}:81/v1?v=2", all_proxy=f"127.0.0.1:{port}").turn()
    assert model.requests[0].path == f"http://{HOST}:81/v1/chat/completions?v=2"


async def test_a_proxy_that_refuses(talk):
    with proxy(0, [], refuse=True) as port:
        env = {"HTTPS_PROXY": f"http://me:hunter2@127.0.0.1:{port}"}
        error = await failure(talk(LURUS_BASE_URL=f"https://{HOST}/v1", **env))
    assert "HTTP 407" in error.message
    assert "hunter2" not in error.message


def test_what_bypasses_a_proxy(talk, monkeypatch):
    talk(HTTPS_PROXY="http://127.0.0.1:9", NO_PROXY="corp.invalid, a.invalid:8443")
    hosts = ["localhost", "127.0.0.2", "::1", "x.corp.invalid", "a.invalid", "b.invalid"]
    assert [host for host in hosts if proxy_for(Origin(True, host, 8443))] == ["b.invalid"]
    monkeypatch.setenv("HTTPS_PROXY", "socks5://127.0.0.1:9")
    with pytest.raises(ModelError, match="SOCKS is not supported"):
        proxy_for(Origin(True, HOST, 443))
