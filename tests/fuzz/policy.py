"""Rules, shell commands and secret files. A command is only ever classified, never run."""

import contextlib
import functools
import os
import zlib
from pathlib import Path
from unittest import mock

from fuzz.files import folder, saved
from lurus_protocol.errors import LurusError
from lurus_server.agent.context.budget_notes import without_claim
from lurus_server.agent.endings import written_call
from lurus_server.agent.turn import joined
from lurus_server.core.text import printable, unquoted
from lurus_server.core.workspace import Workspace
from lurus_server.policy.access import Access
from lurus_server.policy.policy import Policy
from lurus_server.policy.shell.old_bash import find_difference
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
        mock.patch("os.open", _confined(os.open)),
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
    rules, sandboxed = [_RULES] if choice & 1 else [], bool(choice & 2)
    policy = Policy(_workspace(), rules, sandboxed=sandboxed)
    with _alone():
        _judge(policy, access, "ask")
        for scope in _judge(policy, access, "agent").scopes[:1]:
            policy = Policy(_workspace(), [*rules, {"allow": scope["rules"]}], sandboxed=sandboxed)
            assert _judge(policy, access, "agent").outcome == "allow", "an approval does not hold"


def old_bash(data):
    if difference := find_difference(data.decode(errors="replace")):
        assert difference.construct and difference.remedy
        assert set(data) & set(b"$(&{"), "a plain command is the same in every bash"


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
    assert text.startswith(without_claim(text) or "")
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
    "old_bash": old_bash,
    "answer": answer,
    "env": functools.partial(secret_file, ".env"),
    "credentials": functools.partial(secret_file, ".npmrc"),
}
SEEDS = {
    "old_bash": [
        "git commit -m \"$(cat <<'E'\nOne\nE\n)\" | diff <(a {b,c}) {1..3} 2>&1",
        "case ${a:-\"$(b # c\n)\"} in d) echo $((1 + $e)) $'\\n';; esac; ((f++))",
    ],
    "answer": [
        'Now:\n{"name": "Bash", "arguments": {"a": "}"}}',
        "<function=Bash>a</function>",
        "Mended.\n- **Task complete.**\n",
    ],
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
