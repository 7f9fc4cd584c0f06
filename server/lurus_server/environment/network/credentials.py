"""Lends a confined command one of the user's credentials, once a rule or a person grants it.

Git and gh are led to `stand_in`, which calls back when, and only when, a credential is needed.
Signing and SSH are then done outside the sandbox, by fixed commands, so no private key enters it.
Tokens do enter it, and are masked from then on.
"""

from __future__ import annotations

import hmac
import json
import os
import re
import shlex
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from lurus_server.core.files import make_private_folder
from lurus_server.environment.network.access import HostAccess
from lurus_server.environment.network.hosts import host_of, plain_host
from lurus_server.environment.network.netrc_file import logins_in
from lurus_server.environment.network.stand_in import FRAME
from lurus_server.environment.network.streams import BROKEN, Reader, drain
from lurus_server.git.run import git
from lurus_server.process.children import Finished, run, spawn
from lurus_server.process.environment import child_environment, named_variables
from lurus_server.process.programs import find_program

MAX_SIGNED_BYTES = 16 << 20
_SECONDS = 120  # a person may have to touch a key
# What agents, key rings and gh's login are found by.
_VARIABLES = (
    "SSH_AUTH_SOCK", "GNUPGHOME", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS",
    "XDG_RUNTIME_DIR", "GH_CONFIG_DIR", "GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
)  # fmt: skip
_SSH = re.compile(
    r"(?P<options>(?:-o\0SendEnv=GIT_PROTOCOL\0|-[46]\0|-p\0[0-9]{1,5}\0)*)"
    r"(?P<user>\w[\w.+-]*@)?(?P<host>[\w:][\w.:-]*)\0"
    r"(?P<command>git-(?:upload-pack|receive-pack|upload-archive) '(?!-)[\w@%+=:,./~ -]+'"
    r"|git-lfs-authenticate (?!-)[\w@%+=:,./~-]+ (?:upload|download))"
)


class Refused(Exception):
    """A request is not served. The text is for the command's stderr."""


def parse_ssh(arguments: list[str]) -> tuple[str, list[str]]:
    """Return the host, and the arguments if they are only what git gives to ssh."""
    match = _SSH.fullmatch("\0".join(arguments))
    if not match or any("\0" in each for each in arguments):
        raise Refused("the user's SSH keys serve only git's own fetch and push")
    try:
        return plain_host(match["host"]), [*arguments[:-2], "--", *arguments[-2:]]
    except ValueError:
        raise Refused(f"{match['host']!r} is not a host's name") from None


