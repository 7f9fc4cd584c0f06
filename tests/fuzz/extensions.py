"""A skill or agent file is loaded or skipped with a notice; a hook's output is read or refused."""

import json
from types import SimpleNamespace
from typing import get_args

from fuzz.files import folder, saved
from lurus_protocol import codec
from lurus_server.config.formats import HookEvent
from lurus_server.extensions.agents import load_agents
from lurus_server.extensions.hook_output import TOOL_GUARDS, interpret
from lurus_server.extensions.skills import load_skills

SOURCES = (
    "lurus_server.extensions.frontmatter",
    "lurus_server.extensions.agents",
    "lurus_server.extensions.skills",
    "lurus_server.extensions.hook_output",
)
_BOM = b"\xef\xbb\xbf"


def agent(data):
    for each in _loaded(load_agents, "config/agents/a.md", data):
        assert each.allows("Read") in (True, False)
        assert (each.model or "").isprintable()


def skill(data):
    _loaded(load_skills, ".agents/skills/a/SKILL.md", data)


def _loaded(load, name, data):
    found = _load(load, name, data)
    if b"\r" not in data and not data.startswith(_BOM) and len(data) < 100_000:
        assert _load(load, name, _BOM + data.replace(b"\n", b"\r\n")) == found
    for each in found:
        assert each.name and each.name.isprintable()
        assert each.description.encode() and len(each.description.splitlines()) == 1
    return found


def _load(load, name, data):
    saved(f"user/{name}", data)
    home = SimpleNamespace(user_home=folder() / "user", config=folder() / "user/config")
    notices = []
    found = load(home, None, lambda _, message: notices.append(message))
    assert found or notices or b"disable-model-invocation" in data, "dropped in silence"
    return found


def hook(data):
    text = data.decode("utf-8-sig", "replace").strip()
    for event in get_args(HookEvent):
        try:
            outcome, message = interpret(event, text)
        except ValueError as error:
            assert str(error).startswith("printed ")
            continue
        assert outcome.blocked != "" and outcome.stop != ""
        assert event in TOOL_GUARDS or (outcome.permission, outcome.updated_input) == (None, None)
        assert outcome.permission in (None, "allow", "ask")
        assert isinstance(outcome.updated_input, dict | None)
        "".join([outcome.blocked or "", outcome.stop or "", outcome.context, message]).encode()
        assert not codec.too_deep(outcome.updated_input)


_HEADS = [
    "name: a\ndescription: Use it: often # really\n  and more\ntools: Read, Bash(git *)",
    "description: >-\n  Folded\n\n  text\ntools:\n  - Read\n  - 'mcp__a'\nmaxTurns: 3 # few",
    '"name": "a\\u00e9"\ndescription: \'It\'\'s\'\ndisallowedTools: [Edit, "W*"]\nmodel: a/b',
    "# note\ndescription: |2\n\ta\neffort: XHigh\ntools: ~\nmetadata: {a: &b [*b, !!str c]}",
    'description: "\\ud83d\\ude00\n  \\x41"\ndisable-model-invocation: false',
]
_FILES = [f"---\n{head}\n---\nThe body.\n---\n" for head in _HEADS]
_PERMISSION = {"permissionDecision": "allow", "updatedInput": {"a": 1}, "additionalContext": "c"}
_DECISION = {"behavior": "deny", "message": "No.", "interrupt": True}
_OUTPUTS = [
    {"continue": False, "stopReason": "Enough.", "systemMessage": "Hi"},
    {"decision": "block", "reason": "No."},
    {"decision": "approve", "hookSpecificOutput": _PERMISSION},
    {"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "No."}},
    {"hookSpecificOutput": {"decision": _DECISION}},
]

PARTS = {"agent": agent, "skill": skill, "hook": hook}
SEEDS = {"agent": _FILES, "skill": _FILES, "hook": ["Plain text.", *map(json.dumps, _OUTPUTS)]}
