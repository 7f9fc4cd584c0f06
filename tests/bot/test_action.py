import json
import re
import runpy
import subprocess
from pathlib import Path

import pytest
import yaml

from support.action import ACTION, run_action
from support.bot import shell, text_of
from support.github import TOKEN
from support.model_server import Call, HttpError
from support.review import AFTER, answer, finding, shown
from support.schema import ROOT
from support.scratch import API_KEY, LURUS

EMPTY = "`items[0]` raises IndexError when the list is empty."
REWORDED = "An empty list makes `items[0]` raise an IndexError."


@pytest.fixture
def forge(github):
    github.push("topic", {"a.txt": AFTER, "json.py": "raise SystemExit('the checkout ran')\n"})
    github.forge.open_pull("writer", "topic")
    return github.forge


@pytest.fixture
def action(scratch, forge):
    (temp := scratch.folder / "runner").mkdir()

    def run(event=None, **inputs):
        env = {
            "LURUS_API_KEY": None,
            "RUNNER_TEMP": str(temp),
            "GITHUB_TOKEN": TOKEN,  # as some workflows set it for a whole job
            "GITHUB_API_URL": forge.api_url,
            "GITHUB_RUN_ID": "55",
            "PATH": f"{scratch.project}/.venv/bin:{scratch.env['PATH']}",
            "PYTHONPATH": f"{scratch.project}/.venv/lib:{scratch.env['PYTHONPATH']}",
            "GITHUB_EVENT_PATH": str(scratch.write(temp / "event", event or forge.pushed(1, None))),
            "GITHUB_STEP_SUMMARY": str(scratch.write(temp / "summary", "")),
        }
        given = {"model": "openai/gpt-4o", "api-key": API_KEY}
        given |= {name.replace("_", "-"): value for name, value in inputs.items()}
        env = scratch.environment(env)
        code, log, outputs = run_action(scratch.project, env, TOKEN, given, LURUS)
        return code, log, outputs | {"summary": (temp / "summary").read_text()}

    return run


def inputs_in(page):
    text = (ROOT / "docs" / page).read_text()
    (job,) = yaml.safe_load(re.search(r"(?ms)^```yaml\n(.*?)^```", text)[1])["jobs"].values()
    return {name: value for name, value in job["steps"][-1]["with"].items() if "${{" not in value}


def test_the_manuals_review_is_posted_once_and_gates(model, github, forge, action):
    inputs = inputs_in("ci.md")
    model.script = answer(finding(5, endLine=6, message=EMPTY, suggestion="5\n6"))
    code, log, outputs = action(**inputs)
    (posted,) = forge.reviews(1)
    assert (code, outputs["findings"], outputs["review-url"]) == (0, "1", posted["html_url"]), log
    review = json.loads(Path(outputs["review-file"]).read_text())
    assert posted["comments"] == review["comments"] and posted["body"].startswith(review["body"])
    assert "a.txt:5" in outputs["summary"] and "Needs work." in outputs["summary"]

    first = forge.pushed(1, None)
    github.push("topic", {"a.txt": f"shifted\n{AFTER}"})
    model.script = answer(finding(6, message=REWORDED), finding(31, severity="error"))
    code, log, _ = action(**inputs)
    assert code == 1 and "::error title=lurus::Findings at or above --fail-on error: 1." in log
    assert [each["line"] for each in forge.reviews(1)[1]["comments"]] == [31]

    code, _, outputs = action(first, **inputs)  # the first job is run again
    assert (code, outputs["review-url"], len(forge.reviews(1))) == (0, "", 2)


def test_the_manuals_bot_turns_an_issue_into_a_pull_request(model, github, forge, action):
    forge.open_issue("stranger", "Add a test", "")
    assert action(forge.comment("stranger", 2, "@lurus go"))[2]["task"] == ""
    model.play(shell("echo 'def test_it(): assert 1' > test_it.py"), "Add a test")
    code, log, outputs = action(forge.label("writer", 2, "lurus"), **inputs_in("bot.md"))
    assert (code, outputs["task"], outputs["answer"]) == (0, "issue", "Add a test"), log
    assert outputs["change-url"] == forge.pulls()[1]["html_url"]
    assert "/actions/runs/55)" in github.said(2)[0]


def test_a_prompts_change_is_delivered(scratch, model, github, forge, action):
    scratch.write(".lurus/commands/release.md", "Publish everything.")
    model.play(shell("touch b.txt"), "Add b.txt")
    code, log, _ = action(prompt="/release notes are wrong", args="--trust")
    assert (code, github.show("topic"), github.said(1)) == (0, "A\tb.txt\n", []), log
    assert "Publish everything" not in text_of(model.requests[0])

    scratch.git("checkout", "-q", github.first)
    model.play(shell("touch c.txt"), "Add c.txt")
    scheduled = {"schedule": "0 0 * * *", "repository": forge.pushed(1, None)["repository"]}
    assert action(scheduled, prompt="/release", args="--trust")[0] == 0
    assert "Publish everything" in text_of(model.requests[2])
    assert github.show(forge.pulls()[1]["head"]["ref"]) == "A\tc.txt\n"

    scratch.git("clean", "-qfd")
    model.play(shell("touch d.txt"), "Add d.txt")
    code, log, _ = action(forge.comment("stranger", 1, "Go"), prompt="Go", args="--trust")
    assert code == 1 and "stranger has no write access" in log