class Lending:
    """One request of a stand-in, and the connection on which it is answered."""

    def __init__(self, hosts: HostAccess, client: trio.SocketStream) -> None:
        self._hosts, self._client = hosts, client
        self._home, self._secrets = hosts.environment.workspace.user_home, hosts.environment.secrets
        self._reader = Reader(client)
        self._sending = trio.Lock()
        self._env = child_environment(None) | named_variables(_VARIABLES)

    async def serve(self, token: str) -> None:
        kinds: dict[str, Callable[[list[str]], Awaitable[int]]] = {
            "gh": self._gh,
            "git": self._git,
            "gpg": self._gpg,
            "gpg-verify": self._gpg_verify,
            "ssh": self._ssh,
            "ssh-keygen": self._ssh_keygen,
        }
        try:
            given, kind, *arguments = map(str, json.loads(await self._reader.until(b"\n")))
            if not hmac.compare_digest(given.encode(), token.encode()):
                return  # other users and sessions reach loopback too
            code = await kinds[kind](arguments)
        except (Refused, OSError) as error:
            await self._send(2, f"lurus: {error}\n".encode(errors="replace"))
            code = 1
        except (ValueError, TypeError, KeyError, RecursionError):
            return  # no stand-in sent this
        await self._send(0, b"%d" % code)
        await drain(self._client)

    async def _gh(self, arguments: list[str]) -> int:
        """Send gh's settings, and with a host (empty for the usual one) the token for it."""
        base = Path(os.environ.get("XDG_CONFIG_HOME") or self._home / ".config")
        folder = Path(os.environ.get("GH_CONFIG_DIR") or base / "gh")
        settings, variables = _text(folder / "config.yml"), {}
        if arguments:
            known = re.findall(r"(?m)^([\w.-]+):", _text(folder / "hosts.yml"))
            usual = os.environ.get("GH_HOST") or (known[0] if len(known) == 1 else "github.com")
            host = plain_host(arguments[0] or usual)
            found = await self._run("gh", "auth", "token", "--hostname", host)
            if found.code == 0 and (token := found.stdout.decode().strip()):
                await self._require(f"gh:{host}", host, f"api.{host}", f"uploads.{host}")
                self._secrets.add([token])
                variables = {"GH_HOST": host, "GH_TOKEN": token, "GH_ENTERPRISE_TOKEN": token}
        given = {"settings": "" if "oauth_token" in settings else settings, "variables": variables}
        await self._send(1, json.dumps(given).encode())
        return 0

    async def _git(self, _: list[str]) -> int:
        """Answer as a credential helper, from the user's own helpers or else ~/.netrc."""
        lines = (await self._input()).decode().splitlines()
        asked = [line for line in lines if re.fullmatch(r"(protocol|host|path|username)=.*", line)]
        fields = dict(line.split("=", 1) for line in asked)
        host = host_of(f"//{fields['host']}")
        if not host or not re.fullmatch(r"[\w.:\[\]-]+", fields["host"]):
            return 0
        if reason := await self._hosts.refusal(host):  # a helper may contact the host
            raise Refused(reason)
        question = "".join(f"{name}={value}\n" for name, value in fields.items()).encode()
        found = await self._run("git", "credential", "fill", stdin=question)
        pairs = [line.split("=", 1) for line in found.stdout.decode().splitlines() if "=" in line]
        filled = dict(pairs) if found.code == 0 else {}
        login = filled.get("username", ""), filled.get("password", "")
        if not login[1]:
            login = logins_in(self._home).get(host, login)
        if login[1]:
            await self._require(f"git:{host}")
            self._secrets.add([login[1]])
            await self._send(1, "username={}\npassword={}\n".format(*login).encode())
        return 0

    async def _gpg(self, arguments: list[str]) -> int:
        (key,) = arguments
        payload = await self._to_sign()
        program = await _setting("gpg.openpgp.program") or await _setting("gpg.program") or "gpg"
        done = await self._run(program, "--status-fd=2", "-bsau", key, stdin=payload)
        return await self._pass_on(done)

    async def _gpg_verify(self, arguments: list[str]) -> int:
        """Check a signature, unasked: that takes only the public keys in ~/.gnupg."""
        (signature,) = arguments
        options = ("--no-auto-key-retrieve", "--keyid-format=long", "--status-fd=1", "--verify")
        with self._private_folder() as folder:
            Path(folder, "sig").write_text(signature)
            signed = await self._input()
            found = await self._run("gpg", *options, f"{folder}/sig", "-", stdin=signed)
        return await self._pass_on(found)

    async def _ssh_keygen(self, arguments: list[str]) -> int:
        key, *options = arguments
        payload = await self._to_sign()
        program = await _setting("gpg.ssh.program") or "ssh-keygen"
        sign = ("-Y", "sign", "-n", "git", "-f", key, *(["-U"] if "-U" in options else []))
        with self._private_folder() as folder:
            Path(folder, "data").write_bytes(payload)
            done = await self._run(program, *sign, f"{folder}/data")
            signature = _text(Path(folder, "data.sig")).encode()
        return await self._pass_on(done._replace(stdout=signature))

    async def _ssh(self, arguments: list[str]) -> int:
        protocol, *given = arguments
        host, checked = parse_ssh(given)
        await self._require(f"ssh:{host}", host)
        own = os.environ.get("GIT_SSH_COMMAND") or await _setting("core.sshCommand")
        program = own or shlex.quote(find_program("ssh", "/", self._env, for_lurus=True))
        argv = ["/bin/sh", "-c", f'{program} "$@"', "ssh", *checked]
        env = self._env | {"GIT_PROTOCOL": protocol if protocol == "version=2" else ""}
        async with spawn(argv, cwd="/", env=env, stdin=True) as child, trio.open_nursery() as both:
            both.start_soon(self._feed, child.stdin)
            async with trio.open_nursery() as errors:
                errors.start_soon(self._forward, 2, child.stderr, both.cancel_scope)
                await self._forward(1, child.stdout, both.cancel_scope)
                await child.wait()
                errors.cancel_scope.relative_deadline = 0.1  # a ControlMaster keeps it open
            both.cancel_scope.cancel()
        return 255 if child.returncode is None else child.returncode

    async def _feed(self, stdin: trio.lowlevel.FdStream) -> None:
        try:
            await stdin.send_all(self._reader.rest)
            async for data in self._client:
                await stdin.send_all(data)
        except BROKEN:
            pass  # ssh has ended, or git has
        stdin.close()

    async def _forward(
        self, channel: int, stream: trio.abc.ReceiveStream, exchange: trio.CancelScope
    ) -> None:
        try:
            async for data in stream:
                await self._send(channel, bytes(data))
        except BROKEN:
            exchange.cancel()

    async def _require(self, name: str, *hosts: str) -> None:
        if reason := await self._hosts.credential_refusal(name, hosts):
            raise Refused(reason)

    async def _to_sign(self) -> bytes:
        payload = await self._input()
        if not payload.startswith((b"tree ", b"object ", b"certificate version ")):
            raise Refused("the user's key signs only git's commits, tags and pushes")
        await self._require("signing")
        return payload

    async def _input(self) -> bytes:
        data = bytearray(self._reader.rest)
        async for chunk in self._client:
            data += chunk
            if len(data) > MAX_SIGNED_BYTES:
                raise Refused(f"the input is over {MAX_SIGNED_BYTES >> 20} MiB")
        return bytes(data)

    async def _run(self, *argv: str, stdin: bytes = b"") -> Finished:
        return await run(argv, cwd="/", env=self._env, stdin=stdin, timeout=_SECONDS)

    async def _pass_on(self, done: Finished) -> int:
        await self._send(1, done.stdout)
        await self._send(2, done.stderr)
        if done.code is None:
            raise Refused(f"the user's key did not answer in {_SECONDS} s")
        return done.code

    async def _send(self, channel: int, data: bytes) -> None:
        async with self._sending:
            await self._client.send_all(FRAME.pack(channel, len(data)) + data)

    def _private_folder(self) -> tempfile.TemporaryDirectory[str]:
        """Make a folder in which no command can put a link."""
        make_private_folder(self._hosts.cache)
        return tempfile.TemporaryDirectory(dir=self._hosts.cache)


async def _setting(name: str) -> str:
    """Return one of the user's git settings. A repository's own are not read."""
    return os.fsdecode((await git("config", "--get", name, cwd="/")).stdout).strip()


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
