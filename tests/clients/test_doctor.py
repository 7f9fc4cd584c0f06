import json
import re

import pytest

from lurus_server.sandbox.gaps import sandbox_gaps
from support.model_server import HttpError
from support.scratch import API_KEY


def problems(scratch, *flags, **env):
    """What `lurus doctor` wants mended, by check."""
    finished = scratch.run("doctor", "--json", *flags, env=env)
    report = json.loads(finished.stdout)
    found = {
        each["check"]: f"{each['message']} {each['remedy']}"
        for each in report["findings"]
        if each["state"] == "problem"
    }
    assert (finished.returncode, report["ok"]) == ((1, False) if found else (0, True))
    assert API_KEY not in finished.stdout
    return found


@pytest.fixture
def trusted(scratch):
    assert scratch.run("trust", "--yes").returncode == 0
    return scratch


def test_a_sound_setup_passes_without_spending_tokens(trusted, model):
    finished = trusted.run("doctor")
    assert finished.returncode == 0
    gaps = sandbox_gaps()
    sandbox = [("note" if gaps else "ok", "sandbox")] * (1 + len(gaps))
    expected = [("ok", "login"), ("ok", "model"), ("ok", "trust"), *sandbox, ("ok", "mcp")]
    assert re.findall(r"^(\w+) +(\w+)", finished.stdout, re.MULTILINE)[: len(expected)] == expected
    assert (len(model.listings), model.requests) == (1, [])


def test_every_problem_is_reported_with_its_remedy(scratch):
    scratch.settings(mcpServers={"broken": {"command": "/no/such/program"}})
    found = problems(scratch, LURUS_API_KEY=None, LURUS_SANDBOX="off")
    remedies = {
        "login": "lurus login openai-chat",
        "trust": "lurus trust",
        "sandbox": "Unset LURUS_SANDBOX",
        "mcp": "lurus mcp remove broken --scope user",
    }
    assert found.keys() == remedies.keys()
    assert all(remedy in found[check] for check, remedy in remedies.items()), found


@pytest.mark.parametrize(
    ("listing", "check", "remedy"),
    [
        (HttpError(401), "login", "LURUS_API_KEY"),
        (HttpError(503), "model", "--base-url"),
        (["another"], "model", "lurus models openai-chat"),
    ],
)
def test_the_provider_is_asked(trusted, model, listing, check, remedy):
    model.models = listing
    found = problems(trusted)
    assert list(found) == [check]
    assert remedy in found[check]


def test_no_model(trusted):
    assert "lurus login" in problems(trusted, LURUS_MODEL=None)["model"]


def test_damaged_settings_are_named(scratch):
    path = scratch.write(scratch.state / "settings.json", "{")
    assert str(path) in problems(scratch)["settings"]


def test_a_server_without_consent_is_not_started(trusted):
    trusted.write(".mcp.json", {"mcpServers": {"x": {"command": "touch", "args": ["started"]}}})
    finished = trusted.run("doctor")
    assert (finished.returncode, "x is skipped" in finished.stdout) == (0, True)
    assert not (trusted.project / "started").exists()
