"""The examples in the docs, as they are written."""

import json
from pathlib import Path

from support.examples import examples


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
