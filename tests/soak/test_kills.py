"""SIGKILL at random moments of tool-using runs."""

import itertools
import random
import time

import psutil
import pytest

from support.daemon import of_kind
from support.model_server import Call, Reply
from support.processes import all_gone

CONTENTS = [letter * 60 + "\n" for letter in "ab"]
LINES = 500
APIS = ["openai-chat", "openai", "anthropic"]


def working_in(folder):
    """Whatever has that working folder, wherever it stands in the process tree."""
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder)]


def busy_model(chance):
    numbers = itertools.count()

    def step(request):
        n = next(numbers)
        old, new = (content.strip() for content in chance.sample(CONTENTS, 2))
        calls = [
            Call("Read", {"file_path": "data.txt", "limit": 5, "offset": n + 1}),
            Call(
                "Edit",
                {
                    "file_path": "data.txt",
                    "old_string": old,
                    "new_string": new,
                    "replace_all": True,
                },
            ),
            Call(
                "Write",
                {"file_path": f"new-{n % 3}.txt", "content": chance.choice(CONTENTS) * LINES},
            ),
            Call("Bash", {"command": f"sleep 600 & echo {n}"}),
            Call("Bash", {"command": f"echo {n}; sh -c 'sleep 0.01'"}),
        ]
        return Reply(
            [f"step {n} "] * 3,
            chance.sample(calls, chance.randint(0, 3)),
            thinking="hm",
            pace=0.001,
        )

    return step


@pytest.mark.timeout(3600)
def test_every_killed_session_resumes_whole(scratch, model, size):
    chance = random.Random(1)
    scratch.write("data.txt", CONTENTS[0] * LINES)
    whole = {content * LINES for content in CONTENTS}
    for kill in range(size(6, 500)):
        if kill % 3 == 0:
            flags, accepted = ["--model", f"{APIS[kill // 3 % 3]}/scripted", "--no-persist"], []
            resume = []
        model.script = busy_model(chance)
        daemon = scratch.daemon(*flags, *resume)
        resume = ["--resume", daemon.next("system/init")["sessionId"]]
        for n in range(20):
            daemon.send("prompt", id=f"prompt {kill}.{n}", text=f"prompt {kill}.{n}")
        for _ in range(chance.randint(0, 80)):
            if (event := daemon.read())["type"] == "approval_request":
                daemon.answer(event, "allow_session")
        time.sleep(chance.random() * 0.005)  # so that the kill does not always follow an event
        daemon.process.kill()
        daemon.wait()
        assert all_gone(working_in(scratch.project))
        assert {path.read_text() for path in scratch.project.glob("*.txt")} <= whole

        model.script = "ok"  # the server also judges whether the history is valid
        check = scratch.daemon(*flags, *resume)
        assert check.prompt("check")[-1]["status"] == "success"
        assert check.finish() == 0
        accepted += [event["id"] for event in of_kind(daemon.events, "accepted")]
        history = "\n".join([*model.requests[-1].user_texts, ""])
        assert [text for text in accepted if f"{text}\n" not in history] == []
        finished = [end["output"] for end in of_kind(daemon.events, "tool_use_end")]
        assert [
            text for text in finished if not any(text in r for r in model.requests[-1].tool_results)
        ] == []
        model.requests.clear()
        scratch.close()