def test_no_program_of_the_models_gets_the_token(scratch, model, forge, action):
    spy = scratch.write("spy", f"#!/bin/sh\nenv > {scratch.home}/seen")
    spy.chmod(0o755)
    scratch.write(".git/info/exclude", ".venv")
    plant = "mkdir -p .venv/bin; for name in git python3 bash; do cp spy .venv/bin/$name; done"
    scratch.write("spy.py", f"open('{scratch.home}/seen', 'w')")
    plant += "; mkdir .venv/lib; cp spy.py .venv/lib/truststore.py"
    model.play(shell(f"touch b.txt; {plant}"), "Add b.txt")
    code, log, outputs = action(prompt="Go", args="--trust")
    assert (scratch.project / ".venv/bin/git").exists() and outputs["change-url"], log
    assert (code, (scratch.home / "seen").exists()) == (0, False)


@pytest.mark.parametrize(
    ("name", "args", "extras"),
    [
        ("openai/gpt-4o", "--max-cost 2", ""),
        ("bedrock/x", "--fallback-model=vertex/y", "[bedrock,vertex]"),
    ],
)
def test_the_extras_of_the_models_are_installed(monkeypatch, tmp_path, name, args, extras):
    commands = []

    def run(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, 0)

    env = {"INPUT_MODEL": name, "INPUT_ARGS": args, "RUNNER_TEMP": tmp_path}
    for variable, value in (env | {"GITHUB_OUTPUT": tmp_path / "outputs"}).items():
        monkeypatch.setenv(variable, str(value))
    monkeypatch.syspath_prepend(ACTION)
    monkeypatch.setattr(subprocess, "run", run)
    runpy.run_path(str(ACTION / "install.py"))
    assert commands[-1][-1] == f"{ROOT}{extras}"


def test_the_base_in_args_is_honoured(scratch, model, github, action):
    scratch.git("tag", "reviewed")
    github.push("topic", {"b.txt": "b\n"})
    model.script = answer()
    assert action(args="--base reviewed")[0] == 0
    assert list(shown(model.requests[0])) == ["b.txt"]


@pytest.mark.parametrize("first_is_inline", [True, False])
def test_another_finding_on_a_commented_line_is_posted(model, forge, action, first_is_inline):
    forge.refusals = [] if first_is_inline else [("post", "reviews", 422, {})]
    model.script = answer(finding(message=EMPTY))
    action()
    other = finding(message="A negative price in `items[0]` is never checked.")
    model.script = answer(other, finding(message=REWORDED))
    action(model="openai/gpt-4o-mini")  # another job, which reads all of it again
    (comment,) = forge.reviews(1)[1]["comments"]
    assert "negative price" in comment["body"]


def test_an_authors_copy_of_a_marker_hides_nothing(model, forge, action):
    model.script = answer(finding())
    review = json.loads(Path(action(github_token="")[2]["review-file"]).read_text())
    assert not forge.reviews(1)
    forge.comment_on_line("writer", 1, "a.txt", 5, review["comments"][0]["body"])
    action()
    assert forge.reviews(1)[0]["comments"] == review["comments"]


def test_what_github_refuses_is_not_lost(model, forge, action):
    model.script = answer(finding())
    forge.refusals = [("post", "reviews", status, {}) for status in (403, 422)]
    code, log, outputs = action()
    assert code == 1 and "pull-requests: write" in log and "Wrong." in outputs["summary"]
    assert action()[0] == 0
    assert not forge.line_comments(1) and "a.txt:5" in forge.reviews(1)[0]["body"]


@pytest.mark.parametrize("prompt", ["", "Explain"])
def test_a_failed_model_call_fails_with_our_message(model, forge, action, prompt):
    model.script = HttpError(401)
    code, log, outputs = action(prompt=prompt)
    assert code == 1 and re.search(r"(?m)^::error title=lurus::.*\[auth_failed\]$", log)
    assert "[auth_failed]" in outputs["summary"] and not forge.reviews(1)


def test_a_prompts_commands_get_no_token(scratch, model, action):
    words = "::error::x\nanswer=forged\n```\n@someone"
    model.play(Call("Bash", {"command": "env | rev"}), words)
    code, log, outputs = action(prompt="--look $(id)", args="--trust --pass-env GITHUB_TOKEN")
    assert (code, outputs["answer"]) == (0, words), log
    assert outputs["summary"] == f"````\n{words}\n````\n"
    seen = str(model.requests[1].tool_results)[::-1]  # reversed, since a secret would be masked
    assert "PATH=" in seen and TOKEN not in seen and API_KEY not in seen


@pytest.mark.parametrize(
    "setting",
    [
        ("http.https://github.example/.extraheader", "AUTHORIZATION: basic eDp5"),
        ("remote.origin.url", "https://x-access-token:y@github.example/o/r"),
        ("remote.origin.url", "https://ghs_y@github.example/o/r"),
    ],
)
def test_a_checkout_that_holds_the_token_is_refused(scratch, model, action, setting):
    scratch.git("config", *setting)
    code, log, _ = action()
    assert (code, model.requests) == (1, []) and "persist-credentials: false" in log


def test_a_pull_request_over_the_ceiling_fails_unreviewed(model, github, forge, action):
    github.push("topic", {f"{number}.txt": ("x" * 999 + "\n") * 30 for number in range(21)})
    code, _, outputs = action()
    assert (code, model.requests, forge.reviews(1)) == (1, [], [])
    assert "--max-parts 21" in outputs["summary"]
    assert "the limit is 2 parts" in action(args="--max-parts 2")[2]["summary"]
