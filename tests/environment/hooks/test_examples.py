"""The examples in the docs, as they are written."""

import json

from support.examples import examples
from support.model_server import Call


def test_hooks(scratch, model):
    scratch.settings(**json.loads(*examples("hooks.md")))
    model.play(Call("Bash", {"command": "echo npm publish"}), Call("Bash", {"command": "echo hi"}))
    scratch.daemon().prompt("Work.")
    blocked, passed = model.requests[-1].tool_results
    assert "Releases go through CI." in blocked and passed.startswith("hi")
    assert "## No commits yet on main" in " ".join(model.requests[0].user_texts)
