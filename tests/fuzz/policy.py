"""Rules, shell commands and secret files. A command is only ever classified, never run."""

import contextlib
import functools
import os
import zlib
from pathlib import Path
from unittest import mock

from fuzz.files import folder, saved
from lurus_protocol.errors import LurusError
from lurus_server.agent.endings import joined, written_call
from lurus_server.core.text import printable, unquoted
from lurus_server.core.workspace import Workspace
from lurus_server.policy.access import Access
from lurus_server.policy.policy import Policy
from lurus_server.policy.shell import walk  # noqa: F401 (loaded late otherwise, uninstrumented)
from lurus_server.secrets.masking import Secrets

SOURCES = ("lurus_server.policy",)
_FILES = "home/.ssh/id_rsa project/.git/config project/.env project/src/a.py project/README.md"
_RULES = {
    "deny": ["Bash(git push *)", "Read(private/**)"],
    "ask": ["Edit(*.lock)"],
    "allow": ["Bash(uv run pytest:*)", "Read(.env.test)"],
}
_CALLS = [
    Access("Bash", "command", "A=1 git -C src push 'a b' | cat .env > src/a.py"),
    Access("Read", "read", "~/.ssh/id_rsa"),
    Access("Edit", "write", "src/a.py"),
    Access("mcp__a__b", "mcp", "mcp__a__b"),
    Access("Agent", "agent", "explore"),
]


@functools.cache
def _workspace():
    for name in _FILES.split():
        saved(f"world/{name}", b"")
    home, project, temp = (folder() / "world" / name for name in ("home", "project", "temp"))
    (project / "keys").symlink_to(home / ".ssh")
    (project / "loop").symlink_to("loop")
    return Workspace(project, project, (), temp, home, (home / ".lurus",))


def _confined(function):
    def confined(path, *arguments, **options):
        if not os.path.realpath(path).startswith(f"{folder()}/"):
            raise PermissionError(path)
        return function(path, *arguments, **options)

    return confined


@contextlib.contextmanager
def _alone():
    """`~name`, `/*` and `git -C` must not lead to the machine's own users and files."""
    with (
        mock.patch("pwd.getpwnam", {}.__getitem__),
        mock.patch("os.scandir", _confined(os.scandir)),
        mock.patch("lurus_server.policy.shell.git_config.open", _confined(open), create=True),
    ):
        yield


def _judge(policy, access, mode):
    # `judge` would turn a crash into a denial, and so hide it.
    verdict = policy._judge(access, mode)
    assert verdict.outcome == "allow" or (verdict.category and verdict.reason)
    assert len(verdict.reason) < 4000
    return verdict


def rule(data):
    text = data.decode(errors="replace")
    for kind in ("allow", "deny"):
        try:
            policy = Policy(_workspace(), [{kind: [text]}], sandboxed=True)
        except LurusError as error:
            assert error.code == "invalid_settings"
            continue
        for access in _CALLS:
            _judge(policy, access, "agent")


def call(tool, kind, data):
    access = Access(tool, kind, data.decode(errors="replace"))
    choice = zlib.crc32(data)
    policy = Policy(_workspace(), [_RULES] if choice & 1 else [], sandboxed=bool(choice & 2))
    with _alone():
        _judge(policy, access, "ask")
        for scope in _judge(policy, access, "agent").scopes[:1]:
            policy.remember(scope["rules"])
            assert _judge(policy, access, "agent").outcome == "allow", "an approval does not hold"


def secret_file(name, data):
    secrets, text = Secrets(), data.decode(errors="replace")
    secrets.learn(saved(f"secrets/{name}", data))
    stream, middle = secrets.stream(), len(text) // 2
    streamed = stream.feed(text[:middle]) + stream.feed(text[middle:]) + stream.flush()
    assert streamed == secrets.mask(text)


def answer(data):
    text = data.decode(errors="replace")
    call = written_call(text, ["Bash"])
    assert call is None or call[1] in text
    before, after = text[: len(text) // 2], text[len(text) // 2 :]
    assert joined(before, after).endswith(after.lstrip())
    name = os.fsdecode(data.replace(b"\0", b""))
    assert printable(name) == name or unquoted(printable(name)) == name


def _commands():
    cases = Path(__file__).parents[1].joinpath("policy/cases.txt").read_text()
    lines = cases.replace("\n| ", "\0").replace("@ROOT@", "..").splitlines()
    return [line.replace("\0", "\n") for line in lines if line and line[0] not in "#["]


_PATHS = ["src/a.py", "~/.ssh/../.ssh/id_rsa", "keys/id_rsa", "loop/a", "../a b", ".git/config"]
_SECRET_FILES = [
    "export API_KEY=\"ab1\\ncd2ef3\" # c\r\n# TOKEN: 'x9y8z7w6'\nA=`aB3dE5fG7hJ9kL1mN3`\nB=${C}\n",
    "URL=postgres://user:p%40ssw0rd@db/a1b2c3d4e5f6g7h8i9?password=hunter22\nAUTH=Bearer abc123def",
    'KEY="-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\n-----END PRIVATE KEY-----"\n',
    '{"client_secret": "abc123def456"}\nmachine a password hunter22',
]

PARTS = {
    "rule": rule,
    "command": functools.partial(call, "Bash", "command"),
    "read": functools.partial(call, "Read", "read"),
    "write": functools.partial(call, "Write", "write"),
    "answer": answer,
    "env": functools.partial(secret_file, ".env"),
    "credentials": functools.partial(secret_file, ".npmrc"),
}
SEEDS = {
    "answer": ['Now:\n{"name": "Bash", "arguments": {"a": "}"}}', "<function=Bash>a</function>"],
    "rule": [
        *(text for rules in _RULES.values() for text in rules),
        *("Bash", "mcp__a", "mcp__*", "Agent(ex*)", "Read(~/.ssh/id_?sa)", "Edit(//a/**/[b]\\*)"),
        "Bash(A=1 git -C \"src\" push 'a b')",
    ],
    "command": _commands(),
    "read": _PATHS,
    "write": _PATHS,
    "env": _SECRET_FILES,
    "credentials": _SECRET_FILES,
}
