"""A real model, `local/small`, downloaded once into ~/.cache/lurus-tests."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from lurus_server.models.local.server import LocalServer
from support import daemon as support_daemon
from support.daemon import of_kind
from support.schema import ROOT
from support.scratch import events_of

pytestmark = [pytest.mark.real_model, pytest.mark.xdist_group("real"), pytest.mark.timeout(600)]

COMMAND = (
    "uv run --extra local lurus chat --trust --model local/small "
    '--prompt "Read pyproject.toml and tell me the value of requires-python."'
)
CACHE = Path.home() / ".cache" / "lurus-tests"
NETWORK = {
    name: value
    for name, value in os.environ.items()
    if name.startswith(("HF_", "SSL_CERT_")) or name.lower().endswith("_proxy")
}
NO_PROVIDER = {"LURUS_MODEL": None, "LURUS_BASE_URL": None, "LURUS_API_KEY": None}


@pytest.fixture
def user(scratch, monkeypatch):
    (CACHE / "models").mkdir(parents=True, exist_ok=True)
    (scratch.state / "cache" / "models").symlink_to(CACHE / "models")
    monkeypatch.setattr(support_daemon, "WAIT_SECONDS", 300)  # a prompt is digested in silence
    return scratch


def calls(events):
    """Name, input and status of each tool call."""
    parts = [of_kind(events, kind) for kind in ("tool_use_begin", "tool_input", "tool_use_end")]
    return [(a["name"], b["input"], c["status"]) for a, b, c in zip(*parts, strict=True)]


@pytest.mark.parametrize("page", ["README.md", "docs/local-model.md"])
def test_the_pages_give_the_command_that_is_tested(page):
    assert COMMAND in (ROOT / page).read_text().replace("\\\n  ", "")


def test_the_first_command_answers_from_a_real_file(user):
    shutil.copy(ROOT / "pyproject.toml", user.project)
    arguments = shlex.split(COMMAND.partition(" lurus ")[2])
    finished = user.run(*arguments, "-o", "json", env=NO_PROVIDER | NETWORK, timeout=500)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    events = events_of(finished)
    assert calls(events) == [("Read", {"file_path": "pyproject.toml"}, "success")]
    assert "3.11" in events[-1]["text"]


async def test_each_adapter_runs_a_tool_round_on_llama_cpp(user, nursery):
    """They share a server, which then digests the long start of their requests only once."""
    local = LocalServer("small", user.state / "cache", nursery)
    url, key = await local.endpoint(lambda *report: None)
    for provider in ("openai-chat", "openai", "anthropic"):
        check_a_tool_round(user, local, provider, url, key)


def check_a_tool_round(user, local, provider, url, key):
    user.settings(providers={provider: {"extraBody": local.extra_body}})
    user.write("notes.txt", "The launch code is 7294.\n")
    env = {"LURUS_MODEL": f"{provider}/small", "LURUS_BASE_URL": url, "LURUS_API_KEY": key}
    daemon = user.daemon("--mode", "ask", env=env)
    events = daemon.prompt("Read notes.txt and tell me the launch code.", maxTurns=3)
    done = events[-1]
    assert (done["status"], done["error"]) == ("success", None)
    assert calls(events) == [("Read", {"file_path": "notes.txt"}, "success")]
    assert "7294" in done["text"]
    # The second request extended the first, so the server took its start from the cache.
    first, second = (event["usage"] for event in of_kind(events, "system/turn_complete"))
    assert second["cacheReadTokens"] >= first["inputTokens"] + first["cacheReadTokens"] > 0
    assert second["outputTokens"] > 0
