"""Loading instructions, skills and agents."""

import os
from types import SimpleNamespace

import pytest

from lurus_server.core.errors import ToolError
from lurus_server.core.text import MAX_OUTPUT_CHARS
from lurus_server.project.agents import AgentDefinition, load_agents
from lurus_server.project.instructions import Instructions
from lurus_server.project.skills import load_skills
from lurus_server.project.sources import MAX_DEFINITIONS, MAX_FILE_BYTES
from lurus_server.tools.skill import SkillTool
from support.calls import bare_call


def load_instructions(*arguments):
    return Instructions(*arguments).text


DEFINITION = "---\nname: one\ndescription: Does: things\n---\n\nFirst.\n\nSecond.\n"
KINDS = {
    "AGENTS.md": lambda home, root, notify: load_instructions(
        home, root, root or home.data, notify
    ),
    ".agents/skills/one/SKILL.md": load_skills,
    ".lurus/agents/one.md": load_agents,
}
each_kind = pytest.mark.parametrize(("name", "load"), KINDS.items(), ids=list(KINDS))


@each_kind
def test_a_file_as_an_editor_saves_it(scratch, home, notices, name, load):
    scratch.write(name, DEFINITION)
    clean = load(home, scratch.project, notices)
    saved = "\ufeff\n" + DEFINITION.replace("---\n", "--- \n").replace("one", "one  ") + "\n"
    scratch.write(name, (saved if "/" in name else f"\ufeff{DEFINITION}").replace("\n", "\r\n"))
    assert clean
    assert load(home, scratch.project, notices) == clean
    assert not load(home, None, notices)
    assert notices == []


@each_kind
@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("../home/notes.md", "leads outside the project"),
        (".env", "may hold secrets"),
        ("keys/id_rsa", "may hold secrets"),
        (".git/config", "may hold secrets"),
    ],
)
def test_a_link_to_something_private_is_skipped(scratch, home, notices, name, load, target, cause):
    link = scratch.write(name, "")
    link.unlink()
    link.symlink_to(scratch.write(target, DEFINITION))
    assert not load(home, scratch.project, notices)
    [(_, message)] = notices
    assert cause in message and str(link) in message


@each_kind
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "not a regular file"),
        (os.mkdir, "not a regular file"),
        (lambda path: path.symlink_to(path), "cannot be read"),
        (lambda path: path.symlink_to("missing.md"), "cannot be read"),
        (lambda path: path.write_text(DEFINITION, "utf-16"), "not saved as UTF-8"),
        (lambda path: path.write_text(DEFINITION + "x" * MAX_FILE_BYTES), "over 256 KiB"),
    ],
)
def test_an_unusable_file_is_a_notice(scratch, home, notices, name, load, make, cause):
    path = scratch.write(name, "")
    path.unlink()
    make(path)
    assert not load(home, scratch.project, notices)
    [(code, message)] = notices
    assert code.endswith("_skipped") and cause in message


def test_instructions_run_from_the_user_to_the_nearest(scratch, home, notices):
    scratch.write(scratch.state / "AGENTS.md", "mine")
    scratch.write("../AGENTS.md", "above the project")
    scratch.write("AGENTS.md", "root")
    scratch.write("CLAUDE.md", "hidden by AGENTS.md")
    scratch.write("a/CLAUDE.md", "fallback")
    scratch.write("a/b/c/AGENTS.md", "nearest")
    scratch.write("a/b/c/d/AGENTS.md", "below")
    (scratch.project / "a/b/AGENTS.md").symlink_to("../../AGENTS.md")
    cwd = scratch.project / "a/b/c"
    assert load_instructions(home, scratch.project, cwd, notices) == (
        "# Instructions from the user\n\nmine\n\n"
        "# Instructions from AGENTS.md\n\nroot\n\n"
        "# Instructions from a/CLAUDE.md\n\nfallback\n\n"
        "# Instructions from a/b/c/AGENTS.md\n\nnearest"
    )
    assert load_instructions(home, None, cwd, notices) == "# Instructions from the user\n\nmine"
    [(_, message)] = notices
    assert "CLAUDE.md, since AGENTS.md lies beside it" in message


def test_skills_from_every_folder_with_the_project_first(scratch, home, notices):
    def write(folder, description, more=""):
        scratch.write(f"{folder}/SKILL.md", f"---\ndescription: {description}\n{more}---\n")

    write(".claude/skills/b", "project")
    write(scratch.home / ".agents/skills/b", "hidden")
    write(scratch.home / ".agents/skills/a", "user")
    write(scratch.home / "dotfiles/c", "linked")
    write(".claude/skills/deploy", "manual", "disable-model-invocation: true\n")
    scratch.write(".claude/skills/README.md", "no skill")
    (scratch.home / ".claude").mkdir()
    (scratch.home / ".claude/skills").symlink_to("../dotfiles")
    (scratch.project / ".agents").symlink_to(".claude")
    assert [skill[:3] for skill in load_skills(home, scratch.project, notices)] == [
        ("a", "user", scratch.home / ".agents/skills/a"),
        ("b", "project", scratch.project / ".claude/skills/b"),
        ("c", "linked", scratch.home / "dotfiles/c"),
        ("deploy", "manual", scratch.project / ".claude/skills/deploy"),
    ]
    assert notices == []


