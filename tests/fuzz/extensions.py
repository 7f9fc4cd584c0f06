"""A skill or agent file is loaded or skipped with a notice; a hook's output is read or refused."""

import json
from types import SimpleNamespace
from typing import get_args

from fuzz.files import folder, saved
from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.config.formats import HookEvent
from lurus_server.environment.hooks.output import TOOL_GUARDS, interpret
from lurus_server.project.agents import load_agents
from lurus_server.project.claude_settings import ClaudeSettings
from lurus_server.project.hook_table import compile_table
from lurus_server.project.instructions import Instructions
from lurus_server.project.skills import load_skills
from lurus_server.project.sources import Source
from lurus_server.project.templates import Template

SOURCES = (
    "lurus_server.project.claude_settings",
    "lurus_server.project.instructions",
    "lurus_server.project.templates",
    "lurus_server.project.frontmatter",
    "lurus_server.project.agents",
    "lurus_server.project.skills",
    "lurus_server.environment.hooks.output",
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
    assert found or notices, "dropped in silence"
    return found


def _source(name, data):
    saved(name, data)
    home = SimpleNamespace(user_home=folder() / "nobody", config=folder() / "nobody", folders=())
    return Source(folder() / name, home, None)


def rule(data):
    home, root = _source("project/.claude/rules/a.md", data).home, folder() / "project"
    saved("project/.env", b"HIDDEN" * 2)
    instructions = Instructions(home, root, root, lambda *_: None)
    texts = [instructions.text, *(text for _, text in instructions.for_path(root / "src/a.ts"))]
    assert b"HIDDEN" in data or "HIDDEN" not in "".join(texts)


def command(data):
    try:
        template = Template(_source("a.md", data), lambda *_: None)
    except ValueError:
        return
    plain, odd = (template.fill(text, folder(), "s") for text in ("a b", "!`a` $1"))
    assert [each.runs for each in plain] == [each.runs for each in odd], "an argument is run"


def claude_settings(data):
    try:
        settings = ClaudeSettings([_source("settings.json", data)])
    except LurusError as error:
        assert error.code == "invalid_settings"
        return
    assert all(isinstance(each, str) for rules in settings.rules.values() for each in rules)
    for each in compile_table(settings.hooks, lambda *_: None, confined=True):
        assert each.timeout > 0 and each.matches("Bash") in (True, False)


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

_HOOK = {"type": "command", "command": "a", "args": ["b"], "if": "Bash(git *)", "async": True}
_SETTINGS = {
    "permissions": {"deny": ["Read(./.env)", "Task"], "allow": ["Bash(ls:*)"]},
    "hooks": {"PreToolUse": [{"matcher": "Edit|W.*", "hooks": [_HOOK, {"type": "prompt"}]}]},
}
PARTS |= {"rule": rule, "command": command, "claude_settings": claude_settings}
SEEDS |= {
    "rule": ["---\npaths: src/**/*.{ts,js}, a\n---\n@../../.env `@a` <!-- b -->", "@a.md\n<!--\n"],
    "command": ["---\narguments: [a, b]\n---\n$a $1 \\$2 !`ls $ARGUMENTS[0]`\n```!\nls $b\n```"],
    "claude_settings": [json.dumps(_SETTINGS)],
}
