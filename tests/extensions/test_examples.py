"""The examples in the docs, as they are written."""

import json
import re
from pathlib import Path

from support.daemon import of_kind
from support.model_server import Call


def examples(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.findall(r"(?ms)^```\w+\n(.*?)^```", text)


def test_hooks(scratch, model):
    scratch.settings(**json.loads(*examples("hooks.md")))
    model.play(Call("Bash", {"command": "echo npm publish"}), Call("Bash", {"command": "echo hi"}))
    scratch.daemon().prompt("Work.")
    blocked, passed = model.requests[-1].tool_results
    assert "Releases go through CI." in blocked and passed.startswith("hi")
    assert "## No commits yet on main" in " ".join(model.requests[0].user_texts)


def test_mcp(scratch, model, everything, http_everything):
    scratch.settings(**json.loads(examples("mcp.md")[-1]))
    # With the package in the project, npx needs no registry.
    modules = next(p for p in Path(everything["args"][0]).parents if p.name == "node_modules")
    (scratch.project / "node_modules").symlink_to(modules)
    env = {
        "DOCS_URL": http_everything.entry["url"],
        "DOCS_TOKEN": "token",
        "npm_config_offline": "true",
        "LURUS_MCP_PASS_ENV": "npm_config_offline",
    }
    scratch.daemon(env=env).prompt("Work.")
    assert {"mcp__everything__echo", "mcp__docs__echo"} <= set(model.requests[0].tools)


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
