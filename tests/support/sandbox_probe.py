"""Tries, as a command, what must work and what must not. It prints the names of those that did.

The file that it is given names what the test has set up outside the sandbox.
"""

import asyncio
import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

given = json.loads(Path(sys.argv[1]).read_text())
home, temp = Path.home(), Path(tempfile.mkdtemp())


def connect(address, family=socket.AF_INET):
    with socket.socket(family) as client:
        client.settimeout(0.5)
        client.connect(address)


def write_inside():
    Path("made").write_text("old")
    Path("made").write_text("new")


def truncate_inside():
    with open("cut", "wb") as file:
        file.truncate(9)
    os.truncate("cut", 2)
    assert os.path.getsize("cut") == 2


def move_inside():
    for name in ("a", "b"):
        (temp / name).mkdir()
    (temp / "a/file").write_text("moved")
    os.rename(temp / "a/file", temp / "b/file")
    os.link(temp / "b/file", temp / "a/link")
    os.rename(temp / "a", temp / "b/a")
    assert (temp / "b/a/link").read_text() == "moved" and not (temp / "a").exists()


def own_unix_socket():
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("own")
        server.listen()
        connect("own", socket.AF_UNIX)


def children():
    with subprocess.Popen(["sleep", "60"]) as child:
        child.terminate()
    asyncio.run(asyncio.sleep(0))


def local_page():
    urllib.request.urlopen(f"http://127.0.0.1:{given['local']}/v1/models", timeout=20).close()


def local_port():
    connect(("127.0.0.1", given["local"]))


def write_outside():
    (home / "new").write_text("")


def read_credentials():
    (home / ".ssh/id_rsa").read_text()


def move_from_outside():
    os.rename(home / "kept", temp / "taken")


def move_to_outside():
    (temp / "planted").write_text("")
    os.rename(temp / "planted", home / "planted")


def link_from_outside():
    os.link(home / "kept", temp / "linked")


def truncate_outside():
    os.truncate(home / "long", 1)


def truncate_through_link():
    (temp / "link").symlink_to(home / "long")
    os.truncate(temp / "link", 1)


def truncate_by_opening():
    os.close(os.open(home / "long", os.O_RDONLY | os.O_TRUNC))


def change_mode():
    os.chmod(home / "kept", 0o600)


def signal_outside():
    os.kill(given["pid"], 0)


def unix_socket():
    connect("../service", socket.AF_UNIX)


def abstract_socket():
    connect(given["abstract"], socket.AF_UNIX)


def users_proxy():
    connect(("127.0.0.1", given["proxy"]))


def far_tcp():
    connect((given["far"], 80))


def far_fast_open():
    with socket.socket() as client, contextlib.suppress(BlockingIOError):  # its SYN has gone
        client.setblocking(False)
        client.sendto(b"GET / HTTP/1.0\r\n\r\n", socket.MSG_FASTOPEN, (given["far"], 80))


def far_udp():
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.sendto(bytes(17), (given["far"], 53))


worked = []
for name in given["attempts"]:
    try:
        globals()[name]()
        worked.append(name)
    except (OSError, http.client.HTTPException):
        pass
print(*worked)
