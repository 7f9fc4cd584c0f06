"""Stands in for gh, gpg, ssh, ssh-keygen and git's credential helper within the sandbox.

It runs as a script, with the standard library alone, and has the daemon's `credentials` do the part
that needs a key. It sends a JSON line and then its input. Each frame that comes back is a channel,
a length and bytes; channel 0 holds the exit code. Where the command brings a key of its own, the
real program runs.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import struct
import sys
import threading
from pathlib import Path
from typing import NoReturn

ADDRESS = "LURUS_CREDENTIALS"  # PORT:TOKEN
FRAME = struct.Struct("!BI")
_GH_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


def main(path: str, arguments: list[str]) -> NoReturn:
    name = os.path.basename(path)
    if ADDRESS in os.environ:
        if name == "gh":
            _log_gh_in(arguments)
        elif name == "ssh":
            _finish("ssh", [os.environ.get("GIT_PROTOCOL", ""), *arguments])
        elif name == "git-credential" and arguments == ["get"]:
            _finish("git", [])
        elif name == "gpg" and "GNUPGHOME" not in os.environ:
            _gpg(arguments)
        elif name == "ssh-keygen" and arguments[:5] == ["-Y", "sign", "-n", "git", "-f"]:
            _ssh_sign(arguments[5], arguments[6:-1], Path(arguments[-1]))
    if name == "git-credential":  # it stores and erases nothing
        sys.exit(0)
    others = [each for each in os.get_exec_path() if "/stand_ins/" not in f"{each}/"]
    for folder in others:
        with contextlib.suppress(OSError):
            os.execv(os.path.join(folder, name), [name, *arguments])
    sys.exit(f"{name}: command not found")


def _log_gh_in(arguments: list[str]) -> None:
    """Give gh a settings folder that it can read and, if it may have it, the user's token."""
    host = os.environ.get("GH_HOST", "")
    if "--hostname" in arguments[:-1]:
        host = arguments[arguments.index("--hostname") + 1]
    informs = not arguments or arguments[0] in ("--version", "version", "help", "completion")
    wants = not (informs or "--help" in arguments or any(map(os.environ.get, _GH_TOKENS)))
    code, output = _ask("gh", [host] if wants else [], b"")
    if code:
        sys.exit(code)
    given = json.loads(output)
    if "GH_CONFIG_DIR" not in os.environ:
        folder = Path(os.environ.get("TMPDIR", "/tmp"), "gh-config")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            (folder / "config.yml").write_text(given["settings"])
        os.environ["GH_CONFIG_DIR"] = str(folder)
    os.environ.update(given["variables"])


def _gpg(arguments: list[str]) -> None:
    if arguments[:2] == ["--status-fd=2", "-bsau"]:
        _finish("gpg", arguments[2:])
    if arguments[-3:-2] == ["--verify"]:
        _finish("gpg-verify", [Path(arguments[-2]).read_text(errors="replace")])


def _ssh_sign(key: str, options: list[str], payload: Path) -> None:
    with contextlib.suppress(OSError):
        if b"PRIVATE KEY" in Path(key).read_bytes():
            return
    code, signature = _ask("ssh-keygen", [os.path.abspath(key), *options], payload.read_bytes())
    if not code:
        Path(f"{payload}.sig").write_bytes(signature)
    sys.exit(code)


def _finish(kind: str, arguments: list[str]) -> NoReturn:
    os._exit(_ask(kind, arguments, None)[0])  # the thread that reads stdin may still wait


def _ask(kind: str, arguments: list[str], input_: bytes | None) -> tuple[int, bytes]:
    """Return the exit code and the output. Without `input_`, stdin and stdout are passed on."""
    port, token = os.environ[ADDRESS].split(":")
    connection = socket.create_connection(("127.0.0.1", int(port)))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(json.dumps([token, kind, *arguments]).encode() + b"\n")
    threading.Thread(target=_send, args=(connection, input_), daemon=True).start()
    frames, output = connection.makefile("rb"), b""
    while len(head := frames.read(FRAME.size)) == FRAME.size:
        channel, length = FRAME.unpack(head)
        data = frames.read(length)
        if channel == 0:
            return int(data), output
        if channel == 1 and input_ is not None:
            output += data
        else:
            stream = sys.stdout.buffer if channel == 1 else sys.stderr.buffer
            stream.write(data)
            stream.flush()
    raise ConnectionError("lurus gave no answer")


def _send(connection: socket.socket, input_: bytes | None) -> None:
    with contextlib.suppress(OSError):
        connection.sendall(input_ or b"")
        while input_ is None and (data := os.read(0, 1 << 16)):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    try:
        main(sys.argv[1], sys.argv[2:])
    except OSError as error:
        print(f"{os.path.basename(sys.argv[1])}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
