"""The `context` request, which says what fills the model's window."""

import threading

from support.model_server import Call, Reply


def parts(report):
    assert sum(part["tokens"] for part in report["parts"]) == report["contextTokens"]
    return {part["label"]: [item["label"] for item in part["items"]] for part in report["parts"]}


def tokens(report, label):
    return next(part["tokens"] for part in report["parts"] if part["label"] == label)


def test_before_a_prompt_it_shows_what_would_be_sent_and_stores_nothing(scratch, model):
    scratch.write("AGENTS.md", "Be good. " * 400)
    daemon = scratch.daemon("--append-system-prompt", "Be brief. " * 800)
    before = daemon.request("context")
    assert list(parts(before)) == ["System prompt", "Instructions", "Tools"]
    assert parts(before)["Instructions"] == ["AGENTS.md"] and parts(before)["Tools"][0] == "Bash"
    assert abs(tokens(before, "Instructions") - 900) < 20 < 2000 < tokens(before, "System prompt")
    assert not any('"epoch"' in each.read_text() for each in scratch.state.rglob("*.jsonl"))

    model.play(Reply("…", hold=(asked := threading.Event())))
    daemon.until("assistant/text", id=daemon.send("prompt", text="go"))
    during = daemon.request("context")
    asked.set()
    assert (parts(during)["Messages"], len(model.requests)) == (["go"], 1)
    assert 0 < during["contextTokens"] - before["contextTokens"] < 10


def test_it_follows_the_conversation_through_a_compaction_and_a_rewind(scratch, model):
    scratch.write("sub/AGENTS.md", "Mind this. " * 50)
    scratch.write(".claude/skills/tidy/SKILL.md", "---\ndescription: Tidies\n---\nTidy up.")
    for n in range(7):
        scratch.write(f"sub/{n}.txt", "word\n" * 100 * (n + 1))
    calls = [Call("Read", {"file_path": f"sub/{n}.txt"}) for n in range(7)]
    model.play(Reply(calls=[*calls, Call("Skill", {"skill": "tidy"})], thinking="Hm."))
    model.play(Reply("Read.", usage=(30_000, 5)))
    daemon = scratch.daemon()
    daemon.prompt("read\nthem")
    report = daemon.request("context")
    found = parts(report)
    assert report["contextTokens"] == 30_005
    assert found["Tool results"] == [f"Read sub/{n}.txt" for n in (6, 5, 4, 3, 2)]
    assert (found["Instructions"], found["Skills"]) == (["sub/AGENTS.md"], ["tidy"])
    assert (found["Messages"], found["Thinking"], found["Answers"]) == (["read them"], [], [])
    assert tokens(report, "Tool results") > 15_000

    daemon.request("compact")
    kept = ["System prompt", "Instructions", "Tools", "Skills", "Summary"]
    assert list(parts(daemon.request("context"))) == kept
    daemon.request("rewind", promptNumber=1)
    assert list(parts(daemon.request("context"))) == ["System prompt", "Tools"]
