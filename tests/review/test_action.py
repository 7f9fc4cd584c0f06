import json
import re
from pathlib import Path

import pytest
import yaml

from support.github import TOKEN, GitHub, run_action
from support.model_server import Call, HttpError
from support.review import AFTER, BEFORE, answer, commit, finding
from support.schema import ROOT
from support.scratch import API_KEY, LURUS

PAGE = (ROOT / "docs/ci.md").read_text()
EMPTY = "`items[0]` raises IndexError when the list is empty."
REWORDED = "An empty list makes `items[0]` raise an IndexError."


@pytest.fixture
def github():
    with GitHub() as server:
        yield server
        server.shutdown()
    assert not server.violations


@pytest.fixture
def action(scratch, github):
    base = commit(scratch, {"a.txt": BEFORE})
    commit(scratch, {"a.txt": AFTER, "json.py": "raise SystemExit('the checkout ran')\n"})
    (temp := scratch.folder / "runner").mkdir()

    def run(program=LURUS, **inputs):
        head = scratch.git("rev-parse", "HEAD").strip()
        event = {"pull_request": {"number": 7, "base": {"sha": base}, "head": {"sha": head}}}
        env = {
            "LURUS_API_KEY": None,
            "RUNNER_TEMP": str(temp),
            "GITHUB_TOKEN": TOKEN,  # as some workflows set it for a whole job
            "GITHUB_API_URL": github.url,
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_EVENT_PATH": str(scratch.write(temp / "event.json", event)),
            "GITHUB_STEP_SUMMARY": str(scratch.write(temp / "summary", "")),
        }
        given = {"model": "openai/gpt-4o", "api-key": API_KEY}
        given |= {name.replace("_", "-"): value for name, value in inputs.items()}
        code, log, outputs = run_action(scratch.project, scratch.environment(env), given, program)
        return code, log, outputs | {"summary": (temp / "summary").read_text()}

    return run


def test_the_manuals_review_is_posted_once_and_gates(scratch, model, github, action):
    workflow = yaml.safe_load(re.search(r"(?ms)^```yaml\n(.*?)^```", PAGE)[1])
    inputs = workflow["jobs"]["review"]["steps"][-1]["with"]
    inputs = {name: value for name, value in inputs.items() if "${{" not in value}
    github.comments += [{"user": None, "body": "Earlier"}] * 100
    model.script = answer(finding(5, endLine=6, message=EMPTY, suggestion="5\n6"))
    code, log, outputs = action(**inputs)
    assert (code, outputs["findings"], outputs["review-url"]) == (0, "1", f"{github.url}/review/1")
    review = json.loads(Path(outputs["review-file"]).read_text())
    assert github.reviews[0].items() >= review.items()
    assert "a.txt:5" in outputs["summary"] and "Needs work." in outputs["summary"]

    commit(scratch, {"a.txt": f"shifted\n{AFTER}"})
    model.script = answer(reworded := finding(6, message=REWORDED), summary="Hm.")
    assert (action(**inputs)[2]["review-url"], len(github.reviews)) == ("", 1)

    model.script = answer(reworded, finding(31, severity="error"))
    code, log, _ = action(**inputs)
    assert code == 1 and "::error title=lurus::Findings at or above --fail-on error: 1." in log
    assert [each["line"] for each in github.reviews[1]["comments"]] == [31]


@pytest.mark.parametrize("first_is_inline", [True, False])
def test_another_finding_on_a_commented_line_is_posted(model, github, action, first_is_inline):
    github.refusals = [] if first_is_inline else [422]
    model.script = answer(finding(message=EMPTY))
    action()
    other = finding(message="A negative price in `items[0]` is never checked.")
    model.script = answer(other, finding(message=REWORDED))
    action()
    (comment,) = github.reviews[1]["comments"]
    assert "negative price" in comment["body"]


def test_an_authors_copy_of_a_marker_hides_nothing(model, github, action):
    model.script = answer(finding())
    review = json.loads(Path(action(github_token="")[2]["review-file"]).read_text())
    assert not github.reviews
    github.comments.append(review["comments"][0] | {"user": {"login": "author", "type": "User"}})
    action()
    assert github.reviews[0]["comments"] == review["comments"]


def test_what_github_refuses_is_not_lost(model, github, action):
    model.script = answer(finding())
    github.refusals = [403, 422]
    code, log, outputs = action()
    assert code == 1 and "pull-requests: write" in log and "Wrong." in outputs["summary"]
    assert action()[0] == 0
    assert "comments" not in github.reviews[0] and "a.txt:5" in github.reviews[0]["body"]


@pytest.mark.parametrize("prompt", ["", "Explain"])
def test_a_failed_model_call_fails_with_our_message(model, github, action, prompt):
    model.script = HttpError(401)
    code, log, outputs = action(prompt=prompt)
    assert code == 1 and re.search(r"(?m)^::error title=lurus::.*\[auth_failed\]$", log)
    assert "[auth_failed]" in outputs["summary"] and not github.reviews


def test_a_prompts_commands_get_no_token(scratch, model, action):
    words = "::error::x\nanswer=forged\n```\n@someone"
    model.play(Call("Bash", {"command": "env > seen.txt"}), words)
    code, log, outputs = action(prompt="--look $(id)", args="--trust --pass-env GITHUB_TOKEN")
    assert (code, outputs["answer"]) == (0, words), log
    assert outputs["summary"] == f"````\n{words}\n\n````\n"
    seen = (scratch.project / "seen.txt").read_text()
    assert "PATH=" in seen and TOKEN not in seen and API_KEY not in seen


@pytest.mark.parametrize(
    "setting",
    [
        ("http.https://github.example/.extraheader", "AUTHORIZATION: basic eDp5"),
        ("remote.origin.url", "https://x-access-token:y@github.example/o/r"),
    ],
)
def test_a_checkout_that_holds_the_token_is_refused(scratch, model, action, setting):
    scratch.git("config", *setting)
    code, log, _ = action()
    assert (code, model.requests) == (1, []) and "persist-credentials: false" in log
