"""A second host, and a network in which it is the only one.

The test and all that it starts move to a new network namespace, joined by a cable to another. The
host there serves HTTP and DNS, knows every name that ends in `.test`, and notes what arrives.
"""

import contextlib
import ctypes
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import scratch

ADDRESS, ADDRESS_6 = "198.18.0.2", "fd00:18::2"
_NEW_NETWORK = 0x40000000


def _call(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), name)


def _ip(commands):
    subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)


class FarHost:
    def __init__(self, cleanup):
        self.requests = []  # (method, Host, path, body)
        self.headers = []
        self.connections = 0
        self.datagrams = []
        self.pages = {}  # by path: bytes, or a function of the handler that returns a status too
        self._cleanup = cleanup
        own = self._namespace()
        _call("unshare", _NEW_NETWORK)
        cleanup.callback(_call, "setns", own, _NEW_NETWORK)
        self._far = self._namespace()
        _call("unshare", _NEW_NETWORK)
        self._near = self._namespace()
        peer = f"peer name far netns /proc/{os.getpid()}/fd/{self._far}"
        _ip(f"link add near type veth {peer}\n" + self._set_up("near", 1))
        with self.there():
            _ip(self._set_up("far", 2))
            self.serve(self._web_server())
            self.serve(self._name_server(ADDRESS, socket.AF_INET))
            self.serve(self._name_server(ADDRESS_6, socket.AF_INET6))

    @contextlib.contextmanager
    def there(self):
        """What is opened or started meanwhile belongs to the far host."""
        _call("setns", self._far, _NEW_NETWORK)
        try:
            yield
        finally:
            _call("setns", self._near, _NEW_NETWORK)

    def serve(self, server):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._cleanup.callback(server.server_close)
        self._cleanup.callback(server.shutdown)
        return server

    def heard_nothing(self):
        return (self.connections, self.datagrams) == (0, [])

    def _namespace(self):
        descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def _set_up(self, device, number):
        return (
            f"addr add 198.18.0.{number}/24 dev {device}\n"
            f"addr add fd00:18::{number}/64 dev {device} nodad\n"
            f"link set {device} up\nlink set lo up\n"
        )

    def _web_server(self):
        host = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def setup(self):
                host.connections += 1
                super().setup()

            def answer(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if self.headers.get("Transfer-Encoding"):
                    while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
                        self.body += chunk
                host.requests.append((self.command, self.headers["Host"], self.path, self.body))
                host.headers.append(dict(self.headers))
                page = host.pages.get(self.path.partition("?")[0], b"far away")
                status, headers, content = page(self) if callable(page) else (200, {}, page)
                self.send_response(status)
                for name, value in ({"Content-Type": "text/html"} | headers).items():
                    self.send_header(name, value)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else content)

            do_GET = do_HEAD = do_POST = do_CONNECT = answer

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            address_family = socket.AF_INET6

            def server_bind(self):  # the usual one looks up its own name
                socketserver.TCPServer.server_bind(self)

        return Server(("::", 80), Handler)

    def _name_server(self, address, family):
        host = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                query, channel = self.request
                host.datagrams.append(query)
                question = query[12 : query.find(b"\0", 12) + 5]
                known = question.endswith(b"\4test\0\0\1\0\1")
                record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(ADDRESS)
                head = query[:2] + b"\x81\x80\0\1\0" + bytes([known]) + b"\0\0\0\0"
                channel.sendto(head + question + record * known, self.client_address)

        class Server(socketserver.UDPServer):
            address_family = family

        return Server((address, 53), Handler)


@contextlib.contextmanager
def far_host(folder):
    """Gives the host, and a script that runs a program with that host as its name server."""
    (folder / "resolv.conf").write_text(f"nameserver {ADDRESS}\n")
    resolving = folder / "resolving"
    mount = f'mount --bind {folder}/resolv.conf /etc/resolv.conf && exec "$@"'
    resolving.write_text(f"#!/bin/sh\nexec unshare -m sh -c '{mount}' sh \"$@\"\n")
    resolving.chmod(0o755)
    with contextlib.ExitStack() as cleanup:
        host = FarHost(cleanup)
        host.resolving = str(resolving)
        yield host


@pytest.fixture
def far(tmp_path_factory, monkeypatch):
    """Name it before `scratch` and `model`, whose server must be in the same namespace."""
    can = sys.platform == "linux" and shutil.which("ip") and shutil.which("unshare")
    if not can or subprocess.run(["unshare", "-mn", "true"], capture_output=True).returncode:
        pytest.skip("needs `ip` and the right to make namespaces")
    folder = tmp_path_factory.mktemp("far")
    with far_host(folder) as host:
        lurus = folder / "lurus"
        lurus.write_text(f'#!/bin/sh\nexec {host.resolving} {scratch.LURUS} "$@"\n')
        lurus.chmod(0o755)
        monkeypatch.setattr(scratch, "LURUS", str(lurus))
        yield host


def without_managers(user, *kept):
    """Hides the slower package managers, which lurus would ask about each unknown host."""
    folder = user.folder / "bin"
    folder.mkdir()
    for name in {"uv", "pip", "npm", "yarn", "pnpm", "gem", "conda", "dotnet", "mvn"} - {*kept}:
        (folder / name).symlink_to("/bin/false")
    user.env["PATH"] = f"{folder}:{user.env['PATH']}"
