"""What a command sends to the proxy and to the lender of credentials, and what managers report."""

import shlex

from lurus_server.environment.network.credentials import Refused, parse_ssh
from lurus_server.environment.network.hosts import host_of, plain_host
from lurus_server.environment.network.managers import CARGO_SETTINGS, MANAGERS, addresses_in
from lurus_server.environment.network.proxy import parse_request

SOURCES = ("lurus_server.environment.network",)


def request(data):
    try:
        parsed = parse_request(data)
    except ValueError:
        return
    assert plain_host(parsed.host) == parsed.host and "*" not in parsed.host
    assert host_of(f"http://{parsed.authority}{parsed.path}") == parsed.host
    assert not any(mark in line for line in (parsed.path, *parsed.headers) for mark in "\r\n")
    assert not any(line.lower().startswith("host:") for line in parsed.headers)


def ssh(data):
    try:
        host, arguments = parse_ssh(data.decode(errors="replace").split("\n"))
    except Refused:
        return
    *options, mark, target, command = arguments
    assert mark == "--" and plain_host(target.rpartition("@")[2]) == host
    assert all(
        o in ("-o", "SendEnv=GIT_PROTOCOL", "-4", "-6", "-p") or o.isdigit() for o in options
    )
    assert shlex.split(command)[0].startswith("git-") and not set(command) & set(";&|$`<>()\\")


def report(data):
    for manager in (*MANAGERS, CARGO_SETTINGS):
        for address in addresses_in(manager, data.decode(errors="replace")):
            assert address.startswith("http") and "*" not in (host_of(address) or "")


PARTS = {"request": request, "ssh": ssh, "report": report}
SEEDS = {
    "request": [
        "CONNECT One.test:443 HTTP/1.1\r\nHost: one.test:443",
        "CONNECT [::ffff:127.0.0.1]:1 HTTP/1.0",
        "POST http://a@one.test:8080/a?b HTTP/1.1\r\nContent-Length: 3\r\nAccept: */*",
        "PUT http://one.test HTTP/1.1\r\nTransfer-Encoding: chunked",
    ],
    "ssh": [
        "-o\nSendEnv=GIT_PROTOCOL\n-p\n22\ngit@one.test\ngit-upload-pack 'a/b.git'",
        "one.test\ngit-lfs-authenticate a/b.git download",
    ],
    "report": [
        "(default\n https://my-\n  mirror.test/simple). (by default: <https://one.test/simple>)",
        "global.extra-index-url='\\nhttps://a:b@one.test/x\\nhttps://two.test/'",
        '"registry": "https://one.test/",\n"channels": ["https://two.test/c"]',
    ],
}
