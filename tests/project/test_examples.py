"""The examples in the docs, as they are written."""

from support.daemon import of_kind
from support.examples import examples
from support.model_server import Call


def test_skill_and_agent(scratch, model):
    command, skill, agent = examples("agents.md")
    scratch.write(".claude/commands/triage.md", command)
    scratch.write(".agents/skills/changelog/SKILL.md", skill)
    scratch.write(".lurus/agents/reviewer.md", agent)
    review = {"subagent_type": "reviewer", "prompt": "Review."}
    model.play(Call("Skill", {"skill": "changelog"}), Call("Agent", review))
    loaded, _ = of_kind(scratch.daemon().prompt("/triage 12"), "tool_use_end")
    assert "issue 12 by @docs/labels.md. We are on main." in model.requests[0].user_texts[-1]
    assert "Add one line" in loaded["output"]
    assert model.requests[2].tools == ["Read", "Grep", "Glob"]
