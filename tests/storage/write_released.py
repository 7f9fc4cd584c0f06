"""Write `released/` with a lurus of commit 9ea30ea. The files are kept, never written anew.

PYTHONPATH=tests python tests/storage/write_released.py PATH_OF_THAT_LURUS
"""

import shutil
import sys
from pathlib import Path

from support import scratch as users
from support.model_server import Call, ModelServer, Reply

FOLDER = Path("/tmp/lurus-released")
KEY = "sk-made-up-0123456789abcdefghij"
STORED_LOGIN = dict.fromkeys(["LURUS_MODEL", "LURUS_BASE_URL", "LURUS_API_KEY"])


def write(name, content):
    return Call("Write", {"file_path": name, "content": content})


def edit(name, old, new):
    return Call("Edit", {"file_path": name, "old_string": old, "new_string": new})


def run(user, *arguments, code=0, **options):
    finished = user.run(*arguments, **options)
    assert finished.returncode == code, finished.stderr


def configure(user, model):
    user.settings(maxRetries=0, permissions={"deny": ["Edit(/frozen/**)"]})
    login = ["openai-chat", "--base-url", model.base_url, "--model", "scripted"]
    run(user, "login", *login, stdin=KEY)
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "sh hook.sh"}]}]}
    user.write("hook.sh", "echo FROM THE HOOK\n")
    user.write(".lurus/settings.json", {"permissions": {"deny": ["Edit(/own/**)"]}, "hooks": hooks})
    user.write(".mcp.json", {"mcpServers": {"idle": {"command": "true", "disabled": True}}})
    run(user, "trust", "--yes", *(f"--consent={part}" for part in ("settings", "hooks", "mcp")))


def converse(user, model):
    user.write("calc.py", "def add(a, b):\n    return a - b\n")
    daemon = user.daemon(trust=False)

    def prompt(text, *replies, approve="allow_once"):
        model.play(*replies)
        assert daemon.prompt(text, approve=approve)[-1]["status"] == "success"

    read = Reply("Looking.", [Call("Read", {"file_path": "calc.py"})], thinking="A sign?")
    prompt("Fix add", read, edit("calc.py", "a - b", "a + b"), "Fixed the sign.")
    touch = Call("Bash", {"command": "touch built"})
    prompt("Build it", touch, "Built.", approve="allow_always")
    model.play("SUMMARY: add was fixed and built.")
    assert daemon.request("compact")["type"] == "result"
    prompt("Take a wrong turn", write("wrong.txt", "wrong"), "Went wrong.")
    assert daemon.request("rewind", promptNumber=3)["restored"] == ["wrong.txt"]
    rename = edit("calc.py", "def add", "def plus")
    prompt("Rename it", read, rename, write("notes.txt", "naïve ✓\n"), "Renamed ✓")
    assert daemon.finish() == 0


def record(user, model):
    model.play(write(str(user.project / "recorded.txt"), "from the recording\n"), "Recorded.")
    run(user, "chat", "--no-persist", "--record", "run.jsonl", "Write a file")
    (user.project / "recorded.txt").unlink()


def half_finish_a_batch(user, model):
    user.write("prompts.txt", "first task\n---\nsecond task\n")
    model.play("First answer.", Reply("No.", ending="refusal"))
    run(user, "batch", "prompts.txt", "--state", "state.jsonl", code=1)


if __name__ == "__main__":
    users.LURUS = sys.argv[1]
    FOLDER.mkdir()
    try:
        with ModelServer() as model:
            user = users.Scratch(FOLDER, model.base_url)
            user.env = user.environment(STORED_LOGIN)
            try:
                for step in (configure, converse, record, half_finish_a_batch):
                    step(user, model)
            finally:
                user.close()
        target = Path(__file__).with_name("released")
        ignored = shutil.ignore_patterns(".git", "cache", "*.lock")
        shutil.copytree(user.state, target / "state", ignore=ignored)
        shutil.copytree(user.project, target / "project", ignore=ignored)
    finally:
        shutil.rmtree(FOLDER)