def test_a_project_skill_cannot_open_a_folder_outside(scratch, home, notices):
    (scratch.home / "SKILL.md").symlink_to(scratch.write("inside.md", DEFINITION))
    (scratch.project / ".agents/skills").mkdir(parents=True)
    (scratch.project / ".agents/skills/one").symlink_to(scratch.home)
    assert load_skills(home, scratch.project, notices) == []
    assert "leads outside the project" in notices[0][1]


def test_too_many_definitions(scratch, home, notices):
    for number in range(MAX_DEFINITIONS + 1):
        scratch.write(f".claude/agents/{number}.md", DEFINITION)
    assert load_agents(home, scratch.project, notices) == []
    assert "over 500 entries" in notices[0][1]


async def test_a_skill_is_read_and_checked_when_it_is_used(scratch, home, notices):
    path = scratch.write(".agents/skills/one/SKILL.md", DEFINITION)
    tool = SkillTool(load_skills(home, scratch.project, notices))
    call = bare_call(
        {"skill": "one"},
        files=SimpleNamespace(workspace=SimpleNamespace(root=scratch.project)),
        reporter=SimpleNamespace(notice=notices, address={"sessionId": "s"}),
    )
    path.write_text(DEFINITION + "long " * 20_000)
    text = (await tool.run(call)).text
    assert f"Read {path} for the rest" in text and len(text) <= MAX_OUTPUT_CHARS

    path.unlink()
    path.symlink_to(scratch.write(scratch.home / "notes.md", DEFINITION))
    with pytest.raises(ToolError, match="outside the project"):
        await tool.run(call)
    with pytest.raises(ToolError, match="Choose one of: one"):
        await tool.run(call._replace(input={"skill": "../one"}))


@pytest.fixture
def define(scratch, home, notices):
    def load(lines):
        scratch.write(".claude/agents/file.md", f"---\ndescription: d\n{lines}\n---\nPrompt.\n")
        return next(iter(load_agents(home, scratch.project, notices)), None)

    return load


def test_an_agent_with_every_key(define):
    lines = "name: a\ntools: Read, Grep\ndisallowedTools: [Grep]\ncolor: red\n"
    assert define(lines + "model: openai/x:1\neffort: High\nmaxTurns: 7") == AgentDefinition(
        "a", "d", "Prompt.", {"Read", "Grep"}, {"Grep"}, "openai/x:1", "high", 7
    )


@pytest.mark.parametrize("lines", ["", "model: inherit", "model: sonnet", "tools:\nmaxTurns:"])
def test_an_agent_inherits_what_it_does_not_name(define, lines):
    assert define(lines) == AgentDefinition("file", "d", "Prompt.")


@pytest.mark.parametrize(
    ("lines", "allowed"),
    [
        ("", "Read Bash mcp__a__x mcp__ab__x"),
        ("tools: '*'", "Read Bash mcp__a__x mcp__ab__x"),
        ("tools: []", ""),
        ("tools: Read Bash,", "Read Bash"),
        ("tools: Read # not Bash", "Read"),
        ("tools:\n  - Read\n  - mcp__a", "Read mcp__a__x"),
        ("tools: mcp__*\ndisallowedTools: mcp__a__*", "mcp__ab__x"),
        ("disallowedTools: Bash(rm *, Read), mcp__*", "Read"),
        ("tools: Bash(git diff:*), Read", "Read"),
    ],
)
def test_which_tools_an_agent_allows(define, notices, lines, allowed):
    names = ["Read", "Bash", "mcp__a__x", "mcp__ab__x"]
    assert list(filter(define(lines).allows, names)) == allowed.split()
    assert [code for code, _ in notices] == ["agent_tool_ignored"] * ("git diff" in lines)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("maxTurns: 0", "`maxTurns` is not a whole number"),
        ("maxTurns: many", "`maxTurns` is not a whole number"),
        ("effort: extreme", "`effort` is not"),
        ("model: [a, b]", "`model` is a list"),
        ("disallowedTools: {Bash: true}", "not a list of tool names"),
        ("tools:\n  bash: false", "not a list of tool names"),
        ("tools: Read\ntools: Bash", "given twice"),
        ("name: " + "n" * 129, "at most 128 characters"),
    ],
)
def test_a_broken_agent_is_skipped_and_never_gets_every_tool(define, notices, lines, cause):
    assert define(lines) is None
    [(code, message)] = notices
    assert code == "agent_skipped" and cause in message


def test_agents_from_every_folder_with_the_project_first(scratch, home, notices):
    places = [".lurus", ".claude", scratch.state, scratch.home / ".claude"]
    for number, place in enumerate(places):
        for name in ("shared", f"own{number}"):
            scratch.write(f"{place}/agents/{name}.md", f"---\ndescription: {number}\n---\n")
    scratch.write(".lurus/agents/README.md", "About these agents")
    scratch.write(".lurus/agents/undescribed.md", "---\nname: x\n---\n")
    found = {agent.name: agent.description for agent in load_agents(home, scratch.project, notices)}
    assert found == {"own0": "0", "own1": "1", "own2": "2", "own3": "3", "shared": "0"}
    [(_, message)] = notices
    assert "undescribed.md: its front matter has no `description`" in message
